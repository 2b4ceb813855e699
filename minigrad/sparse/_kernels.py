"""The sparse kernels. Each takes its op's public arguments, and returns None to decline.

Most give the op's own definition another forward pass, so its gradient rules still apply.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import activate, is_array, move, namespace, to_host
from minigrad._base.dtypes import DIFFERENTIABLE, Array, DTypeLike, accumulator
from minigrad._base.sparse_formats import CSR, SparseArray
from minigrad._core.accumulate import Key, Outer, Selected, add_at, select
from minigrad._core.op import Op, op
from minigrad._core.operands import SCALARS, as_tensor, common_device
from minigrad._core.sparse_fallback import dense_array, is_sparse, report
from minigrad._core.sparse_views import linked_view
from minigrad._core.tape import Deferred, Saved
from minigrad._core.tensor import ArrayLike, Tensor, raw
from minigrad._core.watching import watched
from minigrad._ops._arithmetic import multiply
from minigrad._ops._indexing import _getitem
from minigrad._ops._reductions import _sum, as_axes, reduced_shape
from minigrad._ops._shape import _transpose


def _run(definition: Op, forward: Callable[..., Array], *inputs: Any, **options: Any) -> Tensor:
    """`definition`, computed by `forward`, in sight of autocast, tracing and profiling."""
    (result,) = watched("on_op", functools.partial(_execute, forward))(definition, inputs, options)
    return result  # type: ignore[no-any-return]


def _execute(
    forward: Callable[..., Array], definition: Op, inputs: Sequence[Any], options: dict[str, Any]
) -> tuple[Tensor]:
    """The op's rules are dense, so what they read falls back."""
    with activate(common_device(definition.name, inputs)):
        (result,) = definition.execute(inputs, list(map(raw, inputs)), options, forward)
    node = result._node
    saved = node.saved if node is not None and isinstance(node.saved, dict) else {}
    if node is not None and any(isinstance(value, SparseArray) for value in saved.values()):
        node.saved = Deferred(functools.partial(_densified, f"the gradient of {definition.name}", saved))
    return (result,)


def _densified(caller: str, saved: Saved) -> Saved:
    dense = {k: dense_array(caller, v) for k, v in saved.items() if isinstance(v, SparseArray)}
    report(caller, list(saved.values()))
    saved.update(dense)  # in place, so that it stays protected from writes
    return saved


def _keeps_zero(function: Callable[..., Array], operands: tuple[Any, ...]) -> bool:
    zeros = [x if isinstance(x, SCALARS) else np.zeros(1, x.dtype) for x in operands]
    try:
        with np.errstate(all="ignore"):
            return bool(function(*zeros) == 0)
    except (TypeError, ValueError):
        return False  # the dense op explains it


def elementwise(definition: Op, *operands: Any) -> Tensor | None:
    """Any elementwise op that maps the zeros which are not stored to zero."""
    operands = tuple(
        x if isinstance(x, (Tensor, *SCALARS)) else as_tensor(x, definition.name) for x in operands
    )
    common_device(definition.name, operands)
    function, sparse = getattr(definition, "compute", definition.forward), list(filter(is_sparse, operands))
    first, others = sparse[0], [x for x in operands if isinstance(x, Tensor) and not is_sparse(x)]
    if len(sparse) == 2:
        alike = (first.stype, first.shape) == (sparse[1].stype, sparse[1].shape)
        if not alike or not _keeps_zero(function, operands):
            return None
        return _run(definition, lambda a, b: a.combine(b, function), *operands)
    if others and not _scales(definition, first, others[0]):
        return None
    if not others and not _keeps_zero(function, operands):
        return None

    def at_stored(x: Any) -> Any:
        if is_array(x):
            return x if x.ndim == 0 else np.broadcast_to(x, first.shape)[first._array.index()]
        return getattr(x, "values", x)

    return _run(definition, lambda *xs: first._array.with_values(function(*map(at_stored, xs))), *operands)


def _scales(definition: Op, sparse: Tensor, dense: Tensor) -> bool:
    """Whether this is a product that keeps the sparse operand's shape and zeros: 0 * inf is NaN."""
    trailing = zip(reversed(dense.shape), reversed(sparse.shape), strict=False)
    fits = dense.ndim <= sparse.ndim and all(n in (1, m) for n, m in trailing)
    return definition is multiply and fits and bool(np.isfinite(dense).all())


def sum(
    a: Tensor,
    axis: Any = None,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: bool = False,
    *rest: Any,
    **more: Any,
) -> Tensor | None:
    if not is_sparse(a) or out is not None or dtype is not None or rest or more:
        return None
    axes = as_axes("sum", axis, a.ndim)

    def forward(x: SparseArray, **_: Any) -> Array:
        values = widen(x.values)
        if isinstance(x, CSR):
            kept = [part for i, part in enumerate(x.index()) if i not in axes]
            partial = values.sum(axis=() if kept else None)
        else:
            kept, partial = [] if 0 in axes else [x.indices], values.sum(axis=axes)
        if kept:
            total = namespace(values).zeros(reduced_shape(x.shape, axes, False), partial.dtype)
            add_at(total, Key(tuple(kept), repeats=isinstance(x, CSR)), partial)
            partial = total
        result = partial.reshape(reduced_shape(x.shape, axes, keepdims))
        return cast(result, x.dtype) if x.dtype in DIFFERENTIABLE else result

    return _run(_sum, forward, a, axis=axes, dtype=None, keepdims=keepdims) if axes else None


