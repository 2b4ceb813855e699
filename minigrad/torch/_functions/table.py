"""The table of public functions, and the handling of arguments that they share."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from minigrad._base.dtypes import Shape
from minigrad.torch._wrapping import lift, write

# A native tensor. It stays duck-typed, since most operands may also be numbers.
Native: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])

# The public functions of "torch", "Tensor", "linalg", "fft" and "special".
MEMBERS: dict[str, dict[str, Callable[..., Any]]] = collections.defaultdict(dict)
RETURN_TYPES: dict[str, Any] = {}
# How many operands follow the input, and the factors that may come between.
_FACTORS = {
    **dict.fromkeys(("add", "sub"), (1, ["alpha"])),
    **dict.fromkeys(("addcmul", "addcdiv"), (2, ["value"])),
    **dict.fromkeys(("addmm", "addmv"), (2, ["beta", "alpha"])),
}


def _in_place(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def update(input: Native, *args: Any, **kwargs: Any) -> Native:
        write(name, input, function(input, *args, **kwargs))
        return input

    return update


def _factors_first(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Older programs give the factors by position, as in `x.add_(-rate, gradient)`."""
    operands, keywords = _FACTORS[name]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Native:
        if 0 < (extra := len(args) - 1 - operands) <= len(keywords) and not getattr(args[1], "ndim", 0):
            kwargs |= zip(keywords, args[1 : 1 + extra], strict=False)
            args = (args[0], *args[1 + extra :])
        return function(*args, **kwargs)

    return call


def define(names: str) -> Callable[[Function], Function]:
    """Publish a function of native tensors under each of `names`, and leave it as it is for the others.

    "sum" is both `torch.sum` and `Tensor.sum`, and "linalg.det" or "Tensor.view" is only that. "add_" is a
    method that writes the result into its tensor.
    """

    def publish(function: Function) -> Function:
        for position, path in enumerate(names.split()):
            home, _, name = path.rpartition(".")
            if position == 0 and hasattr(function, "__code__"):  # Python's errors about arguments show this
                function.__qualname__ = f"minigrad.torch.{path.removeprefix('torch.')}"
            in_place = name.endswith("_")
            stem = name.removesuffix("_")
            call = _factors_first(stem, function) if stem in _FACTORS else function
            for each in [home] if home else ["Tensor"] if in_place else ["torch", "Tensor"]:
                public = MEMBERS[each][name] = lift(_in_place(name, call) if in_place else call, name)
                public.__module__ = "minigrad.torch" + ("" if each in ("torch", "Tensor") else f".{each}")
                public.__qualname__ = f"Tensor.{name}" if each == "Tensor" else name
        return function

    return publish


def define_all(table: dict[str, Callable[..., Any]]) -> None:
    for names, function in table.items():
        define(names)(function)


def named(name: str, fields: str = "values indices") -> Any:
    """The class of a result with named parts, as `torch.return_types` lists them."""
    base: Any = collections.namedtuple(name, fields)  # type: ignore[misc]

    def show(self: Any) -> str:
        parts = ",\n".join(f"{field}={value!r}" for field, value in self._asdict().items())
        return f"torch.return_types.{name}(\n{parts})"

    members = {"__slots__": (), "__repr__": show, "__module__": "minigrad.torch.return_types"}
    return RETURN_TYPES.setdefault(name, type(name, (base,), members))


def axis_of(dim: Any, ndim: int) -> int:
    """`dim` counted from the front. A 0-d tensor takes 0 and -1, as if it had one axis."""
    count = ndim or 1
    if not -count <= (dim := operator.index(dim)) < count:
        raise IndexError(f"Dimension out of range (expected to be in [{-count}, {count - 1}], but got {dim})")
    return dim % count  # type: ignore[no-any-return]


def axes_of(dim: Any, ndim: int) -> Shape:
    """The axes that a reduction's `dim` names. None and the empty list are all of them."""
    listed = isinstance(dim, list | tuple)
    if dim is None or (listed and not dim):
        return tuple(range(ndim))
    axes = tuple([axis_of(each, ndim) for each in (dim if listed else (dim,))])
    if len(set(axes)) < len(axes):
        raise ValueError(f"a dim appears more than once in {list(dim)}")
    return axes if ndim else ()


def integers(values: tuple[Any, ...], keyword: Any = None) -> Shape:
    """Sizes or dims, given one by one, as one sequence, or by `keyword`."""
    if keyword is not None:
        if values:
            raise TypeError(f"got sizes both by position, {values}, and by keyword, {keyword}")
        values = (keyword,)
    if len(values) == 1 and isinstance(values[0], list | tuple | range):
        values = values[0]  # type: ignore[assignment]
    return tuple(map(operator.index, values))


def number(value: Any) -> Any:
    """A number, which PyTorch lets be a 0-d tensor."""
    return value.item() if hasattr(value, "shape") else value


def with_axis(x: Native, dim: Any) -> tuple[Native, int]:
    """`x` with at least one axis, and the one that `dim` names."""
    return x if x.ndim else x.reshape(1), axis_of(dim, x.ndim)


def along(x: Native, axis: int, index: Any) -> Native:
    """`x[:, :, index]`, with `index` at `axis`. One element is a view too."""
    return x[(*(slice(None),) * axis, index, ...)]
