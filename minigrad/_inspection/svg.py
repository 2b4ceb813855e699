"""Rows as a picture: one column of cards, leaves on the left, and longer edges in lanes on the right.

Everything is `currentColor` or translucent, so the picture suits a light page and a dark one.
"""

from __future__ import annotations

import html
import itertools
import unicodedata
from collections.abc import Sequence

from minigrad._base.tables import printable
from minigrad._inspection.outline import Row

# In pixels. The font is monospaced, so that widths can be known without measuring.
_LETTER, _SMALL_LETTER, _CARD, _BETWEEN, _TITLE, _PAD = 7.3, 6.1, 24, 12, 20, 8
_MOST_LETTERS, _WIDEST_GUTTER = 36, 160
_COLOURS = {"op": "#e08a1e", "module": "#3b82d6", "leaf": "#2ea05a", "gap": "#888888"}


def render(rows: Sequence[Row], background: str = "none") -> str:
    lanes = _lanes(rows)
    lane_count = max((lane + 1 for lane, _ in lanes.values()), default=0)
    spacing = min(12, _WIDEST_GUTTER / (lane_count or 1))
    margin = _PAD * max(len(row.groups) for row in rows) + 2
    labels = [_leaf_labels(row) for row in rows]
    left = margin + max((_width(text) * _SMALL_LETTER + 24 for texts in labels for text in texts), default=0)
    right = left + 36 + _LETTER * max(_width(r.name) + _width(r.detail) + _width(r.result) + 1 for r in rows)
    titles = [_width(title) * _SMALL_LETTER + margin + _PAD for row in rows for _, title in row.groups]
    right = max([right, *titles])
    width = right + (lane_count and lane_count * spacing + 12) + margin
    tops, height, parts = _stack(rows, width)

    middle = (left + right) / 2
    for position, (row, top) in enumerate(zip(rows, tops, strict=True)):
        if position - 1 in row.sources:
            parts.append(_line(f"M{middle:.0f} {tops[position - 1] + _CARD}V{top - 4}"))
            parts.append(_head(f"M{middle:.0f} {top}l-4 -6h8z"))
        parts += _card(row, labels[position], left, right, top)
    for source, (lane, readers) in lanes.items():
        reach, start = 12 + (lane + 1) * spacing, tops[source] + _CARD - 6
        for reader in readers:
            end = tops[reader] + 7
            down = f"h{reach - 6:.0f}q6 0 6 6V{end - 6}q0 6 -6 6H{right + 4:.0f}"
            parts += [_line(f"M{right:.0f} {start}{down}"), _head(f"M{right:.0f} {end}l6 -4v8z")]
    width += 4
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width:.0f}" height="{height}" '
        f'viewBox="0 0 {width:.0f} {height}" font-family="Menlo,Consolas,DejaVu Sans Mono,monospace" '
        f'font-size="12" fill="currentColor" style="max-width:100%;height:auto">'
        f'<rect width="100%" height="100%" fill="{background}"/>{"".join(parts)}</svg>'
    )


def _stack(rows: Sequence[Row], width: float) -> tuple[list[int], int, list[str]]:
    """Each row's top, the whole height, and the boxes of the groups."""
    tops, boxes, y = [], [], 2 - _BETWEEN
    opened: list[tuple[tuple[int, str], int]] = []
    for groups in (*(row.groups for row in rows), ()):
        shared = sum(a == b for (a, _), b in zip(opened, groups, strict=False))
        while len(opened) > shared:
            (_, title), top = opened.pop()
            x, y = 2 + _PAD * len(opened), y + _PAD
            boxes.append(
                f'<rect x="{x}" y="{top}" width="{width - 2 * x + 4:.0f}" height="{y - top}" rx="7" '
                'fill="#888888" fill-opacity=".06" stroke="#888888" stroke-opacity=".5"/>'
                f'<text x="{x + _PAD}" y="{top + 14}" font-size="10" font-weight="bold" opacity=".8">'
                f"{_text(title)}</text>"
            )
        y += _BETWEEN
        for group in groups[shared:]:
            opened.append((group, y))
            y += _TITLE
        tops.append(y)
        y += _CARD
    return tops[:-1], tops[-1] - _BETWEEN + 2, boxes


def _lanes(rows: Sequence[Row]) -> dict[int, tuple[int, list[int]]]:
    """For each row that is read from further down than the next: a lane, and those readers."""
    readers: dict[int, list[int]] = {}
    for position, row in enumerate(rows):
        for source in row.sources:
            if source != position - 1:
                readers.setdefault(source, []).append(position)
    lanes: dict[int, tuple[int, list[int]]] = {}
    taken: dict[int, list[tuple[int, int]]] = {}
    # Short edges go innermost, where they cross the fewest others.
    for start in sorted(readers, key=lambda start: readers[start][-1] - start):
        end = readers[start][-1]
        lane = next(i for i in itertools.count() if all(b <= start or end <= a for a, b in taken.get(i, ())))
        taken.setdefault(lane, []).append((start, end))
        lanes[start] = lane, readers[start]
    return lanes


def _card(row: Row, labels: list[str], left: float, right: float, top: int) -> list[str]:
    colour, baseline = _COLOURS[row.kind], top + 16
    whole = [" ".join(filter(None, (row.name, row.detail, row.result))), *row.leaves]
    dashes = ' stroke-dasharray="4 3"' * (row.kind == "gap")
    parts = [
        f"<g><title>{chr(10).join(html.escape(printable(line)) for line in whole)}</title>",
        f'<rect x="{left:.0f}" y="{top}" width="{right - left:.0f}" height="{_CARD}" rx="5" fill="{colour}" '
        f'fill-opacity=".16" stroke="{colour}"{dashes}/>',
        f'<text x="{left + 9:.0f}" y="{baseline}"><tspan font-weight="bold">{_text(row.name)}</tspan>'
        f'<tspan dx="8" fill-opacity=".75">{_text(row.detail)}</tspan></text>',
        f'<text x="{right - 9:.0f}" y="{baseline}" text-anchor="end">{_text(row.result)}</text>',
    ]
    for line, label in enumerate(labels):
        y = baseline - 1 + 11 * line - 5 * (len(labels) - 1)
        parts.append(
            f'<text x="{left - 18:.0f}" y="{y}" text-anchor="end" font-size="10" opacity=".8">'
            f"{_text(label)}</text>"
        )
    if labels:
        parts.append(f'<path d="M{left:.0f} {top + 12}l-6 -4v3h-7v2h7v3z" fill="{_COLOURS["leaf"]}"/>')
    return [*parts, "</g>"]


def _leaf_labels(row: Row) -> list[str]:
    return row.leaves if len(row.leaves) <= 2 else [row.leaves[0], f"and {len(row.leaves) - 1:,} more"]


def _line(path: str) -> str:
    return f'<path d="{path}" fill="none" stroke="#888888" stroke-width="1.3"/>'


def _head(path: str) -> str:
    return f'<path d="{path}" fill="#888888"/>'


def _fitted(text: str) -> str:
    text = printable(text)
    half = _MOST_LETTERS // 2
    return text if len(text) <= _MOST_LETTERS else f"{text[: half - 1]}…{text[-half:]}"


def _text(text: str) -> str:
    return html.escape(_fitted(text))


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in _fitted(text))