def getitem(x: Tensor, index: Any) -> Tensor | None:
    """Rows, by an integer, a slice, or a vector of integers or booleans."""
    if not is_sparse(x) or isinstance(index, tuple | bool) or index is None or index is ...:
        return None
    if isinstance(index, slice):
        rows = np.arange(*index.indices(len(x)))
    else:
        rows = np.array(to_host(raw(index)))
        if rows.dtype == bool and rows.shape == x.shape[:1]:
            (rows,) = rows.nonzero()
        if rows.ndim > 1 or rows.dtype.kind not in "iu":
            return None
    rows = rows.astype(np.int64)
    if (bad := (rows < -len(x)) | (rows >= len(x))).any():
        raise IndexError(f"index {rows[bad].flat[0]} is out of bounds for axis 0 with size {len(x)}")
    wanted = move(rows.reshape(-1) % max(len(x), 1), x.device)
    one = rows.ndim == 0
    key = Key((int(rows),), False) if one else Key((wanted,), True)

    def forward(a: SparseArray, key: Key) -> Array:
        return a.rows(wanted).to_dense()[0].copy() if one else a.rows(wanted)

    def take(source: Tensor) -> Tensor:
        return _run(_getitem, forward, source, key=key)

    def merge(source: Tensor, view: Tensor) -> Tensor:
        return _with_rows.apply(source, (view[None] if one else view).tostype(source.stype), places=wanted)

    is_view = isinstance(index, slice) or (isinstance(index, int | np.integer) and x.ndim > 1)
    return linked_view(x, take, merge) if is_view else take(x)


@op(amp="unchanged", name="assign_rows", pattern="moves", sparse=True)
def _with_rows(x: Array, rows: Array, *, places: Array) -> Array:
    return x.with_rows(places, rows)


@_with_rows.gradient("x")
def _(g: Array, places: Array) -> Selected:
    kept = namespace(places).ones(g.shape, bool)
    kept[places] = False
    return select(kept, g)


@_with_rows.gradient("rows")
def _(g: Array, places: Array) -> Array:
    return g[places]


def transpose(a: Tensor, axes: Any = None) -> Tensor | None:
    if not is_sparse(a) or a.stype != "csr" or axes is not None:
        return None

    def take(source: Tensor) -> Tensor:
        return _run(_transpose, lambda x, axes: x.T, source, axes=(1, 0))

    return linked_view(a, take, lambda _, view: take(view))


@op(amp="unchanged", name="sparse_matmul", sparse=True)
def _csr_product(matrix: Array, dense: Array, *, transposed: bool) -> Array:
    """`matrix @ dense`, or `matrix.T @ dense`. The libraries multiply by a transpose without making it."""
    dtype = np.add.resolve_dtypes((matrix.dtype, dense.dtype, None))[-1]
    library = matrix.matrix.T if transposed else matrix.matrix
    return cast(library @ cast(widen(dense), accumulator(dtype)), dtype)


@_csr_product.gradient("dense")
def _(g: Array, matrix: Array, transposed: bool) -> Array:
    return _csr_product(matrix, g, transposed=not transposed)


@_csr_product.gradient("matrix")
def _(g: Array, dense: Array, transposed: bool) -> Outer:
    left, right = (x if x.ndim == 2 else x[:, None] for x in (g, dense))
    return Outer(right, left) if transposed else Outer(left, right)


_csr_product.linear("dense")


@_csr_product.batching
def _(call: Any, matrix: Tensor, dense: Tensor, *, transposed: bool) -> Tensor:
    """The examples are more columns."""
    columns = dense.swapaxes(0, 1).reshape(dense.shape[1], -1)
    y = _csr_product.apply(matrix, columns, transposed=transposed)
    return y.reshape(len(y), call.size, -1).swapaxes(0, 1)


def _times_dense(matrix: Tensor, dense: Tensor, transposed: bool) -> Tensor | None:
    if (
        dense.ndim not in (1, 2)
        or len(dense) != matrix.shape[not transposed]
        or 0 in (dense.size, matrix.size)
    ):
        return None
    if dense.device.type != "cpu" and matrix.dtype not in DIFFERENTIABLE:
        return None  # cuSPARSE has no integers
    return _csr_product.apply(matrix, dense, transposed=transposed)


def matmul(x1: ArrayLike, x2: ArrayLike, *rest: Any, **options: Any) -> Tensor | None:
    """CSR times a dense vector or matrix, on either side."""
    sparse, other = (x1, x2) if is_sparse(x1) else (x2, x1)
    if rest or options or sparse.stype != "csr" or is_sparse(other):
        return None
    dense = as_tensor(other, "matmul", common_device("matmul", (x1, x2)))
    if sparse is x1:
        return _times_dense(sparse, dense, False)
    product = _times_dense(sparse, dense.T, True)
    return None if product is None else product.T


def dot(a: ArrayLike, b: ArrayLike, out: Any = None) -> Tensor | None:
    return matmul(a, b) if out is None else None


def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike = None) -> Tensor | None:
    if np.ndim(weight) != 2 or (bias is not None and np.shape(bias) != np.shape(weight)[:1]):
        return None
    product = matmul(input, (weight if is_sparse(weight) else as_tensor(weight)).T)
    return product if product is None or bias is None else product + bias
