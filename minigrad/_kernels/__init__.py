"""Fast overrides of reference functions: arrays in, arrays out. Importing this only fills the table."""

from minigrad._kernels import cpu, cuda, registry

registry.halves.register_float32_kernels()  # it builds on all the entries so far
registry.small.register()  # last, since these serve what the others leave

__all__ = ["cpu", "cuda", "registry"]
