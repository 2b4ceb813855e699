"""Modules that hold other modules, or parameters, as a list or a dict does."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from minigrad.torch._tensor import Parameter, Tensor
from minigrad.torch.nn._module import Module


def _position(index: int, count: int) -> int:
    if not -count <= (index := operator.index(index)) < count:
        raise IndexError(f"index {index} is out of range")
    return index % count


def _as_parameter(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


class _Modules(Module):
    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def _name_at(self, index: int) -> str:
        return next(itertools.islice(self._modules, _position(index, len(self)), None))

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, self._name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self._modules.values())
        del items[index]
        self._modules = {str(i): item for i, item in enumerate(items)}

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._holding(list(self._modules.items())[index])
        return self._modules[self._name_at(index)]

    def _holding(self, items: list[tuple[str, Any]]) -> Any:
        raise NotImplementedError

    def pop(self, key: int | slice) -> Any:
        item = self[key]
        del self[key]
        return item

    def insert(self, index: int, module: Module) -> Self:
        self._check_member(str(index), module, Module)
        items = list(self._modules.values())
        items.insert(index, module)
        self._modules = {str(i): item for i, item in enumerate(items)}
        return self

    def append(self, module: Module) -> Self:
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.add_module(str(len(self)), module)
        return self

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)


class Sequential(_Modules):
    """Modules that run one after another. They are named by position, or by the keys of an `OrderedDict`."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        for name, module in (
            args[0].items() if len(args) == 1 and isinstance(args[0], dict) else enumerate(args)
        ):
            self.add_module(str(name), module)

    def _holding(self, items: list[tuple[str, Any]]) -> Any:
        return type(self)(OrderedDict(items))

    def __add__(self, other: Iterable[Module]) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        if operator.index(times) < 1:
            raise ValueError(f"Sequential: can be repeated 1 or more times, got {times}")
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Modules):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def _holding(self, items: list[tuple[str, Any]]) -> Any:
        return type(self)([module for _, module in items])

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_lines(self) -> list[str]:
        lines = []
        for text, run in itertools.groupby(enumerate(map(repr, self)), operator.itemgetter(1)):
            first, *rest = (number for number, _ in run)
            lines.append(f"({first}-{rest[-1]}): {len(rest) + 1} x {text}" if rest else f"({first}): {text}")
        return lines


class ParameterList(Module):
    """A list of parameters. Tensors that are put in become parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        self.extend(() if values is None else values)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return getattr(self, str(_position(index, len(self))))

    def __setitem__(self, index: int, value: Any) -> None:
        setattr(self, str(_position(index, len(self))), _as_parameter(value))

    def append(self, value: Any) -> Self:
        self._size += 1
        self[-1] = value
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        if isinstance(values, Tensor):
            raise TypeError("ParameterList: expected a list of parameters, got one Tensor")
        for value in list(values):
            self.append(value)
        return self

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def extra_repr(self) -> str:
        return "\n".join(
            f"({name}): Parameter of size {list(p.shape)}" for name, p in self._parameters.items()
        )


class _Dict(Module):
    def _entries(self) -> dict[str, Any]:
        raise NotImplementedError

    def __setitem__(self, key: str, value: Any) -> None:
        raise NotImplementedError

    def __getitem__(self, key: str) -> Any:
        return self._entries()[key]

    def __delitem__(self, key: str) -> None:
        del self._entries()[key]

    def __len__(self) -> int:
        return len(self._entries())

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __contains__(self, key: object) -> bool:
        return key in self._entries()

    def keys(self) -> KeysView[str]:
        return self._entries().keys()

    def values(self) -> ValuesView[Any]:
        return self._entries().values()

    def items(self) -> ItemsView[str, Any]:
        return self._entries().items()

    def pop(self, key: str) -> Any:
        item = self[key]
        del self[key]
        return item

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def update(self, items: Any) -> None:
        for key, item in dict(items).items():
            self[key] = item


class ModuleDict(_Dict):
    """A dict of modules, in the order they were added."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)

    def _entries(self) -> dict[str, Any]:
        return self._modules

    def __setitem__(self, key: str, module: Any) -> None:
        self.add_module(key, module)


class ParameterDict(_Dict):
    """A dict of parameters. Tensors that are put in become parameters, and a plain dict's keys are sorted."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        self.update(() if parameters is None else parameters)

    def _entries(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self._keys}

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _as_parameter(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def update(self, items: Any) -> None:
        unordered = isinstance(items, Mapping) and not isinstance(items, OrderedDict)
        super().update({key: items[key] for key in sorted(items)} if unordered else items)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._keys else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        self[key] = self.get(key, default)
        return self[key]

    def copy(self) -> ParameterDict:
        return ParameterDict(self)

    extra_repr = ParameterList.extra_repr
