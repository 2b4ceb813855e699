"""Numba kernels, which `_kernels.registry` lists. Each module, and Numba itself, is imported on first use."""
