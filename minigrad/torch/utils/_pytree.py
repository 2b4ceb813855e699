"""Nested lists, tuples and dicts, as libraries walk them with PyTorch. None is a leaf."""

from __future__ import annotations

import contextlib
import copy
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from minigrad.torch._missing import module_getattr

__getattr__ = module_getattr(__name__)

PyTree = Context = Any
Function = Callable[..., Any]


class _Node(NamedTuple):
    flatten: Function  # gives the children, and what else `unflatten` needs
    unflatten: Function


def _refilled(values: Iterable[Any], keys: dict[Any, None]) -> Any:
    filled = copy.copy(keys)
    filled.update(zip(keys, values, strict=True))
    return filled


def _rebuilt(values: Iterable[Any], kind: Any) -> Any:
    return kind(*values) if hasattr(kind, "_fields") else kind(values)


_SEQUENCE = _Node(lambda x: (list(x), type(x)), _rebuilt)
_MAPPING = _Node(lambda x: (list(x.values()), _refilled([None] * len(x), x)), _refilled)
SUPPORTED_NODES: dict[type, _Node] = dict.fromkeys((list, tuple), _SEQUENCE)
SUPPORTED_NODES |= dict.fromkeys((dict, OrderedDict, defaultdict), _MAPPING)


def register_pytree_node(cls: type, flatten_fn: Function, unflatten_fn: Function, **for_export: Any) -> None:
    SUPPORTED_NODES[cls] = _Node(flatten_fn, unflatten_fn)


@dataclass
class TreeSpec:
    node: _Node | None = None
    context: Any = None
    children: tuple[TreeSpec, ...] = ()

    def build(self, leaves: Any) -> Any:
        if self.node is None:
            return next(leaves)
        return self.node.unflatten([child.build(leaves) for child in self.children], self.context)


def tree_flatten(tree: Any, is_leaf: Function | None = None) -> tuple[list[Any], TreeSpec]:
    named = isinstance(tree, tuple) and hasattr(tree, "_fields")
    if (node := _SEQUENCE if named else SUPPORTED_NODES.get(type(tree))) is None or (
        is_leaf and is_leaf(tree)
    ):
        return [tree], TreeSpec()
    children, context = node.flatten(tree)
    parts = [tree_flatten(child, is_leaf) for child in children]
    return [x for leaves, _ in parts for x in leaves], TreeSpec(
        node, context, tuple(spec for _, spec in parts)
    )


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    remaining = iter(leaves)
    with contextlib.suppress(StopIteration):
        tree = treespec.build(remaining)
        if not list(remaining):
            return tree
    raise ValueError("tree_unflatten: the number of leaves does not match the structure")


def tree_leaves(tree: Any, is_leaf: Function | None = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_map(func: Function, tree: Any, *rests: Any, is_leaf: Function | None = None) -> Any:
    columns, specs = zip(*(tree_flatten(each, is_leaf) for each in (tree, *rests)), strict=True)
    if any(repr(spec) != repr(specs[0]) for spec in specs[1:]):  # which tells the order of keys too
        raise ValueError("tree_map: the trees must have one structure, with their keys in one order")
    return tree_unflatten([func(*row) for row in zip(*columns, strict=True)], specs[0])


def tree_map_only(kinds: Any, func: Function, tree: Any, is_leaf: Function | None = None) -> Any:
    return tree_map(lambda x: func(x) if isinstance(x, kinds) else x, tree, is_leaf=is_leaf)
