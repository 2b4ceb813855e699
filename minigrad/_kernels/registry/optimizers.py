"""Kernels for optimizer updates, and for the passes over all gradients that come before them."""

from __future__ import annotations

from typing import Any

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT64, FLOATS, Array, accumulator

# In all the arrays together. A smaller model's step is over long before LLVM would have loaded.
SMALLEST = 32768


def _other_gradients(params: list[Array], grads: list[Array], *state: Any, **_: Any) -> str | None:
    stored, given = params[0].dtype, grads[0].dtype
    return None if given in (stored, accumulator(stored)) else f"{given} gradients for {stored} parameters"


def _other_order(grads: list[Array], *, order: float) -> str | None:
    return None if order == 2 else "only for the norm of order 2"


def _no_wider_float(arrays: list[Array], *_: Any, **__: Any) -> str | None:
    return "the squares of float64 could overflow" if arrays[0].dtype == FLOAT64 else None


def _cpu_lamb(*lists: Any, **_: Any) -> str | None:
    return _no_wider_float(*lists) or _other_gradients(*lists)


def _cpu_norm(grads: list[Array], *, order: float) -> str | None:
    return _no_wider_float(grads) or _other_order(grads, order=order)


for _module, _name, _on_cpu, _on_cuda in (
    ("optimizers", "sgd_step", _other_gradients, _other_gradients),
    ("optimizers", "adam_step", _other_gradients, _other_gradients),
    ("optimizers", "adagrad_step", _other_gradients, _other_gradients),
    ("optimizers", "rmsprop_step", _other_gradients, _other_gradients),
    ("optimizers", "lamb_step", _cpu_lamb, _other_gradients),
    ("gradients", "grad_norm", _cpu_norm, _other_order),
    ("gradients", "rescale_grads", None, None),
):
    for _device, _size, _refuses in (("cpu", SMALLEST, _on_cpu), ("cuda", 0, _on_cuda)):
        _package = "cpu.updates" if _device == "cpu" else _device
        _target = f"minigrad._kernels.{_package}.{_module}:{_name}"
        dispatch.register(_name, _device, _target, dtypes=FLOATS, min_size=_size, refuses=_refuses)

for _name in "adadelta_step", "adam_variant_step":
    _target = f"minigrad._kernels.cpu.updates.optimizers:{_name}"
    dispatch.register(_name, "cpu", _target, dtypes=FLOATS, min_size=SMALLEST, refuses=_other_gradients)
