"""Nested lists, tuples and dicts."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any


def map_tree(convert: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with the same containers, and `convert` applied to everything else but None."""
    if isinstance(tree, list | tuple):
        items = [map_tree(convert, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        for key, item in tree.items():
            mapped[key] = map_tree(convert, item)
        return mapped
    return None if tree is None else convert(tree)


def leaves(tree: Any) -> list[Any]:
    """What `map_tree` would convert, in its order."""
    found: list[Any] = []
    map_tree(found.append, tree)
    return found


def containers(tree: Any) -> list[Any]:
    """The lists, tuples and dicts of `tree`, each before those inside it."""
    if not isinstance(tree, list | tuple | dict):
        return []
    items = tree.values() if isinstance(tree, dict) else tree
    return [tree, *(inner for item in items for inner in containers(item))]


def rebuild(tree: Any, values: Iterable[Any]) -> Any:
    """`tree` with `values` in place of its leaves."""
    remaining = iter(values)
    return map_tree(lambda _: next(remaining), tree)


def aligned(tree: Any, like: Any) -> list[Any]:
    """The parts of `tree` that stand where `like` has its leaves. Raises ValueError if it has none."""
    if isinstance(like, dict):
        if not isinstance(tree, dict) or tree.keys() != like.keys():
            raise ValueError
        return [part for key in like for part in aligned(tree[key], like[key])]
    if isinstance(like, list | tuple):
        if not isinstance(tree, list | tuple):
            raise ValueError
        return [part for pair in zip(tree, like, strict=True) for part in aligned(*pair)]
    return [] if like is None else [tree]
