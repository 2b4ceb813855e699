"""CPU kernels, which `_kernels.registry` lists. Each module, and LLVM itself, is imported on first use."""
