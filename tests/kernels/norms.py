"""The norms and softmax by their definitions, in long double, for the kernels of both devices.

`run(name, *arrays, **options)` calls a kernel on NumPy arrays and gives NumPy arrays back.
"""

import numpy as np

from minigrad._base.dtypes import accumulator

ERROR = {"float64": 1e-13, "float32": 4e-6, "float16": 1e-3, "bfloat16": 8e-3}
KINDS = ("batch", "instance", "group", "layer", "rms")


def exact(x):
    return np.asarray(x, np.float64).astype(np.longdouble)


def assert_close(got, expected, dtype, scale=None):
    """`scale` is the size of the terms behind the result, by default that of the result."""
    assert (got.shape, got.dtype) == (expected.shape, dtype)
    if scale is None:
        scale = max(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1)
    got, expected = (np.asarray(exact(y) / scale, np.float64) for y in (got, expected))
    np.testing.assert_allclose(got, expected, rtol=0, atol=ERROR[np.dtype(dtype).name])


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def channels_last(x, kind):
    """`x` with its channels innermost in memory. Group norm has two axes of them."""
    inner, outer = ((1, 2), (-2, -1)) if kind == "group" else (1, -1)
    return np.moveaxis(np.moveaxis(x, inner, outer).copy(), outer, inner)


def form(kind, shape):
    """The axes and the parameters' shape."""
    if kind in ("layer", "rms"):
        return tuple(range(1, len(shape))), shape[1:]
    if kind == "group":
        return (2, 3), (*shape[1:3], 1)
    spatial = tuple(range(2, len(shape)))
    return (0, *spatial) if kind == "batch" else spatial, (shape[1], *[1] * len(spatial))


def check_norm(run, kind, x, eps=1e-5, parameters="weight bias"):
    (axes, affine), center, wide = form(kind, x.shape), kind != "rms", accumulator(x.dtype)
    weight = normal(affine, x.dtype, 1) if "weight" in parameters else None
    bias = normal(affine, x.dtype, 2) if "bias" in parameters else None
    g, options = normal(x.shape, x.dtype, 3), {"axes": axes, "eps": eps, "center": center}

    def average(values):
        return values.mean(axes, keepdims=True)

    with np.errstate(all="ignore"):
        mean = average(exact(x)) if center else np.zeros_like(average(exact(x)))
        deviations = exact(x) - mean
        deviations -= average(deviations) if center else 0
        std = np.sqrt(average(deviations**2))
        spread = np.sqrt(std**2 + eps)
        scores, gain = deviations / spread, 1 if weight is None else exact(weight)
        slopes = exact(g) * gain
        rest = slopes - scores * average(slopes * scores) - average(slopes) * center

    y, moments = run("standardize", x, weight, bias, **options)
    assert_close(y, scores * gain + (0 if bias is None else exact(bias)), x.dtype)
    finite = np.isfinite(std)
    assert_close(moments[2][finite], std[finite], wide, spread[finite].max())
    assert_close(moments[0][finite], mean[finite], wide, (abs(mean) + spread)[finite].max())

    dx, *others = run(
        "standardize_backward", g, x, weight, moments, affine=affine if parameters else (), **options
    )
    assert_close(dx, rest / spread, x.dtype, (abs(slopes).max() / spread)[finite].max())
    assert len(others) == (2 if parameters else 0)
    summed = tuple(axis for axis, size in enumerate((1,) * (x.ndim - len(affine)) + affine) if size == 1)
    for got, terms in zip(others, (exact(g) * scores, exact(g)), strict=False):
        scale = np.nansum(abs(terms), summed).max() + 1
        assert_close(got, terms.sum(summed).reshape(affine), wide, scale)
    return y, dx


def hard_values(shape, dtype):
    """Inputs that plain sums get wrong, each with an `eps` that does not hide it."""
    x, limits = normal(shape, np.float64), np.finfo(dtype)
    yield (x * 4 + 1 / limits.eps).astype(dtype), 1e-5  # a large mean
    yield np.full(shape, 1 / limits.eps + 1, dtype), 1e-5  # and no variance
    yield (x * float(limits.max) ** 0.6).astype(dtype), 1e-5  # squares overflow
    yield (np.sign(x) * float(limits.max) * 0.75).astype(dtype), 1e-5  # and so do differences
    yield (x * float(limits.tiny) ** 0.65).astype(dtype), 0.0  # squares underflow
    for value in (np.nan, np.inf):
        x.flat[1] = value
        yield x.astype(dtype), 1e-5


def check_inference(run, x, parameters=True):
    _, shape = form("batch", x.shape)
    mean, var = normal(shape, accumulator(x.dtype), 1), normal(shape, accumulator(x.dtype), 2) ** 2
    weight, bias = (normal(shape, x.dtype, seed) if parameters else None for seed in (3, 4))
    y = (exact(x) - mean) / np.sqrt(exact(var) + 0.1)
    got = run("standardize_by", x, mean, var, weight, bias, eps=0.1)
    assert_close(got, y * exact(weight) + exact(bias) if parameters else y, x.dtype)
    return got


def check_softmax(run, x, axis):
    g = normal(x.shape, x.dtype, 1)
    with np.errstate(all="ignore"):
        shifted = exact(x) - exact(x).max(axis, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    p, log_p = run("softmax", x, axis=axis), run("log_softmax", x, axis=axis)
    assert_close(p, np.exp(logs), x.dtype)
    assert_close(log_p, logs, x.dtype)

    with np.errstate(invalid="ignore"):
        pulls, shares = exact(p) * exact(g), np.exp(exact(log_p))
        dx = exact(g) - shares / shares.sum(axis, keepdims=True) * exact(g).sum(axis, keepdims=True)
    assert_close(run("log_softmax_backward", g, log_p, axis=axis), dx, x.dtype, abs(exact(g)).sum(axis).max())
    g[exact(p) == 0] = np.inf  # as after a log
    dx = pulls - exact(p) * pulls.sum(axis, keepdims=True)
    assert_close(run("softmax_backward", g, p, axis=axis), dx, x.dtype)
    return p


def hard_logits(length, dtype):
    x = normal((6, length), dtype)
    x[0] += 3e4
    x[1, :-1] = x[2] = -np.inf
    x[3, -1], x[4, length // 2] = np.nan, np.inf
    x[5, ::2] = -3e4
    return x
