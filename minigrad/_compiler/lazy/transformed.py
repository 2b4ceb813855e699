"""Applying noted ops to tensors, by themselves or under a transform."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from minigrad._base.trees import Structure, flatten
from minigrad._compiler.lazy.tensor import adopt
from minigrad._compiler.lazy.trie import Link, Number, Slot
from minigrad._compiler.partition import DETACH
from minigrad._core.modes import GradMode, recording
from minigrad._core.tensor import Tensor
from minigrad._graph import active_tracer
from minigrad._graph.batching.level import Level, active_level
from minigrad._graph.batching.transform import example_of
from minigrad._graph.control.ops import Control
from minigrad._ops._shape import _reshape, _reshaped


def tensors_among(leaves: Iterable[Any]) -> list[Any]:
    return [x for x in leaves if isinstance(x, Tensor)]


def apply_link(op: Any, args: Sequence[Any], options: dict[str, Any]) -> Sequence[Tensor]:
    if op is _reshape:
        return [_reshaped(args[0], **options)]
    if isinstance(op, Control) and active_level() is not None:
        return op.invoke(*args)
    return [args[0].detach()] if op is DETACH else op.apply_many(*args, **options)


def apply_links(
    links: Sequence[Link],
    values: dict[int, Tensor],
    numbers: Sequence[Any],
    live: Collection[int],
    heirs: Mapping[int, Any] | None = None,
) -> None:
    """Add the slots `live` to `values`, which holds the inputs. The `heirs` become their slots' values."""
    last_uses = {x.number: link for link in links for x in link.args if type(x) is Slot}
    tracer: Any = active_tracer()
    tracer = tracer.tracer if isinstance(tracer, Level) else tracer
    outer = getattr(tracer, "link", None)
    with GradMode(recording.get()):
        for link in links:
            args = [
                values[x.number] if type(x) is Slot else numbers[x.position] if type(x) is Number else x
                for x in link.args
            ]
            recording.set(link.recording)
            if tracer is not None:
                tracer.link = link
            results: Any = enumerate(apply_link(link.op, args, link.options), link.parent.slots)  # type: ignore[union-attr]
            results = hand_over(results, heirs) if heirs else results
            values.update((i, x) for i, x in results if i in last_uses or i in live)
            for x in link.args:
                if type(x) is Slot and last_uses[x.number] is link and x.number not in live:
                    values.pop(x.number, None)
    if tracer is not None:
        tracer.link = outer


def magnitude_order(links: Sequence[Link]) -> float:
    """How many derivatives `links` take of a magnitude, such as a norm; or -inf if there is none."""
    orders: dict[int, float] = {}
    for link in links:
        op = link.op
        order = max(
            [orders.get(x.number, -math.inf) for x in link.args if type(x) is Slot], default=-math.inf
        )
        magnitude = any("curvature" in reads for reads in getattr(op, "reads", {}).values())
        order = max(
            order + getattr(op, "derivatives", 0), 0 if magnitude else getattr(op, "order", -math.inf)
        )
        orders.update(dict.fromkeys(range(link.parent.slots, link.slots), order))  # type: ignore[union-attr]
    return max(orders.values(), default=-math.inf)


def active_levels() -> list[Level]:
    levels, level = [], active_level()
    while isinstance(level, Level):
        levels.append(level)
        level = level.outer_listener
    return levels


def hand_over(results: Iterable[tuple[int, Tensor]], heirs: Mapping[int, Any]) -> list[tuple[int, Tensor]]:
    """`results`, where each slot's heir has taken the place of its tensor, to `vmap` as well."""
    results = list(results)
    pairs = [(heirs[slot], x) for slot, x in results if slot in heirs]
    adopt(pairs)
    for level in active_levels():
        for heir, x in pairs:
            level.replace(x, heir)
    return [(slot, heirs.get(slot, x)) for slot, x in results]


class Transformed:
    """A transform of the function that `links` make, as an op of their inputs and then of their numbers.

    The first link is the call itself, whose results are the function's arguments. The inputs at the positions
    `mapped` are batches, of which the function read the examples.
    """

    view = False

    def __init__(
        self, name: str, links: list[Link], mapped: list[int], structure: Structure, returned: list[Any]
    ) -> None:
        self.caller, self.mapped, self.structure, self.returned = name, mapped, structure, returned
        self.first, *self.links = links
        self.inputs, self.live = links[-1].inputs, {x.number for x in returned if type(x) is Slot}
        self.numbers = [x for link in self.links for x in link.args if type(x) is Number]
        self.ops: int = 1 + sum(getattr(link.op, "ops", 1) for link in self.links)
        self.order = magnitude_order(self.links) + (name != "vmap")
        # What `stand_ins.result_of` gave for the forms of its inputs, and the part that is the same for all.
        self.results: dict[Any, Any] = {}
        self.result: Any = None

    def call(self, inputs: Sequence[Tensor], numbers: Sequence[Any], heirs: Any = None) -> Any:
        values = {-position: x for position, x in enumerate(inputs, 1)}

        def filled(leaves: Sequence[Any]) -> list[Any]:
            return [values[x.number] if type(x) is Slot else x for x in leaves]

        def function(*args: Any) -> Any:
            values.update(hand_over(enumerate(tensors_among(flatten(args)[0])), heirs or {}))
            values.update((-1 - i, example_of(active_level(), inputs[i])) for i in self.mapped)  # type: ignore[arg-type]
            apply_links(self.links, values, numbers, self.live, heirs)
            result = self.structure.unflatten(filled(self.returned))
            values.clear()
            return result

        first = self.first
        return first.op(function, *first.options["structure"].unflatten(filled(first.args)))

    def apply_many(self, *args: Any) -> list[Tensor]:
        return tensors_among(flatten(self.call(args[: self.inputs], args[self.inputs :]))[0])
