"""Gradient clipping, weight and spectral norm, and packed sequences."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import minigrad as mg
from minigrad.nn.utils import _norm_hooks
from minigrad.torch._missing import add_file, module_getattr
from minigrad.torch._tensor import Parameter, Tensor, wrap
from minigrad.torch._wrapping import quietly, unwrap
from minigrad.torch.nn._derived import view_of, with_natives
from minigrad.torch.nn._module import Module
from minigrad.torch.nn.utils import parametrizations as parametrizations
from minigrad.torch.nn.utils import parametrize as parametrize
from minigrad.torch.nn.utils import rnn as rnn
from minigrad.torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

__all__ = [
    "clip_grad_norm",
    "clip_grad_norm_",
    "clip_grad_value_",
    "fuse_conv_bn_eval",
    "fuse_linear_bn_eval",
    "parameters_to_vector",
    "remove_spectral_norm",
    "remove_weight_norm",
    "skip_init",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]  # fmt: skip
__getattr__ = module_getattr(__name__)

skip_init = mg.nn.utils.skip_init


def _natives(parameters: Tensor | Iterable[Tensor]) -> list[Any]:
    return [parameters.native] if isinstance(parameters, Tensor) else list(map(unwrap, parameters))


def clip_grad_norm_(parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> Tensor:
    return wrap(quietly(mg.nn.utils.clip_grad_norm_, _natives(parameters), max_norm, *args, **kwargs))


clip_grad_norm = clip_grad_norm_


def clip_grad_value_(parameters: Any, clip_value: float, foreach: bool | None = None) -> None:
    quietly(mg.nn.utils.clip_grad_value_, _natives(parameters), clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return wrap(mg.nn.utils.parameters_to_vector(_natives(parameters)))


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """As in PyTorch, the parameters then share the memory of `vec`."""
    start = 0
    for parameter in parameters:
        parameter.data = vec[start : (start := start + parameter.numel())].view_as(parameter).data


@dataclass
class _NormHook:
    native: Any

    def __call__(self, module: Module, args: Any) -> None:
        quietly(self.native, view_of(module), ())


def _norm(native: Callable[..., Any]) -> Callable[..., Any]:
    def add(module: Module, *args: Any, **kwargs: Any) -> Module:
        with_natives(native)(module, *args, **kwargs)
        key = next(reversed(hooks := module._forward_pre_hooks))
        hooks[key] = _NormHook(hooks[key])
        return module

    return add


def _remover(kind: Any) -> Callable[..., Any]:
    def remove(module: Module, name: str = "weight") -> Module:
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, _NormHook) and isinstance(hook.native, kind) and hook.native.name == name:
                setattr(module, name, Parameter(wrap(hook.native.weight(view_of(module)).detach())))
                for suffix in hook.native.suffixes:
                    delattr(module, name + suffix)
                del module._forward_pre_hooks[key]
                return module
        raise ValueError(f"{type(module).__name__} has no {kind.__name__[1:]} on {name!r}")

    return remove


weight_norm, spectral_norm = _norm(_norm_hooks.weight_norm), _norm(_norm_hooks.spectral_norm)
remove_weight_norm, remove_spectral_norm = (
    _remover(_norm_hooks._WeightNorm),
    _remover(_norm_hooks._SpectralNorm),
)

for _name in ("clip_grad", "convert_parameters", "spectral_norm", "weight_norm"):
    add_file(__name__, _name, {name: globals()[name] for name in __all__})
