"""Fast overrides of reference functions: arrays in, arrays out. Importing this only fills the table."""

from minigrad._kernels import cpu, cuda, registry

registry.halves.register_float32_kernels()  # last, since it builds on all the other entries

__all__ = ["cpu", "cuda", "registry"]
