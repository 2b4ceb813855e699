"""Plain array ops on large arrays give NumPy's bits, layout, warnings and errors."""

import math
import warnings
from unittest import mock

import numpy as np
import pytest
import scipy.special

import minigrad as mg
from minigrad._base import dispatch, large_arrays
from minigrad._base.large_arrays import LARGE
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad.nn import functional as F
from tests.kernels.cpu.harness import MARK, fenced, scramble, sprinkle

SHAPES = [
    (40000,),
    (301, 131),
    (9001, 3),
    (3, 9001),
    (7, 65, 67),
    (3, 5, 41, 37),
    (2000, 3, 3),
    (5, 1, 70, 64),
]
DTYPES = [np.float32, np.float32, np.float64, np.int64, np.uint8, np.bool_]


def draw(rng, shape, dtype=np.float32, broadcast=False):
    """Values in a drawn layout, with its axes in any order."""
    if broadcast:
        shape = tuple(n if rng.random() < 0.6 else 1 for n in shape)[rng.integers(min(2, len(shape))) :]
    x = np.asarray(rng.standard_normal(shape) * 4)
    x = (x if np.dtype(dtype).kind in "fi" else x > 0 if dtype is np.bool_ else abs(x)).astype(dtype)
    order = rng.permutation(x.ndim) if rng.random() < 0.3 else np.arange(x.ndim)
    return scramble(rng, x.transpose(order)).transpose(np.argsort(order))


def cases(count):
    rng = np.random.default_rng(0)
    return ((rng, SHAPES[i % len(SHAPES)]) for i in range(count))


def outcome(function, *operands, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = np.asarray(function(*operands, **options))
    strides = [stride for n, stride in zip(result.shape, result.strides, strict=True) if n > 1]
    bits = np.where(result != result, result.dtype.type(0), result).tobytes(), (result != result).tobytes()
    return result.dtype, result.shape, strides, {str(warning.message) for warning in caught}, hash(bits)


def marked(size):
    block = fenced((size,), np.uint8)
    block.fill(MARK)
    return block


def run(name, *operands, **options):
    """Through the kernel whatever the size, in many pieces, and into memory that starts as NaN."""
    log = []
    with (
        dispatch.settings(kernels=True, check=False, log=log),
        mock.patch.object(memory._pool, "acquire", marked),
        mock.patch.multiple(threads, SMALLEST_PIECE=1, _chosen=3),
    ):
        result = getattr(large_arrays, f"_{name}")(*operands, **options)
    assert ".arrays." in log[0].kernel
    return result


def evaluate(function, *operands):
    return run("evaluate", *operands, function=function)


@pytest.mark.parametrize(
    "name",
    ["add", "multiply", "divide", "maximum", "less", "power", "logical_and", "exp", "tanh", "log", "isnan"],
)
def test_ufuncs(name):
    ufunc = getattr(np, name)
    for rng, shape in cases(24):
        operands = [draw(rng, shape, rng.choice(DTYPES[:3]))]
        operands[0] = sprinkle(rng, operands[0]) if rng.random() < 0.2 else operands[0]
        if ufunc.nin == 2:
            other = draw(rng, shape, rng.choice(DTYPES), broadcast=True)
            numbers = [3e37, 1e300, 0, 2, True, np.float64(3)]
            operands.insert(rng.integers(2), other if rng.random() < 0.8 else numbers[rng.integers(6)])
        assert outcome(evaluate, ufunc, *operands) == outcome(ufunc, *operands)


@pytest.mark.parametrize(
    "name",
    ["expm1", "log1p", "sinh", "cosh", "arctanh", "arctan", "arcsin", "arccos", "erf", "ndtr", "expit"],
)
def test_vector_formulas_are_within_5_ulp_and_warn_as_numpy_does(name):
    ufunc, rng = getattr(np, name, None) or getattr(scipy.special, name), np.random.default_rng(0)
    hard = [0.0, 1.0, np.inf, np.nan, 88.8, 89.4, 89.5, 1 - 2**-24, 1e-45]
    sizes = np.concatenate([2 ** rng.uniform(-149, 127, 9000), rng.exponential(1, 30001), hard])
    x = np.stack([sizes, -sizes]).astype(np.float32)
    with np.errstate(all="ignore"):
        got, exact = evaluate(ufunc, x), ufunc(x.astype(float)).astype(np.float32)
    numbers = ~np.isnan(exact)
    assert (np.isnan(got) != numbers).all() and (np.signbit(got) == np.signbit(exact))[numbers].all()
    np.testing.assert_array_max_ulp(got[numbers], exact[numbers], 5)
    for part in x, x[abs(x) < 0.9], x.T[::-1]:
        assert outcome(evaluate, ufunc, part)[:4] == outcome(ufunc, part)[:4]


@pytest.mark.parametrize("ufunc", [np.logaddexp, np.hypot])
def test_vector_formulas_of_two_arrays(ufunc):
    for rng, shape in cases(8):
        x, y = sprinkle(rng, draw(rng, shape)), sprinkle(rng, draw(rng, shape, broadcast=True))
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(evaluate(ufunc, x, y), ufunc(x, y), 3e-7, 2e-7)


def test_formulas():
    def formula(g, x, y, scale):
        wins = (x > y) | (x != x)
        return np.where(wins, -(g * (x / y / y)), scale) + np.sqrt(abs(y)) * g.astype(np.float64), wins

    for rng, shape in cases(16):
        operands = draw(rng, shape), draw(rng, shape), draw(rng, shape, broadcast=True), rng.random()
        for got, expected in zip(evaluate(formula, *operands), formula(*operands), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x - x.mean(),
        lambda x: np.cumsum(x),
        lambda x: x * 1j,
        lambda x: np.asarray(x) + 1,
        lambda x: x[::-1] + x,
    ],
)
def test_what_is_not_elementwise_is_left_to_numpy(formula):
    x = np.arange(LARGE, dtype=np.float32)
    np.testing.assert_array_equal(large_arrays.call_large(formula, x), formula(x), strict=True)


