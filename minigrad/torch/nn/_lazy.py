"""Layers that take the size of their input from the first call, or from a state dict."""

from __future__ import annotations

from typing import Any

from minigrad._core.modes import GradMode
from minigrad.torch._tensor import Tensor
from minigrad.torch.nn._layers import LAYERS, _ConvNd, _NormBase
from minigrad.torch.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy


class LazyModuleMixin:
    """Calls `initialize_parameters` with the first arguments. The module then becomes a `cls_to_become`."""

    cls_to_become: Any = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_infer_parameters, with_kwargs=True)

    def has_uninitialized_params(self: Any) -> bool:
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))


def _infer_parameters(module: Any, args: Any, kwargs: Any) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{type(module).__name__}: initialize_parameters left a tensor without a shape")
    vars(module).pop("_initialize_hook").remove()
    module.__class__ = module.cls_to_become or type(module)


class _LazyLayer(LazyModuleMixin):
    """Is built once with a stand-in for the size, and again to draw its weights when the size is known."""

    _size_name: str

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        groups = kwargs.get("groups", args[5] if len(args) > 5 else 1) if isinstance(self, _ConvNd) else 1
        super().__init__(groups, *args, **kwargs)
        self._arguments = args, kwargs
        setattr(self, self._size_name, 0)
        for registry, kind in (
            (self._parameters, UninitializedParameter),
            (self._buffers, UninitializedBuffer),
        ):
            for name, x in registry.items():
                if x is not None and x.ndim:
                    registry[name] = kind(device=x.device, dtype=x.dtype)

    def reset_parameters(self: Any) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def initialize_parameters(self: Any, input: Tensor, *args: Any, **kwargs: Any) -> None:
        if isinstance(self, _NormBase):
            layouts = {len(layout): layout for layout in self._native_class._layouts}
            size = input.shape[layouts.get(input.ndim, "NC").index("C")]
        else:
            size = input.shape[-1 - getattr(self._native_class, "_rank", 0)]
        arguments, options = vars(self).pop("_arguments")
        built = self.cls_to_become(size, *arguments, **options)
        setattr(self, self._size_name, size)
        for name, x in (self._parameters | self._buffers).items():
            if is_lazy(x):
                x.materialize(getattr(built, name).shape)
                with GradMode(False):
                    x.copy_(getattr(built, name))


def _lazy(name: str, size_name: str) -> type:
    members = {"cls_to_become": LAYERS[name], "_size_name": size_name, "__module__": "minigrad.torch.nn"}
    kind: Any = type(f"Lazy{name}", (_LazyLayer, LAYERS[name]), members)
    if name.startswith("Instance"):  # PyTorch gives these batch norm's defaults

        def __init__(
            self: Any,
            eps: float = 1e-5,
            momentum: Any = 0.1,
            affine: bool = True,
            track_running_stats: bool = True,
            *args: Any,
            **kwargs: Any,
        ) -> None:
            _LazyLayer.__init__(self, eps, momentum, affine, track_running_stats, *args, **kwargs)

        kind.__init__ = __init__
    return kind  # type: ignore[no-any-return]


_SIZES = {
    "Conv": "in_channels",
    "ConvTranspose": "in_channels",
    "BatchNorm": "num_features",
    "InstanceNorm": "num_features",
}
LAZY_LAYERS = {
    f"Lazy{name}{rank}d": _lazy(f"{name}{rank}d", size) for name, size in _SIZES.items() for rank in (1, 2, 3)
}
LAZY_LAYERS["LazyLinear"] = _lazy("Linear", "in_features")
