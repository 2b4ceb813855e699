"""Functions that check values or take indices: a replay and `vmap` must do what eager calls do."""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._graph import run, trace
from minigrad._graph.batching import vmap
from minigrad._graph.interpreter import Diverged
from tests.compiler.programs import assert_same
from tests.graph.test_backward import gradient, replays

NAN = np.nan
ONES, RNN = mg.ones((2, 3)), mg.nn.RNN(3, 2)
# A function, an argument that it takes, one that it refuses, and the error.
CHECKS = {
    "average": (lambda w: mg.average(ONES[0, :2], weights=w), [1.0, 2], [1.0, -1], ZeroDivisionError),
    "cov": (lambda w: mg.cov(ONES, aweights=w), [1.0, 2, 3], [1.0, -1, 3], ValueError),
    "cov, fweights": (lambda w: mg.cov(ONES, fweights=w), [1.0, 2, 3], [1.0, 1.5, 3], TypeError),
    "quantile": (lambda q: mg.quantile(ONES, q), [0.5], [1.5], ValueError),
    "geomspace": (lambda x: mg.geomspace(x, 8, 3), 1.0, 0.0, ValueError),
    "nanargmax": (mg.nanargmax, [1, NAN], [NAN, NAN], ValueError),
    "histogram": (lambda edges: mg.histogram(ONES, edges)[0], [0.0, 2, 3], [0.0, 3, 2], ValueError),
    "insert": (lambda i: mg.insert(ONES[0], i, 5), [1, 3], [1, 4], IndexError),
    "cross_entropy": (lambda t: F.cross_entropy(ONES, t), [0, 2], [0, 3], IndexError),
    "nll_loss": (lambda t: F.nll_loss(ONES, t), [0, 2], [0, -1], IndexError),
    "binary_cross_entropy": (lambda p: F.binary_cross_entropy(p, ONES[0, :1]), [0.5], [1.5], RuntimeError),
    "cosine_embedding_loss": (lambda t: F.cosine_embedding_loss(ONES, ONES, t), [1, -1], [1, 0], ValueError),
    "embedding": (lambda ids: F.embedding(ids, ONES), [0, 1], [0, 2], IndexError),
    "ctc_loss": (lambda n: F.ctc_loss(-ONES, mg.tensor([1, 2]), [2], n), [1], [3], RuntimeError),
    "rnn": (lambda n: RNN(ONES.astype("f4"), lengths=n)[0], 2, 3, ValueError),
}


@pytest.mark.parametrize("name", CHECKS)
def test_a_replay_and_vmap_raise_the_eager_error(name):
    function, good, bad, error = CHECKS[name]
    with pytest.raises(error) as eager:
        function(mg.tensor(bad))
    _, graph = trace(function, mg.tensor(good))
    assert graph.problem is None
    assert all(
        step.pure or step.name in ("detach", "assign", "begin_write", "overwrite") for step in graph.steps
    )
    with pytest.raises(error) as replayed:
        run(graph, mg.tensor(bad))
    assert str(replayed.value) == str(eager.value)
    with pytest.raises(error, match=str(eager.value)[:20]):
        vmap(function)(mg.tensor([good, bad]))


def test_vmap_refuses_a_label_beyond_minlength():
    with pytest.raises(ValueError, match="raise minlength"):
        vmap(lambda x: mg.bincount(x, minlength=3))(mg.tensor([[0, 2], [0, 3]]))


def test_a_replay_warns_of_an_empty_slice():
    _, graph = trace(mg.nanmax, mg.tensor([1, NAN]))
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        run(graph, mg.tensor([NAN, NAN]))


def test_a_check_passes_on_which_elements_were_selected():
    def function(x):
        losses = F.binary_cross_entropy(mg.sqrt(x), mg.ones(2), reduction="none")
        return mg.where(x > 0, losses, 0)

    replays(gradient(function), [[0.25, 0.5]], [[0.0, 0.5]])
    with np.errstate(all="ignore"):
        x = mg.tensor([0.0, 0.5])
        assert_same(mg.jvp(function, (x,), (mg.ones(2),))[1], mg.tensor([0.0, -1.0]), 1e-12)


def at(ufunc, dtype=float):
    def function(x, i):
        y = (x * 4).astype(dtype)
        ufunc.at(y, i, (x[: len(i)] + 1).astype(dtype))
        return y * x

    return function


