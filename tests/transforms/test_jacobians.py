import dataclasses
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad._transforms import blocks
from tests.helpers import assert_close, leaf

RNG = np.random.default_rng(0)
A, X = RNG.standard_normal((7, 6)), RNG.standard_normal(6)
MODES = pytest.mark.parametrize("jacobian", [mg.jacfwd, mg.jacrev, mg.jacobian], ids=lambda f: f.__name__)


@pytest.fixture(params=["whole", "in chunks"])
def chunks(request, monkeypatch):
    if request.param == "in chunks":
        monkeypatch.setattr(blocks.Tape, "_chunk", lambda self, count: 5)


def differences(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    columns = [(f(mg.tensor(x + step)) - f(mg.tensor(x - step))).numpy() / 2e-6 for step in steps]
    return np.stack(columns, -1).reshape(columns[0].shape + x.shape)


@MODES
def test_trees_argnums_and_aux(jacobian, chunks, device):
    def f(p, label, scale):
        y = np.tanh(p["a"] @ p["x"]) * scale
        return {"y": y, "parts": [y.sum(), np.ones_like(y), y > 0]}, label

    p = {
        "a": mg.tensor(A, device=device),
        "x": mg.tensor(X, device=device),
        "none": mg.zeros(0, device=device),
    }
    found, aux = jacobian(f, (0, 2), has_aux=True)(p, "label", mg.tensor(2.0, device=device))
    slope = 2 / np.cosh(A @ X) ** 2
    (by_p, by_scale), (total, ones, flags) = found["y"], found["parts"]
    assert_close(by_p["x"], slope[:, None] * A)
    assert_close(by_p["a"], np.diag(slope)[:, :, None] * X)
    assert_close(by_scale, np.tanh(A @ X))
    assert_close(total[0]["x"], slope @ A)
    assert ones[0]["x"].tolist() == flags[0]["x"].tolist() == np.zeros((7, 6)).tolist()
    assert (by_p["none"].shape, by_scale.device, by_scale.requires_grad, aux) == (
        (7, 0),
        device,
        False,
        "label",
    )


@MODES
def test_the_function_runs_once_and_may_branch_and_draw(jacobian, chunks):
    drawn = []

    def f(x):
        drawn.append(mg.random.random(int((x > 0).sum())))
        return np.outer(x[x > 0] * drawn[0], x if x[0] > 0 else -x)

    found = jacobian(f)(X)
    assert len(drawn) == 1
    assert_close(found, differences(f, X), atol=1e-8)


@MODES
def test_an_infinite_slope_stays_in_its_own_element(jacobian, chunks):
    x = np.arange(7.0) ** 2
    with np.errstate(all="ignore"):
        expected = np.diag(0.5 / np.sqrt(x))
        assert jacobian(np.sqrt)(x).tolist() == expected.tolist()
        assert mg.vmap(jacobian(np.sqrt))(np.stack([x + 1, x]))[1].tolist() == expected.tolist()


@MODES
def test_complex_numbers(jacobian):
    z = X + 1j * X[::-1]
    assert_close(jacobian(lambda z: A @ np.exp(z), holomorphic=True)(z), A * np.exp(z))
    assert_close(jacobian(lambda x: np.exp(1j * x))(X), np.diag(1j * np.exp(1j * X)))
    assert_close(jacobian(lambda z: abs(z) ** 2)(z), np.diag(2 * z))
    with pytest.raises(
        TypeError, match=rf"{jacobian.__name__}: holomorphic=True needs complex.*float64\[6\]"
    ):
        jacobian(np.exp, holomorphic=True)(X)


def test_a_holomorphic_hessian():
    z = X + 1j
    assert_close(mg.hessian(lambda z: np.exp(z).sum(), holomorphic=True)(z), np.diag(np.exp(z)))


class Sorted(mg.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.order = np.argsort(x).tolist()
        return x[ctx.order]

    @staticmethod
    def backward(ctx, g):
        return np.array([float(g[ctx.order.index(i)]) for i in range(len(g))])


@pytest.mark.parametrize("jacobian", [mg.jacrev, mg.jacobian])
def test_hooks_and_functions_that_read_arrays_see_each_row(jacobian):
    def f(x):
        y = Sorted.apply(x)
        y.register_hook(lambda g: g * 2 if g.any() else g)
        return A @ y

    assert_close(jacobian(f)(X), 2 * A @ np.eye(6)[np.argsort(X)])


@MODES
def test_a_checkpoint(jacobian):
    assert_close(jacobian(lambda x: A @ mg.checkpoint(np.sin, x))(X), A * np.cos(X))


@MODES
def test_a_network_and_the_gradient_of_its_jacobian(jacobian):
    model = nn.Sequential(
        nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.SiLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(2, 5)
    ).to(np.float64)
    x, weight = RNG.standard_normal((3, 1, 3, 3)), model[-1].weight
    with mg.no_grad():
        assert_close(jacobian(model)(x), differences(model, x), atol=1e-7)
        features = jacobian(model[:-1])(x).numpy()
    jacobian(model)(x)[0, :, 1].sum().backward()
    assert_close(weight.grad, np.tile(features[0, :, 1].sum((1, 2, 3)), (5, 1)), atol=1e-12)


@pytest.mark.parametrize("outer", [mg.jacfwd, mg.jacrev])
@pytest.mark.parametrize("inner", [mg.jacfwd, mg.jacrev])
def test_second_derivatives_in_any_order(outer, inner, device):
    a, x = mg.tensor(A, device=device), mg.tensor(X, device=device)
    expected = -np.sin(A @ X)[:, None, None] * A[:, :, None] * A[:, None, :]

    def f(x):
        return np.sin(a @ x)

    assert_close(outer(inner(f))(x), expected)
    assert_close(mg.hessian(f)(x), expected)
    assert_close(mg.jvp(inner(f), x, x)[1], expected @ X)
    assert_close(mg.vmap(outer(inner(f)))(mg.stack([x + 1, x]))[1], expected)
    assert_close(outer(lambda x: mg.vmap(inner(f))(mg.stack([x + 1, x]))[1])(x), expected)


def test_many_directions_over_a_short_last_axis():
    def energy(x):
        return np.exp(-((x[:, None] - x) ** 2).sum(-1)).sum()

    x = RNG.standard_normal((20, 2))
    for outer in (mg.jacfwd, mg.jacrev):
        assert_close(outer(mg.grad(energy))(x), differences(mg.grad(energy), x), atol=1e-7)


def test_hessians_at_the_tip_of_a_cone_and_at_ties():
    assert_close(mg.hessian(lambda x: np.linalg.norm(x) ** 2)(np.zeros(6)), 2 * np.eye(6))
    assert_close(mg.hessian(lambda x: abs(x[0]) ** 2 + x[1:] @ x[1:])(np.zeros(6)), 2 * np.eye(6))
    assert_close(mg.jacfwd(mg.jacfwd(lambda x: np.linalg.norm(x) ** 2))(np.zeros(6)), 2 * np.eye(6))
    assert np.isnan(mg.hessian(lambda a: (np.linalg.eigvalsh(a) ** 2).sum())(np.eye(3))).any()


@pytest.mark.parametrize("jacobian", [mg.jacfwd, mg.jacrev])
def test_chunks_bound_memory(jacobian, monkeypatch):
    monkeypatch.setattr(blocks, "CHUNK_ELEMENTS", 100_000)
    x = np.linspace(0, 1, 80)

    def f(x):
        return np.sin(np.outer(x, x)).sum(1)

    jacobian(f)(x[:5])
    tracemalloc.start()
    found = jacobian(f)(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 80**3 / 2
    assert_close(found, np.cos(np.outer(x, x)) * x[:, None] + np.diag(np.cos(np.outer(x, x)) @ x))


@dataclasses.dataclass
class Line:
    slope: np.ndarray
    offset: float
    degree: int = 1


def test_ravel_pytree_and_back(device):
    tree = {"line": Line(mg.tensor(A[:2], device=device), 0.5), "rest": [None, mg.tensor(X, device=device)]}
    vector, unravel = mg.ravel_pytree(tree)
    assert vector.tolist() == [*A[:2].ravel(), 0.5, *X]
    doubled = unravel(2 * vector.numpy())
    assert (doubled["line"].offset.item(), doubled["line"].degree, doubled["rest"][0]) == (1, 1, None)
    assert doubled["line"].slope.device == device
    assert_close(doubled["line"].slope, 2 * A[:2])
    assert mg.grad(lambda v: unravel(v)["rest"][1].sum())(vector).tolist() == [0] * 13 + [1] * 6
    with pytest.raises(ValueError, match=r"shape \(19,\), got float64\[6\]"):
        unravel(X)


def test_ravel_pytree_restores_mixed_dtypes_and_stays_on_the_tape():
    w = leaf(X, dtype=np.float32)
    vector, unravel = mg.ravel_pytree([w, np.array([1j]), np.arange(2)])
    assert [x.dtype for x in unravel(vector)] == [np.float32, np.complex128, np.int64]
    vector.real.sum().backward()
    assert w.grad.tolist() == [1] * 6
    assert mg.ravel_pytree({})[1](np.zeros(0)) == {}


norm = np.linalg.norm
CENTER = mg.tensor([1.0, 2.0])
SQUARES = {
    "norm": (lambda x: norm(x) * norm(x), 0, 2 * np.eye(2)),
    "shifted": (lambda x: norm(3 * (x - CENTER)) * norm(3 * (x - CENTER)), CENTER, 18 * np.eye(2)),
    "abs": (lambda x: (abs(x) * abs(x)).sum(), mg.tensor([0.0, 1.0]), 2 * np.eye(2)),
    "hypot": (lambda x: np.hypot(x[0], x[1]) * np.hypot(x[0], x[1]), 0, 2 * np.eye(2)),
    "std": (lambda x: x.std() * x.std(), 0, [[0.5, -0.5], [-0.5, 0.5]]),
    "nested": (lambda x: norm(abs(x) + 0) ** 2 * 0 + np.hypot(norm(x), 0) ** 2, 0, 2 * np.eye(2)),
    "beside a kink": (lambda x: norm(x) ** 2 * (1 + abs(x[0] - 1)), 0, 4 * np.eye(2)),
}
SECOND_ORDERS = {
    "eager": mg.hessian,
    "forward": lambda f: mg.jacfwd(mg.jacfwd(f)),
    "traced": lambda f: mg.compile(mg.hessian(f), pure=True),
}


@pytest.mark.parametrize("name", SQUARES)
@pytest.mark.parametrize("way", SECOND_ORDERS)
def test_a_product_of_equal_magnitudes_has_its_hessian_at_the_tip(name, way):
    function, at, expected = SQUARES[name]
    np.testing.assert_allclose(SECOND_ORDERS[way](function)(mg.zeros(2) + at), expected, atol=1e-12)


@pytest.mark.parametrize("way", SECOND_ORDERS)
def test_a_product_of_other_magnitudes_has_no_finite_hessian_at_the_tip(way):
    def function(x):
        return norm(x) * norm(x * CENTER)

    hessian, x = SECOND_ORDERS[way](function), mg.tensor([3.0, 0.0])
    np.testing.assert_allclose(hessian(x), [[2, 0], [0, 5]], atol=1e-12)
    assert np.isnan(hessian(x * 0)).any()
    value, gradient = mg.jvp(mg.grad(function), x * 0, x)[0], mg.grad(function)(x * 0)
    assert not value.any() and not gradient.any()
