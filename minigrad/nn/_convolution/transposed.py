"""Transposed convolution: a convolution's gradient with respect to its input, run as a layer."""

from __future__ import annotations

from collections.abc import Sequence

from minigrad._base.arguments import Size, as_count, per_axis
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike, Shape
from minigrad._core.operands import as_tensor
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import affine_operands, as_batch
from minigrad.nn._convolution.convolution import ConvBase, check_operands, run_pass
from minigrad.nn._convolution.ops import _conv_input_grad
from minigrad.nn._convolution.padding import pad_last_axes


def _smallest_output(size: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape) -> Shape:
    axes = zip(size, kernel, stride, padding, dilation, strict=True)
    return tuple((n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in axes)


@per_signature
def _convolve_transposed(
    rank: int,
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike,
    stride: Size,
    padding: Size,
    output_padding: Size,
    groups: int,
    dilation: Size,
) -> Tensor:
    caller = f"conv_transpose{rank}d"
    x, w, b = affine_operands(caller, input, weight, bias)
    batch, groups = as_batch(caller, x, rank), as_count(caller, "groups", groups, 1)
    check_operands(caller, rank, x, w, b, groups, transposed=True)
    stride, dilation = per_axis(caller, "stride", stride, rank), per_axis(caller, "dilation", dilation, rank)
    padding = per_axis(caller, "padding", padding, rank, least=0)
    extra = per_axis(caller, "output_padding", output_padding, rank, least=0)
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise RuntimeError(
            f"{caller}: output_padding must be less than stride {stride} or dilation {dilation}, got {extra}"
        )
    smallest = _smallest_output(batch.shape[2:], w.shape[2:], stride, padding, dilation)
    size = tuple(n + e for n, e in zip(smallest, extra, strict=True))
    if min(size + batch.shape[2:]) < 1:
        raise RuntimeError(
            f"{caller}: expected spatial sizes of at least 1, got input of size {batch.shape[2:]}, which "
            f"with padding {padding} gives output of size {size}; use a larger input or less padding"
        )
    # The op wants a value for every window of its result, and each stride of output padding adds a window.
    missing: list[Shape] = [(0, e // s) for e, s in zip(extra, stride, strict=True)]
    if any(map(any, missing)):
        batch = pad_last_axes(caller, batch, missing, "constant")
    y = run_pass(
        _conv_input_grad,
        batch,
        w,
        b,
        groups,
        input_size=size,
        stride=stride,
        padding=padding,
        dilation=dilation,
    )
    return y if x.ndim == y.ndim else y[0]


def conv_transpose1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    """Spread ([N,] C, L) through filters of shape (C, out_channels / groups, kL)."""
    return _convolve_transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    """Spread ([N,] C, H, W) through filters of shape (C, out_channels / groups, kH, kW)."""
    return _convolve_transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    """Spread ([N,] C, D, H, W) through filters of shape (C, out_channels / groups, kD, kH, kW)."""
    return _convolve_transposed(3, input, weight, bias, stride, padding, output_padding, groups, dilation)


class _ConvTranspose(ConvBase):
    transposed = True
    padding: Shape

    def __init__(
        self,
        in_channels: int,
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
        name = type(self).__name__
        if padding_mode != "zeros":
            raise ValueError(f"{name}: padding_mode must be 'zeros', got {padding_mode!r}")
        if isinstance(padding, str):
            raise TypeError(f"{name}: padding must be integers, got {padding!r}")
        window = (kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype)
        self.output_padding = per_axis(name, "output_padding", output_padding, self._rank, least=0)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, output_padding={self.output_padding}"

    def _padding_for(self, x: Tensor, output_size: Sequence[int]) -> Shape:
        """The output padding that gives `output_size`, which may be a whole shape."""
        name, rank = type(self).__name__, self._rank
        size = as_batch(name, x, rank).shape[2:]
        if not isinstance(output_size, Sequence) or len(output_size) not in (rank, x.ndim):
            raise ValueError(f"{name}: output_size must list {rank} or {x.ndim} sizes, got {output_size!r}")
        wanted = per_axis(name, "output_size", output_size[-rank:], rank)
        least = _smallest_output(size, self.kernel_size, self.stride, self.padding, self.dilation)
        most = tuple(n + s - 1 for n, s in zip(least, self.stride, strict=True))
        if not all(low <= n <= high for low, n, high in zip(least, wanted, most, strict=True)):
            raise ValueError(
                f"{name}: output_size must be from {least} to {most} for input of size {size}, got {wanted}"
            )
        return tuple(n - low for n, low in zip(wanted, least, strict=True))

    def forward(self, input: ArrayLike, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            extra = self._padding_for(as_tensor(input, type(self).__name__), output_size)
        window = (self.stride, self.padding, extra, self.groups, self.dilation)
        return _convolve_transposed(self._rank, input, self.weight, self.bias, *window)


class ConvTranspose1d(_ConvTranspose):
    """`conv_transpose1d` with learned filters and bias. A call may give the `output_size` that it wants."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """`conv_transpose2d` with learned filters and bias. A call may give the `output_size` that it wants."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`conv_transpose3d` with learned filters and bias. A call may give the `output_size` that it wants."""

    _rank = 3
