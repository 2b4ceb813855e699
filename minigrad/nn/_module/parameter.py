"""The tensors that a module learns."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from minigrad import _ops, random
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import COMPLEXES, DTypeLike, Shape
from minigrad._base.interrupts import setting
from minigrad._core.modes import GradMode
from minigrad._core.tensor import ArrayLike, Tensor

Built = TypeVar("Built")
_skipping = ContextVar("minigrad.skip_init", default=False)


class Parameter(Tensor):
    """A leaf that modules and optimizers find. It shares a tensor's memory, and copies anything else."""

    _lazy = False  # whether it belongs to a lazy layer, and so is empty until that knows its size

    def __init__(self, data: ArrayLike, requires_grad: bool = True) -> None:
        source = data if isinstance(data, Tensor) and not data._storage.locked else _ops.tensor(data)
        self._array, self._storage = source._array, source._storage
        self._node = self._view = self._grad = None
        self._storage.add_aliases(source._root(), self)
        self._storage.scalar = False
        self.requires_grad = requires_grad

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def check_initialized(caller: str, x: object) -> None:
    if isinstance(x, Parameter) and x._lazy and x.shape == (0,):
        raise ValueError(
            f"{caller}: a lazy layer's parameter has no shape yet; call the model on a batch first"
        )


def new_parameter(shape: Shape, device: DeviceLike, dtype: DTypeLike) -> Parameter:
    return Parameter(_ops.zeros(shape, np.float32 if dtype is None else dtype, device=device))


def skip_init(module_cls: Callable[..., Built], *args: Any, **kwargs: Any) -> Built:
    """`module_cls(*args, **kwargs)`, without the random draws that layers and `nn.init` put in parameters.

    A layer's weights stay zeros, which on the CPU take no memory until they are written to. Then load them,
    as in `load_state_dict(state, assign=True)`. Constants and buffers are made as usual.
    """
    with setting(_skipping, True), np.errstate(invalid="ignore"):  # a layer may divide zeros by their norm
        return module_cls(*args, **kwargs)


def skips_draws(x: object) -> bool:
    """Whether `x` is in a parameter's memory, under `skip_init`."""
    if not (_skipping.get() and isinstance(x, Tensor)):
        return False
    return any(isinstance(each, Parameter) for each in (x._root(), *(x._storage.aliases or {}).values()))


def reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """PyTorch's default for linear and convolution layers: uniform within `1 / sqrt(fan_in)`."""
    if skips_draws(weight):
        return
    fan_in = math.prod(weight.shape[1:])
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    for parameter in (weight,) if bias is None else (weight, bias):
        values: ArrayLike = random._generator().uniform(-bound, bound, parameter.shape)
        if parameter.dtype in COMPLEXES:
            values = values + 1j * random._generator().uniform(-bound, bound, parameter.shape)
        with GradMode(False):
            parameter[...] = _ops.asarray(values, parameter.dtype, device=parameter.device)
