"""Checking gradients, finding NaNs, and the `Variable` of older programs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.torch._backward import grad
from minigrad.torch._missing import unsupported
from minigrad.torch._tensor import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, Tensor)


class Variable(metaclass=_AnyTensor):
    """A new leaf over a tensor's memory."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        return data.detach().requires_grad_(requires_grad)


def detect_anomaly(check_nan: bool = True) -> Any:
    """In a `with` block, raise at the op that first gives a NaN."""
    return mg.detect_anomaly(check_nan)


class set_detect_anomaly:
    """`detect_anomaly` from now on, or as a `with` block until its end."""

    _open = contextlib.ExitStack()
    _enabled = False

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self.prev = self._enabled
        self._open.close()
        set_detect_anomaly._enabled = mode and check_nan
        if self._enabled:
            self._open.enter_context(mg.detect_anomaly())

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        set_detect_anomaly(self.prev)


def _tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _tracked(values: Any) -> list[Tensor]:
    return [x for x in _tuple(values) if isinstance(x, Tensor) and x.requires_grad]


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Whether the Jacobians of `func` agree with central differences."""

    def outputs() -> list[Tensor]:
        return [y for y in _tuple(func(*_tuple(inputs))) if isinstance(y, Tensor) and y.is_floating_point()]

    def flat(tensors: Any) -> Any:
        return np.concatenate([y.detach().double().numpy(force=True).ravel() for y in tensors])

    if not (sources := _tracked(inputs)):
        raise ValueError("gradcheck: at least one input must require gradients")
    if any(isinstance(x, Tensor) and x.is_complex() for x in (*sources, *_tuple(func(*_tuple(inputs))))):
        raise unsupported("gradcheck", "complex tensors", "check view_as_real of them")
    for position, x in enumerate(sources):
        columns = []
        for index in np.ndindex(*x.shape):
            value, ends = x.data[index].item(), []
            for step in (eps, -eps):
                x.data[index] = value + step
                ends.append(flat(outputs()))
            x.data[index] = value
            columns.append((ends[0] - ends[1]) / (2 * eps))
        rows = [
            flat(grad(element, x, retain_graph=True, materialize_grads=True))
            if y.requires_grad
            else np.zeros(x.numel())
            for y in outputs()
            for element in y.flatten()
        ]
        if not np.allclose(analytic := np.array(rows), numeric := np.array(columns).T, rtol, atol):
            if raise_exception:
                raise RuntimeError(
                    f"Jacobian mismatch for input {position}:\nnumerical:\n{numeric}\nanalytical:\n{analytic}"
                )
            return False
    return True


def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """`gradcheck` of the backward pass of `func`."""
    count = len(inputs := _tuple(inputs))
    if grad_outputs is None:
        grad_outputs = [y.detach().clone().uniform_(-1, 1).requires_grad_() for y in _tracked(func(*inputs))]

    def gradients(*args: Any) -> Any:
        outputs = _tracked(func(*args[:count]))
        return grad(outputs, _tracked(args[:count]), args[count:], create_graph=True, materialize_grads=True)

    return gradcheck(gradients, (*inputs, *_tuple(grad_outputs)), **options)
