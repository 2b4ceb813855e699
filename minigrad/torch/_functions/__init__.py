"""PyTorch's functions by family. Each is written on native tensors, and `define` gives it its names."""

from minigrad.torch._functions import (  # noqa: F401
    conversion,
    creation,
    elimination,
    fourier,
    indexing,
    joining,
    layers,
    linalg,
    norms,
    pointwise,
    products,
    random,
    reductions,
    scattering,
    shapes,
    sorting,
    sparse,
    special,
    statistics,
)
