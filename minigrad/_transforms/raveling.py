"""A tree of parameters as one vector, which is what SciPy's optimizers and solvers take."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from minigrad import _ops
from minigrad._base.dtypes import COMPLEXES
from minigrad._base.trees import Tree
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad.autograd._calls import variables_of


def ravel_pytree(pytree: Tree) -> tuple[Tensor, Callable[[ArrayLike], Tree]]:
    """`(vector, unravel)`: the leaves end to end, and a function that gives such a vector the tree's form.

    If all the leaves have one dtype, `unravel` keeps its argument's. Otherwise each leaf gets its own back.
    """
    values, structure = variables_of(pytree)
    parts = as_tensors("ravel_pytree", *values)
    vector = _ops.concatenate(parts, axis=None) if parts else _ops.zeros(0)
    forms = [(x.shape, x.dtype) for x in parts]
    bounds = list(itertools.accumulate((x.size for x in parts), initial=0))
    mixed, device = len({dtype for _, dtype in forms}) > 1, vector.device

    def unravel(flat: ArrayLike) -> Tree:
        x = as_tensor(flat, "unravel", device)
        if x.shape != (bounds[-1],):
            raise ValueError(f"unravel: the vector must have shape ({bounds[-1]},), got {describe(x)}")
        x = x if isinstance(flat, Tensor) else x.to(device)
        leaves = []
        for (start, stop), (shape, dtype) in zip(itertools.pairwise(bounds), forms, strict=True):
            part = x[start:stop].reshape(shape)
            # A copy, since optimizers write to the vector that they pass.
            leaves.append((part if dtype in COMPLEXES else part.real).astype(dtype) if mixed else part.copy())
        return structure.unflatten(leaves)

    return vector, unravel
