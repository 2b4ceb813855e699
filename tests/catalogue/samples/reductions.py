"""Samplers for reductions and running totals."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw


def _reduction(kinds: str, **extras: tuple[Any, ...]) -> Case:
    """A sampler that may also pass one of the values of each of `extras`, and a `where` mask."""

    def sample(d: Draw) -> Call:
        x = d.array(kinds=kinds)
        options = {name: d.choice(*values) for name, values in extras.items() if d.choice(False, False, True)}
        if d.choice(False, False, True):
            options["where"] = d.array(d.broadcastable(1, x.shape)[0], "b")
        return Call(x, axis=d.axis(x.ndim, multiple=True, allow_none=True), keepdims=d.flag(), **options)

    return sample


def _along_axis(kinds: str, keepdims: bool = False) -> Case:
    def sample(d: Draw) -> Call:
        x = d.array(kinds=kinds)
        return Call(x, axis=d.axis(x.ndim, allow_none=True), **({"keepdims": d.flag()} if keepdims else {}))

    return sample


SAMPLES: dict[str, Case] = {
    "sum": _reduction("fcib", initial=(2,), dtype=(np.complex128,)),
    "prod": _reduction("fcib", initial=(2,), dtype=(np.complex128,)),
    "mean": _reduction("fcib", dtype=(np.complex128,)),
    "var": _reduction("fcib", ddof=(1, 0.5)),
    "std": _reduction("fcib", correction=(1, 0.5)),
    "max": _reduction("fib", initial=(1,)),
    "min": _reduction("fib", initial=(1,)),
    "all": _reduction("bfi"),
    "any": _reduction("bfi"),
    "argmax": _along_axis("fib", keepdims=True),
    "argmin": _along_axis("fib", keepdims=True),
    "cumsum": _along_axis("fcib"),
    "cumprod": _along_axis("fcib"),
}
