import numpy as np
import pytest

import minigrad as mg
from minigrad import bfloat16
from minigrad._base import dispatch
from minigrad._base.dtypes import accumulator
from tests.kernels.cpu.harness import WIDE, assert_close, normal, reference, refusal, run, scramble, sprinkle

PLAIN = {"ignore_index": -100, "smoothing": 0.0}


def draw(rng, dtype):
    rows, classes = int(rng.integers(1, 9)), int(rng.choice([1, 2, 10, 15, 16, 17, 32, 67, 1024, 2100]))
    wide = accumulator(np.dtype(dtype))
    logits = scramble(rng, (rng.standard_normal((rows, classes)) * rng.choice([1, 10])).astype(dtype))
    options = {"ignore_index": int(rng.choice([-100, 0])), "smoothing": float(rng.choice([0, 0, 0.2, 1]))}
    if rng.random() < 0.6:
        target = np.where(rng.random(rows) < 0.2, options["ignore_index"], rng.integers(classes, size=rows))
    else:
        target = (rng.dirichlet(np.ones(classes), rows) * (rng.random(logits.shape) < 0.7)).astype(dtype)
    weight = (rng.random(classes) * (rng.random(classes) < 0.8)).astype(wide) if rng.random() < 0.5 else None
    return normal(rng, (rows,), wide), logits, scramble(rng, target), scramble(rng, weight), options


def both_ways(g, logits, target, weight, options, call=run):
    losses, norms, counts = call("softmax_cross_entropy", logits, target, weight, **options)
    return (
        losses,
        norms,
        counts,
        call("softmax_cross_entropy_backward", g, logits, target, weight, norms, **options),
    )


def by_rows(g, logits, target, weight, ignore_index, smoothing):
    rows, classes = logits.shape
    weight = np.ones(classes) if weight is None else weight.astype(np.float64)
    losses, norms, counts, dx = np.zeros(rows), np.zeros((rows, 2)), np.zeros(rows), np.zeros(logits.shape)
    for row, (x, wanted) in enumerate(zip(logits.astype(np.float64), target, strict=True)):
        norms[row] = peak, logsum = x.max(), np.log(np.exp(x - x.max()).sum())
        if target.ndim == 1 and wanted == ignore_index:
            continue
        counts[row] = weight[wanted] if target.ndim == 1 else 1
        wanted = np.arange(classes) == wanted if target.ndim == 1 else wanted.astype(np.float64)
        q = weight * ((1 - smoothing) * wanted + smoothing / classes)
        losses[row] = q[q != 0] @ (peak - x + logsum)[q != 0]
        dx[row] = g[row] * (np.exp(x - peak - logsum) * q.sum() - q)
    return losses, norms, counts, dx


@pytest.mark.parametrize("dtype", [*WIDE, np.float16, bfloat16])
@pytest.mark.parametrize("hard", [(), (-np.inf,), (np.nan, np.inf, -np.inf)])
def test_drawn_losses(dtype, hard):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        g, logits, target, weight, options = draw(rng, dtype)
        if hard:
            logits = sprinkle(rng, logits, hard, min(0.3, 1 / logits.shape[1]))
        with np.errstate(all="ignore"):
            expected = by_rows(g, logits, target, weight, **options)
        dtypes = g.dtype, g.dtype, g.dtype, dtype
        for triple in zip(both_ways(g, logits, target, weight, options), expected, dtypes, strict=True):
            assert_close(*triple)


def test_agrees_with_the_reference_on_hard_values():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        g, logits, *rest = draw(rng, np.float64)
        case = g, sprinkle(rng, logits, share=min(0.3, 1 / logits.shape[1])), *rest
        for got, expected in zip(both_ways(*case), both_ways(*case, call=reference), strict=True):
            assert_close(got, expected, np.float64)


