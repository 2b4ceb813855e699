"""Making `import torch` mean this package."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from minigrad.torch._missing import COVERAGE
from minigrad.torch.version import __version__


class _Distribution(importlib.metadata.Distribution):
    """For libraries that ask which version of PyTorch is installed."""

    def read_text(self, filename: str) -> str | None:
        return f"Name: torch\nVersion: {__version__}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parents[1] / path


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers `torch.x` with the module `minigrad.torch.x` itself, so that no class exists twice."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name.partition(".")[0] != "torch":
            return None
        if f"minigrad.{name}" in sys.modules or importlib.util.find_spec(f"minigrad.{name}"):
            return importlib.machinery.ModuleSpec(name, self)
        if sys._getframe(2).f_code.co_name == "find_spec":  # the caller only asks whether it is there
            return None
        raise ModuleNotFoundError(f"No module named {name!r} in minigrad.torch. {COVERAGE}", name=name)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"minigrad.{module.__name__}")

    def find_distributions(self, context: Any) -> list[_Distribution]:
        return [_Distribution()] if context.name == "torch" else []


def install() -> None:
    """From now on `import torch` and its submodules give minigrad's, in libraries too."""
    ours = sys.modules["minigrad.torch"]
    if (sys.modules.get("torch") or ours) is not ours:
        raise RuntimeError(
            "install: PyTorch is already imported, and code that holds it would go on using it. Call "
            "minigrad.torch.install() before anything imports torch; in a notebook, restart the kernel first."
        )
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    sys.modules["torch"] = ours
