"""Resizing signals, images and volumes. Every mode is a sparse linear map, applied to one axis at a time."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minigrad._base.arguments import Size, as_count, check_choice
from minigrad._base.casting import cast, widen
from minigrad._base.channels_last import channels_to_last, channels_to_second, is_channels_last
from minigrad._base.devices import Device, device_of, is_gpu_array, move, namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array, DType
from minigrad._core.op import op
from minigrad._core.operands import as_tensor
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import as_float
from minigrad.nn._module.module import Module
from minigrad.nn._resampling.filters import cubic, lanczos, triangle

Scale: TypeAlias = float | Sequence[float]

_NEAREST = ("nearest", "nearest-exact")
# The modes that filter, and how many spatial axes each is named for.
_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2, "lanczos": 2}
# With antialiasing: the filter, and the distance at which it ends.
_SMOOTHERS: dict[str, Any] = {
    "bilinear": (triangle, 1),
    "bicubic": (functools.partial(cubic, slope=-0.5), 2),
    "lanczos": (lanczos, 3),
}


class _Resize(NamedTuple):
    """One axis's map from `old` samples to `new` ones that lie `step` apart."""

    old: int
    new: int
    step: float
    mode: str
    align_corners: bool
    antialias: bool

    def taps(self) -> tuple[Array, Array]:
        """The old samples that each new one reads, and their weights. Both are (taps, new)."""
        at = np.arange(self.new)
        if self.mode in _NEAREST:
            return self._nearest(at)
        if self.mode == "area":
            return self._area(at)
        return self._smoothed(at) if self.antialias else self._interpolated(at)

    def _nearest(self, at: Array) -> tuple[Array, Array]:
        # Rounded to float32 as in PyTorch, which decides the points that fall between two samples.
        points = ((at + 0.5 * (self.mode == "nearest-exact")) * float(np.float32(self.step))).astype("f")
        return np.minimum(points.astype(int), self.old - 1)[None], np.ones((1, self.new))

    def _area(self, at: Array) -> tuple[Array, Array]:
        start, stop = at * self.old // self.new, -(-(at + 1) * self.old // self.new)
        sources = start + np.arange((stop - start).max())[:, None]
        return sources, (sources < stop) / (stop - start)

    def _interpolated(self, at: Array) -> tuple[Array, Array]:
        points = at * self.step if self.align_corners else (at + 0.5) * self.step - 0.5
        weigh, reach = (cubic, 2) if self.mode == "bicubic" else (triangle, 1)
        sources = np.floor(points).astype(int) + np.arange(1 - reach, 1 + reach)[:, None]
        return sources.clip(0, self.old - 1), weigh(abs(sources - points))

    def _smoothed(self, at: Array) -> tuple[Array, Array]:
        """The filter is stretched to cover every old sample, and what is left within the edges sums to 1."""
        (weigh, reach), stretch = _SMOOTHERS[self.mode], max(self.step, 1)
        points = (at + 0.5) * self.step - 0.5
        first = np.maximum(np.ceil(points - reach * stretch).astype(int), 0)
        sources = first + np.arange(min(math.ceil(2 * reach * stretch), self.old))[:, None]
        weights = weigh(abs(sources - points) / stretch) * (sources < self.old)
        total = weights.sum(axis=0)
        return sources, weights / np.where(total == 0, 1, total)


class _Table(NamedTuple):
    sources: Array
    weights: Array  # None if each result is a copy of one sample
    padded: bool  # whether spare taps read a zero appended to the axis, since 0 * inf would be NaN


@functools.lru_cache(maxsize=256)
def _table(resize: _Resize, transposed: bool, dtype: DType, device: Device) -> _Table:
    """The nonzero taps of the map or of its transpose, so that the gradient too only has to gather."""
    sources, weights = resize.taps()
    tap, results = np.nonzero(weights)
    sources, weights, (inputs, outputs) = sources[tap, results], weights[tap, results], resize[:2]
    if transposed:
        sources, results, inputs, outputs = results, sources, outputs, inputs
    order = np.argsort(results, kind="stable")
    results = results[order]
    tap = np.arange(len(results)) - np.searchsorted(results, results)
    shape = (tap.max(initial=0) + 1, outputs)
    all_sources, all_weights = np.full(shape, inputs), np.zeros(shape)
    all_sources[tap, results], all_weights[tap, results] = sources[order], weights[order]
    copies = shape[0] == 1 and (weights == 1).all()
    factors = None if copies else move(all_weights.astype(dtype), device)
    return _Table(move(all_sources, device), factors, len(results) < all_sources.size)


@op(amp="unchanged", name="interpolate")
def _resample(x: Array, *, axis: int, resize: _Resize, transposed: bool) -> Array:
    sources, weights, padded = _table(resize, transposed, x.dtype, device_of(x))
    if is_gpu_array(x) and axis > 1 and is_channels_last(x):
        return channels_to_second(
            _gather_taps(channels_to_last(x), sources, weights, axis=axis - 1, padded=padded)
        )
    return _gather_taps(x, sources, weights, axis=axis, padded=padded)


