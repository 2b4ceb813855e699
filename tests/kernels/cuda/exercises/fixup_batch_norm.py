"""A small run that reaches every check in fixup_batch_norm.cu."""

import numpy as np

from minigrad._kernels.cuda.launch import per_item, per_row
from minigrad._kernels.cudnn import batch_norm
from tests.kernels.cuda.checks import upload

UNTOUCHED = 99.0
# An easy channel; a large mean; a tiny and a huge spread; and one whose variance cuDNN made negative.
MEANS, SPREADS = np.array([1, 1e3, 0, 0, 0]), np.array([1, 1, 1e-12, 1e12, 1e-7])


def _floats(*arrays):
    return [upload(np.asarray(x, np.float32)) for x in arrays]


def _expect(out, redone):
    """The first channel is as cuDNN left it, and the others are `redone`."""
    got = out.get().reshape(redone.shape)
    assert (got[:, 0] == UNTOUCHED).all()
    scale = abs(redone).max(axis=(0, 2), keepdims=True)
    np.testing.assert_allclose((got / scale)[:, 1:], (redone / scale)[:, 1:], atol=1e-4)


def _run(channels, eps):
    random, shape = np.random.default_rng(0), (2, len(channels), 3)
    x = (random.normal(size=shape) * SPREADS[channels, None] + MEANS[channels, None]).astype(np.float32)
    g, weight, bias = random.normal(size=shape), *random.normal(size=(2, len(channels), 1))
    mean, var = x.mean((0, 2), float, keepdims=True), x.var((0, 2), float, keepdims=True)
    spread, grid, batch = np.sqrt(var + eps), per_row(len(channels), 6), (len(channels), 6, 3)
    scores = (x - mean) / spread
    y, again, dx, d_weight, d_bias = _floats(*(np.full_like(a, UNTOUCHED) for a in (x, x, x, mean, mean)))
    (moments,) = _floats(np.zeros((3, len(channels))))

    reported = np.where(np.equal(channels, 4), -1, 6 / 5) * var.ravel()
    batch_norm._fixup_training(grid, *_floats(x, weight, bias, mean, reported), y, moments, batch, eps)
    _expect(y, scores * weight + bias)
    np.testing.assert_allclose(moments.get()[2], np.sqrt(var.ravel()), 1e-6)
    (inverse,) = _floats(np.zeros(len(channels)))
    batch_norm._invert_spread(per_item(len(channels)), moments, inverse, len(channels), eps)
    np.testing.assert_allclose(inverse.get(), 1 / spread.ravel(), 1e-6)
    if 4 in channels:
        return

    batch_norm._fixup_inference(grid, *_floats(x, weight, bias, mean, var), again, batch, eps)
    _expect(again, scores * weight + bias)
    batch_norm._fixup_backward(grid, *_floats(g, x, weight), moments, dx, d_weight, d_bias, batch, eps)
    shift, stretch = (a.sum((0, 2), keepdims=True) for a in (g, g * scores))
    _expect(dx, (g - (shift + scores * stretch) / 6) * weight / spread)
    _expect(d_weight, stretch)
    _expect(d_bias, shift)


def exercise():
    _run([0, 1, 2, 3], eps=0.0)
    _run([0, 4], eps=1e-5)
