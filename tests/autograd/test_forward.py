"""`jvp`: what it keeps, and what it makes of writes, modes, users' ops and other transforms."""

import dataclasses
import gc
import math
import threading
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad._core.op import op
from minigrad._graph import run, trace
from minigrad.nn import functional as F
from tests.helpers import assert_close, leaf, slow_on_the_emulator

X, V = np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, -0.5])


def change(f, x=X, v=V):
    return mg.jvp(f, (x,), (v,))[1]


def differences(f, x=X, v=V):
    return (f(mg.asarray(x + 1e-6 * v)) - f(mg.asarray(x - 1e-6 * v))) / 2e-6


class Cube(mg.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        return 3 * ctx.saved_tensors[0] ** 2 * g


def overwrite(x):
    x[1:] = np.sin(x[:-1])
    return x


STEPS = {
    "ops": lambda x: np.sin(x) * 1.01,
    "writes": overwrite,
    "a Function": lambda x: Cube.apply(np.tanh(x)),
    "gradient descent": lambda x: x - 0.1 * mg.grad(lambda y: np.cos(y).sum())(x),
    "another jvp": lambda x: x + 0.1 * mg.jvp(np.sin, x, x)[1],
    "a checkpoint": lambda x: mg.checkpoint(np.sin, x),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_memory_does_not_grow_with_depth(step):
    x = np.linspace(0, 1, 10_000)

    def peak(depth):
        def f(x):
            for _ in range(depth):
                x = step(x)
            return x

        gc.disable()
        tracemalloc.start()
        try:
            mg.jvp(f, x, x + 1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.enable()

    peak(2)
    assert peak(40) < peak(4) + 3 * x.nbytes


def test_under_no_grad_a_models_parameters_keep_no_tape():
    layer = nn.Linear(3, 3, dtype=np.float64)
    with mg.no_grad():
        y, t = mg.jvp(layer, X, V)
    assert not (y.requires_grad or t.requires_grad)
    assert_close(t, layer.weight.numpy() @ V)


def test_what_depends_only_on_parameters_may_be_converted():
    w = leaf(2.0)
    with mg.no_grad():
        assert_close(change(lambda x: x * float(w * w)), 4 * V)


def through_a_view(x):
    y = np.outer(x, x)
    row = y[1]
    y.T[::2] *= np.sin(x)
    row += x**2
    y.reshape(-1)[[0, 0, 4]] = x**3
    return y * row


def into_a_constant(x):
    y = np.zeros_like(x, shape=(3, 3))
    for i in range(3):
        y[i] = x * x[i] + y[i - 1]
    y[y > 1] = 7
    y[..., 0] += 1
    return np.exp(y)


def with_out(x):
    y = x * 2
    np.multiply(y, y, out=y)
    y.sort()
    return np.cumsum(y, out=y)


@pytest.mark.parametrize("f", [overwrite, through_a_view, into_a_constant, with_out])
def test_writes_and_views(f, device):
    x, v = mg.tensor(X, device=device), mg.tensor(V, device=device)
    expected = differences(f, x, v)
    assert_close(change(f, x, v), expected, atol=1e-8)
    assert_close(mg.jacfwd(f)(x) @ v, expected, atol=1e-8)
    assert_close(mg.vmap(lambda x: change(f, x, v))(mg.stack([x / 2, x]))[1], expected, atol=1e-8)
    second = mg.grad(lambda x: change(f, x, v).sum())(x)
    assert_close(second, mg.hvp(lambda x: f(x).sum(), x, v), atol=1e-8)
    assert (x.tolist(), v.tolist()) == (X.tolist(), V.tolist())


def test_a_large_tangent_is_written_in_place_only_when_nothing_else_reads_it():
    def f(x):
        y = np.zeros_like(x, shape=(3, 3, 2000))
        y[0] = x[:, None]
        same, row, copy = y + 1, y[0] + 1, np.zeros_like(y)
        copy[...] = y
        y[0] = y[0] ** 2
        y[1:] = y[:-1]
        inner = mg.grad(lambda z: (y.__setitem__(2, 0), (z**3).sum())[1])(y)
        y[2, 1] = np.sin(y[0, 0])
        return (same + row * copy + y + inner)[..., 0]

    assert_close(change(f), differences(f), atol=1e-8)
    assert_close(mg.jacfwd(f)(X) @ V, differences(f), atol=1e-8)


def test_results_have_memory_of_their_own():
    v = mg.tensor(V)
    _, (a, b) = mg.jvp(lambda x: (x, x + 1), X, v)
    a += 1
    assert b.tolist() == v.tolist() == V.tolist()


def test_detach_and_no_grad_stop_a_tangent():
    def f(x):
        with mg.no_grad():
            frozen = np.exp(x)
        return x * x.detach() + frozen

    assert_close(change(f), X * V)


def test_a_change_that_the_tape_cannot_see_raises_only_if_it_reaches_the_result():
    def f(x):
        y = np.sin(x)
        with mg.no_grad():
            y *= 2
        return 2 * x, y + 1

    assert_close(mg.jvp(f, X, V, has_aux=True)[1], 2 * V)
    with pytest.raises(RuntimeError, match="changed in place"):
        mg.jvp(f, X, V)


@pytest.mark.parametrize("convert", [math.sin, float, np.asarray, lambda y: np.array([y, y])])
def test_an_implicit_conversion_raises(convert):
    with pytest.raises(TypeError, match=r"jvp: a tensor .* became"):
        change(lambda x: x * convert(np.exp(x * 2)[0]))


def test_logging_is_allowed_and_returning_the_log_is_not():
    assert_close(change(lambda x: x * (x.sum().item() > 0)), V)
    with pytest.raises(TypeError, match="derivative is lost"):
        change(lambda x: np.sin(x).sum().item())


def test_plans_and_shortcuts_do_not_lose_tangents():
    def f(x):
        return F.softmax(np.clip(x, -0.5, 0.5), 0) * x.sum()

    for _ in range(3):
        f(mg.tensor(X)), f(leaf(X))
        assert_close(change(f), differences(f))


SINGULAR = {
    "a constant": lambda x: x + np.sqrt(np.zeros_like(x)),
    "an infinite constant": lambda x: np.minimum(x, np.inf) + 1 / (x + np.inf),
    "the other branch": lambda x: np.where(x > 0, np.sqrt(x), 0),
    "a constant branch": lambda x: np.sqrt(np.where(x > 0, x, 0) * 2),
    "a joined constant": lambda x: np.sqrt(np.concatenate([x * x, np.zeros_like(x)])[::-1] / 2),
    "a written constant": lambda x: np.sqrt(np.pad(x * x, 1)),
    "a floor": lambda x: np.sqrt(np.maximum(x, 0)) + np.sqrt(np.floor(x * x)),
    "a rectifier": lambda x: np.sqrt(F.relu(x)) + np.sqrt(F.relu6(x)) + np.sqrt(F.threshold(x, 0, 0)),
    "an unread element": lambda x: np.log(x)[::2],
    "a row at zero": lambda x: np.sqrt((np.stack([x, np.zeros_like(x)]) ** 2).sum(1)),
    "kinks": lambda x: abs(y := x - x.detach()) + np.maximum(y, 0) + F.relu(y) + y.max() + np.hypot(y, 0),
    "a sigmoid": lambda x: 1 / (1 + np.exp(2000 * x)),
    "a Gumbel": lambda x: np.exp(-np.exp(2000 * x)) + np.tanh(np.cosh(2000 * x) * x),
    "a logsumexp": lambda x: mg.logsumexp(-np.exp(2000 * x)),
}


@pytest.mark.parametrize("f", SINGULAR.values(), ids=SINGULAR)
def test_singular_points_give_what_reverse_mode_does(f, device):
    x, v = mg.tensor(X, device=device), mg.tensor(V, device=device)
    with np.errstate(all="ignore"):
        rows = mg.jacrev(f)(x)
        assert np.isfinite(rows).all()
        assert_close(change(f, x, v), rows @ v)
        assert_close(mg.jacfwd(f)(x), rows)
        assert_close(mg.vmap(lambda v: change(f, x, v))(v[None])[0], rows @ v)


def test_an_element_that_does_not_move_meets_no_slope():
    with np.errstate(all="ignore"):
        assert change(np.sqrt, np.array([0.0, 4.0]), np.array([0.0, 1.0])).tolist() == [0, 0.25]
        assert np.isnan(change(lambda x: np.cbrt(x**3), 0.0, 1.0))  # 0 would be wrong
    assert_close(mg.grad(lambda v: change(np.sin, X, v).sum())(np.zeros(3)), np.cos(X))


def test_tied_eigenvalues_have_a_tangent_and_their_vectors_do_not():
    a, direction = np.diag([1.0, 1.0, 3.0]), np.ones((3, 3))
    values, vectors = change(np.linalg.eigh, a, direction)
    assert_close(values, [1, 1, 1])
    assert np.isnan(vectors[:, :2]).any()
    assert_close(vectors[:, 2], [0.5, 0.5, 0])


def projector(columns):
    return columns @ columns.T


def polar(a):
    u, _, vh = np.linalg.svd(a)
    return u @ vh


@pytest.mark.parametrize(
    ("f", "diagonal"),
    [
        (lambda a: projector(np.linalg.eigh(a)[1][:, :2]), [1.0, 1.0, 3.0]),
        (lambda a: projector(np.linalg.svd(a[:, :1])[0][:, 1:]), [2.0, 1.0, 1.0]),
        (lambda a: projector(np.linalg.svd(a[:1])[2][1:].T), [2.0, 1.0, 1.0]),
        (polar, [1.0, 1.0, 1.0]),
    ],
    ids=["eigenspace", "complement of U", "complement of V", "polar"],
)
def test_what_does_not_depend_on_the_choice_of_basis_has_a_tangent(f, diagonal):
    a, direction = np.diag(diagonal), np.random.default_rng(0).standard_normal((3, 3))
    expected = differences(f, a, direction)
    assert_close(change(f, a, direction), expected, atol=1e-8)
    assert_close(mg.tensordot(mg.jacfwd(f)(a), direction), expected, atol=1e-8)
    assert_close(mg.vmap(lambda a: change(f, a, direction))(a[None])[0], expected, atol=1e-8)


def test_a_matrix_function_at_a_tie_is_nan_as_in_reverse_mode():
    def exponential(a):
        w, v = np.linalg.eigh(a)
        return v * np.exp(w) @ v.T

    assert np.isnan(change(exponential, np.eye(3), np.ones((3, 3)))).any()


ALONG_V = {"f": lambda f: lambda x: change(f, x), "r": lambda f: lambda x: mg.grad(f)(x) @ V}
# Each magnitude, and its square written without one.
MAGNITUDES = {
    "norm": (np.linalg.norm, lambda x: x @ x),
    "abs": (lambda x: abs(x[1]), lambda x: x[1] ** 2),
    "complex abs": (lambda x: abs(x[0] + 1j * x[1]), lambda x: x[:2] @ x[:2]),
    "hypot": (lambda x: np.hypot(x[0], x[1]), lambda x: x[:2] @ x[:2]),
    "std": (np.std, np.var),
    "distance": (lambda x: F.pairwise_distance(x, np.zeros(3), eps=0.0), lambda x: x @ x),
}


def derivative(f, modes):
    for mode in modes:
        f = ALONG_V[mode](f)
    return f


@pytest.mark.parametrize("modes", ["ff", "fr", "rf"])
@pytest.mark.parametrize("name", MAGNITUDES)
def test_a_smooth_function_of_a_magnitude_has_its_second_derivative_at_zero(name, modes):
    size, square = MAGNITUDES[name]
    got = derivative(lambda x: np.exp(x[2] - size(x) ** 2), modes)(np.zeros(3))
    assert_close(got, derivative(lambda x: np.exp(x[2] - square(x)), "rr")(np.zeros(3)))


@pytest.mark.parametrize("modes", ["rrr", "frf", "rrrr"])
def test_and_its_higher_derivatives(modes):
    got = derivative(lambda x: np.cos(np.linalg.norm(x)) * (1 + x[0]), modes)(np.zeros(3))
    assert_close(got, -3 * V[0] * (V @ V) if len(modes) == 3 else (V @ V) ** 2)


@pytest.mark.parametrize("power", [2.5, 3, 3.5, 4.5])
def test_a_higher_power_of_a_norm_is_flat_at_zero(power):
    for modes in ("ff", "rr"):
        assert derivative(lambda x: np.linalg.norm(x) ** power, modes)(np.zeros(3)) == 0


def test_a_function_with_only_a_jvp_behind_a_tip_has_a_tangent_and_no_more():
    class Double(mg.Function):
        forward = jvp = staticmethod(lambda ctx, x: 2 * x)

    w = mg.ones(3, float, requires_grad=True)
    got = change(lambda x: Double.apply(abs(w * x)), np.array([0.0, -1.0, 1.0]))
    assert_close(got, [0, -4, -1])
    with pytest.raises(RuntimeError, match="singular point"):
        got.sum().backward()
    with pytest.raises(RuntimeError, match="singular point"):
        derivative(lambda x: Double.apply(np.linalg.norm(x)) ** 2, "ff")(np.zeros(3))


@pytest.mark.parametrize("name", MAGNITUDES)
def test_a_magnitude_away_from_zero_keeps_no_tape(name):
    def f(x):
        y = 2 * MAGNITUDES[name][0](x)
        with pytest.raises(RuntimeError, match="keeps no tape"):
            y.backward()
        return y

    derivative(f, "ff")(X)


def test_a_trace_made_elsewhere_is_right_at_the_tip():
    second = derivative(lambda x: np.linalg.norm(x) ** 2, "ff")
    assert_close(run(trace(second, mg.tensor(X))[1], mg.zeros(3, float)), 2 * V @ V)
    assert_close(mg.vmap(second)(np.stack([X, 0 * X])), [2 * V @ V] * 2)


def test_the_complement_of_a_complete_qr_turns_with_it():
    def f(x):
        return projector(np.linalg.qr(x[:, None], "complete")[0][:, 1:])

    assert_close(change(f), differences(f), atol=1e-8)


def test_levels_are_kept_apart():
    def d(f, x):
        return mg.jvp(f, x, 1.0)[1]

    assert d(lambda x: x * d(lambda y: x + y, 1.0), 2.0).item() == 1
    assert d(lambda x: x * d(lambda y: x * y, x), 2.0).item() == 4
    assert d(lambda x: x * mg.grad(lambda y: x + y)(x), 2.0).item() == 1
    assert mg.grad(lambda x: x * d(lambda y: x * y, x))(2.0).item() == 4
    assert d(lambda x: x * mg.no_grad(d)(lambda y: x * y, x), 2.0).item() == 2
    assert d(lambda x: mg.vmap(lambda a: a * d(lambda y: x * y * y, x))(mg.ones(2))[1], 2.0).item() == 8


def mapped(f):
    return lambda x: mg.vmap(f)(np.stack([x * 0.5, x]))[1]


def by_backward(f):
    def derivative(x):
        x = mg.asarray(x).requires_grad_()
        return mg.autograd.grad(f(x * 1), x, create_graph=True)[0]

    return derivative


DERIVATIVES = {
    "jvp": lambda f: lambda x: mg.jvp(f, x, np.ones_like(x))[1],
    "grad": mg.grad,
    "vjp": lambda f: lambda x: mg.vjp(f, x)[1](1.0)[0],
    "jacfwd": mg.jacfwd,
    "jvp of vmap": lambda f: DERIVATIVES["jvp"](mapped(f)),
    "vmap of jvp": lambda f: mapped(DERIVATIVES["jvp"](f)),
}


@slow_on_the_emulator
@pytest.mark.parametrize("outer", DERIVATIVES)
@pytest.mark.parametrize("middle", DERIVATIVES)
def test_three_derivatives_in_any_order(outer, middle, device):
    def f(x):  # exp(2x), by an op with a tangent rule, one without, and a write
        y = np.zeros_like(x, shape=2)
        y[0], y[1] = np.exp(x), np.exp(x)
        return np.cumprod(y)[1]

    for inner in ("jvp", "grad"):
        third = DERIVATIVES[outer](DERIVATIVES[middle](DERIVATIVES[inner](f)))
        assert_close(third(mg.tensor(0.25, device=device)), 8 * np.exp(0.5))


def test_backward_outside_reaches_parameters_and_tangents():
    w, v = leaf([1.0, 2.0, 3.0]), leaf(V)
    y, t = mg.jvp(lambda x: np.sin(w * np.exp(x)), X, v)
    (y + t).sum().backward()
    u = w.numpy() * np.exp(X)
    assert_close(v.grad, np.cos(u) * u)
    assert_close(w.grad, np.exp(X) * (np.cos(u) + V * (np.cos(u) - u * np.sin(u))))


def test_autograd_inside_needs_the_tape_to_be_asked_for():
    assert_close(change(by_backward(lambda x: np.sin(x).sum())), -np.sin(X) * V)
    with pytest.raises(RuntimeError, match=r"jvp keeps no tape.*requires_grad_"):
        change(lambda x: mg.autograd.grad(np.sin(x).sum(), x, create_graph=True)[0])


def test_another_thread_may_do_some_of_the_work():
    def f(x):
        found = []
        worker = threading.Thread(target=lambda: found.append(mg.jvp(np.sin, 2 * x, V)[1]))
        worker.start()
        worker.join()
        return found[0] + x

    assert_close(change(f), -2 * np.sin(2 * X) * V * V + V)


def test_a_trace_of_jvp_is_right_on_other_values():
    def f(x, v):
        return mg.jvp(lambda x: np.cumprod(overwrite(x * x))[1:] / x.sum(), x, v)

    _, graph = trace(f, mg.tensor(X), mg.tensor([0.0, 0.0, 1.0]))
    assert graph.problem is None
    for got, expected in zip(run(graph, mg.tensor(V), mg.tensor(X)), f(V, X), strict=True):
        assert_close(got, expected)


def test_compiled_functions_inside_and_outside():
    def f(x):
        return np.tanh(x * x + 1).cumsum()

    inside, outside = mg.compile(f), mg.compile(lambda x, v: change(f, x, v))
    for x in (X, V, X + V, X - V):
        inside(leaf(x))
        assert_close(change(inside, x), differences(f, x))
        assert_close(outside(x, V), differences(f, x))
        assert_close(mg.jacfwd(inside)(x) @ V, differences(f, x))


def test_autocast_gives_tangents_the_dtypes_of_their_values(device):
    model = nn.Sequential(nn.Linear(3, 8), nn.GELU(), nn.Linear(8, 2)).to(device)
    x, v = (mg.tensor(a[None], np.float32, device=device) for a in (X, V))
    with mg.amp.autocast(device, dtype=mg.bfloat16):
        y, t = mg.jvp(model, x, v)
        with mg.no_grad():
            untracked = change(model, x, v)
    assert y.dtype == t.dtype == untracked.dtype == mg.bfloat16
    for got in (t, untracked):
        assert_close(got.astype(np.float32), change(model, x, v), atol=0.02)


@pytest.mark.filterwarnings("ignore::minigrad.sparse.DenseFallbackWarning")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: mg.tensor(np.tril(np.outer(X, V))).tostype("csr") @ np.sin(x),
        lambda x: np.diag(x).tostype("csr") @ x,
        lambda x: (np.sin(np.diag(x).tostype("csr")) * 2).sum(0),
        lambda x: np.cos(np.diag(x).tostype("row_sparse")[1:]),
        lambda x: mg.sparse.csr_tensor(x * x, [0, 2, 1], [0, 2, 3], (2, 3)) @ x,
        lambda x: np.diag(x * x).tostype("csr").T,
        lambda x: F.embedding(mg.tensor([2, 2, 0]), np.outer(x, x), sparse=True),
    ],
)
def test_sparse_operands(f):
    def dense(x):
        return f(x).tostype("dense")

    expected = differences(dense)
    assert_close(change(f), expected, atol=1e-8)
    assert_close(mg.jacfwd(f)(X) @ V, expected, atol=1e-8)


def test_the_values_of_a_large_sparse_matrix_have_sparse_tangents():
    n = 200_000

    def f(x):
        return mg.sparse.csr_tensor(np.repeat(x, n), np.arange(n), np.arange(n + 1), (n, n)) @ np.repeat(x, n)

    assert change(f, 3.0, 1.0).tolist() == mg.jacfwd(f)(3.0).tolist() == [6] * n


def test_a_modules_backward_hooks_are_left_to_backward():
    layer = nn.Linear(3, 2, dtype=np.float64)
    layer.register_full_backward_hook(lambda *_: pytest.fail("the hook ran"))
    assert_close(change(layer), layer.weight.numpy() @ V)


def test_a_new_op_needs_only_its_gradient_rule():
    @op(amp="unchanged")
    def _neighbours(x):
        return x[1:] * x[:-1]

    _neighbours.gradient("x")(lambda g, x: np.pad(g * x[:-1], (1, 0)) + np.pad(g * x[1:], (0, 1)))
    assert_close(change(_neighbours), V[1:] * X[:-1] + X[1:] * V[:-1])


class Polar(mg.Function):
    """It has no `backward`."""

    @staticmethod
    def forward(ctx, radius, turns, angle):
        ctx.save_for_forward(radius, angle)
        ctx.turns = turns
        return radius * np.cos(turns * angle), radius * np.sin(turns * angle)

    @staticmethod
    def jvp(ctx, d_radius, d_turns, d_angle):
        assert d_turns is None
        (radius, angle), n = ctx.saved_tensors, ctx.turns
        cos, sin = np.cos(n * angle), np.sin(n * angle)
        return d_radius * cos - n * radius * sin * d_angle, d_radius * sin + n * radius * cos * d_angle


def test_a_functions_own_jvp(device):
    x, v = mg.tensor(X, device=device), mg.tensor(V, device=device)
    for f in (lambda x: np.stack(Polar.apply(x * x, 2, x)), lambda x: Polar.apply(v, 3, x)[1]):
        assert_close(change(f, x, v), differences(f, x, v))
        assert_close(mg.jacobian(f)(x) @ v, differences(f, x, v))
        assert_close(mg.vmap(lambda x, f=f: change(f, x, v))(mg.stack([v, x]))[1], differences(f, x, v))

        def first(x, f=f):
            return change(f, x, v)

        assert_close(change(first, x, v), differences(first, x, v))


def test_a_function_without_jvp_has_its_backward_transposed():
    assert_close(change(Cube.apply), 3 * X**2 * V)
    assert_close(change(lambda x: change(Cube.apply, x)), 6 * X * V**2)


@pytest.mark.parametrize(
    ("rule", "error", "pattern"),
    [
        (lambda ctx, t: t[:2], RuntimeError, r"Wrong.jvp returned for result 0 must have shape \(3,\)"),
        (lambda ctx, t: (t, t), RuntimeError, "each of the 1 results"),
        (lambda ctx, t: "t", TypeError, "must be an array"),
    ],
)
def test_a_wrong_jvp_is_named(rule, error, pattern):
    with pytest.raises(error, match=pattern):
        change(type("Wrong", (Cube,), {"jvp": staticmethod(rule)}).apply)


def test_a_jvp_that_leaves_the_tape_has_no_silent_second_derivative():
    class Raw(Cube):
        @staticmethod
        def jvp(ctx, t):
            return 3 * np.asarray(ctx.saved_tensors[0]) ** 2 * t

    assert_close(change(Raw.apply), 3 * X**2 * V)
    with pytest.raises(RuntimeError, match="Raw has no second derivative"):
        change(lambda x: change(Raw.apply, x))


@dataclasses.dataclass(frozen=True)
class Spring:
    stiffness: float
    position: np.ndarray
    power: int = 2
    name: str = "spring"


def test_dataclasses_are_arguments_and_results():
    def energy(s):
        return s.stiffness * (s.position**s.power).sum()

    gradient = mg.grad(energy)(Spring(3.0, X))
    assert (gradient.power, gradient.name) == (2, "spring")
    assert_close(gradient.position, 6 * X)
    _, moved = mg.jvp(lambda s: dataclasses.replace(s, stiffness=energy(s)), Spring(3.0, X), Spring(1.0, V))
    assert_close(moved.stiffness, X @ X + 6 * X @ V)
    with pytest.raises(ValueError, match=r"tangents\[0\].position must match float64\[3\]"):
        mg.jvp(energy, Spring(3.0, X), Spring(1.0, V[:2]))


@dataclasses.dataclass
class Mesh:
    points: np.ndarray
    edges: np.ndarray


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: mg.jvp(np.sin, 1, 1), "primals\\[0\\].*lambda"),
        (lambda: mg.jvp(np.add, (X, X), (V, None)), "tangents\\[1\\] is None"),
        (lambda: mg.grad(lambda mesh: mesh.points.sum())(Mesh(X, np.arange(2))), "edges.*static"),
        (lambda: mg.jacfwd(np.sin, "x")(X), "argnums must be a position"),
    ],
)
def test_bad_arguments_are_named_with_their_remedy(call, pattern):
    with pytest.raises(TypeError, match=pattern):
        call()
