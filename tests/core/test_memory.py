"""The tape needs no recursion and no garbage collector."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad._base import dispatch
from minigrad._core.tape import Node
from tests.helpers import leaf


@pytest.fixture(autouse=True)
def collector_off():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def live_nodes():
    return sum(type(x) is Node for x in gc.get_objects())


def test_a_chain_of_200_000_ops_differentiates_and_frees():
    before, x = live_nodes(), leaf(1.0)
    y = x
    for _ in range(100_000):
        y = y * 1.00001 + 0.5
    y.backward()
    assert x.grad.item() == pytest.approx(1.00001**100_000)
    del y
    assert live_nodes() == before


def test_a_long_chain_of_views_takes_a_write():
    x = leaf([1.0, 2.0])
    view = base = x.copy()
    for _ in range(5000):
        view = view[::-1]
    view[0] = 0
    base.sum().backward()
    assert x.grad.tolist() == [0, 1]


def test_backward_frees_saved_arrays_while_the_loss_lives():
    hidden = leaf(np.ones(300)) + 1  # a smaller array would be saved as a copy
    buffer, loss = weakref.ref(hidden._array), mg.sin(hidden).sum()
    del hidden
    loss.backward(retain_graph=True)
    assert buffer() is not None
    loss.backward()
    assert buffer() is None


class Square(mg.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.x = x
        return x * x

    @staticmethod
    def backward(ctx, g):
        return 2 * ctx.x * g


def test_no_graph_has_a_cycle():
    before, x = live_nodes(), leaf([1.0, 2.0])
    y = Square.apply(mg.exp(x) * x)
    y += y[::-1] * 2
    y[:1] *= y.detach()[1].item()
    y.sum().backward(create_graph=True)
    alive = weakref.ref(x)
    del x, y
    assert alive() is None
    assert live_nodes() == before


@pytest.mark.slow
def test_memory_stays_flat_over_1000_steps():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3))
    optimizer, x = mg.optim.Adam(model.parameters()), mg.ones((4, 1, 6, 6), mg.float32)

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), [0, 1, 2, 0]).backward()
            optimizer.step()
        # There is nothing to collect. The call also empties Python's free lists, which would count as growth.
        assert gc.collect() == 0 or not tracemalloc.is_tracing()
        return tracemalloc.get_traced_memory()[0]

    with dispatch.settings(any_size=True):
        train(2)
        tracemalloc.start()
        try:
            settled, later = train(50), train(1000)
        finally:
            tracemalloc.stop()
    assert later - settled < 28_000  # one leaked object a step would be more
