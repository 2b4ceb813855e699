"""Arguments that the recurrent and attention layers share."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.devices import BAD_INDEX, activate, flag_fault, is_gpu_array, move, namespace, to_host
from minigrad._base.dtypes import FLOATS
from minigrad._core.autocast import will_cast
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor, describe, wrap
from minigrad._core.watching import trace_as_one_step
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


@trace_as_one_step
def valid_steps(caller: str, lengths: ArrayLike, batch: int, steps: int, like: Tensor) -> Tensor:
    """Which of (batch, steps) are not padding, on `like`'s device. The lengths may live anywhere."""
    counts = as_tensor(lengths, caller)._array
    if counts.dtype.kind not in "iu" and counts.size:
        raise TypeError(f"{caller}: lengths must be integers, got {describe(counts)}")
    if counts.ndim > 1 or counts.size != batch:
        raise RuntimeError(
            f"{caller}: expected one length for each of {batch} sequences, got shape {counts.shape}"
        )
    on_gpu = is_gpu_array(counts) and is_gpu_array(like._array)
    if not on_gpu:
        counts = to_host(counts)
        if (wrong := counts[(counts < 0) | (counts > steps)]).size:
            raise ValueError(
                f"{caller}: lengths must lie between 0 and the {steps} steps given, got {wrong[0]}"
            )
    with activate(like.device):
        counts = move(counts, like.device).astype(np.int64).reshape(batch, 1)
        if on_gpu:
            flag_fault((counts < 0) | (counts > steps), BAD_INDEX)
        return wrap(namespace(counts).arange(steps) < counts)
