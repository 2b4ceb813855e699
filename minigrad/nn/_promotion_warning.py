"""The warning that a model has come to compute in float64, and what made it."""

from __future__ import annotations

import inspect
import warnings
from typing import Any
from weakref import WeakValueDictionary

from minigrad._base.dtypes import FLOAT64
from minigrad._core.tape import Leaf
from minigrad._core.tensor import Tensor

_warned: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


def warn_of_float64(caller: str, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    """Warn once for a model that `x` or `bias` has promoted `weight`."""
    if id(weight) in _warned:
        return
    named = _running_model()
    _warned.update({id(tensor): tensor for tensor in (weight, *named)})
    layer = named.get(weight, f"the weight of {caller}")
    sources = {*_leaves(x), x, bias}
    wide = [tensor for tensor in named if tensor.dtype == FLOAT64]
    # Without a tape, or for a buffer, which is on none, the cause can only be suspected.
    suspects = [tensor for tensor in wide if not (x.requires_grad and tensor.requires_grad)]
    slow = f"so {layer}, which is {weight.dtype}, and what follows compute in float64 at about half the speed"
    if causes := [tensor for tensor in wide if tensor in sources]:
        text = (
            f"the parameter {named[causes[0]]} is float64, {slow}. Make it with dtype=mg.float32, since "
            "mg.zeros, mg.ones and mg.random give float64, or convert the model with model.to(mg.float32)."
        )
    else:
        what, culprit = ("input", x) if bias is None or bias.dtype != FLOAT64 else ("bias", bias)
        text = (
            f"a layer got {culprit.dtype} {what}, {slow}. Convert the {what} with x.astype(mg.float32), "
            "or the model with model.to(mg.float64)."
        )
        if suspects:
            text += f" The cause may be {named[suspects[0]]}, which is float64: use model.to(mg.float32)."
    warnings.warn(text, stacklevel=1)


def _running_model() -> dict[Any, str]:
    """The parameters and buffers of the outermost module that is being called, with their names."""
    frame, model = inspect.currentframe(), None
    while frame is not None:
        if frame.f_code.co_name == "forward" and hasattr(
            found := frame.f_locals.get("self"), "named_buffers"
        ):
            model = found
        frame = frame.f_back
    if model is None:
        return {}
    pairs = (*model.named_parameters(), *model.named_buffers())
    return {x: f"{type(model).__name__}.{name}" for name, x in pairs if isinstance(x, Tensor)}


def _leaves(x: Tensor) -> list[Any]:
    """The tracked tensors from which `x` was computed in float64 all the way."""
    waiting, seen = [x._current_node()], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [
                parent for parent, _, _ in node.edges if parent.dtype is None or parent.dtype == FLOAT64
            ]
    return [node.tensor() for node in seen if isinstance(node, Leaf)]
