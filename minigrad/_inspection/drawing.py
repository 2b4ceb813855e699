"""`mg.draw`: the tape behind a tensor, as a picture."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from minigrad._base.arguments import as_count
from minigrad._base.atomic_files import Path, replacing
from minigrad._base.tables import Table
from minigrad._core.operands import tensors_in
from minigrad._core.tape import Node
from minigrad._core.tensor import Tensor, describe
from minigrad._inspection import svg
from minigrad._inspection.outline import Outline, Row


class Drawing:
    """A picture in a notebook, and a table when printed. It holds only text, so the tape can be freed."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows

    def svg(self) -> str:
        """A standalone image, on white."""
        return svg.render(self._rows, background="white")

    def save(self, path: Path) -> None:
        """Write an `.svg` file."""
        if not os.fsdecode(path).lower().endswith(".svg"):
            raise ValueError(f"draw: a drawing is saved as SVG, so the name must end in .svg, got {path!r}")
        with replacing(os.fsdecode(path)) as file:
            file.write(self.svg().encode())

    def _repr_svg_(self) -> str:
        return self.svg()

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore">{svg.render(self._rows)}</div>'

    def __repr__(self) -> str:
        lines: list[list[str]] = []
        before: tuple[tuple[int, str], ...] = ()
        for position, row in enumerate(self._rows):
            for level, group in enumerate(row.groups):
                if group not in before:
                    lines.append(["", "  " * level + group[1], "", ""])
            label = "  " * len(row.groups) + row.name + (row.detail and f" ({row.detail})")
            reads = [f"#{source}" for source in row.sources] + row.leaves
            lines.append(
                [f"#{position}", label, row.result, ", ".join(reads[:4] + ["..."] * (len(reads) > 4))]
            )
            before = row.groups
        return repr(Table(("", "op", "result", "reads"), lines, range(4)))


def draw(
    result: Any, *, names: Mapping[str, Tensor] | None = None, depth: int | None = None, max_rows: int = 100
) -> Drawing:
    """The recorded ops behind a tensor, or a list or dict of them, grouped by the modules that ran them.

    Modules are opened to `depth` levels, or by default as far as fits in `max_rows`. If there are still more
    rows, one stands for those in the middle. `names` labels leaves and results of your own.
    """
    depth = None if depth is None else as_count("draw", "depth", depth)
    max_rows = as_count("draw", "max_rows", max_rows, 3)
    tensors = list(tensors_in(result))
    if not tensors:
        raise TypeError(f"draw: expected a tensor, such as the loss or model(x), got {describe(result)}")
    if not (roots := [node for x in tensors if (node := x._current_node())]):
        raise ValueError(
            f"draw: nothing was recorded for this {describe(tensors[0])}. Compute it outside no_grad, from "
            "something that requires gradients."
        )
    given: dict[Node, str] = {}
    for name, x in (names or {}).items():
        if not isinstance(x, Tensor):
            raise TypeError(f"draw: names maps each name to a tensor, got {describe(x)} for {name!r}")
        if (node := x._current_node()) is not None:
            given[node] = str(name)
    return Drawing(Outline(roots, given, depth, max_rows).rows)
