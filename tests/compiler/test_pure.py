"""`pure=True` skips the Python, and still follows tensors and modes."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad._base import dispatch
from tests.compiler.programs import assert_same
from tests.helpers import leaf

pytestmark = pytest.mark.usefixtures("interpreted")


def counted(function):
    """The compiled function, and a list that grows each time its Python runs."""
    runs = []

    @mg.compile(pure=True)
    def compiled(*args, **kwargs):
        runs.append(None)
        return function(*args, **kwargs)

    return compiled, runs


@dataclasses.dataclass
class State:
    position: object
    steps: int = 1
    name: str = "state"


def test_shapes_dtypes_and_plain_arguments_key_the_cache():
    def function(state, options, *, scale=1):
        return {"next": State(state.position * state.steps * scale + options["shift"][0]), "name": state.name}

    compiled, runs = counted(function)
    calls = [
        ((State(mg.ones(2)), {"shift": [mg.ones(2)]}), {}),
        ((State(mg.ones(2), 3), {"shift": [mg.ones(2)]}), {}),
        ((State(mg.ones(2), name="other"), {"shift": [mg.ones(2)]}), {}),
        ((State(mg.ones(2)), {"shift": [2.5]}), {}),
        ((State(mg.ones(2, int)), {"shift": [mg.ones(2)]}), {"scale": 2}),
    ]
    for args, kwargs in calls * 3:
        got, expected = compiled(*args, **kwargs), function(*args, **kwargs)
        assert_same(got["next"].position, expected["next"].position)
        assert (got["name"], got["next"].steps) == (expected["name"], 1)
    assert len(runs) == len(calls)


def test_numpy_arrays_are_read_afresh_as_arguments_or_captured():
    table = np.ones(2)
    compiled, runs = counted(lambda x: np.sin(x) * table)
    for i in range(3):
        table[:] = i
        assert_same(compiled(np.full(2, i + 0.5)), mg.full(2, np.sin(i + 0.5) * i))
    assert len(runs) == 1


def test_an_argument_that_is_also_captured():
    w = leaf([2.0])
    compiled, _ = counted(lambda x: ((x * x * w).sum().backward(), x.grad)[1])
    for x in (w, leaf([3.0]), w, leaf([5.0])):
        w.grad = None
        assert compiled(x).item() == (12 if x is w else 4 * x.item())


def test_a_module_is_followed_through_its_changes(cuda):
    plain, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), mg.random.random((4, 2)).astype(np.float32)
    compiled = mg.compile(plain, pure=True)
    changes = [
        (1, lambda: None),
        (1, lambda: plain.load_state_dict(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).state_dict())),
        (1, lambda: setattr(plain[0].weight, "data", np.float32([[1, 2], [3, 5]]))),
        (2, plain.eval),
        (2, plain.train),
        (3, lambda: setattr(plain[1], "bias", nn.Parameter(np.float32([1, 2])))),
        (4, lambda: plain.requires_grad_(False)),
        (5, plain.double),
        (6, lambda: plain.to(cuda)),
    ]
    for traces, change in changes:
        change()
        x = x.to(plain[0].weight)
        for _ in range(2):
            twin = copy.deepcopy(plain)
            got, expected = compiled(x), twin(x)
            assert_same(got, expected)
            assert_same(plain[1].running_mean, twin[1].running_mean)
            assert got.requires_grad == expected.requires_grad
        assert f": {traces} trace" in compiled.explain()
    assert "pure=True" in pickle.loads(pickle.dumps(compiled)).explain()
    assert nn.Module.training is True


def test_a_mode_that_is_read_or_set_outside_forward():
    model = nn.Identity()

    def function(x):
        y = x * (2 if model.training else 3)
        model.eval()
        return y

    compiled, runs = counted(function)
    for mode in (True, False, True, False):
        model.train(mode)
        assert (compiled(mg.ones(())).item(), model.training) == (2 if mode else 3, False)
    assert len(runs) == 2


def test_an_update_by_hand():
    def step(w, x):
        if w.grad is not None:
            w.grad[...] = 0
        (loss := ((w * x - 1) ** 2).sum()).backward()
        with mg.no_grad():
            w -= 0.1 * w.grad
        return loss

    (compiled, runs), a, b = counted(step), leaf([1.0, 2.0]), leaf([1.0, 2.0])
    for i in range(5):
        x = mg.tensor([i / 4, 1.0])
        for pair in zip((compiled(a, x), a, a.grad), (step(b, x), b, b.grad), strict=True):
            assert_same(*pair, 1e-12)
    assert len(runs) == 2


def test_an_update_through_data():
    def step(w):
        w.grad = None
        (w * w).sum().backward()
        w.data -= 0.25 * w.grad

    (compiled, runs), w = counted(step), leaf([8.0, 16.0])
    for _ in range(3):
        compiled(w)
    assert w.tolist() == [1, 2] and len(runs) == 1
    with pytest.raises(TypeError, match=r"assigns to \.data.*Write x\.data\[\.\.\.\] = new"):
        mg.compile(lambda w: setattr(w, "data", w * 2), pure=True)(w)


def test_a_gradient_by_a_leaf_that_the_function_makes():
    w = leaf([0.5, 2.0])

    def residual(x):
        x = x.detach().requires_grad_()
        (slope,) = mg.autograd.grad(np.tanh(x * w).sum(), x, create_graph=True)
        return ((slope - 1) ** 2).sum()

    compiled, runs = counted(residual)
    for i in range(3):
        x = mg.tensor([i / 3, 1.0])
        assert_same(*(mg.autograd.grad(f(x), w)[0] for f in (compiled, residual)), 1e-12)
    assert len(runs) == 1


@pytest.mark.parametrize("index", [lambda i: 1, lambda i: i])
def test_a_gradient_through_writes(index):
    def function(x, i):
        out = mg.zeros(3)
        out[0] = x[0] * x[1]
        out[index(i)] = np.sin(out[0])
        out[1:] += x
        return (out**2).sum()

    compiled, runs = counted(mg.value_and_grad(function))
    for i in (1, 2, 1):
        args = mg.tensor([i / 2, 1.5]), mg.tensor([i])
        for pair in zip(compiled(*args), mg.value_and_grad(function)(*args), strict=True):
            assert_same(*pair, 1e-12)
    assert len(runs) == 1


def test_every_call_draws_what_the_eager_one_would():
    def function(x):
        return F.dropout(x, 0.5) + mg.random.standard_normal(8)

    compiled, runs = counted(function)
    found = []
    for f in (compiled, function):
        mg.manual_seed(3)
        found.append(mg.stack([f(mg.ones(8)) for _ in range(3)]))
    assert_same(*found, 1e-12)
    assert len(runs) == 1


def _training_parts():
    optimizer = mg.optim.SGD([leaf([1.0])])
    return optimizer, mg.optim.lr_scheduler.StepLR(optimizer, 1), mg.amp.GradScaler("cpu")


KEPT = []
REFUSED = {
    "keeps a tensor.*Return it": lambda x, parts: KEPT.append(x * 2),
    "changes a list": lambda x, parts: parts.pop(),
    "passes a closure to step": lambda x, parts: parts[0].step(lambda: x),
    "reads the learning rate": lambda x, parts: x * parts[1].get_last_lr()[0],
    "reads the scale": lambda x, parts: x * parts[2].get_scale(),
    "registers a gradient hook": lambda x, parts: (x * 2).register_hook(print),
    "changes requires_grad": lambda x, parts: x.requires_grad_(False),
    "returns a new leaf": lambda x, parts: x.detach().requires_grad_(),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_a_trace_would_lose_is_refused(reason):
    compiled, parts = mg.compile(REFUSED[reason], pure=True), list(_training_parts())
    with pytest.raises(TypeError, match=f"{reason}.*eave out pure=True"):
        for _ in range(2):
            compiled(leaf([1.0]), parts)


def test_a_backward_pass_notices_a_new_hook_or_history():
    compiled, x = mg.compile(lambda x: (x * x).sum().backward(), pure=True), leaf([1.0])
    compiled(x), compiled(x)
    with pytest.raises(TypeError, match="goes back to before the call"):
        compiled(x * 2)
    x.register_hook(print)
    with pytest.raises(TypeError, match="runs a gradient hook"):
        compiled(x)


IMPURE = {
    "a number": lambda x, state: x * state["t"],
    "an array": lambda x, state: x + mg.full(2, state["t"]),
    "a tensor": lambda x, state: x + state["tensor"],
    "a branch": lambda x, state: x if state["t"] == 1 else -x,
    "a loop's body": lambda x, state: mg.scan(lambda c, _: (c * state["t"], None), x, None, length=3)[0],
}


@pytest.mark.parametrize("kind", IMPURE)
def test_checking_finds_a_function_that_is_not_pure(kind):
    state = {"t": 1.0, "tensor": mg.ones(2)}
    compiled = mg.compile(lambda x: IMPURE[kind](x, state), pure=True)
    with dispatch.settings(check=True):
        for i in range(3):
            assert_same(compiled(mg.full(2, i + 1.0)), IMPURE[kind](mg.full(2, i + 1.0), state))
        state.update(t=2.0, tensor=mg.ones(2))
        with pytest.raises(RuntimeError, match=r"MINIGRAD_CHECK: .* is not pure"):
            compiled(mg.ones(2))


def test_compiling_again_can_only_add_purity():
    once = mg.compile(np.sin)
    pure = mg.compile(once, pure=True)
    assert "pure=True" in repr(pure) and mg.compile(pure) is pure is mg.compile(pure, pure=True)
    with pytest.raises(TypeError, match="pure must be True or False"):
        mg.compile(np.sin, pure="yes")
