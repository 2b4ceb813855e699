"""One row for every public op: how to draw its arguments, what it must equal, and what it must refuse.

Each sampler in `minigrad/opperf/_samples/` makes a row that must equal NumPy. A family's module here lists in
`ROWS` the ops that have more: another reference, bad inputs or, for a layer that opperf times on fixed cases,
the sampler itself.
"""

from __future__ import annotations

import importlib
import pkgutil

from minigrad.opperf._samples import SAMPLES
from tests.catalogue.row import Row


def listed_rows() -> list[Row]:
    modules = (info.name for info in pkgutil.iter_modules(__path__))
    families = [name for name in modules if name not in ("row", "drawing") and not name.startswith("test_")]
    return [row for name in families for row in importlib.import_module(f"{__name__}.{name}").ROWS]


def rows() -> list[Row]:
    sampled = [Row(name.replace("F.", "nn.functional.")) for name in SAMPLES]
    return list({row.name: row for row in sampled + listed_rows()}.values())
