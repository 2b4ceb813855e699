"""MXNet's scaling to unit length."""

from __future__ import annotations

import math

from minigrad._base.arguments import as_real, check_choice
from minigrad._base.casting import widen
from minigrad._core.autocast import amp_class
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import as_float
from minigrad.nn._module.module import Module
from minigrad.nn._normalization.unit_vectors import unit_vectors

_AXES = {"instance": slice(1, None), "channel": slice(1, 2), "spatial": slice(2, None)}


@amp_class("full")
def l2_normalization(data: ArrayLike, eps: float = 1e-10, mode: str = "instance") -> Tensor:
    """`data / sqrt(sum(data**2) + eps)`, summed over each "instance", the "channel" or the "spatial" axes."""
    caller = "l2_normalization"
    check_choice(caller, "mode", mode, tuple(_AXES))
    if not as_real(caller, "eps", eps) >= 0:
        raise ValueError(f"{caller}: eps must be at least 0, got {eps}")
    x, least = as_float(caller, data), 1 if mode == "instance" else 3
    if x.ndim < least:
        raise RuntimeError(f"{caller}: mode {mode!r} needs {least} or more axes, got shape {x.shape}")
    axes = tuple(range(x.ndim))[_AXES[mode]]
    if x.size == 0:
        return x.copy()
    unit = unit_vectors.apply(widen(x), axes=axes, floor=math.sqrt(eps), smooth=True)
    return unit.astype(x.dtype, copy=False)


class L2Normalization(Module):
    """`l2_normalization` as a layer."""

    _shown = ("eps", "mode")

    def __init__(self, eps: float = 1e-10, mode: str = "instance") -> None:
        check_choice(type(self).__name__, "mode", mode, tuple(_AXES))
        self.eps, self.mode = eps, mode

    def forward(self, data: ArrayLike) -> Tensor:
        return l2_normalization(data, self.eps, self.mode)
