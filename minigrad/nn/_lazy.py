"""Layers that take their input size from their first input, or from a state dict."""

from __future__ import annotations

from contextvars import Context
from typing import Any

from minigrad import _ops
from minigrad._base.arguments import Size
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike, Shape
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import as_batch
from minigrad.nn._convolution.convolution import Conv1d, Conv2d, Conv3d, ConvBase
from minigrad.nn._convolution.transposed import (
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    _ConvTranspose,
)
from minigrad.nn._linear.linear import Linear
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import Parameter, skip_init
from minigrad.nn._normalization.batch_norm import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    _RunningNorm,
)


class _Lazy(Module):
    """Its tensors start empty, and are filled in place, so an optimizer may already hold them.

    The first call turns it into the ordinary layer.
    """

    cls_to_become: type[Any]
    # The attribute that holds the input size, which is 0 until that is known.
    _size_name: str

    def _build(self, *args: Any, **kwargs: Any) -> None:
        """Run the ordinary layer's constructor with a small stand-in for the size, and then forget that."""
        skip_init(super().__init__, *args, **kwargs)
        setattr(self, self._size_name, 0)
        for _, x in self._own_state():
            if x.ndim:
                x._replace(_ops.zeros(0, x.dtype, device=x.device)._array)
            if isinstance(x, Parameter):
                x._lazy = True

    def _input_size(self, x: Tensor) -> int:
        raise NotImplementedError

    def _saved_size(self, shapes: dict[str, Shape]) -> int:
        """The size that entries of these shapes were saved with, or 0 if they do not tell."""
        raise NotImplementedError

    def _shape(self, name: str, size: int) -> Shape:
        raise NotImplementedError

    def has_uninitialized_params(self) -> bool:
        return any(x.shape == (0,) for _, x in self._own_state()) and not getattr(self, self._size_name)

    def _materialize(self, size: int) -> None:
        # Tensors that the user has assigned meanwhile keep their values.
        given = {name: x for name, x in self._own_state() if x.shape != (0,)}
        shapes = {name: self._shape(name, size) for name, x in self._own_state() if x.shape == (0,)}
        for name, shape in shapes.items():
            x = getattr(self, name)
            x._replace(_ops.zeros(shape, x.dtype, device=x.device)._array)
        setattr(self, self._size_name, size)
        vars(self).update({name: x.detach().copy() for name, x in given.items()})
        try:
            self.reset_parameters()  # type: ignore[attr-defined]
        finally:
            vars(self).update(given)

    def forward(self, input: ArrayLike, *args: Any, **kwargs: Any) -> Any:
        if not getattr(self, self._size_name):
            # In a fresh context, so that no checkpoint, trace or transform takes this for part of its call.
            Context().run(self._materialize, self._input_size(as_tensor(input, type(self).__name__)))
        ordinary = super().forward
        if "cls_to_become" in vars(type(self)):  # a subclass stays what it is
            self.__class__ = self.cls_to_become
        return ordinary(input, *args, **kwargs)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        if not getattr(self, self._size_name):
            saved = {name: state_dict.get(prefix + name) for name, _ in self._own_state()}
            if size := self._saved_size({k: as_tensor(x).shape for k, x in saved.items() if x is not None}):
                self._materialize(size)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class LazyLinear(_Lazy, Linear):
    """A `Linear` that takes `in_features` from its first input."""

    cls_to_become = Linear
    _size_name = "in_features"

    def __init__(
        self, out_features: int, bias: bool = True, device: DeviceLike = None, dtype: DTypeLike = None
    ) -> None:
        self._build(1, out_features, bias, device, dtype)

    def _input_size(self, x: Tensor) -> int:
        if not x.ndim:
            raise RuntimeError("LazyLinear: expected input of shape (..., in_features), got ()")
        return x.shape[-1]

    def _saved_size(self, shapes: dict[str, Shape]) -> int:
        return shape[1] if len(shape := shapes.get("weight", ())) == 2 else 0

    def _shape(self, name: str, size: int) -> Shape:
        return (self.out_features, size) if name == "weight" else (self.out_features,)


class _LazyConv(_Lazy, ConvBase):
    _size_name = "in_channels"

    def __init__(
        self,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        self._build(groups, out_channels, *window, groups, bias, padding_mode, device, dtype)

    def _input_size(self, x: Tensor) -> int:
        return as_batch(type(self).__name__, x, self._rank).shape[1]

    def _saved_size(self, shapes: dict[str, Shape]) -> int:
        if len(shape := shapes.get("weight", ())) != self._rank + 2:
            return 0
        return shape[0] if self.transposed else shape[1] * self.groups

    def _shape(self, name: str, size: int) -> Shape:
        if not size or size % self.groups:
            raise ValueError(
                f"{type(self).__name__}: expected a positive multiple of {self.groups} channels, got {size}"
            )
        first, second = (size, self.out_channels) if self.transposed else (self.out_channels, size)
        return (first, second // self.groups, *self.kernel_size) if name == "weight" else (self.out_channels,)


class _LazyConvTranspose(_LazyConv, _ConvTranspose):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        window = kernel_size, stride, padding, output_padding
        self._build(groups, out_channels, *window, groups, bias, dilation, padding_mode, device, dtype)


class _LazyNorm(_Lazy, _RunningNorm):
    _size_name = "num_features"

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        self._build(1, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _input_size(self, x: Tensor) -> int:
        layout = next(layout for layout in self._layouts if len(layout) == self._checked(x).ndim)
        return x.shape[layout.index("C")]

    def _saved_size(self, shapes: dict[str, Shape]) -> int:
        return next(
            (shape[0] for name, shape in shapes.items() if shape and name != "num_batches_tracked"), 0
        )

    def _shape(self, name: str, size: int) -> Shape:
        return (size,)


class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` that takes its number of channels from its first input."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` that takes its number of channels from its first input."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """A `Conv3d` that takes its number of channels from its first input."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvTranspose, ConvTranspose1d):
    """A `ConvTranspose1d` that takes its number of channels from its first input."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTranspose, ConvTranspose2d):
    """A `ConvTranspose2d` that takes its number of channels from its first input."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTranspose, ConvTranspose3d):
    """A `ConvTranspose3d` that takes its number of channels from its first input."""

    cls_to_become = ConvTranspose3d


class LazyBatchNorm1d(_LazyNorm, BatchNorm1d):
    """A `BatchNorm1d` that takes its number of channels from its first input."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNorm, BatchNorm2d):
    """A `BatchNorm2d` that takes its number of channels from its first input."""

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNorm, BatchNorm3d):
    """A `BatchNorm3d` that takes its number of channels from its first input."""

    cls_to_become = BatchNorm3d


class LazyInstanceNorm1d(_LazyNorm, InstanceNorm1d):
    """A `InstanceNorm1d` that takes its number of channels from its first input."""

    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyNorm, InstanceNorm2d):
    """A `InstanceNorm2d` that takes its number of channels from its first input."""

    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyNorm, InstanceNorm3d):
    """A `InstanceNorm3d` that takes its number of channels from its first input."""

    cls_to_become = InstanceNorm3d
