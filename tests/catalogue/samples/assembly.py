"""Samplers for ops that stack, split, pad and repeat tensors, and that make grids."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return tuple(size if i == axis % len(shape) else n for i, n in enumerate(shape))


def _stacked(axis: int, casts: bool = False) -> Case:
    def sample(d: Draw) -> Call:
        shape = d.shape()
        ragged = len(shape) > max(axis, 1) and d.flag()
        count = d.choice(2, 1, 3)
        parts = [d.array(_resized(shape, axis, d.size()) if ragged else shape) for _ in range(count)]
        return Call(parts, **d.choice({}, {"dtype": np.complex128}, {"casting": "no"}) if casts else {})

    return sample


def _block(d: Draw) -> Call:
    rows, columns = [d.size(large=500), d.size(large=500)], [d.size(large=500), d.size(large=500)]
    form = d.choice("matrix", "batch", "vector", "alone")
    if form == "alone":
        return Call(d.array())
    if form == "vector":
        return Call([d.array((rows[0],)), 2, d.array(())])
    batch = (2,) if form == "batch" else ()
    return Call([[d.array((*batch, m, n)) for n in columns] for m in rows])


def _append(d: Draw) -> Call:
    x = d.array(d.shape(1))
    axis = d.axis(x.ndim, allow_none=True)
    return Call(x, d.array(None if axis is None else _resized(x.shape, axis, d.size())), axis)


def _places(d: Draw, length: int, last: int) -> Any:
    """An `obj` for an axis of `length`, in each of its forms."""
    some = d.rng.integers(-length, last + 1, d.size(large=100) if last >= 0 else 0)
    slices = (slice(1, None, 2), slice(None, None, -1), slice(1))
    return d.choice(some, some.tolist(), last, -1, [0], d.rng.random(length) < 0.5, *slices, length + 1)


def _insert(d: Draw) -> Call:
    x = d.array(kinds="fc")
    axis = d.axis(x.ndim, allow_none=True)
    length = x.size if axis is None else x.shape[axis]
    obj = _places(d, length, length)
    if isinstance(obj, int):
        across = () if axis is None else tuple(np.delete(x.shape, axis))
        shape = d.choice(across, (2, *across), ())
    else:
        listed = np.arange(length)[obj] if isinstance(obj, slice) else np.asarray(obj)
        count = int(listed.sum()) if listed.dtype == bool else listed.size
        shape = d.choice((count,) if axis is None else _resized(x.shape, axis, count), ())
    return Call(x, obj, d.choice(d.array(shape, "fi"), 3), axis)


def _delete(d: Draw) -> Call:
    x = d.array()
    axis = d.axis(x.ndim, allow_none=True)
    length = x.size if axis is None else x.shape[axis]
    return Call(x, _places(d, length, length - 1), axis)


def _cuts(d: Draw) -> Any:
    return d.choice(2, 1, 3, [1], [1, 3, 9], [-1, 1], [], np.array([0, 2]))


def _split(d: Draw) -> Call:
    x = d.array(d.shape(1))
    return Call(x, _cuts(d), d.axis(x.ndim))


def _with_axis(d: Draw) -> Call:
    x = d.array(d.shape(1))
    return Call(x, axis=d.axis(x.ndim))


def _rollaxis(d: Draw) -> Call:
    x = d.array(d.shape(1))
    return Call(x, d.axis(x.ndim), d.integer(-x.ndim, x.ndim + 1))


def _padded(modes: tuple[str, ...], keyword: str = "", options: Any = None) -> Case:
    def sample(d: Draw) -> Call:
        x = d.array()
        each = [(d.choice(2, 0, 1, 9), d.choice(1, 0, 6)) for _ in x.shape]
        widths = d.choice(each or 1, 1, (0, 5), [[2]] * max(x.ndim, 1))
        return Call(x, widths, d.choice(*modes), **{keyword: options(d, x)} if keyword else {})

    return sample


def _fill(d: Draw, x: Array) -> Any:
    if x.dtype.kind in "biu":
        return d.choice(0, (1, 3))
    return d.choice(0, (1.5, -1), *(d.array(shape, "f") for shape in ((), (2,), (x.ndim or 1, 2))))


def _repeat(d: Draw) -> Call:
    x = d.array()
    axis = d.axis(x.ndim, allow_none=True)
    each = d.rng.integers(0, 3, x.size if axis is None else x.shape[axis])
    return Call(x, d.choice(2, each, 0, [3], each.tolist() or 1), axis)


def _roll(d: Draw) -> Call:
    x = d.array(d.shape(1))
    return Call(x, d.choice(1, -7, 0, (1, 2)), d.choice(d.axis(x.ndim, multiple=True), None, (0, 0)))


def _flip(d: Draw) -> Call:
    x = d.array()
    return Call(x, d.axis(x.ndim, multiple=True, allow_none=True))


def _trim_zeros(d: Draw) -> Call:
    # Integers, because a zero is a jump for finite differences.
    x = d.array(d.shape(1), "ib", 0, 2)
    return Call(np.pad(x, d.choice(1, (0, 2))), d.choice("fb", "f", "B"), d.axis(x.ndim, allow_none=True))


def _spaced(low: float, **choices: tuple[Any, ...]) -> Case:
    def sample(d: Draw) -> Call:
        shape = d.choice((), (2,), (3, 1))
        ends = [d.array(part, "fci", low, 3) for part in d.broadcastable(2, shape)]
        ends[0] = d.choice(ends[0], 1, 0.5)
        options = {name: d.choice(*values) for name, values in choices.items()}
        return Call(*ends, d.size(large=10**6), not d.flag(), axis=d.choice(0, -1), **options)

    return sample


def _meshgrid(d: Draw) -> Call:
    lines = [d.array(d.shape(0, 1) if d.flag() else (d.size(),)) for _ in range(d.choice(2, 1, 3))]
    return Call(*lines, copy=not d.flag(), sparse=d.flag(), indexing=d.choice("xy", "ij"))


_DTYPES = (None, None, np.complex128)


SAMPLES: dict[str, Case] = {
    "vstack": _stacked(0, casts=True),
    "hstack": _stacked(1, casts=True),
    "dstack": _stacked(2),
    "column_stack": _stacked(1),
    "block": _block,
    "append": _append,
    "insert": _insert,
    "delete": _delete,
    "unstack": _with_axis,
    "split": _split,
    "array_split": _split,
    "hsplit": lambda d: Call(d.array(), _cuts(d)),
    "vsplit": lambda d: Call(d.array(), _cuts(d)),
    "dsplit": lambda d: Call(d.array(d.shape(3)), _cuts(d)),
    **{f"atleast_{n}d": lambda d: Call(*(d.array() for _ in range(d.choice(1, 2)))) for n in (1, 2, 3)},
    "rollaxis": _rollaxis,
    "pad": _padded(("constant",), "constant_values", _fill),
    "pad:copies": _padded(("reflect", "edge", "symmetric", "wrap")),
    "pad:odd": _padded(("reflect", "symmetric"), "reflect_type", lambda d, x: "odd"),
    "pad:ramp": _padded(("linear_ramp",), "end_values", _fill),
    "pad:statistics": _padded(
        ("mean", "median", "maximum", "minimum"), "stat_length", lambda d, x: d.choice(None, 2, (1, 9))
    ),
    "repeat": _repeat,
    "tile": lambda d: Call(d.array(), d.choice(2, (2, 1), (1, 2, 1, 2), 1, (0, 2), ())),
    "resize": lambda d: Call(d.array(), (d.size(most=7, large=1500), d.size())),
    "roll": _roll,
    "flip": _flip,
    **dict.fromkeys(("fliplr", "flipud"), lambda d: Call(d.array())),
    "rot90": lambda d: Call(d.array(d.shape(2)), d.choice(1, 2, -1, 4), d.choice((0, 1), (-1, 0))),
    "trim_zeros": _trim_zeros,
    "linspace": _spaced(-3, retstep=(False, True), dtype=_DTYPES),
    "logspace": _spaced(-1, base=(10.0, 2, np.array(1.5), np.array([1.5, 2.0])), dtype=_DTYPES),
    "geomspace": _spaced(0.5, dtype=_DTYPES),
    "meshgrid": _meshgrid,
    "indices": lambda d: Call(d.shape(), d.choice(int, np.float32), d.flag()),
}
