"""The ops that other ops are taken apart into, and those whose forward pass looks at values."""

from minigrad._compiler.native.rules import control, layers, linalg, moves, products, reductions

__all__ = ["control", "layers", "linalg", "moves", "products", "reductions"]
