import itertools
from unittest import mock

import numpy as np
import pytest

from minigrad._kernels.cpu.convolution import direct
from minigrad._kernels.cpu.runtime import threads
from tests.kernels.cpu.harness import (
    WIDE,
    assert_close,
    lay_out,
    normal,
    pair,
    reference,
    refusal,
    route,
    run,
    sprinkle,
)

PLAIN = {"stride": (1, 1), "padding": (1, 1), "dilation": (1, 1), "groups": 1}


def draw(rng, dtype):
    kernel, stride, padding, dilation = pair(rng, 1, 4), pair(rng, 1, 4), pair(rng, 0, 4), pair(rng, 1, 3)
    groups = int(rng.choice([1, 1, 2, 5, 9]))
    inputs, outputs = map(int, rng.choice([1, 2, 3, 8, 15, 16, 17, 32, 37], 2))
    spare = pair(rng, 0, 9)
    size = [max(1, (kernel[i] - 1) * dilation[i] + 1 - 2 * padding[i]) + spare[i] for i in (0, 1)]
    x = normal(rng, (int(rng.integers(1, 4)), groups * inputs, *size), dtype)
    weight = normal(rng, (groups * outputs, inputs, *kernel), dtype)
    return x, weight, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


def by_taps(x, weight, g, stride, padding, dilation, groups):
    """y, dx and dw in float64, one tap and one group at a time."""
    x, weight, g = (a.astype(np.float64) for a in (x, weight, g))
    padded = np.pad(x, [(0, 0), (0, 0), (padding[0],) * 2, (padding[1],) * 2])
    y, dx, dw = np.zeros_like(g), np.zeros_like(padded), np.zeros_like(weight)
    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    for group, *tap in itertools.product(range(groups), *map(range, weight.shape[2:])):
        o, c = slice(group * outputs, (group + 1) * outputs), slice(group * inputs, (group + 1) * inputs)
        i, j = (tap[axis] * dilation[axis] + stride[axis] * np.arange(g.shape[2 + axis]) for axis in (0, 1))
        cells, w = (slice(None), c, i[:, None], j), weight[o, :, *tap]
        with np.errstate(all="ignore"):
            y[:, o] += np.einsum("nchw,oc->nohw", padded[cells], w)
            dx[cells] += np.einsum("nohw,oc->nchw", g[:, o], w)
            dw[o, :, *tap] = np.einsum("nohw,nchw->oc", g[:, o], padded[cells])
    return y, dx[:, :, padding[0] :, padding[1] :][:, :, : x.shape[2], : x.shape[3]], dw


def check(rng, x, weight, options, hard=False):
    bias = normal(rng, weight.shape[:1], x.dtype) if rng.random() < 0.7 else None
    y = run("conv", x, weight, bias, **options)
    g = normal(rng, y.shape, x.dtype)
    g = sprinkle(rng, g, share=2 / g.size) if hard else g
    expected = by_taps(x, weight, g, **options)
    assert_close(y, expected[0] + (0 if bias is None else bias[:, None, None]), x.dtype)
    shift = normal(rng, x.shape[1:2], x.dtype) if rng.random() < 0.3 else None  # as a transposed convolution
    dx = run("conv_input_grad", g, weight, shift, input_size=x.shape[2:], **options)
    assert_close(dx, expected[1] + (0 if shift is None else shift[:, None, None]), x.dtype)
    assert_close(run("conv_weight_grad", g, x, kernel=weight.shape[2:], **options), expected[2], x.dtype)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("hard", [False, True])
def test_drawn_convolutions(dtype, hard):
    for seed in range(80):
        rng = np.random.default_rng([seed, hard])
        x, weight, options = draw(rng, dtype)
        check(rng, sprinkle(rng, x, share=2 / x.size) if hard else x, weight, options, hard)


@pytest.mark.parametrize(
    ("x_shape", "weight_shape"),
    [((5, 3, 29, 31), (19, 3, 3, 3)), ((1, 310, 4, 5), (7, 310, 3, 3)), ((2, 5, 3, 3), (531, 5, 3, 3))],
    ids=["many pixels", "many inputs", "many outputs"],
)
def test_sizes_beyond_one_block(x_shape, weight_shape):
    rng = np.random.default_rng(0)
    check(rng, normal(rng, x_shape, np.float32), normal(rng, weight_shape, np.float32), PLAIN)


@pytest.mark.parametrize("dtype", WIDE)
def test_drawn_depthwise_convolutions(dtype):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x, weight, options = draw(rng, dtype)
        groups = int(rng.choice([2, 15, 16, 37]))
        x = normal(rng, (x.shape[0] * (1 + seed % 2 * 9), groups, *x.shape[2:]), dtype)
        weight = normal(rng, (groups, 1, *weight.shape[2:]), dtype)
        check(rng, x, weight, options | {"groups": groups}, hard=seed % 3 == 0)


