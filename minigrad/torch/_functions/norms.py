"""Norms of vectors and matrices, and distances."""

from __future__ import annotations

from typing import Any

import minigrad as mg
from minigrad._base.dtypes import DIFFERENTIABLE
from minigrad.nn import functional as F
from minigrad.torch._dtypes import real_of
from minigrad.torch._functions.pointwise import minus
from minigrad.torch._functions.table import Native, axes_of, axis_of, define, define_all, integers
from minigrad.torch._promotion import cast, widened


def _inexact(caller: str, x: Native, dtype: Any) -> Native:
    if (x := cast(x, dtype)).dtype not in DIFFERENTIABLE:
        raise RuntimeError(f"{caller}: needs floating-point or complex input, got {x.dtype}; use .float()")
    return x


@define("linalg.vector_norm")
def vector_norm(
    x: Native, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Native:
    x = _inexact("vector_norm", x, dtype)
    axes = axes_of(dim, x.ndim)
    if not x.ndim:
        return vector_norm(x.reshape(1), ord)
    return cast(mg.linalg.vector_norm(x, axis=axes, keepdims=keepdim, ord=ord), real_of(x.dtype))


@define("linalg.matrix_norm")
def matrix_norm(
    A: Native, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False, *, dtype: Any = None
) -> Native:
    x = _inexact("matrix_norm", A, dtype)
    if len(axes := axes_of(dim, x.ndim)) != 2:
        raise ValueError(f"matrix_norm: needs two dims, got {dim} of shape {list(x.shape)}")
    return cast(mg.linalg.norm(widened(x), ord, axes, keepdim), real_of(x.dtype))


@define("linalg.norm")
def linalg_norm(
    A: Native, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Native:
    count = A.ndim if dim is None else len(integers((dim,)))
    if ord is None or (count == 1 and not isinstance(ord, str)):
        return vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype=dtype)
    return matrix_norm(A, ord, dim, keepdim, dtype=dtype)


@define("norm")
def norm(input: Native, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Native:
    if p == "nuc":
        return matrix_norm(input, p, dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


@define("renorm renorm_")
def renorm(input: Native, p: Any, dim: int, maxnorm: float) -> Native:
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise ValueError("renorm: needs at least 2 dimensions, a positive p, and a maxnorm of 0 or more")
    others = [axis for axis in range(input.ndim) if axis != axis_of(dim, input.ndim)]
    norms = vector_norm(input, p, others, True)
    return input * mg.where(norms > maxnorm, maxnorm / (norms + 1e-7), cast(1, norms.dtype))


define_all({
    "dist": lambda input, other, p=2: vector_norm(minus(input, other), p),
    "torch.cdist": F.cdist,
    "torch.pdist": F.pdist,
    "torch.cosine_similarity": lambda x1, x2, dim=1, eps=1e-8: F.cosine_similarity(x1, x2, dim, eps),
})  # fmt: skip
