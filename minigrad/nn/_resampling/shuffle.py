"""Moving values between channels and pixels."""

from __future__ import annotations

from minigrad._base.arguments import as_count
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._module.module import Module


def pixel_shuffle(input: ArrayLike, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) as (..., C, H * r, W * r), where `r` is `upscale_factor`."""
    x, r = as_tensor(input, "pixel_shuffle"), as_count("pixel_shuffle", "upscale_factor", upscale_factor, 1)
    if x.ndim < 3 or x.shape[-3] % (r * r):
        raise RuntimeError(
            f"pixel_shuffle: expected (..., C, H, W) with C a multiple of {r * r}, got {x.shape}"
        )
    *lead, channels, height, width = x.shape
    blocks = x.reshape(*lead, channels // (r * r), r, r, height, width)
    moved = blocks.transpose(*range(len(lead)), -5, -2, -4, -1, -3).copy("C")
    return moved.reshape(*lead, channels // (r * r), height * r, width * r)


def pixel_unshuffle(input: ArrayLike, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`: (..., C, H * r, W * r) as (..., C * r * r, H, W)."""
    caller = "pixel_unshuffle"
    x, r = as_tensor(input, caller), as_count(caller, "downscale_factor", downscale_factor, 1)
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise RuntimeError(f"{caller}: expected (..., C, H, W) with H and W multiples of {r}, got {x.shape}")
    *lead, channels, height, width = x.shape
    blocks = x.reshape(*lead, channels, height // r, r, width // r, r)
    moved = blocks.transpose(*range(len(lead)), -5, -3, -1, -4, -2).copy("C")
    return moved.reshape(*lead, channels * r * r, height // r, width // r)


def channel_shuffle(input: ArrayLike, groups: int) -> Tensor:
    """Split the channels of (N, C, ...) into `groups`, and take one from each in turn."""
    x, groups = as_tensor(input, "channel_shuffle"), as_count("channel_shuffle", "groups", groups, 1)
    if x.ndim < 3 or x.shape[1] % groups:
        raise RuntimeError(
            f"channel_shuffle: expected (N, C, L, ...) with C a multiple of {groups}, got {x.shape}"
        )
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    return grouped.swapaxes(1, 2).copy("C").reshape(x.shape)


class PixelShuffle(Module):
    """`pixel_shuffle` as a layer."""

    _shown = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, input: ArrayLike) -> Tensor:
        return pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    """`pixel_unshuffle` as a layer."""

    _shown = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = downscale_factor

    def forward(self, input: ArrayLike) -> Tensor:
        return pixel_unshuffle(input, self.downscale_factor)


class ChannelShuffle(Module):
    """`channel_shuffle` as a layer."""

    _shown = ("groups",)

    def __init__(self, groups: int) -> None:
        self.groups = groups

    def forward(self, input: ArrayLike) -> Tensor:
        return channel_shuffle(input, self.groups)
