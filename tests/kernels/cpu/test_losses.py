"""The fused losses against their references, which tests/nn and the catalogue hold to independent answers."""

import numpy as np
import pytest

from minigrad._kernels.cpu.losses.penalties import KINDS
from tests.kernels.cpu.harness import (
    WIDE,
    assert_close,
    normal,
    reference,
    refusal,
    route,
    run,
    scramble,
    sprinkle,
)

HARD = (np.nan, np.inf, -np.inf, 0.0, 1.0, 1e-42, 80.0, -80.0, 1e30)


def operands(rng, kind, shape, dtype):
    if kind == "binary":
        return [scramble(rng, (rng.random(shape) ** 9).astype(dtype)) for _ in range(2)]
    x, t = normal(rng, shape, dtype), normal(rng, shape, dtype)
    return x * 5, scramble(rng, rng.random(shape).astype(dtype)) if kind in ("logits", "divergence") else t


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("kind", KINDS)
def test_drawn_penalties(kind, dtype):
    for seed, shape in enumerate([(), (1,), (31,), (3, 11), (2, 5, 7), (4100,)]):
        rng, options = np.random.default_rng(seed), {"kind": kind, "k": 0.75}
        x, t = map(np.asarray, operands(rng, kind, shape, dtype) if shape else np.full(2, 0.25, dtype))
        t, g = np.asarray(t[(0,) * (seed % 3)]) if seed in (3, 4) else t, normal(rng, shape, dtype)
        losses = reference("penalty", x, t, **options)
        assert_close(run("penalty", x, t, **options), losses, dtype)
        slopes = reference("penalty_backward", g, x, t, **options)
        assert_close(run("penalty_backward", g, x, t, **options), slopes, dtype)
        total, _ = route("total_penalty", x, t, **options, count=x.size)
        assert_close(total, losses.mean(dtype=np.float64), dtype)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize(("kind", "k"), [("smooth_l1", 0.0), *((kind, 1.0) for kind in KINDS)])
def test_each_hard_value_to_its_own_precision(kind, k, dtype):
    xs = (0, 1e-42, 1e-30, 1e-9, 0.3, 1 - 1e-7, 1, np.nan) if kind == "binary" else HARD
    ts = (-np.inf, -3, 0, 2) if kind == "log_divergence" else (0, 1e-42, 0.25, 1)
    x, t = (np.array(grid, dtype) for grid in np.meshgrid(xs, ts))
    for name, arrays in (("penalty", (x, t)), ("penalty_backward", (np.ones_like(x), x, t))):
        got, expected = (call(name, *arrays, kind=kind, k=k) for call in (run, reference))
        np.testing.assert_allclose(got, expected, rtol=100 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", WIDE)
def test_a_mean_whose_sum_overflows(dtype):
    x = np.full(512, np.finfo(dtype).max / 2, dtype)
    assert route("total_penalty", x, np.zeros_like(x), kind="smooth_l1", k=0.0, count=512)[0] == x[0]


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("shape", [(4, 1), (3, 31), (2, 3, 33), (2, 1025)])
def test_pairs(shape, dtype):
    rng = np.random.default_rng(0)
    a, b, g = normal(rng, shape, dtype), normal(rng, shape, dtype), normal(rng, shape[:-1], dtype)
    for scale in (1, 0, 1e-25, 1e25):
        x, y, options = a * dtype(scale), b * dtype(scale), {"axis": a.ndim - 1, "eps": 1e-8}
        assert_close(run("cosine", x, y, **options), reference("cosine", x, y, **options), dtype)
        lengths = run("euclidean", x, y, eps=0.1)
        assert_close(lengths, np.linalg.norm(np.float64(x) - y + 0.1, axis=-1), dtype)
        for name, arrays, chosen in (
            ("cosine_backward", (g, x, y), options),
            ("euclidean_backward", (g, x, y, lengths), {"eps": 0.1}),
        ):
            for pair in zip(run(name, *arrays, **chosen), reference(name, *arrays, **chosen), strict=True):
                assert_close(*pair, dtype)


@pytest.mark.parametrize("dtype", [np.float16, *WIDE])
@pytest.mark.parametrize("labels", [0, 1, 3, 20])
def test_ctc(labels, dtype):
    rng, time = np.random.default_rng(labels), 2 * labels + 3
    log_probs = sprinkle(rng, normal(rng, (time, 6, 4), dtype), (-np.inf,), 0.02)
    frames, lengths = np.array([time, time, time - 1, labels, 1, 0]), rng.integers(0, labels + 1, 6)
    lengths[0] = labels
    states = np.zeros((6, 2 * labels + 1), np.int64)
    states[:, 1::2] = rng.integers(1, 4, (6, labels)) * (np.arange(labels) < lengths[:, None])
    dtype = np.result_type(dtype, np.float32)
    arrays, g = (log_probs, states, frames, 2 * lengths), normal(rng, (6,), dtype)
    (losses, arrivals), expected = run("ctc", *arrays), reference("ctc", *arrays)
    assert_close(losses, expected[0], dtype)
    assert_close(arrivals, expected[1], np.float64)
    dx = reference("ctc_backward", g, *arrays, arrivals)
    assert_close(run("ctc_backward", g, *arrays, arrivals), dx, dtype)


def test_refusals():
    x = np.ones((3, 4))
    assert "broadcast" in refusal("penalty", x[0], x, kind="huber", k=1.0)
    assert "broadcast" in refusal("cosine", x[:1], x, axis=1, eps=0.0)
    assert "last axis" in refusal("cosine", x, x, axis=0, eps=0.0)
