"""Runs the CUDA kernel for a reference on host arrays."""

import numpy as np

from minigrad._base import devices, dispatch
from tests.kernels.cuda.checks import upload


def misaligned(x):
    """Contiguous, but one element past the start of an allocation."""
    return devices.cupy().asarray(np.concatenate([np.zeros(1, x.dtype), x.ravel()]))[1:].reshape(x.shape)


LAYOUTS = {"dense": upload, "strided": lambda x: upload(x, strided=True), "misaligned": misaligned}


def run(name, *arrays, layout="dense", **options):
    """Our own kernel, even where a library's is registered before it."""
    (target,) = (entry.target for entry in dispatch.table[name] if "._kernels.cuda." in entry.target)
    result = dispatch._load(target)(*(x if x is None else LAYOUTS[layout](x) for x in arrays), **options)
    return tuple(x if x is None else x.get() for x in result) if isinstance(result, tuple) else result.get()
