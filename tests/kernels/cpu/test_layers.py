"""Kernels of single layers against their references, which tests/nn and the catalogue check."""

import numpy as np
import pytest

from minigrad._base.devices import device_of
from minigrad.nn._resampling.interpolate import _Resize, _table
from tests.kernels.cpu.harness import assert_close, normal, reference, refusal, run, sprinkle


def check(name, *arrays, **options):
    with np.errstate(all="ignore"):
        results = run(name, *arrays, **options), reference(name, *arrays, **options)
    for got, expected in zip(*(r if isinstance(r, tuple) else (r,) for r in results), strict=True):
        assert_close(got, expected, arrays[0].dtype)


@pytest.mark.parametrize("axes", [(), (1,), (2,), (0, 2), (1, 2)])
@pytest.mark.parametrize(("floor", "smooth"), [(1e-12, False), (6.0, False), (0.5, True)])
def test_unit_vectors(axes, floor, smooth):
    rng = np.random.default_rng(0)
    for shape, scale in ((2, 35, 33), 1), ((2, 300, 3), 1), ((2, 3, 5), 1e25), ((2, 3, 5), 0):
        x, g = normal(rng, shape, np.float32) * np.float32(scale), normal(rng, shape, np.float32)
        check("unit_vectors", x, axes=axes, floor=floor, smooth=smooth)
        if axes:  # a lone number's gradient is rounding noise over its size
            check("unit_vectors_backward", g, x, axes=axes, floor=floor, smooth=smooth)


@pytest.mark.parametrize("channels", [1, 19])
def test_bilinear(channels):
    rng = np.random.default_rng(0)
    x, g = normal(rng, (2, channels, 4, 5), np.float32), normal(rng, (2, 260, channels), np.float32)
    for hard in (0, 3, 1e30, np.inf, -np.inf), (np.nan,):
        at = [sprinkle(rng, rng.uniform(-3, 7, (2, 260)).astype(np.float32), hard) for _ in range(2)]
        check("bilinear", x, *at)
        check("bilinear_backward", g, x, *at)


@pytest.mark.parametrize("size", [1, 4, 5, 20])
def test_local_response(size):
    rng, options = np.random.default_rng(0), {"size": size, "alpha": 0.3, "beta": 0.75, "k": 2.0}
    for scale in (1, 1e25):
        x, g = (
            normal(rng, (3, 7, 2, 3), np.float32) * np.float32(scale),
            normal(rng, (3, 7, 2, 3), np.float32),
        )
        check("local_response", x, **options)
        check("local_response_backward", g, x, **options)
    assert "out of range" in refusal("local_response", x, **options | {"k": 0.0})


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
def test_padding(mode):
    rng = np.random.default_rng(0)
    for _ in range(20):
        x = normal(rng, tuple(rng.integers(1, 4, rng.integers(1, 5))), np.float32)
        widths = tuple(tuple((rng.integers(0, 4, 2) * (rng.random() < 0.6)).tolist()) for _ in x.shape)
        options = {"widths": widths} | ({} if mode == "constant" else {"mode": mode})
        name, fill = ("frame", [np.full((x.ndim, 2), 7, x.dtype)]) if mode == "constant" else ("extend", [])
        y = run(name, x, *fill, any_order=rng.random() < 0.5, **options)
        np.testing.assert_array_equal(y, np.pad(x, widths, mode, **({"constant_values": 7} if fill else {})))
        if np.prod([1 + sum(pair) for pair in widths]) <= 256:
            check(f"{name}_backward", normal(rng, y.shape, x.dtype), shape=x.shape, **options)


def test_a_linear_layer_on_one_sample():
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((250, 1050), np.float32)
    x, g, bias = (normal(rng, shape, np.float32) for shape in ((1, 1050), (1, 250), (250,)))
    check("linear", x, weight, bias)
    check("linear_input_grad", g, weight)
    check("linear_weight_grad", g, x)


def test_the_gradients_of_global_pooling():
    rng = np.random.default_rng(0)
    g, winners = sprinkle(rng, normal(rng, (2, 37, 1, 1), np.float32)), rng.integers(0, 132, (2, 37, 1, 1))
    window = {"input_size": (11, 12), "kernel": (11, 12), "stride": (11, 12), "padding": (0, 0)}
    check("max_pool_backward", g, winners.astype(np.uint8), dilation=(1, 1), **window)
    check("avg_pool_backward", g, count_include_pad=False, divisor=None, **window)


def test_alpha_dropout():
    rng = np.random.default_rng(0)
    x = sprinkle(rng, normal(rng, (5, 37), np.float32))
    check("masked_affine", x, rng.random(x.shape) < 0.5, scale=0.9, centre=-0.2, floor=-1.7)


@pytest.mark.parametrize("mode", ["nearest", "area", "bilinear", "bicubic"])
def test_resampling(mode):
    for seed in range(24):
        rng = np.random.default_rng(seed)
        dtype, axis = (np.float32, np.float64)[seed % 4 == 0], 2 + seed % 2
        x = normal(rng, (2, int(rng.choice([1, 3, 8, 21])), 7, 9), dtype)
        x, new = sprinkle(rng, x) if seed % 3 == 0 else x, int(rng.integers(2, 20))
        old, new = (new, x.shape[axis]) if (transposed := seed % 8 > 3) else (x.shape[axis], new)
        resize = _Resize(old, new, old / new, mode, False, False)
        sources, weights, padded = _table(resize, transposed, x.dtype, device_of(x))
        expected = reference("gather_taps", x.astype(np.float64), sources, weights, axis=axis, padded=padded)
        assert_close(run("gather_taps", x, sources, weights, axis=axis, padded=padded), expected, dtype)
