"""CuPy RawKernels, which `_kernels.registry` lists. CuPy loads, and a kernel compiles, on first use."""
