"""Awkward sizes and layouts through the layers themselves, with each kernel held to its reference."""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch
from minigrad._core.tensor import wrap
from tests.kernels.cuda.checks import normal
from tests.kernels.cuda.running import LAYOUTS

SIZES = (0, 1, 31, 33, 1025)


def batch_norm(x):
    """Training and inference. Means this large are what fixup_batch_norm.cu redoes."""
    mean, var = mg.full(2, 50, x.dtype, device=x.device), mg.ones(2, x.dtype, device=x.device)
    return F.batch_norm(x, None, None, training=True) + F.batch_norm(x, mean, var)


LAYERS = {
    "softmax": lambda x: F.softmax(x, -1),
    "cross_entropy": lambda x: F.cross_entropy(
        x, mg.ones(x.shape[::2], int, device=x.device), reduction="none"
    ),
    "pooling": lambda x: F.max_pool1d(x.mT, 2, 1, 1) + F.avg_pool1d(x.mT, 2, 1, 1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[2:]),
    "batch_norm": batch_norm,
}


def check(name, layout, family):
    for size in SIZES:
        # Pooling takes no empty channels, so there the size is the batch's.
        shape = (size, 2, 3) if name == "pooling" else (3, 2, size)
        x, log = wrap(LAYOUTS[layout](normal(shape, np.float32) + 50)).requires_grad_(), []
        with dispatch.settings(kernels=True, check=True, log=log):
            y = LAYERS[name](x)
            y.backward(wrap(LAYOUTS[layout](normal(y.shape, np.float32, seed=1))))
        assert x.grad.shape == shape
        assert size == 0 or any(f".{family}." in (call.kernel or "") for call in log)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", LAYERS)
def test_our_kernels(cuda, name, layout):
    with mg.backends.cudnn.flags(enabled=False):
        check(name, layout, "cuda")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_kernels_that_follow_cudnn(cudnn, layout):
    check("batch_norm", layout, "cudnn")
