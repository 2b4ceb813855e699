"""Running one function on both devices, forward and backward."""

import numpy as np

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch

TOLERANCE = {"float64": 1e-11, "float32": 2e-5, "float16": 3e-3, "bfloat16": 2e-2}


def normal(*shapes, dtype=np.float32, scale=1.0):
    random = np.random.default_rng(1)
    return [random.normal(0, scale, shape).astype(dtype) for shape in shapes]


def channels_last(x):
    return mg.moveaxis(mg.moveaxis(x, 1, -1).copy(), -1, 1)


def results(function, arrays, device, dtype=None):
    """The outputs, and every input's gradient under fixed cotangents."""
    leaves = [mg.tensor(x, dtype, device=device, requires_grad=True) for x in arrays]
    outputs = function(*leaves)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    cotangents = [
        mg.tensor(np.arange(y.size).reshape(y.shape) % 7 / 4 - 1, y.dtype, device=device) for y in outputs
    ]
    return [*outputs, *mg.autograd.grad(outputs, leaves, cotangents)]


def check(function, arrays, tolerance=None):
    """Compare the GPU with the CPU's references in float64, and name the calls that cuDNN took."""
    with dispatch.settings(kernels=False):
        expected = results(function, arrays, "cpu", np.float64)
    with dispatch.settings(log=(log := [])):
        got = results(function, arrays, "cuda")
    for fast, plain in zip(got, expected, strict=True):
        assert (fast.shape, fast.dtype) == (plain.shape, arrays[0].dtype)
        error = (tolerance or TOLERANCE[fast.dtype.name]) * abs(plain.numpy()).max(initial=0)
        np.testing.assert_allclose(fast.numpy().astype(float), plain.numpy(), rtol=0, atol=error)
    return {call.name for call in log if "cudnn" in (call.kernel or "")}


def _lstm(x, *weights):
    out, (h, c) = F.lstm(x, None, weights, lengths=[3, 1])
    return out, h, c


# A small call of each family, and the shapes of its inputs.
FAMILIES = {
    "conv": (lambda x, w: F.conv2d(x, w, padding=1), [(3, 2, 4, 5), (3, 2, 3, 3)]),
    "training": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), [(4, 3, 2), (3,), (3,)]),
    "inference": (lambda x: F.batch_norm(x, *mg.full((2, 3), 2, x.dtype, device=x.device)), [(4, 3, 2)]),
    "lrn": (lambda x: F.local_response_norm(x, 3, 2.0), [(2, 4, 3)]),
    "lstm": (_lstm, [(3, 2, 5), (8, 5), (8, 2), (8,), (8,)]),
}


def check_family(name):
    function, shapes = FAMILIES[name]
    return check(function, normal(*shapes))
