"""The ops that other ops are taken apart into, and those whose forward pass looks at values."""

from minigrad._compiler.native.rules import (
    complex_numbers,
    control,
    layers,
    linalg,
    moves,
    products,
    reductions,
)

__all__ = ["complex_numbers", "control", "layers", "linalg", "moves", "products", "reductions"]
