"""Samplers for what ufuncs take beyond their operands: `out`, `where`, `dtype`, and their methods."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from minigrad._base.dtypes import Array
from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw

_KINDS = {"add": "fcib", "multiply": "fci", "subtract": "fci", "logical_xor": "bf"}


def _values(d: Draw, name: str, min_dims: int = 1) -> Array:
    return d.array(d.shape(min_dims), _KINDS.get(name, "f"), 0.5, 1.5)


def _reduce(d: Draw, name: str) -> Call:
    x = _values(d, name, 0)
    mask = d.array(x.shape, "b")
    options = d.choice({}, {}, {"initial": 1}, {"initial": 1, "where": mask}, {"where": mask})
    return Call(x, d.axis(x.ndim, multiple=True, allow_none=True), keepdims=d.flag(), **options)


def _accumulate(d: Draw, name: str) -> Call:
    x = _values(d, name)
    return Call(x, d.axis(x.ndim))


def _reduceat(d: Draw, name: str) -> Call:
    x = _values(d, name)
    return Call(x, [d.integer(0, 2) for _ in range(d.choice(3, 1))], d.axis(x.ndim))


def _outer(d: Draw, name: str) -> Call:
    return Call(*(d.array(d.choice((d.size(),), (), (2, d.size())), _KINDS.get(name, "f")) for _ in range(2)))


def _at(d: Draw, name: str) -> Call:
    x = d.array(d.shape(1), "f")
    index = d.index(x.shape)
    return Call(x, index, d.array(d.broadcastable(1, x[index].shape)[0], "f"))


def _into(d: Draw) -> Call:
    out = d.array(kinds="fc")
    first, second, mask = d.broadcastable(3, out.shape)
    options = d.choice({}, {"where": d.array(mask, "b")}, {"dtype": np.complex128})
    return Call(out, d.array(first), d.array(second, low=0.5), **options)


def _method(method: str, sample: Callable[..., Call], ufuncs: str) -> dict[str, Case]:
    return {f"{name}.{method}": partial(sample, name=name) for name in ufuncs.split()}


SAMPLES: dict[str, Case] = {
    **_method("reduce", _reduce, "add minimum logaddexp subtract logical_xor"),
    **_method("accumulate", _accumulate, "multiply maximum subtract"),
    **_method("reduceat", _reduceat, "add hypot"),
    **_method("at", _at, "add multiply maximum"),
    **_method("outer", _outer, "subtract"),
    "divide:out": _into,
}