@overridable
def _gather_taps(x: Array, sources: Array, weights: Array, *, axis: int, padded: bool) -> Array:
    if padded:
        zero = namespace(x).zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
        x = np.concatenate([x, zero], axis=axis)
    if weights is None:
        return x.take(sources[0], axis=axis)
    terms = x.take(sources, axis=axis)
    terms *= weights.reshape(weights.shape + (1,) * (x.ndim - axis - 1))
    return terms.sum(axis=axis)


@_resample.gradient("x")
def _(g: Array, axis: int, resize: _Resize, transposed: bool) -> Array:
    return _resample(g, axis=axis, resize=resize, transposed=not transposed)


_resample.linear("x")


def _check_mode(mode: str, x: Tensor, align_corners: bool | None, antialias: bool) -> None:
    check_choice("interpolate", "mode", mode, (*_NEAREST, "area", *_RANKS))
    ranks = (_RANKS[mode],) if mode in _RANKS else (1, 2, 3)
    if x.ndim - 2 not in ranks:
        shapes = " or ".join(f"(N, C, {', '.join('DHW'[-rank:])})" for rank in ranks)
        raise NotImplementedError(f"interpolate: mode {mode!r} needs input of shape {shapes}, got {x.shape}")
    if 0 in x.shape[2:]:
        raise RuntimeError(f"interpolate: expected at least one sample on each spatial axis, got {x.shape}")
    if align_corners is not None and mode not in _RANKS:
        raise ValueError(f"interpolate: mode {mode!r} takes no align_corners, got {align_corners}")
    if antialias and mode not in _SMOOTHERS:
        raise ValueError(f"interpolate: antialias needs one of the modes {tuple(_SMOOTHERS)}, got {mode!r}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' needs antialias=True and align_corners=False")


def _each_axis(name: str, value: Any, x: Tensor) -> Sequence[Any]:
    values = value if isinstance(value, Sequence) else (value,) * (x.ndim - 2)
    if len(values) != x.ndim - 2:
        raise ValueError(f"interpolate: input {x.shape} needs one {name} or {x.ndim - 2}, got {value!r}")
    return values


def _scaled(old: int, factor: Any) -> int:
    if not isinstance(factor, numbers.Real):
        raise TypeError(f"interpolate: scale_factor must be a number, got {factor!r}")
    if not 1 <= old * float(factor) < math.inf:
        raise RuntimeError(f"interpolate: scale_factor must leave at least 1 of {old} samples, got {factor}")
    return int(old * float(factor))


@per_signature
def interpolate(
    input: ArrayLike,
    size: Size | None = None,
    scale_factor: Scale | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the spatial axes of (N, C, ...) to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic" or "lanczos".
    `align_corners` keeps the corner samples' centres in place instead of their outer edges. `antialias`
    widens the filter when shrinking. `recompute_scale_factor` spaces the samples by the rounded size.
    """
    x = as_tensor(input, "interpolate") if mode in _NEAREST else as_float("interpolate", input)
    _check_mode(mode, x, align_corners, antialias)
    if (size is None) == (scale_factor is None):
        raise ValueError(f"interpolate: give either size or scale_factor, got {size} and {scale_factor}")
    if size is not None and recompute_scale_factor:
        raise ValueError(f"interpolate: recompute_scale_factor needs a scale_factor, got size={size}")
    wishes = _each_axis("scale_factor", scale_factor, x) if size is None else _each_axis("size", size, x)
    y = widen(x)
    for axis in reversed(range(2, x.ndim)):
        old, wish = x.shape[axis], wishes[axis - 2]
        new = _scaled(old, wish) if size is None else as_count("interpolate", "size", wish, 1)
        step = 1 / float(wish) if size is None and not recompute_scale_factor else old / new
        if align_corners:
            step = (old - 1) / (new - 1) if new > 1 else 0
        # Where these sizes come of rounding, PyTorch copies or repeats the samples, whatever the factor.
        if new == old and (antialias or mode.endswith("linear")):
            step = 1
        elif new in (old, 2 * old) and mode == "nearest" and x.ndim == 4:
            step = old / new
        resize = _Resize(old, new, step, mode, bool(align_corners), bool(antialias))
        y = _resample.apply(y, axis=axis, resize=resize, transposed=False)
    return as_tensor(cast(y, x.dtype))


class Upsample(Module):
    """`interpolate` as a layer."""

    def __init__(
        self,
        size: Size | None = None,
        scale_factor: Scale | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: ArrayLike) -> Tensor:
        return interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )

    def extra_repr(self) -> str:
        wish = f"size={self.size}" if self.scale_factor is None else f"scale_factor={self.scale_factor}"
        return f"{wish}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` by the nearest pixel."""

    def __init__(self, size: Size | None = None, scale_factor: Scale | None = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """Bilinear `Upsample` with `align_corners=True`."""

    def __init__(self, size: Size | None = None, scale_factor: Scale | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
