"""Nested containers, with None as an empty one.

`map_tree` and `leaves` walk lists, tuples and dicts, and serve options and internal records too. `flatten`
is for what users give to a transform: it also opens dataclasses, and its `Structure` knows each leaf's path.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

Tree: TypeAlias = Any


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


def is_data(value: Any) -> bool:
    """Whether `value` is an array, a tensor or a number."""
    return isinstance(value, numbers.Number) or (hasattr(value, "__array__") and not isinstance(value, type))


def flatten(tree: Tree, is_leaf: Callable[[Any], bool] = is_data) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, and the rest of it.

    Inside a dataclass only what `is_leaf` accepts is a leaf. Anything else there, such as a name or a
    function, is static: it stays in the structure. So does a field with `metadata={"static": True}`.
    """
    found: list[Any] = []
    return found, _structure(tree, found, is_leaf, False)


def _structure(node: Any, found: list[Any], is_leaf: Callable[[Any], bool], in_record: bool) -> Structure:
    if node is None:
        return Structure("static")
    if (parts := _parts(node)) is None:
        if in_record and not is_leaf(node):
            return Structure("static", node)
        found.append(node)
        return _LEAF
    if isinstance(node, list | tuple | dict):
        children = {key: _structure(part, found, is_leaf, in_record) for key, part in parts.items()}
        if isinstance(node, dict):
            empty = copy.copy(node)  # a subclass may have state, such as a default factory
            empty.update(dict.fromkeys(node))
            return Structure("dict", empty, children)
        return Structure("sequence", type(node), children)
    static = {field.name for field in dataclasses.fields(node) if field.metadata.get("static")}
    children = {
        k: Structure("static", x) if k in static else _structure(x, found, is_leaf, True)
        for k, x in parts.items()
    }
    return Structure("dataclass", type(node), children)


def _parts(node: Any) -> dict[Any, Any] | None:
    """A container's items by index, key or attribute, or None for anything else."""
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    if isinstance(node, dict):
        return node
    if not hasattr(type(node), "__dataclass_fields__"):
        return None
    names = [field.name for field in dataclasses.fields(node) if hasattr(node, field.name)]
    # A cached property was computed from the old leaves.
    names += [
        name
        for name in getattr(node, "__dict__", ())
        if not isinstance(getattr(type(node), name, None), functools.cached_property)
    ]
    return {name: getattr(node, name) for name in names}


class MismatchError(ValueError):
    """A tree is not nested as expected. The message says where, and callers add their name and the fix."""


class Structure:
    """A tree without its leaves. Equal structures have the same containers, keys and static values."""

    __slots__ = ("children", "kind", "model", "size")

    def __init__(self, kind: str, model: Any = None, children: dict[Any, Structure] | None = None) -> None:
        self.kind, self.model, self.children = kind, model, children or {}
        self.size: int = 1 if kind == "leaf" else sum(child.size for child in self.children.values())

    def unflatten(self, values: Iterable[Any]) -> Tree:
        """The tree with `values` for leaves. A dataclass is filled in without running its `__init__`."""
        return self._build(iter(values))

    def _build(self, values: Iterator[Any]) -> Tree:
        if self.kind == "leaf":
            return next(values)
        if self.kind == "static":
            return self.model
        parts = {key: child._build(values) for key, child in self.children.items()}
        if self.kind == "sequence":
            items = list(parts.values())
            return self.model(*items) if hasattr(self.model, "_fields") else self.model(items)
        if self.kind == "dict":
            built = copy.copy(self.model)
            for key, part in parts.items():
                built[key] = part
            return built
        built = object.__new__(self.model)
        for name, part in parts.items():
            object.__setattr__(built, name, part)  # it may be frozen
        return built

    def paths(self, root: str = "") -> list[str]:
        """How Python would reach each leaf, such as `carry[0]['state'].x`."""
        if self.kind == "leaf":
            return [root]
        return [path for key, child in self.children.items() for path in child.paths(root + self._step(key))]

    def _step(self, key: Any) -> str:
        if self.kind == "sequence" and hasattr(self.model, "_fields"):
            return f".{self.model._fields[key]}"
        return f".{key}" if self.kind == "dataclass" else f"[{key!r}]"

    def match(self, tree: Tree, root: str = "", *, prefix: bool = False) -> list[Any]:
        """The part of `tree` that stands at each leaf. Lists match tuples, and dicts match in any order.

        With `prefix`, anything but a container, None included, stands for all the leaves below it, as in
        `in_axes`. Static values are not compared. Raises `MismatchError`, whose paths start with `root`.
        """
        parts = _parts(tree)
        if prefix and parts is None:
            return [tree] * self.size
        if self.kind == "static" or (self.kind == "leaf" and not prefix):
            return [tree] * self.size
        kind = "sequence" if isinstance(tree, list | tuple) else "dict" if isinstance(tree, dict) else None
        alike = self.model is type(tree) if self.kind == "dataclass" else self.kind == kind
        if parts is None or not alike or parts.keys() != self.children.keys():
            got = flatten(tree)[1]._outline() if parts is not None or tree is None else "a single value"
            raise MismatchError(f"{root or 'the tree'} must be {self._outline()}, got {got}")
        return [
            part
            for key, child in self.children.items()
            for part in child.match(parts[key], root + self._step(key), prefix=prefix)
        ]

    def difference(self, other: Structure, root: str = "") -> str | None:
        """Where `other` first departs from this structure, in words; or None if they are equal."""
        if self._head() != other._head() or (self.kind == "static" and not _same(self.model, other.model)):
            return f"{root or 'the tree'} must be {self._outline()}, got {other._outline()}"
        found = (c.difference(other.children[k], root + self._step(k)) for k, c in self.children.items())
        return next(filter(None, found), None)

    def _head(self) -> tuple[Any, ...]:
        kind = self.model if self.kind in ("sequence", "dataclass") else type(self.model)
        return self.kind, kind, tuple(self.children)

    def _outline(self) -> str:
        if self.kind in ("leaf", "static"):
            return "a single value" if self.kind == "leaf" else repr(self.model)
        if self.kind == "sequence":
            return f"a {self.model.__name__} of {len(self.children)}"
        name = type(self.model).__name__ if self.kind == "dict" else self.model.__name__
        return f"a {name} with {list(self.children)}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self.difference(other) is None

    def __hash__(self) -> int:
        return hash((self._head(), *self.children.values()))


_LEAF = Structure("leaf")


def _same(a: Any, b: Any) -> bool:
    return a is b or (a == b) is True  # arrays compare by identity
