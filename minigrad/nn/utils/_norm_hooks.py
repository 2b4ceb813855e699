"""Weight norm and spectral norm as hooks, which set the weight anew before each call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

from minigrad._base.arguments import as_count
from minigrad._core.tensor import Tensor
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import Parameter
from minigrad.nn.utils import _norms

Layer = TypeVar("Layer", bound=Module)


@dataclass
class _WeightNorm:
    name: str
    dim: int | None
    suffixes = ("_g", "_v")

    def weight(self, module: Module) -> Tensor:
        g, v = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        return _norms.with_magnitude(g, v, self.dim)

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.weight(module))


@dataclass
class _SpectralNorm:
    name: str
    dim: int
    steps: int
    eps: float
    suffixes = ("_orig", "_u", "_v")

    def weight(self, module: Module, steps: int = 0) -> Tensor:
        weight, u, v = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        if steps:  # this spelling moves `v` first
            _norms.power_iteration(
                _norms.as_matrix(weight.detach(), self.dim).conj().T, v, u, steps, self.eps
            )
        return _norms.with_unit_gain(weight, self.dim, u, v)

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.weight(module, self.steps if module.training else 0))


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Learn a weight as its norms `weight_g`, of the slices along `dim`, and its direction `weight_v`."""
    weight, hook = _norms.parameter_of("weight_norm", module, name), _WeightNorm(name, dim)
    parts = _norms.magnitude(weight.detach(), dim), weight.detach()
    delattr(module, name)
    for suffix, part in zip(hook.suffixes, parts, strict=True):
        module.register_parameter(name + suffix, Parameter(part, weight.requires_grad))
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Learn `weight_orig`, and divide it by its largest singular value, which each call in training refines.

    `dim` is the axis of the outputs: by default 0, or 1 in a transposed convolution.
    """
    weight = _norms.parameter_of("spectral_norm", module, name)
    steps = as_count("spectral_norm", "n_power_iterations", n_power_iterations, 1)
    hook = _SpectralNorm(name, _norms.output_axis(module, dim), steps, eps)
    u, v = _norms.random_vectors(_norms.as_matrix(weight.detach(), hook.dim), eps)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    setattr(module, name, weight.detach())  # until the first call, `nn.init` reaches the parameter through it
    module.register_forward_pre_hook(hook)
    return module


def _remove(caller: str, kind: type[_WeightNorm | _SpectralNorm], module: Layer, name: str) -> Layer:
    for slot in module._call_hooks.slots if module._call_hooks else ():
        for hook in [entry.function for entry in slot.values()]:
            if isinstance(hook, kind) and hook.name == name:
                trained = getattr(module, name + hook.suffixes[0]).requires_grad
                setattr(module, name, Parameter(hook.weight(module).detach(), trained))
                for suffix in hook.suffixes:
                    delattr(module, name + suffix)
                slot.clear()
                return module
    raise ValueError(f"{caller}: {type(module).__name__} has no {caller.removeprefix('remove_')} on {name!r}")


def remove_weight_norm(module: Layer, name: str = "weight") -> Layer:
    """Undo `weight_norm`, leaving the weight's present value as a plain parameter."""
    return _remove("remove_weight_norm", _WeightNorm, module, name)


def remove_spectral_norm(module: Layer, name: str = "weight") -> Layer:
    """Undo `spectral_norm`, leaving the weight's present value as a plain parameter."""
    return _remove("remove_spectral_norm", _SpectralNorm, module, name)
