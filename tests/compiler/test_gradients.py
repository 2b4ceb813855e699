"""A compiled result is on the tape as the eager one is."""

import tracemalloc
import weakref
from unittest import mock

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch
from minigrad._core.tape import history
from minigrad._core.watching import Watcher, watching
from minigrad._graph import Subgraph
from tests.compiler.programs import assert_same
from tests.helpers import leaf

pytestmark = pytest.mark.usefixtures("interpreted")


def layer(x, w):
    h = np.tanh(x @ w + 1) * 2
    return F.softmax(h * h + x, -1)


def same_when_compiled(jit, function, scenario):
    """`scenario(function)` gives tensors. Its later runs with the compiled function only replay."""
    compiled = jit(function)
    expected = scenario(function)
    for _ in range(3):
        for pair in zip(scenario(compiled), expected, strict=True):
            assert_same(*pair, 1e-12)
    assert "eagerly" not in compiled.explain() and ": 0 traces" not in compiled.explain()


def operands(device="cpu"):
    return [leaf(np.random.default_rng(seed).standard_normal((3, 3)), device) for seed in (0, 1)]


def replayed(jit, function, *args):
    compiled = jit(function)
    compiled(*args)
    return compiled(*args)


def test_it_leaves_one_node(jit):
    assert len(history([replayed(jit, layer, *operands())._node])) == 3


def test_two_calls_before_one_backward_and_two_backwards_after_one_call(jit, device):
    def scenario(f):
        x, w = operands(device)
        loss = (f(f(x, w), w) ** 2).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        with pytest.raises(RuntimeError, match="freed by an earlier backward pass"):
            loss.backward()
        return x.grad, w.grad

    same_when_compiled(jit, layer, scenario)


def test_derivatives_of_higher_orders(jit, device):
    def scenario(f):
        x, w = operands(device)
        h = x * w  # so that one operand is an ancestor of the other
        y, found = (f(h, np.sin(h)) ** 3).sum(), []
        for _ in range(3):
            found += mg.autograd.grad(y, [x, w], create_graph=True)
            y = (found[-1] * found[-2]).sum()
        return [*found, mg.hessian(lambda x: (f(x, w) ** 2).sum())(x.detach())]

    same_when_compiled(jit, layer, scenario)


def test_the_second_derivative_at_a_cones_tip(jit):
    same_when_compiled(
        jit, lambda x: abs(x * 2), lambda f: [mg.hessian(lambda x: (f(x) ** 2).sum())(mg.zeros(2))]
    )


def test_a_returned_intermediate_has_its_whole_gradient(jit):
    def function(x, w):
        h = x * w + 1
        return h, np.exp(h) * 2, np.sin(w) * 3

    def scenario(f):
        x, w = operands()
        h, y, z = f(x, w)
        h.retain_grad()
        h.register_hook(lambda g: g * 3)
        z.sum().backward()
        assert x.grad is None
        y.sum().backward()
        return h.grad, x.grad, w.grad

    same_when_compiled(jit, function, scenario)


def test_only_the_gradients_asked_for_and_none_for_an_unused_input(jit):
    def scenario(f):
        x, w = operands()
        unused = leaf([1.0])
        return mg.autograd.grad((f(x, w, unused) ** 2).sum(), [w, unused], allow_unused=True)

    same_when_compiled(jit, lambda x, w, unused: layer(x, w) + (unused > 0), scenario)


def test_masks_pass_in_and_out(jit, device):
    def scenario(f):
        x = leaf([0.0, 1.0, 4.0], device)
        with np.errstate(all="ignore"):
            np.where(x > 1, f(np.sqrt(x)), 0).sum().backward()
        assert x.grad.tolist()[:2] == [0, 0]
        return [x.grad]

    same_when_compiled(jit, lambda r: np.log(r - 1) * 2 + 1 / r, scenario)


def test_sixteen_bit_gradients_add_up_in_float32(jit, device):
    x, y = leaf([1.0], device, np.float16), mg.ones(5000, np.float16, device=device)
    replayed(jit, lambda x, y: (x * y + x) * 1, x, y).sum().backward()
    assert x.grad.item() == 10000


def test_inputs_may_be_changed_before_backward(jit, device):
    def function(x, w):
        return np.sin(x + 1) * w

    def scenario(f):
        x, w = operands(device)
        y = f(x, w)
        with mg.no_grad():
            x += 1
        y.sum().backward()
        y = f(x, w)
        with mg.no_grad():
            w += 1
        y.sum().backward()
        return x.grad, w.grad

    same_when_compiled(jit, function, scenario)


