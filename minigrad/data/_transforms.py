"""Transforms of one (C, H, W) image or an (N, C, H, W) batch, in which each image gets its own draw."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from minigrad import _ops, random
from minigrad._base.arguments import Size, as_probability, per_axis
from minigrad._base.casting import widen
from minigrad._base.dtypes import accumulator
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import as_batch, as_float
from minigrad.nn._module.module import Module
from minigrad.random._draws import sampler

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def _per_channel(caller: str, name: str, values: Any, x: Tensor, dtype: Any) -> Tensor:
    column = _ops.tensor(values, dtype, device=x.device).reshape(-1, 1, 1)
    if len(column) not in (1, x.shape[-3]):
        raise RuntimeError(f"{caller}: {name} has {len(column)} channels, but the input has shape {x.shape}")
    return column


class Compose:
    """Applies `transforms` one after another."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        self.transforms = list(transforms)
        if not all(map(callable, self.transforms)):
            raise TypeError(f"Compose: every transform must be callable, got {self.transforms}")

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img

    def __repr__(self) -> str:
        return f"Compose({self.transforms})"


class RandomCrop(Module):
    """Pads each image and cuts a window of `size` from a random place.

    `padding` is one number, or (left and right, top and bottom), or (left, top, right, bottom).
    """

    _shown = ("size", "padding")

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: float | Sequence[float] = 0,
        padding_mode: str = "constant",
    ) -> None:
        if padding_mode not in _PADDING_MODES:
            raise ValueError(
                f"RandomCrop: padding_mode must be one of {_PADDING_MODES}, got {padding_mode!r}"
            )
        self.size, self.padding = per_axis("RandomCrop", "size", size, 2), padding
        self.pad_if_needed, self.fill, self.padding_mode = pad_if_needed, fill, padding_mode
        self._margins()

    def _margins(self) -> tuple[int, ...]:
        padding = self.padding or 0
        sides = [*padding, *padding] if isinstance(padding, Sequence) and len(padding) == 2 else padding
        return per_axis("RandomCrop", "padding", sides, 4, least=0)

    def _pad(self, x: Tensor, left: int, top: int, right: int, bottom: int) -> Tensor:
        if not (left or top or right or bottom):
            return x
        if self.padding_mode != "constant":
            return _ops.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)), self.padding_mode)
        count, channels, height, width = x.shape
        padded = _ops.empty(
            (count, channels, top + height + bottom, left + width + right), x.dtype, device=x.device
        )
        padded[...] = _per_channel("RandomCrop", "fill", self.fill, x, x.dtype)
        padded[..., top : top + height, left : left + width] = x
        return padded

    def forward(self, img: ArrayLike) -> Tensor:
        given, (h, w) = as_tensor(img, "RandomCrop"), self.size
        x = self._pad(as_batch("RandomCrop", given, 2), *self._margins())
        if self.pad_if_needed:
            rows, columns = max(h - x.shape[2], 0), max(w - x.shape[3], 0)
            x = self._pad(x, columns, rows, columns, rows)
        count, channels, height, width = x.shape
        if h > height or w > width:
            raise ValueError(
                f"RandomCrop: cannot cut {self.size} from images of {height, width} with their padding"
            )
        ends = height - h + 1, width - w + 1
        corners = sampler("integers").apply(stream=random._noise(), names=(), low=ends, size=(count, 2))
        # One gather for the batch: where each window starts in the flat data, plus the offsets within one.
        starts = (corners @ np.array([width, 1]) + np.arange(count) * channels * height * width).to(x.device)
        window = _ops.arange(channels * height * width, device=x.device).reshape(x.shape[1:])[:, :h, :w]
        crops = x.reshape(-1)[starts[:, None, None, None] + window]
        return crops if given.ndim == 4 else crops[0]


class RandomHorizontalFlip(Module):
    """Mirrors each image from left to right with probability `p`."""

    _shown = ("p",)

    def __init__(self, p: float = 0.5) -> None:
        self.p = as_probability("RandomHorizontalFlip", "p", p)

    def forward(self, img: ArrayLike) -> Tensor:
        x = as_tensor(img, "RandomHorizontalFlip")
        as_batch("RandomHorizontalFlip", x, 2)
        size = (*x.shape[:-3], 1, 1, 1)
        flipped = sampler("random").apply(stream=random._noise(), names=(), size=size) < self.p
        return as_tensor(_ops.where(flipped.to(x.device), x[..., ::-1], x))


class Normalize(Module):
    """Subtracts each channel's `mean` and divides by its `std`."""

    _shown = ("mean", "std")

    def __init__(self, mean: ArrayLike, std: ArrayLike, inplace: bool = False) -> None:
        self.mean, self.std = (_ops.asarray(values).reshape(-1).tolist() for values in (mean, std))
        if 0 in self.std:
            raise ValueError(f"Normalize: cannot divide by a std of 0, got {self.std}")
        self.inplace = inplace

    def forward(self, tensor: ArrayLike) -> Tensor:
        x = as_float("Normalize", tensor)
        as_batch("Normalize", x, 2)
        mean = _per_channel("Normalize", "mean", self.mean, x, accumulator(x.dtype))
        std = _per_channel("Normalize", "std", self.std, x, accumulator(x.dtype))
        result: Tensor = _ops.asarray((widen(x) - mean) / std, x.dtype)
        if self.inplace:
            x[...] = result
        return x if self.inplace else result


def takes_batches(transform: Any) -> bool:
    """Whether `transform` is known to treat a batch as it would each image."""
    if type(transform) is Compose:
        return all(map(takes_batches, transform.transforms))
    return transform is None or type(transform) in (RandomCrop, RandomHorizontalFlip, Normalize)
