"""Convolution over one, two or three spatial axes."""

from __future__ import annotations

from minigrad._base.arguments import Size, as_count, per_axis
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike, Shape
from minigrad._core.op import Op
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import affine_operands, as_batch
from minigrad.nn._convolution.ops import _conv
from minigrad.nn._convolution.padding import pad_last_axes
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import new_parameter, reset_affine
from minigrad.nn._windows import output_size

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _padding(caller: str, padding: Size | str, kernel: Shape, stride: Shape, dilation: Shape) -> list[Shape]:
    """The padding before and after, for each spatial axis."""
    if not isinstance(padding, str):
        return [(p, p) for p in per_axis(caller, "padding", padding, len(kernel), least=0)]
    if padding not in ("same", "valid"):
        raise ValueError(f"{caller}: padding must be 'same', 'valid' or integers, got {padding!r}")
    if padding == "same" and set(stride) != {1}:
        raise ValueError(
            f"{caller}: padding='same' needs stride 1, got {stride}; give the padding as integers"
        )
    totals = (d * (k - 1) if padding == "same" else 0 for k, d in zip(kernel, dilation, strict=True))
    return [(total // 2, total - total // 2) for total in totals]


def check_operands(
    caller: str, rank: int, x: Tensor, w: Tensor, b: Tensor | None, groups: int, transposed: bool = False
) -> None:
    """Raise unless the input, the weight and the bias agree on their channels."""
    first, second = ("in_channels", "out_channels") if transposed else ("out_channels", "in_channels")
    if w.ndim != rank + 2 or w.shape[0] % groups or w.size == 0:
        raise RuntimeError(
            f"{caller}: expected weight of shape ({first}, {second} / groups, *kernel_size) with "
            f"{rank} kernel axes, no size 0 and {first} divisible by groups={groups}, got {w.shape}"
        )
    counts = (w.shape[0], w.shape[1] * groups)
    (inputs, outputs), got = counts if transposed else counts[::-1], x.shape[-rank - 1]
    if got != inputs:
        raise RuntimeError(
            f"{caller}: expected input with {inputs} channels, for weight {w.shape} and "
            f"groups={groups}, got {got} in shape {x.shape}. Channels precede the spatial axes."
        )
    if b is not None and b.shape != (outputs,):
        raise RuntimeError(f"{caller}: expected bias of shape {(outputs,)}, got {b.shape}")


def run_pass(op: Op, x: Tensor, w: Tensor, b: Tensor | None, groups: int, **window: Shape) -> Tensor:
    """Apply a convolution op. A sequence goes in as an image of height 1, which has fast kernels."""
    if x.ndim != 3:
        return op.apply(x, w, b, groups=groups, **window)
    x, w = (t.reshape(*t.shape[:2], 1, t.shape[2]) for t in (x, w))
    window = {name: (0 if name == "padding" else 1, *value) for name, value in window.items()}
    y = op.apply(x, w, b, groups=groups, **window)
    return y.reshape(*y.shape[:2], y.shape[3])


@per_signature
def _convolve(
    rank: int,
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike,
    stride: Size,
    padding: Size | str,
    dilation: Size,
    groups: int,
    padding_mode: str = "zeros",
) -> Tensor:
    caller = f"conv{rank}d"
    x, w, b = affine_operands(caller, input, weight, bias)
    batch, groups = as_batch(caller, x, rank), as_count(caller, "groups", groups, 1)
    check_operands(caller, rank, x, w, b, groups)
    stride, dilation = per_axis(caller, "stride", stride, rank), per_axis(caller, "dilation", dilation, rank)
    widths = _padding(caller, padding, w.shape[2:], stride, dilation)
    # The kernels pad with zeros, evenly. Anything else is added to the input first.
    even = tuple(before if padding_mode == "zeros" else 0 for before, _ in widths)
    rest: list[Shape] = [(before - p, after - p) for (before, after), p in zip(widths, even, strict=True)]
    if any(map(any, rest)):
        batch = pad_last_axes(caller, batch, rest, "constant" if padding_mode == "zeros" else padding_mode)
    output_size(caller, batch.shape[2:], w.shape[2:], stride, even, dilation)
    y = run_pass(_conv, batch, w, b, groups, stride=stride, padding=even, dilation=dilation)
    return y if x.ndim == y.ndim else y[0]


def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate ([N,] C, L) with filters of shape (out_channels, C / groups, kL)."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate ([N,] C, H, W) with filters of shape (out_channels, C / groups, kH, kW)."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate ([N,] C, D, H, W) with filters of shape (out_channels, C / groups, kD, kH, kW)."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)


class ConvBase(Module):
    """The settings and parameters that convolutions and transposed convolutions share."""

    _rank: int
    transposed = False
    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias")

    def __init__(
        self,
        in_channels: int,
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
        name, rank = type(self).__name__, self._rank
        self.in_channels = as_count(name, "in_channels", in_channels, 1)
        self.out_channels = as_count(name, "out_channels", out_channels, 1)
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, rank)
        self.stride = per_axis(name, "stride", stride, rank)
        self.dilation = per_axis(name, "dilation", dilation, rank)
        widths = _padding(name, padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else tuple(before for before, _ in widths)
        self.output_padding = (0,) * rank
        self.groups = as_count(name, "groups", groups, 1)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must divide both channel counts, {in_channels} and {out_channels}"
            )
        if padding_mode not in _PADDING_MODES:
            raise ValueError(
                f"{name}: padding_mode must be one of {list(_PADDING_MODES)}, got {padding_mode!r}"
            )
        self.padding_mode = padding_mode
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = new_parameter((first, second // groups, *self.kernel_size), device, dtype)
        self.bias = new_parameter((out_channels,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)


class _Conv(ConvBase):
    def forward(self, input: ArrayLike) -> Tensor:
        window = (self.stride, self.padding, self.dilation, self.groups, self.padding_mode)
        return _convolve(self._rank, input, self.weight, self.bias, *window)


class Conv1d(_Conv):
    """`conv1d` with learned filters and bias. Pads with "zeros", "reflect", "replicate" or "circular"."""

    _rank = 1


class Conv2d(_Conv):
    """`conv2d` with learned filters and bias. Pads with "zeros", "reflect", "replicate" or "circular"."""

    _rank = 2


class Conv3d(_Conv):
    """`conv3d` with learned filters and bias. Pads with "zeros", "reflect", "replicate" or "circular"."""

    _rank = 3
