"""`MINIGRAD_CHECK=1` for `pure=True`: does the Python still do what it did when it was traced?"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from minigrad._base import comparing, dispatch
from minigrad._base.devices import is_array, to_host
from minigrad._base.trees import map_tree
from minigrad._compiler.keys import Identity
from minigrad._core.operands import tensors_in
from minigrad._core.tensor import Tensor
from minigrad._graph import Graph, Value
from minigrad._graph.control.ops import Control
from minigrad._graph.graph import frozen
from minigrad._graph.reasons import PLAIN

Signature = list[tuple[str, Any]]


def signature(graph: Graph) -> Signature:
    """For each step and for the result: where it is, and what is equal only if it is the same."""
    names: dict[Value, Any] = {x: i for i, x in enumerate(graph.inputs)}
    names |= {x: Identity(tensor) for x, tensor in graph.captured.items()}
    # Memory that a NumPy array shares is read afresh, and what is written to may start as anything.
    unknown = {x for step in graph.steps for x in step.writes}
    for x, constant in graph.constants.items():
        names[x] = x.shape if constant._storage.exposed or x in unknown else _contents(constant._array)

    def convert(x: Any) -> Any:
        if type(x) is Value:
            return names[x]
        return _contents(x) if is_array(x) else frozen(x) if isinstance(x, PLAIN) else type(x)

    found: Signature = []
    for step in graph.steps:
        # Ops are made afresh for some calls, but equal bodies give the same one.
        function = Identity(step.function) if isinstance(step.function, Control) else step.name
        content = function, step.recording, map_tree(convert, (step.args, step.options))
        found.append((f"{step.name} ({step.place})" if step.place else step.name, content))
        names.update((x, len(names)) for x in step.results)
    return [*found, ("its result", map_tree(convert, graph.result))]


def _contents(array: Any) -> Any:
    return array.shape, array.dtype, to_host(array).tobytes()


def require_same(
    name: str, old: Any, new: Signature, replayed: Sequence[Tensor] | None, results: Any
) -> None:
    for (_, before), (where, now) in zip_longest(old, new, fillvalue=("its end", None)):
        if before != now:
            raise RuntimeError(
                f"MINIGRAD_CHECK: {name} is not pure: it differs from its trace at {where}. Pass what has "
                "changed as an argument, or leave out pure=True."
            )
    call = dispatch.Call(name, "mg.compile", ())
    for got, expected in zip(replayed or (), tensors_in(results), strict=False):
        comparing.compare(call, got._array, expected._array)
