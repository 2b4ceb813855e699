"""Which calls each kernel takes, a file per family. Nothing here loads LLVM, CuPy or cuDNN.

The first entry that applies wins, so cuDNN comes before our own kernels.
"""

from minigrad._kernels.registry import (
    arrays,
    cublaslt,
    cudnn,
    gpu_arrays,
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
    "cublaslt",
    "cudnn",
    "gpu_arrays",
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
