"""Random programs that read and change state, with random changes between their calls."""

import contextlib
import random
import warnings

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad._base import dispatch
from tests.compiler.programs import assert_same


class World:
    """All the state that a program may touch."""

    def __init__(self):
        mg.manual_seed(0)
        self.number, self.count, self.flag, self.rows = 0.5, 1, True, 3
        self.array, self.rng = np.linspace(0, 1, 4), np.random.default_rng(0)
        self.tensor, self.weight = mg.ones(4), mg.full(4, 0.5, requires_grad=True)
        self.model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.25), nn.BatchNorm1d(4)).double()
        self.optimizer = mg.optim.SGD([self.weight, *self.model.parameters()], 0.05, momentum=0.5)
        self.log, self.mode = [], contextlib.nullcontext

    def visible(self):
        parameters = self.optimizer.param_groups[0]["params"]
        tensors = [self.tensor, *parameters, *(p.grad for p in parameters), *self.model.buffers(), *self.log]
        return [*tensors, mg.tensor([self.number, self.count, *self.array]), mg.random.random(1)]


def _set(name, value):
    return lambda w: setattr(w, name, value(w))


def _write(w):
    with mg.no_grad():
        w.weight[0] += 0.25


CHANGES = [
    _set("number", lambda w: w.number * 0.9),
    _set("count", lambda w: w.count + 1),
    _set("flag", lambda w: not w.flag),
    _set("tensor", lambda w: w.tensor * 0.5),
    lambda w: w.array.__imul__(0.5),
    lambda w: w.tensor.__iadd__(0.25),
    lambda w: w.tensor.detach().__setitem__(0, w.count),
    lambda w: setattr(w.weight, "data", w.weight.detach() * 0.75),
    lambda w: w.model.train(not w.model.training),
    lambda w: w.model[0].bias.requires_grad_(not w.model[0].bias.requires_grad),
    lambda w: w.optimizer.param_groups[0].update(lr=w.number / 10),
    lambda w: w.optimizer.zero_grad(w.flag),
    lambda w: w.optimizer.step(),
    _write,
]
BETWEEN_CALLS = [
    *CHANGES,
    _set("rows", lambda w: 5 - w.rows),
    _set("mode", lambda w: mg.no_grad if w.mode is contextlib.nullcontext else contextlib.nullcontext),
]


def _in_place(w, x, y):
    z = x * 0.5
    z += y
    return z


def _through_a_view(w, x, y):
    z = x + 0
    z[0] *= y[1]
    return z


def _backward(w, x, y):
    loss = (np.sin(x) * w.weight).mean()
    if loss.requires_grad:
        loss.backward(retain_graph=w.flag)
    w.log.append(loss)
    return x if w.flag else x.detach()


def _caught(w, x, y):
    try:
        return x + F.cross_entropy(y, mg.full(len(y), w.count % 6))
    except IndexError:
        return y


LINES = [
    lambda w, x, y: np.tanh(x + y),
    lambda w, x, y: x * w.number + w.count / 8,
    lambda w, x, y: x * w.array,
    lambda w, x, y: x * w.tensor - y,
    lambda w, x, y: np.sin(x * w.weight),
    lambda w, x, y: x * w.weight + w.rng.random(),
    lambda w, x, y: w.model(x),
    lambda w, x, y: x if w.flag else -y,
    lambda w, x, y: x * 0.5 if x.sum() > y.sum() + 0.01 else y + 1,
    lambda w, x, y: x - y.max().item(),
    lambda w, x, y: x[::-1].T.reshape(4, -1).T,
    lambda w, x, y: x + y[:, w.count % 4, None],
    lambda w, x, y: x + y[y > 0.123].sum(),
    lambda w, x, y: F.softmax(x, -1) * y.detach(),
    lambda w, x, y: x + mg.random.random(4),
    lambda w, x, y: mg.grad(lambda z: np.sin(z * w.number).sum())(x.detach()) + y,
    lambda w, x, y: w.log.append(y * 2) or x,
    _in_place,
    _through_a_view,
    _backward,
    _backward,
    _caught,
]


def history(seed, wrap):
    """What can be seen after each call."""
    rng, world = random.Random(seed), World()
    lines = [rng.choice(CHANGES if rng.random() < 0.2 else LINES) for _ in range(rng.randint(3, 10))]
    operands = [rng.randrange(3) for _ in lines]

    @wrap
    def function(x):
        values = [x] * 3
        for line, back in zip(lines, operands, strict=True):
            if line in CHANGES:
                line(world)
            else:
                values = [*values[1:], line(world, values[-1], values[back])]
        return values[-1]

    for call in range(8):
        try:
            with world.mode():
                result = function(np.cos(mg.arange(world.rows * 4.0) + call).reshape(-1, 4))
            if result.requires_grad and seed % 2:
                np.sin(result).sum().backward()
        except RuntimeError as error:  # such as a second pass through a freed tape
            yield str(error).partition(" ")[0]
            return
        yield [
            None if x is None else (x.detach().copy(), x.requires_grad) for x in (result, *world.visible())
        ]
        for change in rng.sample(BETWEEN_CALLS, rng.choice([0, 0, 1, 2]) if call else 0):
            change(world)


def check(seed):
    with warnings.catch_warnings(action="ignore"):
        got, expected = list(history(seed, mg.compile)), list(history(seed, lambda f: f))
    for ours, theirs in zip(got, expected, strict=True):
        if isinstance(theirs, str):
            assert ours == theirs
            continue
        for a, b in zip(ours, theirs, strict=True):
            assert (a and a[1]) == (b and b[1])
            assert_same(a and a[0], b and b[0], 1e-8)


@pytest.mark.parametrize("seed", range(30))
def test_through_the_interpreter(seed, interpreted):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30, 40))
def test_through_generated_code(seed):
    with dispatch.settings(any_size=True):
        check(seed)
