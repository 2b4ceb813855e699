"""Where PyTorch's losses differ from the native ones: old arguments, broadcasting, and means over nothing."""

from __future__ import annotations

import functools
import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import minigrad as mg
from minigrad.nn import functional as F

Function = Callable[..., Any]


def legacy_reduction(size_average: bool | None, reduce: bool | None) -> str:
    reduction = (
        "none" if reduce is not None and not reduce else "mean" if size_average in (None, True) else "sum"
    )
    warnings.warn(f"size_average and reduce are deprecated; use reduction={reduction!r}", stacklevel=1)
    return reduction


def with_legacy_arguments(function: Function) -> Function:
    """A loss with PyTorch's `size_average` and `reduce`. They go where its keyword-only arguments begin."""
    parameters = inspect.signature(function).parameters
    keywords = [name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY]
    if "reduction" not in keywords:
        return function
    count, at = len(parameters) - len(keywords), keywords.index("reduction")
    rest = ["size_average", *keywords[:at], "reduce", *keywords[at:]]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > count:
            if len(args) > count + len(rest) or kwargs.keys() & rest[: len(args) - count]:
                raise TypeError(f"{function.__qualname__}: got too many arguments, or one twice")
            args, kwargs = args[:count], kwargs | dict(zip(rest, args[count:], strict=False))
        if (old := (kwargs.pop("size_average", None), kwargs.pop("reduce", None))) != (None, None):
            kwargs["reduction"] = legacy_reduction(*old)
        return function(*args, **kwargs)

    return call


def _elementwise(function: Function) -> Function:
    @functools.wraps(function)
    def loss(input: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(target, mg.Tensor) and input.shape != target.shape:
            if function is not F.kl_div:
                warnings.warn(
                    f"{function.__name__}: the target's size {target.shape} is different to the input's, "
                    f"{input.shape}. They are broadcast, which is probably not what you mean.",
                    stacklevel=1,
                )
            if kwargs.get("reduction") != "batchmean":  # which divides by the input's own length
                input, target = mg.broadcast_arrays(input, target)
        result = function(input, target, *args, **kwargs)
        return result + math.nan if not input.size and kwargs.get("reduction", "mean") == "mean" else result

    return loss


def _labelled(function: Function) -> Function:
    @functools.wraps(function)
    def loss(input: Any, target: Any, weight: Any = None, **options: Any) -> Any:
        result = function(input, target, weight, **options)
        if options.get("reduction", "mean") != "mean":
            return result
        if target.dtype.kind not in "iu":
            return result if target.size else result + math.nan
        counted = target != options.get("ignore_index", -100)
        if weight is not None:
            counted = counted & (weight[target * counted] != 0)
        return mg.where(counted.any(), result, math.nan)

    return loss


# Functions of native tensors.
LOSSES: dict[str, Function] = {
    **{
        f.__name__: _elementwise(f) for f in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.kl_div)
    },
    **{f.__name__: _labelled(f) for f in (F.cross_entropy, F.nll_loss)},
}
