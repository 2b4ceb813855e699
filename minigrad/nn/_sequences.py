"""Arguments that the recurrent and attention layers share."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.devices import (
    BAD_INDEX,
    CPU,
    flag_fault,
    is_gpu_array,
    namespace,
)
from minigrad._base.dtypes import FLOATS, Array
from minigrad._core.autocast import will_cast
from minigrad._core.checks import Check
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad.nn._arguments import affine_operands


def float_operands(caller: str, input: ArrayLike, weight: ArrayLike, *rest: ArrayLike) -> list[Any]:
    """Like `affine_operands`, for any number of real operands. None among the `rest` stays None."""
    x, w, *others = as_tensors(caller, input, weight, *(value for value in rest if value is not None))
    for operand in (x, w, *others):
        if operand.dtype not in FLOATS:
            raise TypeError(
                f"{caller}: inputs and weights must hold floats, got {describe(operand)}; "
                "use x.astype(mg.float32), or nn.Embedding for indices"
            )
    for operand in (w, *others):
        if operand.dtype != x.dtype:
            x = affine_operands(caller, x, operand, None)[0]
    leave = will_cast(x, w, *others)
    promoted = (operand if leave else operand.astype(x.dtype, copy=False) for operand in (w, *others))
    return [x, next(promoted), *(None if value is None else next(promoted) for value in rest)]


@Check
def _check_lengths(lengths: Array, *, caller: str, steps: int) -> None:
    bad = (lengths < 0) | (lengths > steps)
    if is_gpu_array(lengths):
        flag_fault(bad, BAD_INDEX)
    elif bad.any():
        raise ValueError(
            f"{caller}: lengths must lie between 0 and the {steps} steps given, got {lengths[bad][0]}"
        )


@op(amp="unchanged")
def _valid_steps(lengths: Array, *, steps: int) -> Array:
    return namespace(lengths).arange(steps) < lengths.astype(np.int64)[..., None]


_valid_steps.batching(lambda call, lengths, **options: call.apply(lengths, **options))


def valid_steps(caller: str, lengths: ArrayLike, batch: int, steps: int, like: Tensor) -> Tensor:
    """Which of (batch, steps) are not padding, on `like`'s device. The lengths may live anywhere."""
    counts, device = as_tensor(lengths, caller), like.device
    if counts.dtype.kind not in "iu" and counts.size:
        raise TypeError(f"{caller}: lengths must be integers, got {describe(counts)}")
    if counts.ndim > 1 or counts.size != batch:
        raise RuntimeError(
            f"{caller}: expected one length for each of {batch} sequences, got shape {counts.shape}"
        )
    if device is CPU and counts.device is not CPU:
        counts = counts.to(CPU)
    counts = _check_lengths(counts if counts.ndim else counts[None], caller=caller, steps=steps)
    return _valid_steps.apply(counts if counts.device is device else counts.to(device), steps=steps)
