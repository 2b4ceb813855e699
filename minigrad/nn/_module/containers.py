"""Modules that hold other modules, or parameters, as a list or a dict does."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, Sequence, Set, ValuesView
from typing import Any, Self

from minigrad._base.devices import is_array
from minigrad._core.modes import recording
from minigrad._core.tensor import Tensor
from minigrad._core.watching import watchers
from minigrad.nn._module.fusion import fusers, fuses, is_stock
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import Parameter


class _Container(Module):
    """Items are attributes, so the tree's walk finds them under their keys."""

    _kind: type = Module
    _takes_none = True
    # The items' names in order, so that finding one takes no search, and whether they are 0, 1, 2 and so on.
    _item_names: Sequence[str] = ()
    _numbered = True
    # The names that were given None, which other attributes that are None must not be taken for.
    _blanks: Set[str] = frozenset()

    def _holds(self, name: Any) -> bool:
        if name not in vars(self):
            return False
        return name in self._blanks if (item := vars(self)[name]) is None else isinstance(item, self._kind)

    def _list_names(self) -> None:
        self._item_names = names = list(filter(self._holds, vars(self)))
        self._numbered = all(name == str(i) for i, name in enumerate(names))

    def __setattr__(self, name: str, value: Any) -> None:
        existed, held = name in vars(self), self._holds(name)
        super().__setattr__(name, value)
        if self._holds(name) == held:
            return
        if existed:
            self._list_names()
        else:
            self._numbered &= name == str(len(self._item_names))
            vars(self).setdefault("_item_names", []).append(name)

    def __delattr__(self, name: str) -> None:
        held = self._holds(name)
        super().__delattr__(name)
        if held:
            names, blanks = vars(self)["_item_names"], vars(self).get("_blanks", set())
            blanks.discard(name)
            last = names[-1] == name
            del names[-1 if last else names.index(name)]
            self._numbered = not names or (self._numbered and last)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A shallow copy needs records of its own."""
        vars(self).update(state, _blanks=set(state.get("_blanks", ())))
        self._list_names()

    def _values(self, names: Iterable[str]) -> list[Any]:
        return list(map(vars(self).__getitem__, names))

    def _items(self) -> dict[str, Any]:
        return dict(zip(self._item_names, self._values(self._item_names), strict=True))

    def _checked(self, name: object, item: Any) -> Any:
        if isinstance(item, self._kind) or (item is None and self._takes_none):
            return item
        if self._kind is Parameter and (isinstance(item, Tensor) or is_array(item)):
            return Parameter(item)
        hint = (
            "; unpack a list with *"
            if isinstance(self, Sequential) and isinstance(item, list | tuple)
            else ""
        )
        raise TypeError(
            f"{type(self).__name__}: item {name} must be a {self._kind.__name__} instance, got {item!r}{hint}"
        )

    def _put(self, name: str, item: Any) -> None:
        if (item := self._checked(name, item)) is None:
            vars(self).setdefault("_blanks", set()).add(name)
        self._register(name, item, self._kind)

    def __len__(self) -> int:
        return len(self._item_names)

    def extra_repr(self) -> str:
        parameters = self._items().items() if self._kind is Parameter else ()
        return ", ".join(f"{name}: {None if item is None else item.shape}" for name, item in parameters)


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter([*map(self.__dict__.__getitem__, self._item_names)])

    def _name(self, index: int) -> str:
        names = self._item_names
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(f"{type(self).__name__}: index {index} is out of range for {len(names)} items")
        return names[index]

    def _renumber(self, start: int, items: list[Any]) -> None:
        """Replace the items from `start` on with as many or fewer, and name all by position."""
        if self._numbered and not self._blanks:
            vars(self).update(zip(self._item_names[start:], items, strict=False))
            start, items = start + len(items), []
        elif not self._numbered:
            start, items = 0, self._values(self._item_names[:start]) + items
        for name in reversed(self._item_names[start:]):
            delattr(self, name)
        self.extend(items)

    def _like(self, items: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._like({name: vars(self)[name] for name in self._item_names[index]})
        return getattr(self, self._name(index))

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._name(index), item)

    def __delitem__(self, index: int | slice) -> None:
        self.pop(index)

    def pop(self, key: int | slice = -1) -> Any:
        """Remove an item or a slice and return it. What remains is named by position again."""
        removed, positions = self[key], range(len(self))[key]
        gone = positions if isinstance(positions, range) else range(positions, positions + 1)
        start = min(gone, default=len(self))
        items = self._values(self._item_names[start:])
        for position in sorted(gone, reverse=True):
            del items[position - start]
        self._renumber(start, items)
        return removed

    def insert(self, index: int, module: Any) -> Self:
        """Put an item before `index`. All are then named by position."""
        start = len(range(len(self))[:index])
        items = [self._checked(index, module), *self._values(self._item_names[start:])]
        self.extend(items[:1])
        self._renumber(start, items)
        return self

    def append(self, module: Any) -> Self:
        return self.extend([module])

    def extend(self, modules: Iterable[Any]) -> Self:
        if isinstance(modules, Tensor) or not isinstance(modules, Iterable):
            raise TypeError(f"{type(self).__name__}: expected a list of items, got {type(modules).__name__}")
        position = len(self)
        for item in [self._checked(i, item) for i, item in enumerate(modules, position)]:
            while str(position) in vars(self):  # a slice of a Sequential keeps its layers' old names
                position += 1
            self._put(str(position), item)
        return self

    def __iadd__(self, other: Iterable[Any]) -> Self:
        return self.extend(other)

    def __add__(self, other: Iterable[Any]) -> Any:
        return self._like({}).extend(self).extend(other)


class Sequential(_List):
    """Modules that run one after another. They are named by position, or by the keys of one mapping."""

    _takes_none = False

    def __init__(self, *args: Module | Mapping[str, Module]) -> None:
        named: Any = args[0].items() if len(args) == 1 and isinstance(args[0], Mapping) else enumerate(args)
        for name, module in named:
            self._put(str(name), module)

    def _like(self, items: dict[str, Any]) -> Sequential:
        return Sequential(items)

    def __mul__(self, times: int) -> Sequential:
        if operator.index(times) < 1:
            raise ValueError(f"Sequential: can be repeated 1 or more times, got {times}")
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        if not recording.get() and not watchers.get():
            return _run_fused(self, input, None)[0]
        for layer in self:
            input = layer(input)
        return input


def _run_fused(sequence: Sequential, x: Any, after: Module | None) -> tuple[Any, bool]:
    """The result, and whether the last layer did the work of the one `after` the sequence too."""
    layers: list[Any] = [*sequence, after]
    done = False
    for layer, following in itertools.pairwise(layers):
        if done:
            done = False
        elif (run := fusers.get(type(layer))) and is_stock(layer) and (outcome := run(layer, x, following)):
            x, done = outcome
        else:
            x = layer(x)
    return x, done


fuses(Sequential)(_run_fused)


class ModuleList(_List):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module | None] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def _like(self, items: dict[str, Any]) -> ModuleList:
        return ModuleList(items.values())


class ParameterList(_List):
    """A list of parameters. Tensors and arrays that are put in become parameters."""

    _kind = Parameter

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        self.extend(() if values is None else values)

    def _like(self, items: dict[str, Any]) -> ParameterList:
        return ParameterList(items.values())


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        if not self._holds(key):
            raise KeyError(key)
        return vars(self)[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(tuple(self._item_names))

    def __reversed__(self) -> Iterator[str]:
        return reversed(tuple(self._item_names))

    def __contains__(self, key: object) -> bool:
        return self._holds(key)

    def keys(self) -> KeysView[str]:
        return dict.fromkeys(self._item_names).keys()

    def values(self) -> ValuesView[Any]:
        return self._items().values()

    def items(self) -> ItemsView[str, Any]:
        return self._items().items()

    def pop(self, key: str) -> Any:
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        for key in reversed(self):
            delattr(self, key)

    def update(self, items: Any) -> None:
        """Add the items of a mapping, or of a list of pairs."""
        for key, item in dict(items).items():
            self[key] = item


class ModuleDict(_Dict):
    """A dict of modules, in the order they were added."""

    def __init__(self, modules: Any = None) -> None:
        self.update(() if modules is None else modules)


class ParameterDict(_Dict):
    """A dict of parameters. Tensors and arrays that are put in become parameters."""

    _kind = Parameter

    def __init__(self, parameters: Any = None) -> None:
        self.update(() if parameters is None else parameters)

    def update(self, items: Any) -> None:
        """Add the items of a mapping or a list of pairs. As in PyTorch, a plain dict's keys are sorted."""
        unordered = isinstance(items, Mapping) and not isinstance(items, OrderedDict)
        super().update({key: items[key] for key in sorted(items)} if unordered else items)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if self._holds(key) else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        if not self._item_names:
            raise KeyError("popitem: the ParameterDict is empty")
        key = self._item_names[-1]
        return key, self.pop(key)

    def copy(self) -> ParameterDict:
        return ParameterDict(self)

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        return ParameterDict((key, default) for key in keys)

    def __or__(self, other: Any) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self