def test_where():
    for rng, shape in cases(16):
        dtype = rng.choice([np.float32, np.float16, np.int64])
        operands = [draw(rng, shape, np.bool_, True), draw(rng, shape, dtype), draw(rng, shape, dtype, True)]
        operands[2] = 0 if rng.random() < 0.3 else operands[2]
        assert outcome(evaluate, np.where, *operands) == outcome(np.where, *operands)


def test_copies_and_casts():
    for rng, shape in cases(48):
        x, order = draw(rng, shape, rng.choice([*DTYPES, np.float16])), rng.choice(["C", "F", "K"])
        x = np.broadcast_to(x[:1], shape) if rng.random() < 0.1 else x
        dtype = x.dtype if rng.random() < 0.7 else np.dtype(rng.choice(DTYPES[:4]))
        assert outcome(run, "copied", x, dtype=dtype, order=order) == outcome(x.astype, dtype, order)
    huge = np.full(LARGE, 1e300)
    assert outcome(large_arrays.copy, huge, "K", np.float32) == outcome(huge.astype, np.float32)


def test_zeros():
    assert outcome(run, "zeros", np.zeros((), np.int64), shape=(512, 257)) == outcome(
        np.zeros, (512, 257), np.int64
    )


def test_concatenate():
    for rng, shape in cases(24):
        axis, part = int(rng.integers(len(shape))), draw(rng, shape)
        parts = [
            part,
            part[(slice(None),) * axis + (slice(1, 3),)],
            draw(rng, shape) if rng.random() < 0.5 else part,
        ]
        assert outcome(run, "joined", *parts, axis=axis) == outcome(np.concatenate, parts, axis)


@pytest.mark.parametrize("ufunc", [np.add, np.maximum, np.minimum])
def test_reductions(ufunc):
    for rng, shape in cases(80):
        x, keepdims = draw(rng, shape, rng.choice(DTYPES[:3])), rng.random() < 0.5
        x = sprinkle(rng, x, share=1e-4) if rng.random() < 0.2 else x
        axis = tuple(sorted(map(int, rng.permutation(x.ndim)[: rng.integers(x.ndim) + 1])))
        got = outcome(run, "reduced", x, ufunc=ufunc, axis=axis, keepdims=keepdims)
        assert got == outcome(ufunc.reduce, x, axis, keepdims=keepdims), (x.shape, x.strides, axis)


