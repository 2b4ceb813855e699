"""Switches for the libraries that minigrad calls."""

from minigrad.backends import cuda, cudnn

__all__ = ["cuda", "cudnn"]
