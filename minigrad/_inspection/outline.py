"""The tape as rows in the order that they ran, nested in the module calls that made them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from minigrad._core.tape import Leaf, ModuleCall, Node, history, maker
from minigrad._core.tensor import describe
from minigrad.nn._module.names import Names, lineage


@dataclass
class Row:
    """An op, a whole module call, a leaf with several uses, or a gap that stands for many rows."""

    kind: Literal["op", "module", "leaf", "gap"]
    name: str
    detail: str = ""
    result: str = ""
    # The open calls around it, outermost first: each one's id and title.
    groups: tuple[tuple[int, str], ...] = ()
    leaves: list[str] = field(default_factory=list)  # the parameters and other leaves that it reads
    sources: list[int] = field(default_factory=list)  # the rows that it reads


@dataclass(slots=True)
class _Group:
    """The nodes of one call, and the calls inside it."""

    call: ModuleCall | None
    items: list[_Group | Node] = field(default_factory=list)

    def nodes(self) -> list[Node]:
        return [node for x in self.items for node in (x.nodes() if isinstance(x, _Group) else (x,))]

    def is_layer(self) -> bool:
        """Whether it is one of our own layers, whose ops would only distract from the user's model."""
        ours = self.call is not None and self.call[1].__module__.startswith("minigrad.")
        return ours and not any(isinstance(item, _Group) for item in self.items)


# What makes one row, and the open groups around it.
_Entry = tuple[_Group | Node, tuple[_Group, ...]]


class Outline:
    def __init__(
        self, roots: Sequence[Node], given: Mapping[Node, str], depth: int | None, max_rows: int
    ) -> None:
        self._given, self._names = {maker(node): name for node, name in given.items()}, Names()
        nodes = [node for node in reversed(history(roots)) if maker(node) is node]
        ops = [node for node in nodes if not isinstance(node, Leaf)]
        self._top = _nest(ops)
        outermost = (item.call for item in self._top.items if isinstance(item, _Group) and item.call)
        self._models = list({id(call[0]()): call for call in outermost}.values())

        entries = self._entries(depth, max_rows)
        hidden: list[_Entry] = []
        if len(entries) > max_rows:
            tail = len(entries) - (max_rows - 1) // 2
            hidden, entries = entries[max_rows // 2 : tail], entries[: max_rows // 2] + entries[tail:]
        self.rows: list[Row] = []
        self._row_of: dict[Node, int] = {}
        self._uses = Counter(leaf for item, _ in entries for leaf in _leaves(_nodes(item)))
        for position, entry in enumerate(entries):
            if hidden and position == max_rows // 2:
                self._add_gap(hidden)
            self._add(*entry)
        for root in roots:
            if isinstance(root, Leaf) and root not in self._row_of:
                self._add_leaf(root, ())

    def _entries(self, depth: int | None, max_rows: int) -> list[_Entry]:
        """Open calls to `depth`, or else as deeply as fits."""
        if depth is not None:
            return list(_unfold(self._top, (), depth, open_layers=True))
        entries = list(_unfold(self._top, (), math.inf, open_layers=False))
        while len(entries) > max_rows and (deepest := max(len(around) for _, around in entries)) > 1:
            entries = list(_unfold(self._top, (), deepest - 1, open_layers=False))
        return entries

    def _add(self, item: _Group | Node, around: tuple[_Group, ...]) -> None:
        nodes, groups = _nodes(item), tuple((id(group), self._title(group)) for group in around)
        last, leaves = nodes[-1], []
        for leaf in _leaves(nodes):
            name = self._parameter_name(leaf, item.call)
            if name is None and self._uses[leaf] > 1:
                self._add_leaf(leaf, groups)
            else:
                name = self._given.get(leaf) or name or "leaf"
                leaves.append(f"{name} {list(leaf.shape)}" if leaf.shape else name)
        result = describe(last) + (", ..." if len(last.op.outputs) > 1 else "")
        if isinstance(item, _Group) and item.call is not None:
            name, kind = self._names.local(item.call), item.call[1].__name__
            inside = last.op.name if len(nodes) == 1 else f"{len(nodes):,} ops"
            details = [kind] * bool(name) + [inside] * (inside != kind.lower())
            row = Row("module", name or kind, " · ".join(details), result, groups, leaves)
        else:
            row = Row("op", last.op.name, "", result, groups, leaves)
        if last in self._given:
            row.result = f"{self._given[last]}: {result}"
        self._append(row, nodes)

    def _add_leaf(self, leaf: Leaf, groups: tuple[tuple[int, str], ...]) -> None:
        if leaf not in self._row_of:
            self._append(Row("leaf", self._given.get(leaf, "leaf"), "", describe(leaf), groups), [leaf])

    def _add_gap(self, hidden: list[_Entry]) -> None:
        nodes = [node for item, _ in hidden for node in _nodes(item)]
        first, last = hidden[0][1], hidden[-1][1]
        groups = tuple((id(a), self._title(a)) for a, b in zip(first, last, strict=False) if a is b)
        self._append(Row("gap", f"{len(nodes):,} more ops", "raise max_rows to see them", "", groups), nodes)

    def _append(self, row: Row, nodes: list[Node]) -> None:
        parents = {maker(parent) for node in nodes for parent, _, _ in node.edges}
        row.sources = sorted({self._row_of[parent] for parent in parents if parent in self._row_of})
        self._row_of.update(dict.fromkeys(nodes, len(self.rows)))
        self.rows.append(row)

    def _title(self, group: _Group) -> str:
        assert group.call is not None
        return " · ".join(filter(None, (self._names.local(group.call), group.call[1].__name__)))

    def _parameter_name(self, leaf: Leaf, call: ModuleCall | None) -> str | None:
        return self._names.find(leaf.tensor(), [*reversed(lineage(call)), *self._models])


def _nest(nodes: list[Node]) -> _Group:
    """A call's nodes are consecutive on the clock, so a stack of the open calls sorts them."""
    stack = [_Group(None)]
    for node in nodes:
        if node.call is not stack[-1].call:
            calls = lineage(node.call)
            shared = sum(group.call is call for group, call in zip(stack[1:], calls, strict=False))
            del stack[shared + 1 :]
            for call in calls[shared:]:
                stack[-1].items.append(group := _Group(call))
                stack.append(group)
        stack[-1].items.append(node)
    return stack[0]


def _unfold(group: _Group, around: tuple[_Group, ...], depth: float, open_layers: bool) -> Iterator[_Entry]:
    for item in group.items:
        if (
            isinstance(item, Node)
            or len(around) >= depth
            or (len(item.items) == 1 and isinstance(item.items[0], Node))
            or (item.is_layer() and not open_layers and bool(around))
        ):
            yield item, around
        else:
            yield from _unfold(item, (*around, item), depth, open_layers)


def _nodes(item: _Group | Node) -> list[Node]:
    return item.nodes() if isinstance(item, _Group) else [item]


def _leaves(nodes: list[Node]) -> list[Leaf]:
    return list({parent: None for node in nodes for parent, _, _ in node.edges if isinstance(parent, Leaf)})
