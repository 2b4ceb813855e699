"""Calls the norms' and softmax's CUDA kernels on NumPy arrays."""

import numpy as np

from minigrad._base import devices
from minigrad._kernels.cuda import norms, softmax
from minigrad._kernels.strides import memory_order


def upload(x, placement):
    """`x` on the device with its order of axes in memory: "dense", "misaligned" or "strided"."""
    if x is None:
        return None
    order = memory_order(x)
    flat, shape = x.transpose(order).ravel(), x.transpose(order).shape
    if placement == "misaligned":
        flat = devices.cupy().asarray(np.concatenate([flat[:1], flat]))[1:]
    elif placement == "strided":
        flat = devices.cupy().asarray(flat.repeat(2))[::2]
    return devices.cupy().asarray(flat).reshape(shape).transpose([order.index(a) for a in range(x.ndim)])


def run(name, *arrays, placement="dense", **options):
    kernel = getattr(softmax if "softmax" in name else norms, name)
    result = kernel(*(upload(x, placement) for x in arrays), **options)
    return tuple(y.get() for y in result) if isinstance(result, tuple) else result.get()


def blended(*arrays, **options):
    mean, var, *others = (upload(x, "dense") for x in arrays)
    norms.blend_statistics([mean], [var], *others, **options)
    return mean.get(), var.get()
