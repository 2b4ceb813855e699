"""Layers of a `Sequential` that can do the next one's work too, when nothing is recorded or watched.

The value between the two is then never made. That is safe only where no code of the user's could see it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from minigrad.nn._module.hooks import Hookable

# From a layer, its input and the next layer if any: the result and whether it includes that one, or None.
Fuser: TypeAlias = Callable[[Any, Any, Any], tuple[Any, bool] | None]

fusers: dict[type, Fuser] = {}
_forwards: dict[type, Callable[..., Any]] = {}
_call = Hookable.__call__


def note_stock(*kinds: Any) -> None:
    """Remember the `forward` of each class, for `is_stock`."""
    _forwards.update({kind: kind.forward for kind in kinds})


def is_stock(layer: Any) -> bool:
    """Whether calling `layer` runs only our own code: no subclass, no hook and no replaced `forward`."""
    forward = _forwards.get(kind := type(layer))
    if forward is None or forward is not kind.forward or kind.__call__ is not _call:
        return False
    return layer._call_hooks is None and "forward" not in layer.__dict__


def fuses(*kinds: type) -> Callable[[Fuser], Fuser]:
    def register(fuser: Fuser) -> Fuser:
        note_stock(*kinds)
        fusers.update(dict.fromkeys(kinds, fuser))
        return fuser

    return register
