"""The rows or the columns of a Jacobian, many at a time, from the tape of one call."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from minigrad import _ops
from minigrad._base.dispatch import one_step
from minigrad._base.dtypes import COMPLEXES, Array
from minigrad._base.interrupts import setting
from minigrad._base.trees import map_tree
from minigrad._core.autocast import Autocast
from minigrad._core.backward import Pass, recover
from minigrad._core.modes import GradMode
from minigrad._core.op import Op
from minigrad._core.rules import run_as_one_step
from minigrad._core.tape import Deferred, Node, history
from minigrad._core.tensor import Tensor, raw, wrap_result
from minigrad._core.watching import is_traced, watching
from minigrad._graph.batching import BatchingError, vmap
from minigrad.autograd._forward.pushing import converted, push
from minigrad.autograd._forward.tangent import Directions, Tangent
from minigrad.autograd._reverse import Recording

# For each result, for each argument, a block with both their shapes.
Blocks: TypeAlias = list[list[Tensor]]

# The most elements that the tangents or gradients of one chunk of directions may have at a time.
CHUNK_ELEMENTS = 2**24
# Up to this many directions, a loop is quicker than `vmap`.
_FEW = 4


class _Many(Directions):
    """`count` directions at once. Rules that do not take them all are mapped, or else looped."""

    def __init__(self, count: int, last_use: dict[Node, Node | None], **settings: bool) -> None:
        super().__init__(**settings)
        self.lead, self.last_use = (count,), last_use

    def may_use_up(self, parent: Node, node: Node) -> bool:
        return self.last_use[parent] is node

    def each(self, function: Callable[..., Any], *tangents: Array, maps: bool = True) -> Any:
        if maps and self.lead[0] > _FEW:
            try:
                found = vmap(function)(*(t if isinstance(t, Tensor) else wrap_result(t) for t in tangents))
                return found if self.on_tensors else map_tree(raw, found)
            except BatchingError:
                pass
        found = [function(*(t[i, ...] for t in tangents)) for i in range(self.lead[0])]
        if isinstance(found[0], list | tuple):
            return [None if part[0] is None else np.stack(part) for part in zip(*found, strict=True)]
        return None if found[0] is None else np.stack(found)


class Tape:
    """The nodes between the arguments and the results of `call`, oldest first."""

    def __init__(self, call: Recording) -> None:
        self.call, self.ends = call, [y._current_node() for y in call.outputs]
        found = call.nodes
        while sum(node.op.unfold(node) for node in found if node.op.composite):
            found = history(filter(None, self.ends), call.source.time)
        if call.has_aux:
            found = history(filter(None, self.ends), call.source.time)
        # For each node that depends on the arguments, the last one that reads it.
        self.last_use: dict[Node, Node | None] = dict.fromkeys(call.targets)
        self.nodes: list[Node] = []
        for node in reversed(found):
            moves = False
            for parent, _, _ in node.edges:
                if parent in self.last_use:
                    self.last_use[parent], moves = node, True
            if moves:
                self.last_use[node] = None
                self.nodes.append(node)
                if type(node.saved) is Deferred:  # a checkpoint runs again now, and not under `vmap`
                    recover(node)
        self.last_use.update(dict.fromkeys(filter(None, self.ends)))

    @property
    def batches_rows(self) -> bool:
        """Whether `vmap` is worth it, and no hook or `Function` of the user's has to see each row."""
        return sum(y.size for y in self.call.outputs) > _FEW and not any(
            node.hooks or (node.op.joint and not isinstance(node.op, Op))
            for node in (*self.nodes, *self.call.targets)
        )

    def _chunk(self, count: int) -> int:
        """How many of `count` directions to take at once."""
        sizes = {node: math.prod(node.shape) for node in self.last_use}
        if count * sum(sizes.values()) <= CHUNK_ELEMENTS:
            return max(count, 1)
        live = peak = sum(sizes[node] for node in self.call.targets)
        for node in self.nodes:
            live += sizes[node]
            peak = max(peak, live + sizes[node])  # a rule has a temporary or so
            live -= sum(sizes[x] for x in {edge[0] for edge in node.edges} if self.last_use.get(x) is node)
        chunks = math.ceil(count / max(CHUNK_ELEMENTS // peak, 1))
        return math.ceil(count / chunks)

    def _units(self, tensors: Sequence[Tensor]) -> Iterator[tuple[int, list[Tensor | None]]]:
        """Chunks of the unit vectors over the elements of `tensors`: how many, and each tensor's part."""
        bounds = list(itertools.accumulate((x.size for x in tensors), initial=0))
        step = self._chunk(bounds[-1])
        # NumPy is slow along a short innermost axis, such as that of coordinates. So directions go there.
        largest = max([node.shape for node in self.nodes], key=math.prod, default=()) if step >= 32 else ()
        order = "F" if largest and largest[-1] < 8 else "C"
        for start in range(0, bounds[-1], step):
            count = min(step, bounds[-1] - start)
            parts = zip(tensors, bounds, strict=False)
            yield count, [_unit_part(x, start - first, count, order) for x, first in parts]

    def columns(self, masks: bool) -> Blocks:
        call, traced = self.call, is_traced()
        chunks = []
        with (
            watching(without=Autocast),
            setting(one_step, run_as_one_step if traced and not call.nested else None),
            GradMode(call.nested),
            np.errstate(all="ignore"),
        ):
            for count, units in self._units(call.inputs):
                directions = _Many(
                    count,
                    self.last_use,
                    on_tensors=call.nested or traced,
                    create_graph=call.nested,
                    masks=masks,
                )
                seeds = {
                    node: converted(directions, Tangent(unit, unit != 0 if masks else None))
                    for node, unit in zip(call.targets, units, strict=True)
                    if unit is not None
                }
                found = self._sweep(directions, seeds)
                chunks.append([_or_zeros(t, count, y) for t, y in zip(found, call.outputs, strict=True)])
            blocks = []
            for y, parts in zip(call.outputs, _split(chunks, call.outputs, call.inputs), strict=True):
                pairs = zip(parts, call.inputs, strict=True)
                blocks.append([_as_block(_ops.moveaxis(part, 0, -1), y, x) for part, x in pairs])
            return blocks

    def _sweep(self, directions: Directions, tangents: dict[Node, Tangent]) -> list[Array]:
        last_use = self.last_use
        for node in self.nodes:
            moving = [(edge, tangents[edge[0]]) for edge in node.edges if edge[0] in tangents]
            if moving:
                if (tangent := push(directions, node, moving)) is not None:
                    tangents[node] = tangent
                for (parent, _, _), _ in moving:
                    if last_use[parent] is node:
                        tangents.pop(parent, None)
        return [tangents[end].values if end in tangents else None for end in self.ends]

    def rows(self, outputs: Sequence[Tensor], masks: bool) -> Blocks:
        inputs = self.call.inputs
        with GradMode(self.call.nested):
            if self.batches_rows:
                try:
                    chunks = [self._pull_many(outputs, *chunk, masks) for chunk in self._units(outputs)]
                except BatchingError:
                    pass
                else:
                    parts = _split(chunks, inputs, outputs)
                    return [
                        [_as_block(part[j], y, x) for part, x in zip(parts, inputs, strict=True)]
                        for j, y in enumerate(outputs)
                    ]
            return list(map(self._row_by_row, outputs))

    def _pull_many(
        self, outputs: Sequence[Tensor], count: int, units: list[Tensor | None], masks: bool
    ) -> list[Tensor]:
        call, ends = self.call, [y._current_node() for y in outputs]
        chosen = [(end, unit) for end, unit in zip(ends, units, strict=True) if end and unit is not None]

        def pull(*seeds: Tensor) -> list[Tensor | None]:
            roots = [(end, None) for end, _ in chosen]
            walk = Pass(roots, call.targets, retain_graph=True, create_graph=call.nested)
            for (end, _), seed in zip(chosen, seeds, strict=True):
                walk._deposit(end, seed, seed != 0 if masks else None)
            walk.run(walk.order)
            return list(map(walk.results.get, call.targets))

        found = vmap(pull, axis_size=count)(*(unit for _, unit in chosen))
        return [_or_zeros(g, count, x) for g, x in zip(found, call.inputs, strict=True)]

    def _row_by_row(self, y: Tensor) -> list[Tensor]:
        one, inputs = _ops.ones((), y.dtype, device=y.device), self.call.inputs
        if not y.shape:
            return self.call.pull([y], [one])
        rows = []
        for index in np.ndindex(y.shape):
            with GradMode(True):
                element = y[index]  # which, unlike a unit cotangent, brings a mask
            rows.append(self.call.pull([element], [one]))
        return [
            _ops.stack([row[i] for row in rows]).reshape(y.shape + x.shape) if rows
            else _ops.zeros_like(x, shape=y.shape + x.shape)
            for i, x in enumerate(inputs)
        ]  # fmt: skip


def _unit_part(x: Tensor, start: int, count: int, order: str) -> Tensor | None:
    """The unit vectors from element `start` of `x` on, or None if they all miss it."""
    if not x.size or not -count < start < x.size:
        return None
    return _ops.eye(count, x.size, start, x.dtype, order, device=x.device).reshape(count, *x.shape)


def _or_zeros(found: Array, count: int, like: Tensor) -> Tensor:
    if found is None:
        return _ops.zeros_like(like, shape=(count, *like.shape))
    return found if isinstance(found, Tensor) else wrap_result(found)


def _split(chunks: list[list[Tensor]], results: Sequence[Tensor], seeded: Sequence[Tensor]) -> Blocks:
    """For each of `results`, its chunks joined, and cut into the directions of each of `seeded`."""
    bounds = list(itertools.accumulate((x.size for x in seeded), initial=0))
    blocks = []
    for i, like in enumerate(results):
        parts = [chunk[i] for chunk in chunks] or [_or_zeros(None, 0, like)]
        whole = _ops.concatenate(parts) if len(parts) > 1 else parts[0]
        blocks.append([whole[a:b] for a, b in itertools.pairwise(bounds)] if len(seeded) != 1 else [whole])
    return blocks


def _as_block(part: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """A block has the dtype and device of the argument, as its gradient would, and memory of its own.

    Columns stay laid out as columns, since transposing a large block takes longer than finding it.
    """
    dtype = np.promote_types(x.dtype, np.complex64) if y.dtype in COMPLEXES else x.dtype
    block = _ops.asarray(part, dtype, order="K", device=x.device, copy=True)
    return block.reshape(y.shape + x.shape)
