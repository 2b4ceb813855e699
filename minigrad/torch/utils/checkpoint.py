"""Trading time for memory, by `mg.checkpoint`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import minigrad as mg
from minigrad.torch._missing import module_getattr, unsupported
from minigrad.torch._wrapping import unwrap_tree, wrap_tree

__all__ = ["checkpoint", "checkpoint_sequential"]
__getattr__ = module_getattr(__name__)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Any = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, run again in backward with the same random numbers, not saved for it."""
    if context_fn is not None:
        raise unsupported("checkpoint", "context_fn")

    def segment(args: Any, kwargs: Any) -> Any:
        return unwrap_tree(function(*wrap_tree(args), **wrap_tree(kwargs)))

    segment.__name__ = getattr(function, "__name__", type(function).__name__)
    return wrap_tree(mg.checkpoint(segment, unwrap_tree(args), unwrap_tree(kwargs)))


def _in_turn(functions: list[Any], input: Any) -> Any:
    return functools.reduce(lambda x, function: function(x), functions, input)


def checkpoint_sequential(functions: Iterable[Any], segments: int, input: Any, **options: Any) -> Any:
    """Run `functions` one after another in `segments` parts, of which all but the last are checkpoints."""
    listed = list(functions)
    size = len(listed) // segments
    for part in range(segments - 1):
        run = functools.partial(_in_turn, listed[part * size : (part + 1) * size])
        input = checkpoint(run, input, **options)
    return _in_turn(listed[(segments - 1) * size :], input)