@pytest.mark.parametrize(("inputs", "groups"), [(5, 1), (1, 5)])
def test_unpadded_windows_are_read_in_place_and_within_bounds(inputs, groups):
    rng = np.random.default_rng(0)
    x = lay_out(normal(rng, (1, 5, 4, 4), np.float32), "channels_last")
    weight = normal(rng, (5, inputs, 3, 3), np.float32)
    check(rng, x, weight, PLAIN | {"padding": (0, 0), "groups": groups})


def test_drawn_winograd_convolutions(seeds=range(6), dtype=np.float32):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        inputs, outputs = map(int, rng.permutation([rng.choice([32, 33, 49]), rng.choice([32, 70, 270])]))
        x = normal(rng, (int(rng.integers(4, 8)), inputs, *pair(rng, 10, 13 if seed else 30)), dtype)
        weight, options = normal(rng, (outputs, inputs, 3, 3), dtype), PLAIN | {"padding": pair(rng, 0, 3)}
        hard = seed % 6 == 5
        with mock.patch.object(direct, "_product", wraps=direct._product) as plain_product:
            check(rng, sprinkle(rng, x, share=4 / x.size) if hard else x, weight, options, hard)
        assert plain_product.called == hard


def test_winograd_over_many_tiles():
    rng = np.random.default_rng(0)
    check(rng, normal(rng, (3, 33, 55, 54), np.float32), normal(rng, (32, 33, 3, 3), np.float32), PLAIN)


def test_a_huge_pixel_disturbs_no_output_beyond_its_windows():
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((2, 32, 12, 12), np.float32), normal(rng, (32, 32, 3, 3), np.float32)
    before = run("conv", x, weight, None, **PLAIN)
    x[:, :, 4, 7] = 1e20
    after = run("conv", x, weight, None, **PLAIN)
    after[:, :, 3:6, 6:9] = before[:, :, 3:6, 6:9]
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("axes", [1, 3])
def test_other_numbers_of_axes(axes):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        kernel, stride, dilation, padding = (
            tuple(rng.integers(low, 4, axes).tolist()) for low in (1, 1, 1, 0)
        )
        groups, inputs, outputs = map(int, rng.choice([1, 3, 17], 3))
        size = [(k - 1) * d + int(rng.integers(1, 4)) for k, d in zip(kernel, dilation, strict=True)]
        x = normal(rng, (2, groups * inputs, *size), np.float32)
        weight = normal(rng, (groups * outputs, inputs, *kernel), np.float32)
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        g = normal(rng, reference("conv", x, weight, None, **options).shape, np.float32)
        for name, arrays, more in (
            ("conv", (x, weight, normal(rng, weight.shape[:1], np.float32)), {}),
            (
                "conv_input_grad",
                (g, weight, normal(rng, x.shape[1:2], np.float32)),
                {"input_size": x.shape[2:]},
            ),
            ("conv_weight_grad", (g, x), {"kernel": kernel}),
        ):
            expected = reference(name, *(a.astype(np.float64) for a in arrays), **options, **more)
            assert_close(run(name, *arrays, **options, **more), expected, np.float32)


def test_groups_too_narrow_for_a_vector():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        _, weight, options = draw(rng, np.float32)
        groups, (inputs, outputs) = int(rng.choice([8, 35])), pair(rng, 1, 4)
        x = normal(rng, (2, groups * inputs, 11, 12), np.float32)
        weight = normal(rng, (groups * outputs, inputs, *weight.shape[2:]), np.float32)
        check(rng, x, weight, options | {"groups": groups}, hard=seed % 3 == 0)


def test_images_smaller_than_the_filter():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        kernel, dilation, size = pair(rng, 2, 5), pair(rng, 1, 2), pair(rng, 1, 2)
        padding = tuple(k * d // 2 + int(rng.integers(2)) for k, d in zip(kernel, dilation, strict=True))
        x, weight = normal(rng, (3, 5, *size), np.float32), normal(rng, (6, 5, *kernel), np.float32)
        check(
            rng, x, weight, {"stride": pair(rng, 1, 3), "padding": padding, "dilation": dilation, "groups": 1}
        )
    weight = np.ones((6, 5, 3, 3), np.float32)
    weight[..., 0, 0] = np.inf
    assert np.isnan(run("conv", x[:, :, :1, :1], weight, None, **PLAIN)).all()


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "stride", "padding", "groups"),
    [
        pytest.param((1, 70, 7, 7), (83, 70, 3, 3), 1, 1, 1, id="filters spread as they are used"),
        pytest.param((2, 32, 9, 8), (3, 32, 3, 3), 1, 1, 1, id="few outputs"),
        pytest.param((2, 3, 15, 16), (32, 3, 7, 7), 2, 3, 1, id="few inputs"),
        pytest.param((2, 2, 5, 6), (4, 2, 1, 1), 1, 0, 1, id="few channels, read in any layout"),
        pytest.param((1, 37, 1, 2), (21, 37, 1, 1), 1, 0, 1, id="few pixels"),
        pytest.param((3, 130, 9, 11), (150, 130, 1, 1), 1, 0, 1, id="a transposed gradient is copied"),
        pytest.param((1, 20, 8, 8), (200, 20, 3, 3), 2, 1, 1, id="windows as columns"),
        pytest.param((3, 7, 4, 4), (19, 7, 4, 4), 1, 0, 1, id="one window"),
        pytest.param((1, 256, 5, 4), (9, 256, 2, 2), 1, 0, 1, id="pixels that would share cache sets"),
        pytest.param((2, 19, 3, 150), (19, 1, 3, 3), 1, 1, 19, id="long depthwise rows"),
        pytest.param((2, 115, 21, 18), (115, 1, 5, 5), 2, 2, 115, id="depthwise at stride 2"),
        pytest.param((1, 3, 12, 20), (3, 1, 2, 12), 1, 1, 3, id="a long depthwise filter"),
        pytest.param((2, 9, 6, 7), (27, 1, 3, 3), 1, 1, 9, id="several filters a channel"),
    ],
)
def test_each_method(x_shape, weight_shape, stride, padding, groups):
    """With finite values, then with an infinity in each operand, which must spread as in the plain sum."""
    rng, options = np.random.default_rng(0), {"stride": (stride,) * 2, "padding": (padding,) * 2}
    options = PLAIN | options | {"groups": groups}
    x, weight = rng.standard_normal(x_shape, np.float32), rng.standard_normal(weight_shape, np.float32)
    for layout in "dense", "channels_last":
        check(rng, lay_out(x, layout), lay_out(weight, "dense"), options)
    for operand in x, weight:
        operand.flat[0] = np.inf
        with np.errstate(all="ignore"):
            check(rng, x, weight, options, hard=operand is x)
        operand.flat[0] = 1