@pytest.mark.parametrize("ufunc", [np.add, np.multiply])
def test_running_totals(ufunc):
    for rng, shape in cases(24):
        x, axis = draw(rng, shape, rng.choice(DTYPES[:3])), len(shape) - 1
        got = outcome(run, "accumulated", x, ufunc=ufunc, axis=axis)
        assert got == outcome(ufunc.accumulate, x, axis), (x.shape, x.strides)


def test_stable_sorts_keep_ties_in_order():
    x = np.random.default_rng(0).standard_normal((301, 200), np.float32)
    x[::3], x[1, ::7] = x[::3].round(), np.nan
    expected = np.argsort(x, stable=True)
    np.testing.assert_array_equal(mg.argsort(x, stable=True).numpy(), expected, strict=True)
    np.testing.assert_array_equal(mg.argsort(-x[2:], stable=True, descending=True).numpy(), expected[2:])
    np.testing.assert_array_equal(mg.sort(x).numpy(), np.sort(x), strict=True)
    np.testing.assert_array_equal(mg.searchsorted(np.sort(x[0]), x).numpy(), np.sort(x[0]).searchsorted(x))


@pytest.mark.parametrize("rest", [(), (slice(None),)])
def test_the_last_of_repeated_writes_gets_the_gradient(rest):
    index = np.random.default_rng(0).integers(600, size=600)
    values = mg.asarray(np.arange(600.0)[:, None].repeat(256, 1), requires_grad=True)
    x, last = mg.zeros((600, 256)), {int(row): turn for turn, row in enumerate(index)}
    x[index, *rest] = values
    x.sum().backward()
    assert x.numpy()[:, 5].tolist() == [last.get(row, 0) for row in range(600)]
    assert values.grad.numpy()[:, 7].nonzero()[0].tolist() == sorted(last.values())


