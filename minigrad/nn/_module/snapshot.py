"""The copies that a state dict holds, which refuse writes because a write would not reach the module."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import numpy as np

from minigrad._core.modes import GradMode
from minigrad._core.operands import tensors_in
from minigrad._core.storage import read_only
from minigrad._core.tensor import Tensor

_REFUSAL = (
    "this tensor belongs to a state_dict() snapshot, so a write to it would not reach the module. To change "
    "the module, write to state_dict(keep_vars=True) under mg.no_grad(). Or replace the entry, as in "
    "state[key] = state[key] * 2 or with an edited copy(), and pass the dict to load_state_dict."
)


class Snapshot:
    """One call of `state_dict`, with the calls on children that it leads to."""

    def __init__(self) -> None:
        self.copies: dict[Tensor, Tensor] = {}
        self.inside: set[int] = set()

    def of(self, value: Any) -> Any:
        """`value` as it is now. Ties stay tied."""
        if isinstance(value, np.ndarray):
            return read_only(value.copy())
        if not isinstance(value, Tensor):
            return _locked(copy.deepcopy(value))
        if value not in self.copies:
            with GradMode(False):
                self.copies[value] = value if value._storage.locked else _locked(value.copy())
        return self.copies[value]


def _locked(value: Any) -> Any:
    for tensor in tensors_in(value):
        tensor._storage.locked, tensor._storage.scalar = _REFUSAL, False
    return value


def writable(value: Any) -> Any:
    """`value`, or a copy if it is part of a snapshot, for a module to keep as its own."""
    if isinstance(value, np.ndarray):
        return value if value.flags.writeable else value.copy()
    return copy.deepcopy(value) if any(x._storage.locked for x in tensors_in(value)) else value


def accepts(method: Any, *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(method).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def overridden_state(child: Any, taken: dict[str, Any], prefix: str, keep_vars: bool) -> dict[str, Any]:
    """What a child's own `state_dict` returns, or else puts in its destination."""
    caller, destination = f"{type(child).__name__}.state_dict", dict[str, Any]()
    arguments = {"destination": destination, "prefix": prefix, "keep_vars": keep_vars}
    if not accepts(child.state_dict, **arguments):
        raise TypeError(
            f"{caller} must take destination, prefix and keep_vars, which its parent passes. Define it as "
            "state_dict(self, *args, **kwargs), and hand those to super().state_dict."
        )
    returned = child.state_dict(**arguments)
    state = destination if returned is None else returned
    # As in PyTorch, a key may be put anywhere in the destination. But it must not replace another's.
    if stray := [k for k in state if k in taken or not (state is destination or k.startswith(prefix))]:
        raise RuntimeError(
            f"{caller} gave the keys {stray}, which are not its own. Start each with the prefix it is given, "
            f"here {prefix!r}."
        )
    return state
