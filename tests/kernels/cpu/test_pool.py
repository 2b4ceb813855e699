import itertools

import numpy as np
import pytest

from minigrad import bfloat16
from minigrad._kernels.cpu.pooling import pool
from tests.kernels.cpu.harness import (
    WIDE,
    assert_close,
    lay_out,
    normal,
    pair,
    reference,
    refusal,
    run,
    scramble,
    sprinkle,
)

DTYPES = (*WIDE, np.float16, bfloat16)


def draw(rng, dilated):
    """An input shape, the pooled size and the options, within what PyTorch accepts."""
    kernel, stride, spare = pair(rng, 1, 5), pair(rng, 1, 4), pair(rng, 0, 7)
    dilation = pair(rng, 1, 3) if dilated else (1, 1)
    padding = tuple(int(rng.integers(k // 2 + 1)) for k in kernel)
    ceil_mode, size, out_size = bool(rng.integers(2)), [], []
    for k, s, p, d, extra in zip(kernel, stride, padding, dilation, spare, strict=True):
        reach = (k - 1) * d + 1
        size.append(max(1, reach - 2 * p) + extra)
        count = (size[-1] + 2 * p - reach + ceil_mode * (s - 1)) // s + 1
        out_size.append(count - ((count - 1) * s >= size[-1] + p))
    shape = (int(rng.integers(1, 3)), int(rng.choice([1, 3, 8, 15, 16, 17, 32, 37])), *size)
    options = {"kernel": kernel, "stride": stride, "padding": padding} | (
        {"dilation": dilation} if dilated else {}
    )
    return shape, tuple(out_size), options, ceil_mode


def cells(at, size, kernel, stride, padding, dilation=(1, 1)):
    """The in-bounds cells of a window: their place in it, and in the image."""
    for place, tap in enumerate(np.ndindex(kernel)):
        i, j = (at[axis] * stride[axis] - padding[axis] + tap[axis] * dilation[axis] for axis in (0, 1))
        if 0 <= i < size[0] and 0 <= j < size[1]:
            yield place, (..., i, j)


def check_max(rng, x, out_size, options):
    g = sprinkle(rng, normal(rng, x.shape[:2] + out_size, x.dtype), share=0.02)
    y, winners, dx = np.full(g.shape, -np.inf), np.zeros(g.shape, int), np.zeros(x.shape)
    for at in np.ndindex(out_size):
        if window := list(cells(at, x.shape[2:], **options)):
            values = np.array([x[cell] for _, cell in window], np.float64)
            y[..., *at] = values.max(axis=0)
            winners[..., *at] = np.array([place for place, _ in window])[values.argmax(axis=0)]
        for place, cell in window:
            with np.errstate(invalid="ignore"):
                dx[cell] += np.where(winners[..., *at] == place, g[..., *at].astype(np.float64), 0)

    got, got_winners = run("max_pool", x, out_size=out_size, **options)
    assert (got.dtype, got_winners.dtype) == (
        x.dtype,
        np.uint8 if np.prod(options["kernel"]) <= 256 else np.int32,
    )
    np.testing.assert_array_equal(got.astype(np.float64), y)
    np.testing.assert_array_equal(got_winners, winners)
    got_dx = run("max_pool_backward", g, scramble(rng, got_winners), input_size=x.shape[2:], **options)
    assert_close(got_dx, dx, x.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_drawn_max_pools(dtype):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        shape, out_size, options, _ = draw(rng, dilated=True)
        x = normal(rng, shape, dtype)
        hard = [(), (0.0, -0.0, 1.0), (-np.inf,), (np.nan, np.inf, -np.inf)][seed % 4]
        check_max(rng, sprinkle(rng, x, hard, rng.choice([0.01, 0.3, 0.9])) if hard else x, out_size, options)


@pytest.mark.parametrize("kernel", [(16, 16), (16, 17)])
def test_the_last_cell_of_a_big_window_can_win(kernel):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 19, 17, 18), np.float32)
    x[0, :, kernel[0] - 1, kernel[1] - 1] = 9
    options = {"kernel": kernel, "stride": (1, 1), "padding": (0, 0), "dilation": (1, 1)}
    check_max(rng, x, (2, 2), options)


def test_a_window_that_misses_the_image():
    options = {"kernel": (2, 2), "stride": (1, 1), "padding": (1, 1), "dilation": (2, 1)}
    check_max(np.random.default_rng(0), np.ones((1, 3, 1, 4), np.float32), (1, 5), options)


@pytest.mark.parametrize("dtype", DTYPES)
def test_drawn_average_pools(dtype):
    for seed in range(50):
        rng = np.random.default_rng(seed)
        shape, out_size, options, _ = draw(rng, dilated=False)
        x, g = normal(rng, shape, dtype), normal(rng, shape[:2] + out_size, dtype)
        if seed % 3 == 0:
            x, g = sprinkle(rng, x, share=0.01), sprinkle(rng, g, share=0.01)
        include, divisor = bool(rng.integers(2)), [None, None, 7, -2][seed % 4]
        with_margins = np.add(shape[2:], np.multiply(2, options["padding"]))
        y, dx = np.zeros(g.shape), np.zeros(shape)
        for at in np.ndindex(out_size):
            window = list(cells(at, shape[2:], **options))
            padded = list(cells(at, with_margins, **options | {"padding": (0, 0)}))
            count = divisor or len(padded if include else window)
            for _, cell in window:
                with np.errstate(invalid="ignore"):
                    y[..., *at] += x[cell].astype(np.float64) / count
                    dx[cell] += g[..., *at].astype(np.float64) / count
        options |= {"count_include_pad": include, "divisor": divisor}
        assert_close(run("avg_pool", x, out_size=out_size, **options), y, dtype)
        assert_close(run("avg_pool_backward", g, input_size=shape[2:], **options), dx, dtype)


def test_half_precision_is_summed_wide():
    x = np.full((1, 2, 60, 60), 1000, np.float16)
    options = {"kernel": (60, 60), "stride": (1, 1), "padding": (0, 0), "count_include_pad": True}
    assert (run("avg_pool", x, out_size=(1, 1), divisor=None, **options) == 1000).all()


def test_agrees_with_torch():
    torch = pytest.importorskip("torch")
    for seed, is_max in itertools.product(range(30), (True, False)):
        rng = np.random.default_rng(seed)
        shape, out_size, options, ceil_mode = draw(rng, dilated=False)
        x, g = rng.standard_normal(shape), rng.standard_normal(shape[:2] + out_size)
        leaf = torch.tensor(x, requires_grad=True)
        if is_max:
            expected = torch.nn.functional.max_pool2d(leaf, *options.values(), ceil_mode=ceil_mode)
            y, winners = run("max_pool", x, out_size=out_size, dilation=(1, 1), **options)
            dx = run("max_pool_backward", g, winners, input_size=shape[2:], dilation=(1, 1), **options)
        else:
            options |= {"count_include_pad": bool(seed % 2), "divisor": 3 if seed % 5 == 0 else None}
            window = list(options.values())
            expected = torch.nn.functional.avg_pool2d(leaf, *window[:3], ceil_mode, *window[3:])
            y = run("avg_pool", x, out_size=out_size, **options)
            dx = run("avg_pool_backward", g, input_size=shape[2:], **options)
        expected.backward(torch.tensor(g))
        assert_close(y, expected.detach().numpy(), np.float64)
        assert_close(dx, leaf.grad.numpy(), np.float64)


def assert_matches_reference(rng, x, out_size, window):
    g, dilation = normal(rng, x.shape[:2] + out_size, x.dtype), {"dilation": (1,) * len(out_size)}
    y, winners = run("max_pool", x, out_size=out_size, **window, **dilation)
    expected = reference("max_pool", x, out_size=out_size, **window, **dilation)
    np.testing.assert_array_equal(y, expected[0], strict=True)
    np.testing.assert_array_equal(winners, expected[1], strict=True)
    average = {"count_include_pad": False, "divisor": None}
    for name, arrays, options in (
        ("max_pool_backward", (g, scramble(rng, winners)), dilation | {"input_size": x.shape[2:]}),
        ("avg_pool", (x,), average | {"out_size": out_size}),
        ("avg_pool_backward", (g,), average | {"input_size": x.shape[2:]}),
    ):
        options |= window
        assert_close(run(name, *arrays, **options), reference(name, *arrays, **options), x.dtype)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("adaptive", [False, True])
def test_other_ranks_and_adaptive_windows(rank, adaptive):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        size, out_size = (tuple(rng.integers(1, 8, rank).tolist()) for _ in range(2))
        x = sprinkle(rng, normal(rng, (2, 17, *size), WIDE[seed % 2]), (np.nan, np.inf, -np.inf, 3, 3))
        window = {"kernel": size, "stride": (0,) * rank, "padding": (0,) * rank}
        if not adaptive:
            window = {"kernel": (3,) * rank, "stride": (2,) * rank, "padding": (1,) * rank}
            out_size = tuple((n + 1) // 2 for n in size)
        assert_matches_reference(rng, x, out_size, window)


def test_windows_too_big_for_float32_are_done_in_float64(monkeypatch):
    monkeypatch.setattr(pool, "MOST_TAPS", 1)
    monkeypatch.setattr(pool, "LONGEST_SUM", 1)
    rng, window = np.random.default_rng(0), {"kernel": (300,), "stride": (0,), "padding": (0,)}
    assert_matches_reference(rng, normal(rng, (1, 3, 300), np.float32), (7,), window)


def test_refusals():
    options = {"kernel": (2, 2), "stride": (2, 2), "padding": (0, 0), "dilation": (1, 1), "out_size": (2, 2)}
    assert "empty" in refusal("max_pool", np.ones((0, 3, 4, 4)), **options)
    assert "empty" in refusal("max_pool", np.ones((2, 3, 4, 4)), **options | {"out_size": (0, 2)})


@pytest.mark.parametrize("shape", [(3, 37, 7, 7), (2, 1, 5), (2, 3, 300, 301), (1, 40, 2, 3, 4)])
@pytest.mark.parametrize("layout", ["dense", "channels_last", "reversed"])
def test_global_averages(shape, layout):
    x, rank = np.random.default_rng(0).random(shape, np.float32) + 1, len(shape) - 2
    window = {"kernel": shape[2:], "stride": shape[2:], "padding": (0,) * rank, "out_size": (1,) * rank}
    for scale in 1, 1e38:  # at which the sums overflow
        y = run("avg_pool", lay_out(x * scale, layout), count_include_pad=False, divisor=None, **window)
        np.testing.assert_allclose(
            y, scale * x.mean(tuple(range(2, x.ndim)), np.float64, keepdims=True), 1e-6
        )