@pytest.mark.parametrize("hard", [1.0, 0.0, 1e-30])
def test_the_gradient_of_running_products_is_that_of_small_arrays(hard):
    values = np.random.default_rng(0).uniform(0.5, 1.6, (LARGE // 64, 64)).astype(np.float32)
    values[0, 20:40] *= hard
    large, small = (mg.grad(lambda x: x.cumprod(1).sum())(x).numpy() for x in (values, values[:9]))
    np.testing.assert_allclose(large[:9], small, rtol=1e-6)


def test_the_gradient_of_a_quantile_is_that_of_small_arrays():
    values = np.random.default_rng(0).standard_normal((LARGE // 64, 64), np.float32).round(1)
    gradient = mg.grad(lambda x: (mg.quantile(x, 0.3, 1) ** 2).sum())
    np.testing.assert_allclose(gradient(values)[:99].numpy(), gradient(values[:99]).numpy(), rtol=1e-6)


def draw_key(rng, shape):
    spread = [(), (150,), (20, 1), (1, 9), (20, 9)] if len(shape) > 1 else [(), (40000,), (200, 300)]
    common = spread[rng.integers(len(spread) - 1) + 1]
    axes = tuple(sorted(map(int, rng.permutation(len(shape))[: rng.integers(min(len(shape), 3)) + 1])))
    sizes = [common[rng.integers(len(common)) :] for _ in axes]
    indices = [
        rng.integers(-shape[i], shape[i], n, rng.choice([np.int32, np.int64]))
        for i, n in zip(axes, sizes, strict=True)
    ]
    return [scramble(rng, index) for index in indices], axes


def test_gathers():
    for rng, shape in cases(32):
        x, (indices, axes) = draw(rng, shape, rng.choice(DTYPES)), draw_key(rng, shape)
        key = large_arrays.key_for(x, indices, axes)
        assert outcome(run, "gathered", x, *indices, axes=axes, order="K") == outcome(x.__getitem__, key)


@pytest.mark.parametrize(("dtype", "index"), [(np.complex128, "i8"), (np.float32, ">i8")])
def test_gathers_that_have_no_loop(dtype, index):
    x, ids = np.arange(50).astype(dtype), (np.arange(70000) % 50).astype(index)
    np.testing.assert_array_equal(mg.tensor(x)[ids].numpy(), x[ids])


def test_scatter_adds():
    for rng, shape in cases(32):
        got, (indices, axes) = draw(rng, shape).copy("K"), draw_key(rng, shape)
        expected, key = got.copy(), large_arrays.key_for(got, indices, axes)
        values = draw(rng, got[key].shape, broadcast=rng.random() < 0.3)
        np.add.at(expected, key, values)
        run("added_at", got, values, *indices, axes=axes)
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("bad", [600, -601, 2**40])
def test_an_index_out_of_bounds_raises_and_writes_nothing(bad):
    x, index = mg.zeros((600, 256)), np.arange(600)
    index[-1] = bad
    for call in (
        lambda: x[index],
        lambda: x[mg.tensor(index)],
        lambda: x.take(index, 0),
        lambda: np.add.at(x, index, x + 1),
    ):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0 with size 600"):
            call()
    assert not x.any()


def test_writes_that_overlap_their_source():
    expected = np.arange(4 * LARGE, dtype=np.float32)
    got = mg.tensor(expected)
    for x in (got, expected):
        x[1:] += x[:-1]
        x[::-1] = x
        x *= x[5:6]
        x += x
    np.testing.assert_array_equal(got.numpy(), expected)


def test_errors_follow_errstate():
    x = mg.full(8 * LARGE, 1e-30, mg.float32)
    assert not (x * x).any()
    with (
        np.errstate(under="raise"),
        pytest.raises(FloatingPointError, match="underflow encountered in multiply"),
    ):
        x * x
    with pytest.warns(RuntimeWarning, match="divide by zero encountered in divide"):
        x /= 0
    with pytest.raises(ValueError, match="negative integer powers"):
        mg.arange(LARGE) ** -1
    with pytest.raises(ValueError, match="shapes must broadcast"):
        x + x[1:]


PROGRAMS = {
    "norm": lambda x, w: w * x / mg.sqrt((x**2).mean(-1, keepdims=True) + 1e-6),
    "softmax": lambda x, w: (
        (e := mg.exp(mg.where(w > 0, x * w, -math.inf) - x.max(-1, keepdims=True))) / e.sum(-1)[:, None]
    ),
    "rotation": lambda x, w: x * w + mg.concatenate([-x[:, 128:], x[:, :128]], -1),
    "unselected": lambda x, w: mg.where(x > 0, mg.log(x) * w, mg.clip(x, -1, w) ** 3),
    "outer": lambda x, w: mg.logaddexp(x[:, :1], w) - mg.stack([x, x.T.copy().T], 1).min(1),
    "gathers": lambda x, w: x[np.arange(600) // 2] * mg.take_along_axis(x, mg.argsort(x), 1) * w,
    "spreads": lambda x, w: x * w / x.std(0) + x.var(1)[:, None] + mg.logsumexp(x, 0),
    "special": lambda x, w: mg.erf(x * w) + mg.sinc(x) + mg.fabs(x[:, ::-1]).cumsum(1),
    "in place": lambda x, w: F.hardswish(F.relu(x * w, inplace=True) - 1, inplace=True) + mg.ones_like(x),
    "triangles": lambda x, w: mg.tril(x, 3) * w + mg.triu(x * x, -2),
    "embedding": lambda x, w: F.embedding(mg.arange(600) % 7, x, padding_idx=3) * w,
    "scatter": lambda x, w: (np.add.at(y := x * w, np.arange(600) % 50, x * x), y)[1],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_are_those_of_the_references(name):
    def compute(**settings):
        rng = np.random.default_rng(0)
        x, w, g = (mg.tensor(rng.standard_normal(n, np.float32)) for n in ((600, 256), 256, (600, 256)))
        with dispatch.settings(check=False, **settings), np.errstate(all="ignore"):
            y = PROGRAMS[name](x.requires_grad_(), w.requires_grad_())
            y.backward(g)
        return y.numpy(), x.grad.numpy(), w.grad.numpy()

    log = []
    for got, expected in zip(compute(kernels=True, log=log), compute(kernels=False), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-6 * abs(expected).max())
    assert any(".arrays." in (call.kernel or "") for call in log)
