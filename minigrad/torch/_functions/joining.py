"""Joining tensors, cutting them up, and building matrices and grids of them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.torch._functions.table import Native, along, axis_of, define, define_all, integers
from minigrad.torch._promotion import cast, promote_all


def _listed(tensors: Any) -> Any:
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"expected a list or a tuple of Tensors, got {type(tensors).__name__}")
    return promote_all(tensors)


@define("torch.cat torch.concat torch.concatenate")
def cat(tensors: Any, dim: int = 0) -> Native:
    parts = _listed(tensors)
    parts = [x for x in parts if x.shape != (0,)] or parts  # an empty vector joins anything
    return mg.concatenate(parts, axis_of(dim, parts[0].ndim) if parts[0].shape != (0,) else 0)


def _pieces(input: Native, axis: int, bounds: Any) -> tuple[Native, ...]:
    return tuple([along(input, axis, slice(start, stop)) for start, stop in itertools.pairwise(bounds)])


def _axis_to_cut(caller: str, input: Native, dim: int) -> tuple[int, int]:
    if not input.ndim:
        raise ValueError(f"{caller}: needs a tensor with at least one dimension")
    return (axis := axis_of(dim, input.ndim)), input.shape[axis]


@define("torch.split")
def split(tensor: Native, split_size_or_sections: Any, dim: int = 0) -> tuple[Native, ...]:
    axis, size = _axis_to_cut("split", tensor, dim)
    if isinstance(split_size_or_sections, list | tuple):
        sizes = integers((split_size_or_sections,))
        if sum(sizes) != size or min(sizes, default=0) < 0:
            raise ValueError(f"split: the sizes must add up to {size}, that of dim {dim}, got {list(sizes)}")
        return _pieces(tensor, axis, (0, *itertools.accumulate(sizes)))
    if (step := operator.index(split_size_or_sections)) < bool(size):
        raise ValueError(f"split: the size of a piece must be positive, got {step}")
    return _pieces(tensor, axis, (*range(0, size or 1, step or 1), size))


@define("chunk")
def chunk(input: Native, chunks: int, dim: int = 0) -> tuple[Native, ...]:
    _, size = _axis_to_cut("chunk", input, dim)
    if chunks <= 0:
        raise ValueError(f"chunk: the number of chunks must be positive, got {chunks}")
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@define("tensor_split")
def tensor_split(
    input: Native, indices_or_sections: Any = None, dim: int = 0, *, sections: Any = None, indices: Any = None
) -> tuple[Native, ...]:
    cuts = next(each for each in (indices_or_sections, sections, indices, 0) if each is not None)
    axis, _ = _axis_to_cut("tensor_split", input, dim)
    return tuple(mg.array_split(input, cuts.tolist() if isinstance(cuts, mg.Tensor) else cuts, axis))


@define("unbind")
def unbind(input: Native, dim: int = 0) -> tuple[Native, ...]:
    axis, size = _axis_to_cut("unbind", input, dim)
    return tuple([along(input, axis, i) for i in range(size)])


@define("diag_embed")
def diag_embed(input: Native, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Native:
    steps, side = np.arange(input.shape[-1]), input.shape[-1] + abs(offset)
    result = mg.zeros_like(input, shape=(*input.shape[:-1], side, side), order="C")
    result[..., steps + max(-offset, 0), steps + max(offset, 0)] = input
    return mg.moveaxis(result, (-2, -1), (dim1, dim2))


@define("torch.block_diag")
def block_diag(*tensors: Native) -> Native:
    blocks = [mg.atleast_2d(x) for x in promote_all(tensors)]
    if any(x.ndim > 2 for x in blocks):
        raise ValueError("block_diag: the tensors must have at most 2 dimensions")
    ends = list(itertools.accumulate(x.shape[1] for x in blocks))
    margins = [((0, 0), (end - x.shape[1], ends[-1] - end)) for x, end in zip(blocks, ends, strict=True)]
    return mg.concatenate(list(map(mg.pad, blocks, margins)))


@define("torch.meshgrid")
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Native, ...]:
    vectors = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    if len({x.dtype for x in vectors}) != 1 or any(x.ndim > 1 for x in vectors):
        raise ValueError("meshgrid: needs vectors of one dtype")
    return tuple(mg.meshgrid(*vectors, copy=False, indexing=indexing or "ij"))


@define("torch.cartesian_prod")
def cartesian_prod(*tensors: Native) -> Native:
    return mg.stack([x.ravel() for x in meshgrid(*tensors)], 1) if len(tensors) > 1 else tensors[0]


@define("torch.combinations")
def combinations(input: Native, r: int = 2, with_replacement: bool = False) -> Native:
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    rows = list(choose(range(len(input)), r))
    return input[np.array(rows, np.intp).reshape(len(rows), r)] if r else input[:0].copy()


@define("torch.constant_pad_nd")
def constant_pad_nd(input: Native, pad: Any, value: Any = 0) -> Native:
    pairs = [(0, 0)] * (input.ndim - len(pad) // 2) + list(zip(pad[-2::-2], pad[::-2], strict=True))
    kept = tuple(slice(max(-a, 0), n + min(b, 0)) for (a, b), n in zip(pairs, input.shape, strict=True))
    widths = [(max(a, 0), max(b, 0)) for a, b in pairs]
    return mg.pad(input[kept], widths, constant_values=cast(value, input.dtype)) if pairs else input.copy()


def _triangle(function: Callable[..., Native]) -> Callable[..., Native]:
    def call(input: Native, diagonal: int = 0) -> Native:
        if input.ndim < 2:
            raise ValueError(f"{function.__name__}: needs at least 2 dimensions, got {input.ndim}")
        return function(input, diagonal)

    return call


define_all({
    "torch.stack": lambda tensors, dim=0: mg.stack(_listed(tensors), dim),
    "torch.hstack": lambda tensors: mg.hstack(_listed(tensors)),
    "torch.vstack torch.row_stack": lambda tensors: mg.vstack(_listed(tensors)),
    "torch.dstack": lambda tensors: mg.dstack(_listed(tensors)),
    "torch.column_stack": lambda tensors: mg.column_stack(_listed(tensors)),
    "Tensor.split": lambda input, split_size, dim=0: split(input, split_size, dim),
    "split_with_sizes": lambda input, split_sizes, dim=0: split(input, list(split_sizes), dim),
    "hsplit": lambda input, indices_or_sections: tuple(mg.hsplit(input, indices_or_sections)),
    "vsplit": lambda input, indices_or_sections: tuple(mg.vsplit(input, indices_or_sections)),
    "dsplit": lambda input, indices_or_sections: tuple(mg.dsplit(input, indices_or_sections)),
    "diag": lambda input, diagonal=0: mg.diag(input, diagonal).copy(),
    "diagflat": lambda input, offset=0: mg.diagflat(input, offset),
    "tril tril_": _triangle(mg.tril),
    "triu triu_": _triangle(mg.triu),
})  # fmt: skip
