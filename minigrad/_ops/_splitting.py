"""Cutting a tensor into views. Backward through n pieces takes time in proportion to n."""

from __future__ import annotations

import itertools
import operator

from numpy.lib.array_utils import normalize_axis_index

from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._positions import at, on_host

__all__ = ["array_split", "dsplit", "hsplit", "split", "unstack", "vsplit"]


def _even_cuts(caller: str, length: int, sections: float, equal: bool) -> list[int]:
    if sections < 1 or sections != int(sections):
        raise ValueError(f"{caller}: the number of sections must be a whole number above 0, got {sections}")
    size, longer = divmod(length, int(sections))
    if equal and longer:
        raise ValueError(
            f"{caller}: an axis of size {length} has no equal division into {sections} sections; "
            "array_split allows unequal ones"
        )
    return [i * size + min(i, longer) for i in range(1, int(sections))]


def _split(caller: str, ary: ArrayLike, where: ArrayLike, axis: int, equal: bool = True) -> list[Tensor]:
    x = as_tensor(ary, caller)
    axis = normalize_axis_index(axis, x.ndim, caller)
    cuts = where if type(where) is int else on_host(caller, where).tolist()
    if not isinstance(cuts, list):
        cuts = _even_cuts(caller, x.shape[axis], cuts, equal)
    return [x[at(axis, slice(*ends))] for ends in itertools.pairwise([0, *map(operator.index, cuts), None])]


def _with_dimensions(caller: str, ary: ArrayLike, least: int) -> Tensor:
    x = as_tensor(ary, caller)
    if x.ndim < least:
        raise ValueError(f"{caller}: needs {least} or more dimensions, got shape {x.shape}")
    return x


def split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Tensor]:
    """Views of a number of equal sections along `axis`, or of the pieces between some indices."""
    return _split("split", ary, indices_or_sections, axis)


def array_split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Tensor]:
    """`split`, where the first sections may be longer by one."""
    return _split("array_split", ary, indices_or_sections, axis, equal=False)


def vsplit(ary: ArrayLike, indices_or_sections: ArrayLike) -> list[Tensor]:
    """`split` into groups of rows."""
    return _split("vsplit", _with_dimensions("vsplit", ary, 2), indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: ArrayLike) -> list[Tensor]:
    """`split` into groups of columns, or along the only axis."""
    x = _with_dimensions("hsplit", ary, 1)
    return _split("hsplit", x, indices_or_sections, 1 if x.ndim > 1 else 0)


def dsplit(ary: ArrayLike, indices_or_sections: ArrayLike) -> list[Tensor]:
    """`split` along the third axis."""
    return _split("dsplit", _with_dimensions("dsplit", ary, 3), indices_or_sections, 2)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along `axis`, which `stack` would put together again."""
    whole = _with_dimensions("unstack", x, 1)
    axis = normalize_axis_index(axis, whole.ndim, "unstack")
    return tuple(whole[at(axis, i)] for i in range(whole.shape[axis]))