def test_agrees_with_torch():
    torch = pytest.importorskip("torch")
    for seed in range(40):
        g, logits, target, weight, options = draw(np.random.default_rng(seed), np.float64)
        leaf = torch.tensor(logits.copy(), requires_grad=True)
        expected = torch.nn.functional.cross_entropy(
            leaf,
            torch.tensor(target.copy()),
            None if weight is None else torch.tensor(weight.copy()),
            ignore_index=options["ignore_index"] if target.ndim == 1 else -100,
            label_smoothing=options["smoothing"],
            reduction="none",
        )
        expected.backward(torch.tensor(g.copy()))
        losses, _, _, dx = both_ways(g, logits, target, weight, options)
        assert_close(losses, expected.detach().numpy(), np.float64)
        assert_close(dx, leaf.grad.numpy(), np.float64)


def test_huge_logits_stay_exact():
    logits, labels = np.full((1, 2), 1e8, np.float32), np.zeros(1, np.int64)
    losses, _, _, dx = both_ways(np.ones(1, np.float32), logits, labels, None, PLAIN)
    np.testing.assert_allclose(losses, [np.log(2)], rtol=1e-7)
    np.testing.assert_allclose(dx, [[-0.5, 0.5]], rtol=2e-7)


def test_an_ignored_row_is_exactly_zero():
    nan = np.full((1, 21), np.nan, np.float32)
    losses, _, counts, dx = both_ways(nan[:, 0], nan, np.array([-100]), None, PLAIN | {"smoothing": 0.1})
    assert not losses.any() and not counts.any() and not dx.any()


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -110), (np.float64, -760)])
def test_exp_is_within_two_ulps_down_to_zero(dtype, lowest):
    # With norms of zero, the gradient at every class but the label is exp(logit).
    x = np.concatenate([[0, 0, -np.inf], np.linspace(lowest, 0, 200_000), -np.logspace(-30, 0, 1000)]).astype(
        dtype
    )
    arrays = np.ones(1, dtype), x[None], np.zeros(1, np.int64), None, np.zeros((1, 2), dtype)
    got = run("softmax_cross_entropy_backward", *arrays, **PLAIN)[0, 1:]
    expected = np.exp(x[1:].astype(np.longdouble))
    assert (np.abs(got - expected) <= 2 * np.spacing(expected.astype(dtype))).all()
    assert got[:2].tolist() == [1, 0]


def test_a_very_wide_row_stays_accurate():
    logits = np.full((1, 1_000_000), -0.3, np.float32)
    logits[0, 0] = 0
    losses, _, _ = run("softmax_cross_entropy", logits, np.zeros(1, np.int64), None, **PLAIN)
    np.testing.assert_allclose(losses, np.log(np.exp(logits, dtype=np.float64).sum()), rtol=2e-7)


def test_empty_input_is_refused():
    assert "empty" in refusal("softmax_cross_entropy", np.ones((0, 3)), np.ones(0, np.int64), None, **PLAIN)


@pytest.mark.parametrize("shape", [(2, 5, 17), (1, 3, 33, 32)])
def test_images_with_a_plane_for_each_class_match_their_rows(shape):
    rng = np.random.default_rng(0)
    logits, labels = (
        30 * rng.standard_normal(shape, np.float32),
        rng.integers(shape[1], size=shape[:1] + shape[2:]),
    )
    pixels, classes = logits.reshape(*shape[:2], -1), labels.reshape(len(labels), -1)
    pixels[0, 0, :4], classes[0, :5] = (np.nan, -np.inf, np.inf, np.nan), (-100, 1, -100, 2, 0)
    weight, seed = np.arange(shape[1], dtype=np.float32), rng.standard_normal(labels.shape)
    results = []
    for kernels in (True, False):
        x = mg.tensor(logits, requires_grad=True)
        with dispatch.settings(kernels=kernels, any_size=True), np.errstate(all="ignore"):
            losses = mg.nn.functional.cross_entropy(x, labels, weight, reduction="none")
            losses.backward(seed)
        results.append((losses.numpy(), x.grad.numpy()))
    for fast, plain in zip(*results, strict=True):
        np.testing.assert_allclose(fast, plain, 1e-5, 1e-5)
