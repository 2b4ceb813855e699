"""The tensors that a module learns."""

from __future__ import annotations

import math

import numpy as np

from minigrad import _ops, random
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import COMPLEXES, DTypeLike, Shape
from minigrad._core.modes import GradMode
from minigrad._core.tensor import ArrayLike, Tensor


class Parameter(Tensor):
    """A leaf that modules and optimizers find. It shares a tensor's memory, and copies anything else."""

    def __init__(self, data: ArrayLike, requires_grad: bool = True) -> None:
        source = data if isinstance(data, Tensor) and not data._storage.locked else _ops.tensor(data)
        self._array, self._storage = source._array, source._storage
        self._node = self._view = self._grad = None
        self._storage.add_aliases(source._root(), self)
        self._storage.scalar = False
        self.requires_grad = requires_grad

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def new_parameter(shape: Shape, device: DeviceLike, dtype: DTypeLike) -> Parameter:
    return Parameter(_ops.zeros(shape, np.float32 if dtype is None else dtype, device=device))


def reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """PyTorch's default for linear and convolution layers: uniform within `1 / sqrt(fan_in)`."""
    fan_in = math.prod(weight.shape[1:])
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    for parameter in (weight,) if bias is None else (weight, bias):
        values: ArrayLike = random._generator().uniform(-bound, bound, parameter.shape)
        if parameter.dtype in COMPLEXES:
            values = values + 1j * random._generator().uniform(-bound, bound, parameter.shape)
        with GradMode(False):
            parameter[...] = _ops.asarray(values, parameter.dtype, device=parameter.device)
