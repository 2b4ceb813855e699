"""Random programs of views, writes and backward passes. Each gradient is right, or something raises.

The oracle is forward mode by hand: every tensor has a NumPy twin of values, and one of tangents along a fixed
direction of the leaves. The twins take the same views and writes, so NumPy's own aliasing keeps them true.
"""

import collections
import contextlib
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import minigrad as mg

pytestmark = pytest.mark.usefixtures("saved_in_place")

VIEWS = {
    "transpose": lambda x: x.T,
    "reverse": lambda x: x[::-1],
    "tail": lambda x: x[..., -2:],
    "step": lambda x: x[::2],
    "row": lambda x: x[-1] if x.ndim > 1 else x[:1],
    "flat": lambda x: x.reshape(-1),
    "new axis": lambda x: x[None],
}
KEYS = [..., 0, -1, slice(1, None), slice(None, None, -2), [0, 0], [-1, 0, -1], (..., 0)]
PICK = st.integers(0, 7)


class Entry(NamedTuple):
    tensor: mg.Tensor
    value: np.ndarray
    tangent: np.ndarray


def twin(tensor, values):
    """`values` in the tensor's own layout, so that reshaping is a view of both or of neither."""
    array = np.empty(tensor.shape).transpose(order := np.argsort(tensor.strides)[::-1]).copy()
    array = array.transpose(np.argsort(order))
    array[...] = values
    return array


class Program(RuleBasedStateMachine):
    def __init__(self, device, outcomes):
        super().__init__()
        self.device, self.outcomes, self.rng = device, outcomes, np.random.default_rng(0)
        self.entries, self.leaves = [], []
        for shape, tracked in (((2, 3), True), ((3,), True), ((2, 3), False)):
            values = self.rng.uniform(0.5, 1.5, shape)
            self.add(
                mg.tensor(values, device=device, requires_grad=tracked),
                values,
                self.rng.random(shape) * tracked,
            )
        self.leaves = self.entries[:2]
        for name in ("add", "multiply", "add"):  # some results to write to, one of them saved
            self.compute(0, 2, name)

    def add(self, tensor, value, tangent):
        self.entries.append(Entry(tensor, twin(tensor, value), twin(tensor, tangent)))

    def pick(self, index):
        return self.entries[-1 - index % len(self.entries)]

    def operand(self, index, shape):
        """An entry that broadcasts to `shape`, or one element of one."""
        entry = self.pick(index)
        with contextlib.suppress(ValueError):
            np.broadcast_to(entry.value, shape)
            return entry
        return Entry(*(part[(0,) * entry.value.ndim] for part in entry))

    @rule(index=PICK, name=st.sampled_from(list(VIEWS)))
    def view(self, index, name):
        self.entries.append(Entry(*map(VIEWS[name], self.pick(index))))

    @rule(index=PICK)
    def detach(self, index):
        source = self.pick(index)
        self.entries.append(Entry(source.tensor.detach(), source.value, np.zeros_like(source.tangent)))

    @rule(first=PICK, second=PICK, name=st.sampled_from(["add", "multiply", "sin"]))
    def compute(self, first, second, name):
        x, a, da = self.pick(first)
        y, b, db = self.operand(second, x.shape)
        if name == "sin":
            self.add(mg.sin(x), np.sin(a), np.cos(a) * da)
        else:
            self.add(*((x + y, a + b, da + db) if name == "add" else (x * y, a * b, da * b + a * db)))

    @rule(first=PICK, second=PICK, key=st.sampled_from(KEYS), how=st.sampled_from(["=", "+=", "*="]))
    def write(self, first, second, key, how):
        target = x, a, da = self.pick(first)
        if a[key].size == 0:
            return
        y, b, db = self.operand(second, a[key].shape)
        value, tangent = {
            "=": (b, db),
            "+=": (a[key] + b, da[key] + db),
            "*=": (a[key] * b, da[key] * b + a[key] * db),
        }[how]
        value, tangent, bystanders = np.array(value), np.array(tangent), self.other_histories(target)
        try:
            if how == "=":
                x[key] = y
            elif how == "+=":
                x[key] += y
            else:
                x[key] *= y
        except RuntimeError:
            self.outcomes["write refused"] += 1
            return
        self.outcomes["written"] += 1
        a[key], da[key] = value, tangent
        for entry in bystanders:
            entry.tangent[...] = np.nan

    @rule(index=PICK)
    def write_unrecorded(self, index):
        target = self.pick(index)
        with mg.no_grad():
            target.tensor[0] *= 0.5
        target.value[0] *= 0.5
        for entry in self.other_histories(target, including_its_own=True):
            entry.tangent[...] = np.nan

    def other_histories(self, target, including_its_own=False):
        """Results whose memory changes behind their back. No finite gradient through them can be right."""
        return [
            entry
            for entry in self.entries
            if entry.tensor._storage is target.tensor._storage
            and not entry.tensor._root().is_leaf
            and (including_its_own or entry.tensor._root() is not target.tensor._root())
        ]

    @rule(index=PICK, retain=st.sampled_from([True, True, False]), create_graph=st.booleans())
    def backward(self, index, retain, create_graph):
        tensor, _, tangent = self.pick(index)
        if not tensor.requires_grad:
            assert not tangent.any(), "the graph was cut"
            return
        cotangent = self.rng.standard_normal(tensor.shape)
        for entry in self.leaves:
            entry.tensor.grad = None
        try:
            tensor.backward(mg.tensor(cotangent, device=self.device), retain, create_graph)
        except RuntimeError:
            self.outcomes["backward refused"] += 1
            return
        self.outcomes["checked"] += 1
        slope = sum(
            np.sum(x.grad.numpy() * direction) for x, _, direction in self.leaves if x.grad is not None
        )
        assert slope == pytest.approx(np.sum(cotangent * tangent), rel=1e-9, abs=1e-9)

    @invariant()
    def values_match(self):
        for tensor, value, _ in self.entries:
            assert np.allclose(tensor.tolist(), value, rtol=1e-12)

    def teardown(self):
        for index in range(len(self.entries)):
            self.backward(index, True, False)


def explore(device, **options):
    outcomes = collections.Counter()
    budget = settings(
        max_examples=2 * settings().max_examples, stateful_step_count=20, report_multiple_bugs=False
    )
    run_state_machine_as_test(lambda: Program(device, outcomes), settings=settings(budget, **options))
    return outcomes


@pytest.mark.parametrize("small", [0, 4096], ids=["large", "small"])
def test_no_gradient_is_silently_wrong(small, device, monkeypatch):
    monkeypatch.setattr("minigrad._core.copy_on_write._SMALL", small)
    outcomes = explore(device)
    assert min(outcomes["written"], outcomes["write refused"], outcomes["backward refused"]) > 0
    assert outcomes["checked"] > 2 * outcomes["backward refused"]


def test_the_machine_notices_an_engine_that_does_not_copy_on_write(monkeypatch):
    monkeypatch.setattr("minigrad._core.mutation.copy_saved", lambda *_: None)
    with pytest.raises(AssertionError):
        explore("cpu", phases=[Phase.generate])
