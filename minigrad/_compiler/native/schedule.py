"""Choosing which nodes go to memory, and fusing each of the others into the kernels that read it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from minigrad._compiler.native.kernels import Nest, Term
from minigrad._compiler.native.memory import Buffer, Pool, Statement, remove_copies
from minigrad._compiler.native.nodes import Block, Node
from minigrad._compiler.native.windows import Window, compose, whole

MOST_FUSED = 40
_CHEAP = (
    "add",
    "subtract",
    "multiply",
    "negative",
    "cast",
    "invert",
    "less",
    "less_equal",
    "equal",
    "not_equal",
)


def _blocks(node: Node) -> Sequence[Block]:
    return [node.detail] if node.kind == "loop" else node.detail if node.kind == "branch" else ()


def _walk(block: Block) -> Iterator[Node]:
    for node in block.nodes:
        for inner in _blocks(node):
            yield from _walk(inner)
        yield node


def _live(roots: Iterable[Node]) -> set[Node]:
    live, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += node.args
            pending += [x for block in _blocks(node) for x in block.nodes if x.kind in ("require", "exit")]
    return live


def _through(node: Node, window: Window) -> tuple[Node, Any]:
    """What reading `node` at `window` reads, and where. That is None if it has no strides."""
    return (node.args[0], compose(window, node.detail)) if node.kind == "view" else (node, window)


def _pieces(update: Node) -> Iterator[tuple[Window, Sequence[Node], bool]]:
    """Each piece's window, its values with any offsets, and whether it is added."""
    start = 1
    for window, moved, add in update.detail:
        yield window, update.args[start : start + 1 + moved], add
        start += 1 + moved


class _Reader:
    """A kernel, as the nodes that it reads see it."""

    def __init__(self, block: Block) -> None:
        self.block, self.fused = block, 0


def _fused_nodes(nodes: Sequence[Node], outputs: Iterable[Node]) -> set[Node]:
    stored, fused = set(outputs), set()
    for node in nodes:
        if node.kind not in ("map", "reduce", "view"):
            stored.update(node.args[:1] if node.kind in ("lookup", "update") else node.args)
    reads: dict[Node, dict[tuple[_Reader, Window], None]] = {}

    def read(args: Sequence[Node], window: Window, reader: _Reader) -> None:
        for x in args:
            x, at = _through(x, window)
            reads.setdefault(x, {})[reader, at] = None

    for node in reversed(nodes):
        if node.kind == "reduce":
            read(node.args, whole(node.args[0].shape), _Reader(node.block))
        elif node.kind == "update":
            for window, args, _ in _pieces(node):
                read(args, whole(window.shape), _Reader(node.block))
        elif node.kind in ("map", "lookup"):
            sites = list(reads.get(node, ()))
            if node not in stored and _is_worth_fusing(node, sites):
                fused.add(node)
            else:
                sites = [(_Reader(node.block), whole(node.shape))]
            for reader, window in sites:
                reader.fused += 1
                read(node.args[node.kind == "lookup" :], window, reader)
    return fused


def _is_worth_fusing(node: Node, sites: Sequence[tuple[_Reader, Window]]) -> bool:
    inner = [x.detail for x in (node, *node.args) if x.kind == "view" or (x is node and x.kind == "lookup")]
    if any(compose(window, each) is None for _, window in sites for each in inner):
        return False
    if node.kind == "lookup":
        source, offsets = node.args
        if source.block is node.block and source.kind in ("carry", "update"):
            return False  # reading it later would keep it from being updated in place
        if offsets.source[0].size == 1:  # a slice
            return True
    if len(sites) > 4 or any(x.block is not node.block or x.fused >= MOST_FUSED for x, _ in sites):
        return False
    if node.size == 1:
        return len(sites) == 1
    if any(window.repeats for _, window in sites):
        return False
    if sum(window.size for _, window in sites) <= node.size:
        return True
    # One cheap operation is repeated, where that reads no more memory than its result would take.
    large = [x for x, _ in (arg.source for arg in node.args) if x.size >= node.size]
    return node.detail in _CHEAP and node.size > 64 and len(large) < 2 and all(x.kind != "map" for x in large)


