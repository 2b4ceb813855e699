"""Writes torch-coverage.md from the package: `python -m docs.torch_coverage`. A test keeps it current."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

import minigrad.torch

PAGE = Path(__file__).with_name("torch-coverage.md")
_HEAD = """# What minigrad.torch has

Any other name raises an error that says so. [Running PyTorch programs](torch.md) says how these differ from
PyTorch's. `python -m docs.torch_coverage` writes this page.
"""


def _homes() -> Iterator[tuple[str, list[str]]]:
    for name, home in (("torch", minigrad.torch), ("torch.Tensor", minigrad.torch.Tensor)):
        yield name, [each for each in dir(home) if not inspect.ismodule(getattr(home, each))]
    for found in pkgutil.walk_packages(minigrad.torch.__path__, "minigrad.torch."):
        if "._" not in found.name:
            names = getattr(importlib.import_module(found.name), "__all__", [])
            yield found.name.removeprefix("minigrad."), list(names)


def page() -> str:
    sections = [_HEAD]
    for home, names in _homes():
        if public := sorted(
            (name for name in names if not name.startswith("_")), key=lambda n: (n.lower(), n)
        ):
            listed = textwrap.fill(", ".join(f"`{name}`" for name in public), 120)
            sections.append(f"## {home}\n\n{listed}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
