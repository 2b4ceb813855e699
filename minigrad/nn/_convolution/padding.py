"""Padding, with PyTorch's order of widths and names of modes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from minigrad._base.arguments import Size
from minigrad._base.dtypes import Shape
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._padding import pad_in_any_order
from minigrad.nn._arguments import as_batch
from minigrad.nn._module.module import Module

_NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _crop(x: Tensor, widths: Sequence[Shape]) -> Tensor:
    """`x` less its negative widths."""
    if all(min(pair) >= 0 for pair in widths):
        return x
    return x[(..., *(slice(max(-before, 0), after if after < 0 else None) for before, after in widths))]


def pad_last_axes(caller: str, x: Tensor, widths: Sequence[Shape], mode: str, value: float = 0) -> Tensor:
    """A copy of `x` with (before, after) added to each of its last axes. A negative width crops."""
    # As in PyTorch, a reflection or an edge may come from what is cropped, but a circle closes over the rest.
    crop_first = mode in ("constant", "circular")
    for size, pair in zip(x.shape[x.ndim - len(widths) :], widths, strict=True):
        kept = size + sum(min(width, 0) for width in pair)
        if (kept if crop_first else size + sum(pair)) < 0:
            raise RuntimeError(f"{caller}: padding of {pair} crops more than an axis of size {size} has")
        widest = {"reflect": size - 1, "circular": kept, "replicate": math.inf if size else 0}
        if max(pair) > widest.get(mode, math.inf):
            raise RuntimeError(
                f"{caller}: {mode} padding of {pair} is too wide for size {size}, "
                f"which allows at most {widest[mode]}"
            )
    added = [(0, 0)] * (x.ndim - len(widths)) + [(max(before, 0), max(after, 0)) for before, after in widths]
    padded = pad_in_any_order(_crop(x, widths) if crop_first else x, tuple(added), _NUMPY_MODES[mode], value)
    return padded if crop_first else _crop(padded, widths)


def _integers(caller: str, widths: Sequence[int]) -> Shape:
    try:
        return tuple(map(operator.index, widths))
    except TypeError:
        raise TypeError(f"{caller}: the padding must be a sequence of integers, got {widths!r}") from None


def _pad(caller: str, input: ArrayLike, pad: Sequence[int], mode: str, value: float | None) -> Tensor:
    x, flat = as_tensor(input, caller), _integers(caller, pad)
    if mode not in _NUMPY_MODES:
        raise NotImplementedError(f"{caller}: mode must be one of {list(_NUMPY_MODES)}, got {mode!r}")
    if len(flat) % 2 or len(flat) > 2 * x.ndim:
        raise RuntimeError(
            f"{caller}: expected two widths for each padded axis of input of shape {x.shape}, got {flat}"
        )
    if mode != "constant":
        if value:
            raise RuntimeError(f"{caller}: only constant padding takes a value, got {value!r} for {mode!r}")
        if len(flat) not in (2, 4, 6):
            raise NotImplementedError(f"{caller}: {mode} padding takes 2, 4 or 6 widths, got {flat}")
        as_batch(caller, x, len(flat) // 2)
    widths = [flat[i : i + 2] for i in reversed(range(0, len(flat), 2))]
    return pad_last_axes(caller, x, widths, mode, 0 if value is None else value)


def pad(input: ArrayLike, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad the last axis by `pad[:2]`, the one before it by `pad[2:4]`, and so on. A negative width crops."""
    return _pad("pad", input, pad, mode, value)


class _Pad(Module):
    _rank: int
    _mode = "constant"
    _shown: tuple[str, ...] = ("padding",)
    value = 0.0

    def __init__(self, padding: Size) -> None:
        name, count = type(self).__name__, 2 * self._rank
        self.padding = _integers(name, padding if isinstance(padding, Sequence) else (padding,) * count)
        # Models do give a padding layer fewer pairs than its name says, and PyTorch lets them.
        if len(self.padding) not in (2, 4, 6):
            raise ValueError(f"{name}: padding must be one integer or {count} of them, got {padding!r}")

    def forward(self, input: ArrayLike) -> Tensor:
        return _pad(type(self).__name__, input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    _shown = ("padding", "value")

    def __init__(self, padding: Size, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads the last axis, (left, right), with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two axes, (left, right, top, bottom), with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three axes, (left, right, top, bottom, front, back), with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis, (left, right), with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes, (left, right, top, bottom), with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes, (left, right, top, bottom, front, back), with `value`."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last axis, (left, right), by mirroring about the edges."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two axes, (left, right, top, bottom), by mirroring about the edges."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three axes, (left, right, top, bottom, front, back), by mirroring about the edges."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last axis, (left, right), by repeating the edges."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two axes, (left, right, top, bottom), by repeating the edges."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three axes, (left, right, top, bottom, front, back), by repeating the edges."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last axis, (left, right), by wrapping around."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two axes, (left, right, top, bottom), by wrapping around."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three axes, (left, right, top, bottom, front, back), by wrapping around."""

    _rank, _mode = 3, "circular"
