"""The errors for what PyTorch has and this layer lacks, and for what PyTorch raises as RuntimeError."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

COVERAGE = 'The page "Running PyTorch programs" of minigrad\'s manual lists what there is.'


class ArgumentError(RuntimeError, ValueError):
    """Shapes or values that an op cannot take. PyTorch raises one of its bases, and NumPy the other."""


class NegativeIndexError(IndexError, RuntimeError):
    """An index counts from the end where it may not. PyTorch raises either base, by function."""


class LinAlgError(RuntimeError):
    """A matrix is singular or not positive definite, or its decomposition did not converge."""


def unsupported(caller: str, what: str, fix: str = "") -> NotImplementedError:
    return NotImplementedError(f"{caller}: minigrad.torch does not support {what}{fix and '; '}{fix}")


def module_getattr(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. It imports submodules on first use, and says whose name is missing."""

    def find(name: str) -> Any:
        is_package = "__path__" in vars(sys.modules[module])
        if is_package and not name.startswith("__") and importlib.util.find_spec(f"{module}.{name}"):
            return importlib.import_module(f"{module}.{name}")
        raise AttributeError(f"{module} has no {name!r}. {COVERAGE}")

    return find


def add_file(package: str, name: str, members: dict[str, Any]) -> None:
    """Let programs import `members` from a file that PyTorch's package has, and ours does not."""
    path, home = f"{package}.{name}", vars(sys.modules[package])
    # Importing a file puts it in the place of a function of the same name, so then it has to be callable.
    kind = (
        type("module", (ModuleType,), {"__call__": staticmethod(home[name])}) if name in home else ModuleType
    )
    sys.modules[path] = file = kind(path)
    vars(file).update(members, __getattr__=module_getattr(path))
    home.setdefault(name, file)
