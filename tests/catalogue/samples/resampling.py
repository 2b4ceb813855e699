"""Samplers for resizing and sampling images."""

from __future__ import annotations

from minigrad._base.dtypes import Array, Shape
from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw


def _sides(d: Draw, rank: int) -> Shape:
    return tuple(d.size(1, 3, large=64) for _ in range(rank))


def _images(d: Draw, rank: int) -> Array:
    return d.array((d.size(most=2, large=16), d.size(most=2, large=16), *_sides(d, rank)), "f")


def _interpolate(d: Draw) -> Call:
    rank = d.choice(2, 1, 3)
    return Call(_images(d, rank), _sides(d, rank), mode=("linear", "bilinear", "trilinear")[rank - 1])


def _affine(d: Draw) -> Call:
    batch, rank = d.size(most=2, large=128), d.choice(2, 3)
    return Call(d.array((batch, rank, rank + 1), "f"), (batch, 1, *_sides(d, rank)), d.flag())


def _sample(d: Draw) -> Call:
    x = _images(d, rank := d.choice(2, 3))
    return Call(x, d.array((len(x), *_sides(d, rank), rank), "f", -1.37, 1.29), align_corners=d.flag())


def _transformer(d: Draw) -> Call:
    x = _images(d, 2)
    return Call(x, d.array((len(x), 6), "f", -0.737, 0.829), _sides(d, 2))


SAMPLES: dict[str, Case] = {
    "F.interpolate": _interpolate,
    "F.affine_grid": _affine,
    "F.grid_sample": _sample,
    "F.spatial_transformer": _transformer,
}
