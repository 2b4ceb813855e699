"""Learning the forms of results from made-up operands, where running on the real ones would end a wait."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from minigrad._base import dispatch
from minigrad._base.trees import Structure, flatten
from minigrad._compiler.lazy.tensor import Lazy
from minigrad._compiler.lazy.transformed import Transformed, apply_link, tensors_among
from minigrad._compiler.lazy.trie import Form, form_of, stand_in
from minigrad._compiler.plan import ERRSTATE, IGNORE
from minigrad._core.modes import recording
from minigrad._core.tensor import Tensor, metadata, wrap
from minigrad._core.watching import watchers
from minigrad._graph.speculation import Speculation

Result = TypeVar("Result")


class _Entered(Exception):
    pass


def _stand_in(x: Tensor) -> Tensor:
    """Integers that are known stay, since they may be indices."""
    if type(x) is not Lazy and x.dtype.kind in "biu":
        made = wrap(metadata(x))
        made._storage.scalar = x._storage.scalar
        return made
    return stand_in(x._form if type(x) is Lazy else Form(*form_of(x)))  # type: ignore[misc]


def tried(work: Callable[[list[Any]], Result], operands: Sequence[Any]) -> Result | None:
    """`work` of stand-ins, out of the caller's sight. An error is left for the real operands to raise."""
    settings, mode = dispatch.current(), recording.get()

    def run() -> Result | None:
        dispatch._settings.set(settings)
        recording.set(mode)
        ERRSTATE.set(IGNORE)
        watchers.set((Speculation(),))
        with contextlib.suppress(Exception):
            made = {id(x): _stand_in(x) for x in tensors_among(operands)}
            return work([made.get(id(x), x) for x in operands])
        return None

    return contextvars.Context().run(run)


def forms_of(tensors: Sequence[Tensor]) -> tuple[Form, ...]:
    return tuple([Form(*form_of(x)) for x in tensors])  # type: ignore[misc]


def forms(op: Any, inputs: Sequence[Any], options: dict[str, Any]) -> tuple[Form, ...] | None:
    return tried(lambda args: forms_of(apply_link(op, args, options)), inputs)


def argument_forms(driver: Any, structure: Structure, leaves: Sequence[Any]) -> tuple[Form, ...] | None:
    """The forms of the tensors that a transform gives its function."""

    def stop(*args: Any) -> None:
        raise _Entered(forms_of(tensors_among(flatten(args)[0])))

    def work(given: list[Any]) -> Any:
        try:
            driver(stop, *structure.unflatten(given))
        except _Entered as entered:
            return entered.args[0]

    return tried(work, leaves)


def result_of(op: Transformed, inputs: Sequence[Tensor], numbers: Sequence[Any]) -> Any:
    """The structure of a transform's result, its leaves with None for each tensor, and the tensors' forms.

    It is None unless each tensor has memory of its own, which waiting results are taken to have.
    """

    def work(given: list[Any]) -> Any:
        leaves, structure = flatten(op.call(given, numbers))
        tensors = tensors_among(leaves)
        if len({x._storage for x in tensors}.difference(x._storage for x in given)) < len(tensors):
            return None
        return structure, [None if isinstance(x, Tensor) else x for x in leaves], forms_of(tensors)

    return tried(work, inputs)