def test_a_numpy_input_may_be_reused_before_backward(jit):
    def scenario(f):
        batch, (_, w) = np.ones((3, 3)), operands()
        y = f(batch, w)
        batch[...] = 7
        (y**2).sum().backward()
        return [w.grad]

    same_when_compiled(jit, lambda x, w: np.tanh(x * w + 1), scenario)


def test_streamed_updates_and_checkpoint(jit):
    compiled = jit(layer)
    found = []
    for f in (layer, compiled, compiled, lambda x, w: mg.checkpoint(compiled, x, w)):
        x, w = operands()
        for parameter, grad in mg.autograd.stream_grads((f(f(x, w), w) ** 2).sum()):
            with mg.no_grad():
                parameter -= grad
        found.append(w)
    for w in found[1:]:
        assert_same(w, found[0], 1e-12)


def test_backward_frees_what_was_saved(jit):
    x, w = operands()
    h = x * 2
    array = weakref.ref(h._array)
    compiled = jit(layer)
    compiled(h, w)
    y = compiled(h, w)
    del h
    y.sum().backward()
    assert array() is None


def test_the_backward_pass_is_traced_once_and_then_visits_one_node(jit):
    class Rules(Watcher):
        def on_rule(self, proceed, walk, node, g, *state):
            names.append(node.op.name)
            proceed(walk, node, g, *state)

    compiled, names = jit(lambda x, w: F.softmax(x @ w, -1)[0].sum()), []
    compiled(*operands())
    with mock.patch.object(
        Subgraph, "trace_backward", autospec=True, side_effect=Subgraph.trace_backward
    ) as tracing:
        for _ in range(3):
            loss = compiled(*operands())
            with watching(Rules()):
                loss.backward()
    assert (tracing.call_count, names) == (1, ["mg.compile", "leaf", "leaf"] * 3)


def test_masks_ties_and_indices_follow_the_data_of_each_call(jit, device):
    def function(x, i):
        return np.sort(np.where(x > 0, np.sqrt(x), x)[i] * x.max()) * 2

    compiled = jit(function)
    for values, picks in [([1.0, 2, 3], [0, 1]), ([4.0, -1, 1], [2, 0]), ([0.0, 9, 9], [1, 1])] * 2:
        found = []
        for f in (compiled, function):
            x = leaf(values, device)
            with np.errstate(all="ignore"):
                found += mg.autograd.grad(f(x, mg.tensor(picks))[0], x)
        assert_same(*found, 1e-12)
    assert "eagerly" not in compiled.explain()


@pytest.mark.parametrize("mode", [mg.detect_anomaly, mg.profiler.profile, lambda: mg.amp.autocast("cpu")])
def test_the_first_backward_pass_may_run_in_another_mode(jit, mode):
    def scenario(f):
        x, w = (leaf(x.numpy(), dtype=np.float32) for x in operands())
        loss = (f(x, w) ** 2).sum()
        with mode():
            loss.backward()
        return x.grad, w.grad

    compiled = jit(layer)
    scenario(compiled)
    for pair in zip(scenario(compiled), scenario(layer), strict=True):
        assert_same(*pair)


def test_a_sparse_gradient_stays_sparse(jit):
    table = mg.nn.Embedding(5, 2, sparse=True)
    replayed(jit, lambda ids: (table(ids) * 2).sum(), mg.tensor([1, 3])).backward()
    assert table.weight.grad.stype == "row_sparse"


def test_leaves_never_share_a_gradient(jit):
    x, w = operands()
    replayed(jit, lambda x, w: ((x + w) @ mg.eye(3)).sum(), x, w).backward()
    x.grad[...] = 0
    assert w.grad.tolist() == [[1] * 3] * 3


def test_each_input_may_get_a_pass_of_its_own(jit):
    def scenario(f):
        x, w = operands()
        loss = f(x, w)
        return [mg.autograd.grad(loss, leaf)[0] for leaf in (x, w)]

    same_when_compiled(jit, lambda x, w: (np.tanh(x @ x.T).sum() + np.tanh(w @ w.T).sum()) * 2, scenario)


def test_tracing_the_backward_pass_does_not_hold_the_activations_twice(jit):
    def deep(x):
        for _ in range(20):
            x = np.tanh(x @ weight)
        return x.sum()

    def peak(f):
        tracemalloc.start()
        try:
            f(mg.ones((500, 16))).backward()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    weight, compiled = leaf(np.eye(16)), jit(deep)
    with dispatch.settings(kernels=False):
        assert max(peak(compiled) for _ in range(3)) < 1.6 * peak(deep)
