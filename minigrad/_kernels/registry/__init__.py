"""Which calls each kernel takes, a file per family. Nothing here loads Numba, CuPy or cuDNN.

The first entry that applies wins, so cuDNN comes before our own kernels.
"""

from minigrad._kernels.registry import (
    arrays,
    cudnn,
    halves,
    layers,
    losses,
    norms,
    optimizers,
    penalties,
    pointwise,
    pooling,
    products,
    sequences,
    small,
    sparse,
)

__all__ = [
    "arrays",
    "cudnn",
    "halves",
    "layers",
    "losses",
    "norms",
    "optimizers",
    "penalties",
    "pointwise",
    "pooling",
    "products",
    "sequences",
    "small",
    "sparse",
]
