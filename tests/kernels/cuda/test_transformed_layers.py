"""The layers that take another path on a GPU, under each transform, against the CPU."""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from tests.kernels.cudnn.running import normal

pytestmark = [pytest.mark.cuda, pytest.mark.slow]


def attention(x, w):
    y = F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], w[0, 0], 0.25, is_causal=True, enable_gqa=True)
    return mg.sin(y).sum()


def images(x, w):
    with mg.amp.autocast(x.device.type, mg.float16):
        y = F.batch_norm(F.conv2d(x, w, padding=1), None, None, training=True)
        a, b = mg.split(F.silu(y) + x, 2, 1)
        return mg.sin(F.avg_pool2d(a * b, 2)).sum()


def compiled(**options):
    def transform(f, x, w):
        step = mg.compile(mg.grad(f, (0, 1)), **options)
        return [grad.copy() for scale in range(1, 6) for grad in step(x / scale, w)]

    return transform


TRANSFORMS = {
    "grad": lambda f, x, w: mg.grad(f, (0, 1))(x, w),
    "second order": lambda f, x, w: [mg.grad(lambda w: mg.sin(mg.grad(f)(x, w)).sum())(w)],
    "jvp": lambda f, x, w: mg.jvp(f, (x, w), (x, w)),
    "vmap": lambda f, x, w: mg.vmap(mg.grad(f, (0, 1)), (0, None))(mg.stack([x, x / 2]), w),
    "checkpoint": lambda f, x, w: mg.grad(lambda x, w: mg.checkpoint(f, x, w), (0, 1))(x, w),
    "compile": compiled(),
    "pure": compiled(pure=True),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("layer", "tolerance"), [(attention, 1e-4), (images, 2e-2)])
def test_a_transform_agrees_with_the_cpu(cudnn, layer, tolerance, transform):
    results = []
    for device in "cpu", "cuda":
        mg.manual_seed(0)
        x, w = (mg.tensor(a, device=device) for a in normal((2, 4, 3, 3), (4, 4, 3, 3)))
        results.append([y.numpy() for y in TRANSFORMS[transform](layer, x, w)])
    for expected, got in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * abs(expected).max(), strict=True)