class Schedule:
    """The statements that fill `outputs`. The arguments are the inputs and then the outputs."""

    def __init__(self, root: Block, inputs: int, outputs: Sequence[Node]) -> None:
        self.live = _live([*outputs, *(x for x in root.nodes if x.kind == "require")])
        nodes = [x for x in _walk(root) if x in self.live]
        self.fused = _fused_nodes(nodes, outputs)
        self.results: dict[Node, list[Node]] = {}
        for node in nodes:
            if node.kind == "result":
                self.results.setdefault(node.args[0], []).append(node)
        self.pool = Pool()
        self.buffers: dict[Node, Buffer] = {}
        self.statements = self._block(root)
        for position, x in enumerate(outputs, inputs):
            self.statements.append(self._copy(x, Buffer(x.dtype, x.size, argument=position)))
        self.statements = remove_copies(self.statements, root)

    def _new(self, node: Node, block: Block | None = None) -> Buffer:
        self.buffers[node] = Buffer(node.dtype, node.size, block or node.block)
        return self.buffers[node]

    def _copy(self, source: Node, target: Buffer) -> Statement:
        return Statement("copy", [(target, 0), (self.buffers[source], 0)], {target})

    def _block(self, block: Block) -> list[Statement]:
        live = (x for x in block.nodes if x in self.live and x not in self.fused)
        return [statement for node in live for statement in self._statements(node)]

    def _statements(self, node: Node) -> Iterator[Statement]:
        kind = node.kind
        if kind == "input":
            self.buffers[node] = Buffer(node.dtype, node.size, argument=node.detail)
        elif kind == "constant":
            self.buffers[node] = self.pool.add(node.detail)
        elif kind == "empty":
            self._new(node)
        elif kind in ("map", "lookup"):
            yield self._kernel(self._new(node), whole(node.shape), [node], "set", own=node)
        elif kind == "reduce":
            (how, count), shape = node.detail, node.args[0].shape
            window = Window(shape, whole(node.shape).strides + (0,) * count)
            yield self._kernel(self._new(node), window, node.args, how, count)
        elif kind == "update":
            yield self._copy(node.args[0], target := self._new(node))
            for window, (values, *offsets), add in _pieces(node):
                yield self._kernel(target, window, [values], "add" if add else "set", offsets=offsets)
        elif kind in ("require", "exit"):
            # The carries are results if the loop ends here, so they count as read.
            carries = [x for x in node.block.nodes if x.kind == "carry" and x in self.live] * (kind == "exit")
            yield Statement(kind, [(self.buffers[x], 0) for x in (*node.args, *carries)], set())
        elif kind == "loop":
            yield from self._loop(node)
        elif kind == "branch":
            yield self._branch(node)

    def _loop(self, node: Node) -> Iterator[Statement]:
        carries = [x for x in node.detail.nodes if x.kind == "carry" and x in self.live]
        for carry in carries:
            yield self._copy(carry.args[0], self._new(carry, node.block))
        body = self._block(node.detail) + [self._copy(x.args[1], self.buffers[x]) for x in carries]
        body = remove_copies(body, node.detail, [self.buffers[x] for x in carries])
        self.buffers |= {x: self.buffers[x.args[1]] for x in self.results[node]}
        yield Statement.around("loop", [], {node.detail: body})

    def _branch(self, node: Node) -> Statement:
        targets, sides = {x: self._new(x) for x in self.results[node]}, {}
        for side, block in enumerate(node.detail, 1):
            body = self._block(block) + [self._copy(x.args[side], target) for x, target in targets.items()]
            sides[block] = remove_copies(body, block)
        return Statement.around("branch", [self.buffers[node.args[0]]], sides)

    def _kernel(
        self,
        target: Buffer,
        window: Window,
        values: Sequence[Node],
        how: str,
        reduced: int = 0,
        offsets: Sequence[Node] = (),
        own: Node | None = None,
    ) -> Statement:
        """Offsets and numbers come through the pointers, so that kernels that differ only there are one."""
        pointers = [(target, window.offset)]
        places: dict[Buffer | None, int] = {}  # None for the numbers
        terms: dict[Term, int] = {}
        known: dict[tuple[Node, Window], int] = {}
        numbers: list[Any] = []
        everywhere, crossed = whole(window.shape), set()

        def add(term: Term) -> int:
            return terms.setdefault(term, len(terms))

        def pointer_to(buffer: Buffer | None, offset: int) -> int:
            if buffer not in places:
                places[buffer] = len(pointers)
                pointers.append((buffer or target, offset))
            return places[buffer]

        def load(node: Node, at: Window, *moves: int) -> int:
            buffer = self.buffers[node]
            position = pointer_to(buffer, at.offset)
            if moves or at != everywhere or buffer.dtype != target.dtype:
                crossed.add(buffer)
            return add(
                Term("load", node.dtype, moves, at.strides, at.offset - pointers[position][1], position)
            )

        def number(x: Any) -> int:
            if x.dtype == bool or not any(x.tobytes()):
                return add(Term("literal", x.dtype, offset=int(x)))
            numbers.append(x)
            place = (len(numbers) - 1) * 8 // x.itemsize
            return add(Term("load", x.dtype, (), (0,) * len(window.shape), place, pointer_to(None, 0)))

        def term(node: Node, at: Window) -> int:
            node, at = _through(node, at)
            if (node, at) in known:
                return known[node, at]
            if node.kind == "number":
                found = number(node.detail)
            elif node.kind == "iota":
                found = add(Term("iota", node.dtype, (), at.strides, at.offset))
            elif node is not own and node not in self.fused:
                found = load(node, at)
            elif node.kind == "lookup":
                part: Any = compose(at, node.detail)
                found = load(node.args[0], part, term(node.args[1], at))
            else:
                args = tuple([term(x, at) for x in node.args])
                found = args[0] if node.detail == "copy" else add(Term(node.detail, node.dtype, args))
            known[node, at] = found
            return found

        results, moves = (tuple([term(x, everywhere) for x in each]) for each in (values, offsets))
        if numbers:
            slots = b"".join([x.tobytes().ljust(8, b"\0") for x in numbers])
            pointers[places[None]] = self.pool.add(np.frombuffer(slots, np.uint64)), 0
        place = Term("load", target.dtype, moves, window.strides)
        nest = Nest(window.shape, tuple(terms), results, place, how, reduced)
        return Statement(
            "kernel", pointers, {target}, nest, in_step=places.keys() - crossed if own else set()
        )
