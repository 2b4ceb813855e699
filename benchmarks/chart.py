"""Draw the training ratios of `models.py --json` as an SVG: `python chart.py < models.json > models.svg`."""

from __future__ import annotations

import json
import math
import sys
from html import escape

LEFT, ROW, WIDTH = 130, 26, 640
GREY = "#808890"  # readable on light and dark pages


def draw(ratios: dict[str, float]) -> str:
    unit, bottom = (WIDTH - LEFT - 50) / math.ceil(max(1, *ratios.values())), ROW * len(ratios) + 8
    parts = []
    for row, (name, ratio) in enumerate(ratios.items()):
        top, colour = 8 + row * ROW, "#2f7ed8" if ratio >= 1 else "#d8622f"
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{ratio * unit:.0f}" height="{ROW - 8}" fill="{colour}"/>',
            f'<text x="{LEFT + ratio * unit + 6:.0f}" y="{top + 14}">{ratio:.2f}x</text>',
        ]
    parts += [
        f'<path d="M{LEFT + unit:.0f} 2V{bottom}" stroke="{GREY}" stroke-width="2" stroke-dasharray="4 3"/>',
        f'<text x="{LEFT + unit:.0f}" y="{bottom + 16}" text-anchor="middle">PyTorch eager</text>',
    ]
    style = f'width="{WIDTH}" height="{bottom + 24}" font-family="sans-serif" font-size="14" fill="{GREY}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>"])


if __name__ == "__main__":
    report = json.load(sys.stdin)["training"]
    models = {name: model["ratio"] for name, model in report["models"].items()}
    print(draw(models | {"geometric mean": report["geometric_mean"]}))