def masked(value):
    def function(x, i):
        y = mg.stack([x, x * x], 1)
        y[x > i[0]] = value(x)
        return y * y

    return function


def placed(x, i):
    mg.place(y := x * x, x > i[0], x[:2])
    return y * x


INDEXED = {
    **{f"{f.__name__}.at": at(f) for f in (np.add, np.multiply, np.maximum, np.logaddexp, np.divide)},
    "add.at, integers": at(np.add, int),
    "roll": lambda x, i: mg.roll(x, i[1]) * x,
    "insert": lambda x, i: mg.insert(x, i, x[:3] ** 2) ** 2,
    "insert at one point": lambda x, i: mg.insert(x, i[0], x[:2] ** 2).cumsum() ** 2,
    "delete": lambda x, i: mg.delete(x, i[0]) ** 2,
    "bincount": lambda x, i: mg.bincount(i, x[:3], minlength=4) ** 2,
    "histogram": lambda x, i: mg.histogram(x, 3, (i[0] - 2, i[1] + 2), weights=x)[0] ** 2,
    "reduceat": lambda x, i: np.add.reduceat(x, i) ** 2,
    "mask = number": masked(lambda x: x.sum()),
    "mask = row": masked(lambda x: x[:2] ** 3),
    "place": placed,
    "constant mask": lambda x, i: x[mg.arange(4) % 2 == 0] ** 2,
    "constant counts": lambda x, i: mg.repeat(x, mg.arange(4)) ** 2,
    "constant unique": lambda x, i: x[mg.unique(mg.arange(6) // 2)] ** 2,
    "constant bins": lambda x, i: mg.bincount(mg.tensor([0, 2, 2, 1]), x) ** 2,
    "lstsq": lambda x, i: mg.linalg.lstsq(mg.stack([x, x * x], 1), mg.cos(x))[1],
    "pinv": lambda x, i: mg.linalg.pinv(mg.diag(x), rtol=i[0] / 4 + 0.01),
}


@pytest.mark.parametrize("name", INDEXED)
def test_indices_are_inputs(name):
    function = INDEXED[name]
    first, second = ([0.5, 2.25, 1.5, 3.0], [0, 3, 1]), ([2.5, 0.25, 1.25, 2.75], [2, 2, 2])
    replays(gradient(function), first, second)
    x, i = map(mg.tensor, second)
    slope = mg.jvp(lambda x: function(x, i).sum(), (x,), (mg.cos(x),))[1]
    assert_same(slope, mg.grad(lambda x: function(x, i).sum())(x) @ mg.cos(x), 1e-10)
    x, i = map(mg.tensor, zip(first, second, strict=True))
    for each in (function, mg.grad(lambda x, i: function(x, i).sum())):
        assert_same(vmap(each)(x, i), mg.stack([each(*pair) for pair in zip(x, i, strict=True)]), 1e-12)


def test_a_mask_takes_a_value_for_each_place():
    def function(x, mask):
        y = x * x
        y[mask] = mg.sin(x[:2])
        return y * x

    replays(gradient(function), ([1.0, 2, 3], [True, True, False]), ([3.0, 1, 2], [False, True, True]))


@pytest.mark.parametrize("ufunc", [np.multiply, np.minimum, np.hypot, np.logaddexp])
def test_a_tracked_at_equals_numpys(ufunc, device):
    rng = np.random.default_rng(0)
    expected, index, values = rng.random(6), rng.integers(0, 5, 40), rng.random(40) + 0.5
    y = mg.tensor(expected, device=device, requires_grad=True).copy()
    ufunc.at(y, index, mg.tensor(values, device=device))
    ufunc.at(expected, index, values)
    np.testing.assert_allclose(y.numpy(), expected, rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (lambda x: mg.bincount(x, minlength=3), [0, 2], [0, 3]),
        (lambda a: mg.linalg.lstsq(a, mg.ones(2))[0], [[1.0], [2.0]], [[0.0], [0.0]]),
    ],
)
def test_a_replay_stops_where_data_changes_a_shape(function, first, second):
    _, graph = trace(function, mg.tensor(first))
    assert graph.problem is None
    with pytest.raises(Diverged):
        run(graph, mg.tensor(second))
