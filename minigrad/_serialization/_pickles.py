"""Reads a pickle of plain data without `pickle`, so that nothing in it is imported or run."""

from __future__ import annotations

import pickletools
from collections.abc import Callable, Mapping, Sized
from typing import IO, Any, NamedTuple

MAX_DEPTH, MAX_OPCODES = 64, 5_000_000

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY: dict[str, Any] = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "UNICODE",
    "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING", "BINBYTES",
    "SHORT_BINBYTES", "BINBYTES8",
}  # fmt: skip
_SCALARS = (str, int, float, bytes, type(None))


class Global(NamedTuple):
    """Something that a pickle names. `build` stands in for calling it."""

    name: str
    build: Callable[..., Any]


def _key(x: Any) -> Any:
    """Hashing a deep tuple could overflow the stack, or take for ever."""
    parts = x if type(x) is tuple and len(x) <= MAX_DEPTH else (x,)
    if not all(isinstance(part, _SCALARS) for part in parts):
        raise ValueError(f"it has a {type(x).__name__} as a key, and a key must be plain, or a flat tuple")
    return x


def _dict(pairs: Any = ()) -> dict[Any, Any]:
    return {
        _key(key): value
        for key, value in (pairs.items() if isinstance(pairs, dict) else list.copy(pairs or []))
    }


def _set(items: Any) -> set[Any]:
    return set(map(_key, list.copy(items)))


PLAIN: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": _dict,
    "collections.Counter": _dict,
    "builtins.set": _set,
    "builtins.frozenset": lambda items: frozenset(_set(items)),
    "builtins.complex": lambda real, imag: complex(float(real), float(imag)),
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),
}


def read(
    file: IO[bytes],
    names: Mapping[str, Any],
    persistent: Callable[[Any], Any],
    set_state: Callable[[Any, Any], None] | None = None,
) -> Any:
    """The next pickle in `file`. `names` has the value of each global that it may name, or its builder.

    Objects other than plain data need `set_state`, which gives one that was built its attributes.
    """
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[Any, Any] = {}

    def find(module: str, name: str) -> Any:
        name = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if name not in names:
            raise ValueError(
                f"it holds a {name[:200]!r}. Only tensors and plain containers are read, since anything "
                "else could run code. Save a state_dict(), with plain numbers beside it"
            )
        found = names[name]
        return Global(name, found) if callable(found) else found

    count = 0
    for opcode, argument, _ in pickletools.genops(file):
        code, count = opcode.name, count + 1
        if count > MAX_OPCODES:
            raise ValueError(f"its pickle has more than the limit of {MAX_OPCODES:,} instructions")
        if pickletools.markobject in opcode.stack_before:
            items, stack = stack, outer.pop()
        elif code in ("TUPLE1", "TUPLE2", "TUPLE3", "APPEND", "SETITEM", "REDUCE", "NEWOBJ", "STACK_GLOBAL"):
            taken = len(opcode.stack_before) - (code in ("APPEND", "SETITEM"))
            items = [stack.pop() for _ in range(taken)][::-1]
        match code:
            case _ if code in _LITERALS:
                stack.append(argument)
            case _ if code in _CONSTANTS or code in _EMPTY:
                stack.append(_CONSTANTS[code] if code in _CONSTANTS else _EMPTY[code]())
            case "MARK":
                outer.append(stack)
                stack = []
            case "BINPUT" | "LONG_BINPUT" | "PUT" | "MEMOIZE":
                memo[len(memo) if code == "MEMOIZE" else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(items))
            case "APPEND" | "APPENDS":
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                dict.update(stack[-1], _dict(list(zip(items[::2], items[1::2], strict=True))))
            case "ADDITEMS":
                set.update(stack[-1], _set(items))
            case "FROZENSET":
                stack.append(frozenset(_set(items)))
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(
                    find(*(str(argument).split(" ", 1) if code == "GLOBAL" else map(str.strip, items)))
                )
            case "REDUCE" if type(items[0]) is Global and type(items[1]) is tuple:
                count += sum(len(x) for x in items[1] if isinstance(x, Sized)) // 8  # it may be used again
                stack.append(items[0].build(*items[1]))
            case "NEWOBJ" if set_state and type(items[0]) is Global and items[1] == ():
                stack.append(items[0].build())
            case "BINPERSID":
                stack.append(persistent(stack.pop()))
            case "BUILD" if type(stack[-2]) is dict:  # a state dict's attributes are its layers' versions
                stack.pop()
            case "BUILD" if set_state:
                set_state(stack[-2], stack.pop())
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"its pickle has a {code} instruction, which plain data does not need")
    (result,) = stack
    return result


def check_nesting(value: Any, refused: tuple[type, ...]) -> None:
    """Raise at containers that are too deep or hold themselves, and at anything of the `refused` types."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        for x in level:
            if isinstance(x, refused):
                raise ValueError(f"it holds a bare {getattr(x, 'name', 'storage')}, which is not plain data")
        containers = {id(x): x for x in level if isinstance(x, list | tuple | dict)}.values()
        if not containers:
            return
        level = [x for each in containers for x in (each.values() if isinstance(each, dict) else each)]
    raise ValueError(f"its containers hold themselves, or are nested deeper than the limit of {MAX_DEPTH}")