@pytest.mark.parametrize(("kernel", "groups"), [(1, 1), (3, 1), (3, 32)])
def test_a_weight_that_changes_in_place_is_read_afresh(kernel, groups):
    rng, options = np.random.default_rng(0), PLAIN | {"groups": groups}
    x = rng.standard_normal((1, 32, 20, 20), np.float32)
    weight = rng.standard_normal((32, 32 // groups, kernel, kernel), np.float32)
    before = run("conv", x, weight, None, **options)
    weight *= 2
    np.testing.assert_array_equal(run("conv", x, weight, None, **options), 2 * before)


@pytest.mark.parametrize(("kernel", "groups"), [(1, 1), (3, 1), (2, 4), (3, 48)])
def test_the_number_of_threads_changes_no_bit(kernel, groups):
    rng, options = np.random.default_rng(0), PLAIN | {"groups": groups}
    x = rng.standard_normal((3, 48, 21, 19), np.float32)
    weight = rng.standard_normal((48, 48 // groups, kernel, kernel), np.float32)

    def passes(count):
        with mock.patch.object(threads, "_chosen", count):
            y, _ = route("conv", x, weight, None, **options)
            dx, _ = route("conv_input_grad", y, weight, input_size=x.shape[2:], **options)
            return y, dx, route("conv_weight_grad", y, x, kernel=weight.shape[2:], **options)[0]

    for one, many in zip(passes(1), passes(7), strict=True):
        np.testing.assert_array_equal(one, many)


def test_agrees_with_torch():
    torch = pytest.importorskip("torch")
    for seed in range(25):
        rng = np.random.default_rng(seed)
        x, weight, options = draw(rng, np.float64)
        leaves = [torch.tensor(a.copy(), requires_grad=True) for a in (x, weight)]
        y = torch.nn.functional.conv2d(*leaves, **options)
        g = rng.standard_normal(y.shape)
        dx, dw = torch.autograd.grad(y, leaves, torch.tensor(g))
        assert_close(run("conv", x, weight, None, **options), y.detach().numpy(), x.dtype)
        assert_close(
            run("conv_input_grad", g, weight, input_size=x.shape[2:], **options), dx.numpy(), x.dtype
        )
        assert_close(run("conv_weight_grad", g, x, kernel=weight.shape[2:], **options), dw.numpy(), x.dtype)


def test_refusals():
    x, weight = np.ones((2, 3, 5, 5)), np.ones((3, 3, 3, 3))
    assert "empty" in refusal("conv", x[:0], weight, None, **PLAIN)
    four_axes = {"stride": (1,) * 4, "padding": (0,) * 4, "dilation": (1,) * 4, "groups": 1}
    assert "3 spatial" in refusal("conv", x[..., None, None], weight[..., None, None], None, **four_axes)
    assert "innermost" in refusal("channel_sum", x)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("shape", [(1, 2), (7, 37), (3, 16, 5), (9, 33, 20, 21), (2, 600, 3, 2, 2)])
def test_channel_sum(shape, dtype):
    rng = np.random.default_rng(0)
    g = rng.standard_normal(shape).astype(dtype)
    g[0, 0] = np.inf
    expected = g.sum(axis=(0, *range(2, g.ndim)), dtype=np.float64)
    assert_close(run("channel_sum", lay_out(g, "channels_last")), expected, dtype)


def test_a_long_channel_sum_stays_accurate():
    g = np.random.default_rng(0).random((2_000_000, 2), np.float32) + 1
    np.testing.assert_allclose(run("channel_sum", g), g.sum(axis=0, dtype=np.float64), rtol=5e-7)
