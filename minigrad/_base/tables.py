"""Results that show as aligned text, Markdown or HTML. Whatever a cell holds stays text."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Table:
    """`text_columns` are aligned to the left and the rest, which are numbers, to the right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Collection[int] = (0,)
    caption: str = ""

    def _lines(self) -> list[list[str]]:
        return [[printable(cell) for cell in row] for row in (self.header, *self.rows)]

    def __repr__(self) -> str:
        lines = self._lines()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        aligned = [
            "  ".join(
                cell.ljust(width) if i in self.text_columns else cell.rjust(width)
                for i, (cell, width) in enumerate(zip(line, widths, strict=True))
            ).rstrip()
            for line in lines
        ]
        return "\n".join([*aligned, *map(printable, self.caption.splitlines())])

    def markdown(self) -> str:
        lines = [[_escape_markdown(cell) for cell in line] for line in self._lines()]
        lines.insert(1, ["---" if i in self.text_columns else "--:" for i in range(len(self.header))])
        caption = [f"\n{_escape_markdown(printable(line))}" for line in self.caption.splitlines()]
        return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), *caption])

    def _repr_html_(self) -> str:
        import html  # slow to import, and only notebooks need it

        # No colours, so that it takes the notebook's theme. MathJax would typeset text between dollar signs.
        def row(tag: str, cells: Sequence[str]) -> str:
            styles = ("text-align:left;white-space:pre", "text-align:right;white-space:nowrap")
            written = (
                f'<{tag} style="{styles[i not in self.text_columns]}">{html.escape(cell)}</{tag}>'
                for i, cell in enumerate(cells)
            )
            return f"<tr>{''.join(written)}</tr>"

        header, *rows = self._lines()
        body = "".join(row("td", cells) for cells in rows)
        caption = "<br>".join(html.escape(printable(line)) for line in self.caption.splitlines())
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><thead>{row('th', header)}</thead><tbody>{body}</tbody></table><p>{caption}</p></div>"
        )


def printable(text: str) -> str:
    """`text` on one line, with control characters written as escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<!\w)_|_(?!\w)|__", lambda m: "\\" + "\\".join(m[0]), text)


def byte_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if abs(size) < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:,.2f} GiB"


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
