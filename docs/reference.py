"""The public names, read from the package. MkDocs makes the API reference of them, and a test pins them."""

from __future__ import annotations

import html
import importlib
import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import minigrad

_SPECIAL_METHODS_OF_NOTE = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__"}


class Entry(NamedTuple):
    name: str
    signature: str
    doc: str


def _names(module: ModuleType) -> list[str]:
    listed = getattr(module, "__all__", None) or dir(module)
    return sorted(name for name in listed if not name.startswith("_"))


def modules(path: str = "minigrad") -> Iterator[ModuleType]:
    module = importlib.import_module(path)
    yield module
    if path == "minigrad.testing":  # not imported there, since it needs Hypothesis
        yield importlib.import_module(f"{path}.strategies")
    for name in _names(module):
        # These two follow other libraries, and are attributes only once they have been imported.
        if inspect.ismodule(member := getattr(module, name)) and name not in ("torch", "einops"):
            yield from modules(member.__name__)


def _signature(value: Any) -> str:
    """Names, kinds and defaults, without annotations."""
    if isinstance(value, minigrad._ops._ufunc.Ufunc):
        return f"({', '.join(value.inputs)}, /, out=None, *, where=True, dtype=None, casting='same_kind')"
    if not callable(value) or not getattr(value, "__module__", "").startswith("minigrad"):
        return ""
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # a subclass of a built-in, such as a warning
        return ""
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])
    return re.sub(r"<(?:class|function) '?([\w.]+)'?(?: at 0x\w+)?>|<[^<>]*>", r"\1", str(bare))


def _doc(value: Any) -> str:
    ours = getattr(getattr(value, "fget", value), "__module__", None) or ""
    return inspect.cleandoc(value.__doc__ or "") if ours.startswith("minigrad") else ""


def _members(cls: type, exported: set[int]) -> Iterator[str]:
    """What `cls` adds to the public classes that it inherits from."""
    known = [base for base in cls.__mro__[1:] if id(base) in exported or "minigrad" not in base.__module__]
    for name in dir(cls):
        public = not name.startswith("_") or name in _SPECIAL_METHODS_OF_NOTE
        if (
            public
            and hasattr(cls, name)
            and not any(hasattr(base, name) for base in known if base is not object)
        ):
            yield name


def entries(module: ModuleType) -> Iterator[Entry]:
    exported = {id(getattr(each, name)) for each in modules() for name in _names(each)}
    for name in _names(module):
        if inspect.ismodule(value := getattr(module, name)):
            continue
        yield Entry(name, _signature(value), _doc(value))
        if inspect.isclass(value) and value.__module__.startswith("minigrad"):
            for member in _members(value, exported):
                found = getattr(value, member)
                yield Entry(f"{name}.{member}", _signature(found), _doc(found))


def page(module: ModuleType) -> str:
    lines = [f"# `{module.__name__}`", module.__doc__ or ""]
    for name, signature, doc in entries(module):
        if "." not in name:
            lines.append(f"## `{name}`")
        # Docstrings are Markdown, apart from a bare "<" outside code.
        text = re.sub(r"`[^`]*`|<", lambda m: html.escape(m[0]) if m[0] == "<" else m[0], doc)
        lines += [f"```\n{name}{signature}\n```", text]
    return "\n\n".join(lines)


def _file(module: ModuleType) -> str:
    return f"reference/{module.__name__}.md"


# MkDocs calls these two.


def on_config(config: Any) -> None:
    config.nav.append({"API reference": [{module.__name__: _file(module)} for module in modules()]})


def on_files(files: Any, config: Any) -> None:
    from mkdocs.structure.files import File

    for module in modules():
        files.append(File.generated(config, _file(module), content=page(module)))
