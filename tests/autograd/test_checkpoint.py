import gc
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.testing import gradcheck, gradgradcheck
from tests.helpers import assert_close, leaf


class Block(nn.Module):
    """Draws random numbers, and reads and updates buffers both in place and by assignment."""

    def __init__(self):
        self.first, self.last = nn.Linear(3, 3), nn.Linear(3, 3)
        self.shift = nn.Parameter(mg.ones(3, mg.float32))
        self.register_buffer("total", mg.ones(3, mg.float32))
        self.register_buffer("calls", mg.ones((), mg.float32))

    def forward(self, x):
        hidden = nn.functional.relu(self.first(x) + self.total, inplace=True) * self.calls
        self.total += x.detach().sum(0)
        self.calls = self.calls + 1
        return self.last(mg.tanh(hidden) * (mg.random.random(x.shape, device=x.device) < 0.7)) + self.shift


def run(wrap, device, backward):
    mg.manual_seed(0)
    block, x = Block().to(device), mg.linspace(-1, 1, 12, dtype=mg.float32, device=device).reshape(4, 3)
    loss = (wrap(block)(wrap(block)(x)) ** 2).sum()
    mg.random.random(2)
    backward(loss)
    state = [*(p.grad for p in block.parameters() if p.grad is not None), *block.state_dict().values()]
    return [value.tolist() for value in (*state, mg.random.random(2))]


def update_as_they_come(loss):
    for parameter, gradient in mg.autograd.stream_grads(loss):
        with mg.no_grad():
            parameter -= gradient


@pytest.mark.parametrize(
    "wrap", [mg.checkpoint, lambda f: mg.checkpoint(mg.checkpoint(f))], ids=["once", "nested"]
)
@pytest.mark.parametrize("backward", [mg.Tensor.backward, update_as_they_come])
def test_gradients_buffers_and_random_numbers_are_as_without(wrap, backward, device):
    assert run(wrap, device, backward) == run(lambda f: f, device, backward)


def test_both_orders_with_containers_and_a_written_argument(device):
    def segment(pair, *, scale):
        pair[0][0] = pair[1][1]
        return {"y": mg.sin(pair[0] * pair[1]) * scale, "same": pair[1]}

    def f(a, b):
        return mg.checkpoint(segment, (a * 2, b), scale=a)

    inputs = leaf([0.5, 1.0], device), leaf([0.3, -0.4], device)
    assert gradcheck(f, inputs)
    assert gradgradcheck(f, inputs)


def test_intermediates_are_freed_without_the_collector_and_recomputed_once():
    buffers = []

    def segment(x):
        hidden = mg.sin(x) * 2
        hidden += 1
        buffers.append(weakref.ref(hidden._array))
        return mg.sin(hidden)

    gc.disable()
    try:
        x = leaf([1.0])
        y = mg.checkpoint(segment, x)
        assert [buffer() for buffer in buffers] == [None]
        y.backward(retain_graph=True)
        y.backward()
        assert [buffer() for buffer in buffers] == [None, None]
    finally:
        gc.enable()
    assert_close(x.grad, [4 * np.cos(2 * np.sin(1) + 1) * np.cos(1)])


def test_a_generator_of_the_users_own_repeats_too():
    rng, x = mg.random.default_rng(0), leaf(np.ones(4))
    y = mg.checkpoint(lambda x: x * rng.random(4), x)
    y.sum().backward()
    assert [*x.grad.tolist(), rng.random().item()] == np.random.default_rng(0).random(5).tolist()


def test_a_run_that_cannot_be_repeated_raises():
    w, rng = leaf([1.0]), np.random.default_rng(0)
    with pytest.raises(RuntimeError, match="another result"):
        mg.checkpoint(lambda x: mg.sin(x + rng.random()), w).backward()
    y = mg.checkpoint(lambda x: mg.sin(x + w), mg.ones(1))
    with mg.no_grad():
        w += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        y.backward()


def test_a_closure_that_has_changed_is_noticed(device):
    x, scale = leaf(np.ones(1000), device), mg.ones(1000, device=device)
    y = x
    for k in (1.0, 2.0):
        y = mg.checkpoint(lambda y: np.sin(y * k), y)  # noqa: B023
    with pytest.raises(RuntimeError, match="another result"):
        mg.autograd.grad(y.sum(), x)[0].numpy()
    y = mg.checkpoint(lambda x: np.sin(x + scale), x)
    scale[1] = 9
    with pytest.raises(RuntimeError, match="another result"):
        mg.autograd.grad(y.sum(), x)[0].numpy()


def test_a_hook_set_inside_fires_once():
    def segment(x):
        x.register_hook(lambda g: 2 * g)
        return x * x

    w = leaf([3.0])
    mg.checkpoint(segment, w * 1).backward()
    assert w.grad.item() == 12


def test_arguments_and_results_may_be_changed_before_backward():
    def block(h):
        y = np.exp(h)
        y /= y.sum()
        return np.tanh(y)

    def residual(run, x):
        h = x * 2
        for _ in range(2):
            y = run(h)
            y *= 3
            h += y
        return (h * h).sum()

    x = np.array([0.1, 0.5])
    expected = mg.grad(residual, 1)(block, x)
    np.testing.assert_allclose(mg.grad(residual, 1)(mg.checkpoint(block), x), expected)
