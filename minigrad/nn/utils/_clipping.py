"""Gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import as_real
from minigrad._base.casting import widen
from minigrad._base.devices import CPU, activate
from minigrad._base.dtypes import COMPLEXES, FLOAT32, accumulator
from minigrad._base.warn_once import warn
from minigrad._core.deferral import stateful
from minigrad._core.modes import no_grad
from minigrad._core.tensor import Tensor, describe, wrap_result
from minigrad.linalg import vector_norm
from minigrad.nn._gradients import alike, grad_norm, rescale_grads, rewriting, stored_values


def _listed(caller: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    if not isinstance(listed, Iterable):
        raise TypeError(f"{caller}: expected tensors, such as model.parameters(), got {describe(listed)}")
    listed = list(listed)
    for parameter in listed:
        if not isinstance(parameter, Tensor):
            raise TypeError(
                f"{caller}: expected tensors, such as model.parameters(), got {describe(parameter)}"
            )
    if not listed and isinstance(parameters, Iterator):
        warn(f"{caller}: got no parameters; an iterator works only once")
    return list(dict.fromkeys(listed))


def _gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [p.grad for p in parameters if p.grad is not None and p.size]


def _total_norm(groups: list[list[Tensor]], order: float) -> Tensor:
    home, norms = groups[0][0].device, []
    for grads in groups:
        arrays = [stored_values(grad) for grad in grads]
        with activate(grads[0].device):
            norms.append(wrap_result(grad_norm(arrays, order=order)).to(home))
        # The zeros that are not stored decide a norm of negative order.
        if order < 0 and any(array.size < grad.size for array, grad in zip(arrays, grads, strict=True)):
            norms[-1] = _ops.zeros_like(norms[-1])
    if len(norms) == 1:
        return norms[0]
    return vector_norm(_ops.stack(norms), ord=order or 1)  # order 0 gives counts, which add up


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients, taken as one vector, to a norm of at most `max_norm`. Returns their old norm."""
    return _clip_norm(_listed("clip_grad_norm_", parameters), max_norm, float(norm_type), error_if_nonfinite)


@stateful
@no_grad
def _clip_norm(parameters: list[Tensor], max_norm: float, order: float, error_if_nonfinite: bool) -> Tensor:
    max_norm = as_real("clip_grad_norm_", "max_norm", max_norm)
    if not max_norm >= 0:
        raise ValueError(f"clip_grad_norm_: max_norm must be at least 0, got {max_norm}")
    if not (grads := _gradients(parameters)):
        return _ops.zeros((), FLOAT32)
    groups = alike(grads)
    total = _total_norm(groups, order)
    if error_if_nonfinite and not _ops.isfinite(total):
        raise RuntimeError(f"clip_grad_norm_: the gradients' norm of order {order} is {total.item()}")
    with np.errstate(all="ignore"):
        factor = _ops.minimum(max_norm / (total + 1e-6), 1.0)
        if max_norm < math.inf and not (factor.device == CPU and factor.item() == 1):
            for group in groups:
                with rewriting("clip_grad_norm_", group) as arrays:
                    rescale_grads(arrays, None, factor.to(group[0].device)._array)
        dtypes = {accumulator(stored_values(group[0]).real.dtype) for group in groups}
        return total.astype(np.result_type(*dtypes))


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Hold every element of the gradients within `clip_value` of 0."""
    _clip_values(_listed("clip_grad_value_", parameters), clip_value)


@stateful
@no_grad
def _clip_values(parameters: list[Tensor], clip_value: float) -> None:
    limit = as_real("clip_grad_value_", "clip_value", clip_value)
    if not limit >= 0:
        raise ValueError(f"clip_grad_value_: clip_value must be at least 0, got {limit}")
    grads = _gradients(parameters)
    if unordered := [grad for grad in grads if grad.dtype in COMPLEXES]:
        raise RuntimeError(f"clip_grad_value_: expected real gradients, got {describe(unordered[0])}")
    with np.errstate(over="ignore"):  # a limit beyond the dtype's range clips nothing
        for group in alike(grads):
            with rewriting("clip_grad_value_", group) as arrays:
                for array in arrays:
                    array[...] = np.clip(widen(array), -limit, limit).astype(array.dtype)
