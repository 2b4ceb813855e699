"""One row for every public op: how to draw its arguments, what it must equal, and what it must refuse.

Each sampler in `samples/` makes a row that must equal NumPy. A family's module here lists in `ROWS` the ops
that have more: another reference, bad inputs or, for most layers, the sampler itself.
"""

from __future__ import annotations

import importlib
import pkgutil

from tests.catalogue.row import Row
from tests.catalogue.samples import SAMPLES


def listed_rows() -> list[Row]:
    modules = (info.name for info in pkgutil.iter_modules(__path__))
    families = [
        name for name in modules if name not in ("row", "drawing", "samples") and not name.startswith("test_")
    ]
    return [row for name in families for row in importlib.import_module(f"{__name__}.{name}").ROWS]


def rows() -> list[Row]:
    sampled = [Row(name.replace("F.", "nn.functional.")) for name in SAMPLES]
    return list({row.name: row for row in sampled + listed_rows()}.values())
