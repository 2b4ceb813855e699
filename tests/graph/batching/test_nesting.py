"""`vmap` inside and around the other transforms, and writes under all of them."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad._graph import run, trace
from minigrad._graph.batching import BatchingError
from tests.graph.batching.loops import assert_equal_trees, assert_like_a_loop, loop, normal
from tests.helpers import assert_close


class Cube(mg.Function):
    @staticmethod
    def forward(ctx, x, scale):
        assert not isinstance(x, mg.Tensor)
        ctx.save_for_backward(x)
        ctx.scale = scale
        return scale * x**3, np.sin(x)

    @staticmethod
    def backward(ctx, g, h):
        (x,) = ctx.saved_tensors
        return 3 * ctx.scale * x**2 * g + np.cos(x) * h, None


# Each takes a shared matrix (4, 4) and a vector (4,).
def plain(w, x):
    return np.tanh(w @ x) * x[::-1]


def unselected(w, x):
    y = w @ x
    return mg.where(y > 0, np.sqrt(y), x) + np.log(y - y.mean())[y.argmax()]


def filled(w, x):
    y = mg.zeros(5, device=x.device)
    earlier, alias = y[1:], y.detach()
    for i in range(4):
        y[i + 1] = np.sin(y[i] * x[i]) + w[i] @ x
    return earlier * (alias[1:] > 0)


def overwritten(w, x):
    shared = w * 2
    y = shared @ x
    z = y * y
    y *= x
    shared[0] = z
    y[::2] += np.cos(shared.T[0, :2])
    return y * shared[0] * shared[1]


def through_a_reshape(w, x):
    y = mg.stack([x, x * w[0]])
    flat = y.reshape(-1)
    flat[1:6] *= x[0]
    y[1, 3] = flat[2] * 2
    return flat[::2] * y[0] * flat[7]


def at_batched_indices(w, x):
    y = w * x
    order = x.argsort()
    y[order[:3] // 2, order[0]] = x[:3] ** 2
    y[y > 0.5] = x[1]
    y[:, x < 0] = w[:, :1]
    y[order[-1]] += x
    return y.sum(0) * y[order, order]


def at_shared_indices(w, x):
    y = np.sin(x)
    y[w[0].argsort()[:2]] = x[:2] * w[1, :2]
    y[[0, 0, 3]] = x[1:] * y[1:]
    return y * y


def through_a_function(w, x):
    return Cube.apply(w @ x, 0.5)[0] * Cube.apply(w, 2.0)[1][0] + Cube.apply(x, 1.0)[1]


def checkpointed(w, x):
    return mg.checkpoint(lambda x: np.sin(np.exp(w / 4) @ x), x) * x


def partly_constant(w, x):
    with mg.no_grad():
        y = w @ x
        y += 1
    return y * x * x.detach()


PROGRAMS = [
    plain, unselected, filled, overwritten, through_a_reshape, at_batched_indices, at_shared_indices,
    through_a_function, checkpointed, partly_constant,
]  # fmt: skip
every_program = pytest.mark.parametrize("program", PROGRAMS)
pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def pack(results):
    return mg.concatenate([x.reshape(-1) for x in results])


# Each turns a function of `(w, x)` into another.
def gradient(f, _):
    return lambda w, x: pack(mg.grad(lambda w, x: np.sin(f(w, x)).sum(), (0, 1))(w, x))


def tangent(f, _):
    return lambda w, x: pack(mg.jvp(f, (w, x), (np.cos(w), np.sin(x))))


def over_vectors(f, vmap):
    return lambda w, x: vmap(f, (None, 0))(w, mg.stack([x, -x[::-1]]))


def over_matrices(f, vmap):
    return lambda w, x: vmap(f, (0, None))(mg.stack([w, w.T / 2]), x)


def compare(program, transforms, device):
    def use(vmap):
        f = program
        for transform in transforms:
            f = transform(f, vmap)
        result = f(normal(4, 4, device=device), normal(4, device=device))
        assert np.isfinite(result).all()
        return result

    assert_like_a_loop(use, 1e-9)


def stacks(depth):
    every = itertools.product([gradient, tangent, over_vectors, over_matrices], repeat=depth)
    chosen = [stack for stack in every if over_vectors in stack or over_matrices in stack]
    return pytest.mark.parametrize("transforms", chosen, ids=lambda x: "-".join(f.__name__ for f in x))


@every_program
@stacks(2)
def test_two_transforms(program, transforms):
    compare(program, transforms, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("program", [overwritten, at_shared_indices, through_a_function])
@stacks(3)
def test_three_transforms(program, transforms):
    compare(program, transforms, "cpu")


@pytest.mark.slow
@every_program
@stacks(2)
def test_two_transforms_on_a_gpu(program, transforms, cuda):
    compare(program, transforms, "cuda")


@every_program
@pytest.mark.parametrize("outer", [lambda f: f, mg.checkpoint], ids=["plain", "checkpoint"])
def test_backward_outside(program, outer):
    def use(vmap):
        w, x = normal(4, 4).requires_grad_(), normal(3, 4).requires_grad_()
        outer(vmap(program, (None, 0)))(w, x).sum().backward()
        return w.grad, x.grad

    with mg.no_grad():
        assert not mg.vmap(program, (None, 0))(normal(4, 4).requires_grad_(), normal(3, 4)).requires_grad
    if program is partly_constant:
        assert_like_a_loop(lambda vmap: use(vmap)[1])
    else:
        assert_like_a_loop(use)


@every_program
def test_a_pullback_recorded_before(program):
    _, pullback = mg.vjp(program, normal(4, 4), normal(4))
    assert_like_a_loop(lambda vmap: vmap(pullback)(normal(3, 4)))


@pytest.mark.parametrize("program", [x for x in PROGRAMS if x not in (through_a_function, checkpointed)])
def test_a_trace_of_vmap_is_right_on_other_values(program):
    function = gradient(program, None)
    _, graph = trace(mg.vmap(function, (None, 0)), normal(4, 4), normal(3, 4))
    assert graph.problem is None
    others = normal(4, 4, seed=1), normal(3, 4, seed=1)
    assert_equal_trees(run(graph, *others), loop(function, (None, 0))(*others))


@pytest.mark.parametrize("inside", [False, True])
def test_autocast(inside):
    w, autocast = normal(4, 4, dtype=np.float32), mg.amp.autocast("cpu", mg.bfloat16)

    def use(vmap):
        both = mg.value_and_grad(lambda w, x: (w @ x).sum())
        mapped = vmap(autocast(both), (None, 0)) if inside else autocast(vmap(both, (None, 0)))
        return mapped(w, normal(3, 4, dtype=np.float32)), autocast(vmap(w.__matmul__))(w)

    assert_like_a_loop(use, 1e-2)
    assert use(mg.vmap)[1].dtype == mg.bfloat16


def test_leaves_and_backward_inside():
    w = normal(4).requires_grad_()

    def function(x):
        x = x.detach().requires_grad_()
        (slope,) = mg.autograd.grad(np.sin(x * w).sum(), [x], create_graph=True)
        own = mg.ones(4, requires_grad=True)
        (own * x.detach()).sum().backward()
        with mg.no_grad():
            own -= own.grad
        return slope * own.detach()

    assert_like_a_loop(lambda vmap: mg.autograd.grad(vmap(function)(normal(3, 4)).sum(), [w]))
    with pytest.raises(BatchingError, match=r"\.grad"):
        mg.vmap(lambda x: (w * x).sum().backward())(normal(3, 4))
    assert w.grad is None
    with pytest.raises(RuntimeError, match="past a mapped argument"):
        mg.vmap(lambda x: x.sum().backward())(normal(3, 4).requires_grad_())


def test_a_write_to_a_mapped_argument_reaches_the_caller(device):
    def function(row, scale):
        row.reshape(-1)[1:] *= scale

    x, scale = normal(2, 3, 4, device=device), normal(3, device=device).requires_grad_()
    expected = x.numpy() * np.where(np.arange(8).reshape(2, 1, 4), scale.detach().numpy()[:, None], 1)
    slopes = x.sum((0, 2)) - x[0, :, 0]
    mg.vmap(function, (1, 0))(x, scale)
    assert_close(x.detach(), expected)
    assert_close(mg.autograd.grad(x.sum(), [scale])[0], slopes.numpy())


def test_a_write_through_a_reshape_that_copies_the_batch():
    def function(x, y):
        z = x + y  # the example's layout follows `y`, and the batch's follows `x`
        z.reshape(-1)[::2] = 0
        return z

    x = mg.moveaxis(normal(3, 2, 4), -1, 0)
    assert_like_a_loop(lambda vmap: vmap(function, (0, None))(x, normal(3, 2)))
    assert_like_a_loop(lambda vmap: vmap(lambda x: function(x.T.copy(), 1))(x))


def test_an_element_is_a_copy():
    def function(x):
        y = x.copy()
        first = y[0]
        y[0] = 5
        first += 1
        return first, y

    assert_like_a_loop(lambda vmap: vmap(function)(normal(3, 2)))


@pytest.mark.parametrize(
    "write",
    [
        lambda total, x: total.__iadd__(x),
        lambda total, x: total[1:].__setitem__(0, x[0]),
        lambda total, x: total.detach().__setitem__(x.argmax(), 1),
        lambda total, x: np.sin(x, out=total),
        lambda total, x: np.sin(x, out=total.numpy()),
    ],
)
def test_a_batched_write_to_an_outside_tensor_is_refused(write):
    total = mg.zeros(2)
    with pytest.raises(BatchingError, match="belongs outside"):
        mg.vmap(write, (None, 0))(total, normal(3, 2))
    assert total.tolist() == [0, 0]


def test_an_inner_example_cannot_be_written_to_an_outer_one():
    with pytest.raises(BatchingError, match="belongs outside"):
        mg.vmap(lambda x: mg.vmap(x.copy().__iadd__)(normal(3, 2)))(normal(4, 2))


def test_a_function_that_draws_for_itself_has_no_gradient_inside_vmap():
    rng = np.random.default_rng(0)

    class Noisy(mg.Function):
        forward = staticmethod(lambda ctx, x: x * vars(ctx).setdefault("noise", rng.normal()))
        backward = staticmethod(lambda ctx, g: g * ctx.noise)

    x = mg.ones(3, requires_grad=True)
    y = mg.vmap(Noisy.apply)(x)
    assert_close(mg.autograd.grad(y.sum(), [x])[0], y.detach().numpy())
    with pytest.raises(RuntimeError, match="another result"):
        mg.vmap(mg.grad(Noisy.apply))(mg.ones(3))


def test_anomaly_detection_sees_every_example():
    x = mg.tensor([1.0, 0.0])
    with mg.detect_anomaly():
        with pytest.raises(RuntimeError, match="log gave"):
            mg.vmap(np.log)(x)
        with pytest.raises(RuntimeError, match="gradient of sqrt"):
            mg.vmap(mg.grad(np.sqrt))(x)


def test_a_function_cannot_close_over_a_batched_tensor():
    def function(x):
        class Scale(mg.Function):
            forward = staticmethod(lambda ctx, y: y * x.numpy())

        return Scale.apply(mg.ones(()))

    with pytest.raises(BatchingError, match="was not given"):
        mg.vmap(function)(normal(3))
