"""Hypothesis strategies for tensors, shapes, axes and indices."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DIFFERENTIABLE, DTypeLike, Shape
from minigrad._core.tensor import Tensor
from minigrad.testing._sampling import LAYOUTS, Sampler, laid_out, requested

try:
    import hypothesis as hypothesis
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as hnp
except ImportError as error:
    raise ImportError("minigrad's property tests need Hypothesis: pip install hypothesis") from error

__all__ = ["axes", "broadcastable_shapes", "indices", "shapes", "st", "tensors"]

_LAYOUTS = st.sampled_from(LAYOUTS)
# Hypothesis likes to draw one seed twice, so the tensors of an example share a sampler instead.
_SAMPLERS = st.shared(st.integers(0, 2**16).map(lambda n: Sampler(*requested.get(), n)), key=__name__)


@functools.cache
def _sizes(low: int, high: int) -> st.SearchStrategy[int]:
    """Hypothesis favours the simplest choice. Making that 2 keeps most examples from being trivial."""
    return st.sampled_from(sorted(range(low, high + 1), key=lambda n: (n < 2, abs(n - 2))))


@functools.cache
def _sides(rank: int, low: int, high: int) -> st.SearchStrategy[Shape]:
    return st.tuples(*[_sizes(low, high)] * rank)


@functools.cache
def shapes(
    min_dims: int = 0, max_dims: int = 3, min_side: int = 0, max_side: int = 4
) -> st.SearchStrategy[Shape]:
    """Shapes, by default with 0-d and empty ones among them."""
    return _sizes(min_dims, max_dims).flatmap(lambda rank: _sides(rank, min_side, max_side))


@st.composite
def _shrunken(draw: st.DrawFn, shape: Shape) -> Shape:
    kept = shape[draw(st.sampled_from([0, *range(len(shape) + 1)])) :]
    return tuple(draw(st.sampled_from([n, n, 1])) for n in kept)


def broadcastable_shapes(
    count: int = 2, shape: Shape | st.SearchStrategy[Shape] | None = None
) -> st.SearchStrategy[tuple[Shape, ...]]:
    """Tuples of `count` shapes that broadcast with each other, and to `shape`."""
    whole = shapes() if shape is None else _strategy(shape)
    return whole.flatmap(lambda drawn: st.tuples(*[_shrunken(drawn)] * count))


def axes(ndim: int, *, multiple: bool = True, allow_none: bool = True) -> st.SearchStrategy[Any]:
    """Values for `axis` on `ndim` dimensions: integers of either sign, tuples if `multiple`, and None."""
    choices: list[st.SearchStrategy[Any]] = [st.integers(-ndim, ndim - 1)] if ndim else []
    if allow_none:
        choices.append(st.none())
    if multiple:
        choices.append(hnp.valid_tuple_axes(ndim) if ndim else st.just(()))
    if not choices:
        raise ValueError("axes: a 0-d tensor has no axis; allow None or tuples")
    return st.one_of(choices)


@st.composite
def indices(draw: st.DrawFn, shape: Shape, *, advanced: bool = True) -> Any:
    """Valid indices for `shape`: integers, slices, None and `...`, and if `advanced` also masks and integer
    arrays, which may repeat."""
    kind = draw(st.sampled_from(["basic", "arrays", "mask"] if advanced else ["basic"]))
    if kind == "mask":
        start = draw(st.integers(0, len(shape)))
        covered = shape[start : draw(st.integers(start, len(shape)))] or shape[start:]
        return (*[slice(None)] * start, draw(hnp.arrays(bool, covered, fill=st.nothing())))
    if kind == "basic" or 0 in shape:
        return draw(hnp.basic_indices(shape, allow_newaxis=True))
    common, items = draw(shapes(1, 2, 1, 3)), []
    for size in shape[: draw(st.integers(min(1, len(shape)), len(shape)))]:
        position = st.integers(-size, size - 1)
        array = hnp.arrays(np.int64, _shrunken(common), elements=position, fill=st.nothing())
        items.append(draw(st.one_of(array, st.slices(size), position)))
    if draw(st.booleans()):
        items.insert(draw(st.integers(0, len(items))), None)
    return tuple(items)


def _strategy(value: Any) -> st.SearchStrategy[Any]:
    return value if isinstance(value, st.SearchStrategy) else st.just(value)


@st.composite
def tensors(
    draw: st.DrawFn,
    shape: Sequence[int] | st.SearchStrategy[Shape] | None = None,
    dtype: DTypeLike | None = None,
    *,
    min_value: float | None = None,
    max_value: float | None = None,
    elements: st.SearchStrategy[Any] | None = None,
    device: DeviceLike = None,
    requires_grad: bool = True,
    contiguous: bool = False,
) -> Tensor:
    """Tensors in assorted memory layouts. `shape` and `dtype` may be strategies.

    Values are uniform between the bounds, or -2 and 2, and float64 by default. `check_function` also mixes in
    zeros, ties and extremes, within any bound that is given, and tries float32 unless there is a `dtype`.
    Pass `elements` to have Hypothesis choose the values instead. Float and complex tensors require gradients.
    """
    if min_value is not None and max_value is not None and not min_value <= max_value:
        raise ValueError(f"tensors: min_value must not exceed max_value, got {min_value} and {max_value}")
    kind, _ = requested.get()
    usual = shapes() if kind == "ordinary" else shapes(1, 2, 2)  # room for special values beside plain ones
    size, dtype = tuple(draw(usual if shape is None else _strategy(shape))), draw(_strategy(dtype))
    if elements is None:
        values = draw(_SAMPLERS).array(size, dtype, min_value, max_value)
    else:
        values = draw(hnp.arrays(np.float64 if dtype is None else dtype, size, elements=elements))
    tensor = laid_out(values, "contiguous" if contiguous else draw(_LAYOUTS), device)
    return tensor.requires_grad_(requires_grad and tensor.dtype in DIFFERENTIABLE)
