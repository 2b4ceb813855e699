"""Writing into a tensor: `x[key] = value`, in-place operators and `out=`.

A recorded write gives the tensor that owns the memory a new node, which splits the gradient between the old
contents and the new. Its views catch up when they are next used.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from minigrad._base.channels_last import assign_all
from minigrad._base.devices import activate, is_array, is_gpu_array, namespace
from minigrad._base.dtypes import Array, Shape
from minigrad._base.large_arrays import LARGE, gather, put, take
from minigrad._core.accumulate import Key, Selected, select
from minigrad._core.copy_on_write import protect, same_values
from minigrad._core.modes import recording
from minigrad._core.mutation import begin_write, check_write, end_write, spare_saved
from minigrad._core.op import explain, unwatched
from minigrad._core.operands import SCALARS, as_tensor, common_device, is_tracked, tensors_in
from minigrad._core.rules import run_as_one_step
from minigrad._core.storage import Storage, owner
from minigrad._core.tape import Deferred, Edge, Node, Operation, Saved
from minigrad._core.tensor import ArrayLike, Step, Tensor, describe, metadata, raw, replay, wrap
from minigrad._core.watching import is_traced, trace_as_one_step, watchers
from minigrad._ops._conversion import asarray, check_cast
from minigrad._ops._indexing import make_key, plain_items


class _Write(Operation):
    """`view[key] = value`, seen from the view's base."""

    pattern = "moves"
    splits = True

    def __init__(
        self, shape: Shape, last_step: Step | None, key: Key, survivors: Array, value_shape: Shape
    ) -> None:
        super().__init__("assignment")
        self.shape, self.last_step, self.key = shape, last_step, key
        self.survivors = survivors  # which values a repeated index did not overwrite, or None for all
        self.value_shape = value_shape
        self.replaces = False  # whether the old contents are cut off from the tape

    def _items(self, saved: Saved) -> tuple[Any, ...]:
        """The index. Arrays that came from tensors are saved under their positions, for a trace to follow."""
        return tuple([saved.get(i, item) for i, item in enumerate(self.key.items)])

    def _unwritten(self, xp: Any, *items: Any) -> Array:
        kept = xp.ones(self.shape, bool)
        if self.last_step is None:
            kept[items] = False
        else:
            numbered = xp.arange(math.prod(self.shape)).reshape(self.shape)
            kept.reshape(-1)[replay(self.last_step, numbered)[items]] = False
        return kept

    def to_old(self, g: Array, saved: Saved) -> Selected:
        return select(run_as_one_step(self._unwritten, (namespace(metadata(g)), *self._items(saved)), {}), g)

    def split_in_place(self, g: Array, mask: Array) -> dict[str, tuple[Array, Array]] | None:
        """Clearing just the written part keeps backward through n writes linear in n."""
        if self.replaces:
            return {"value": (g, mask)}
        mask = namespace(g).ones(self.shape, bool) if mask is None else mask
        regions = [replay(self.last_step, whole) for whole in (g, mask)]
        if any(owner(a) is not owner(b) for a, b in zip(regions, (g, mask), strict=True)):
            return None
        written, selected = (region[self.key.items].copy() for region in regions)
        if self.survivors is not None:
            written, selected = select(selected & self.survivors, written)
        for region in regions:
            region[self.key.items] = 0
        return {"value": (written, selected), "old": (g, mask)}

    def _written(self, xp: Any, *items: Any, shape: Shape) -> Array:
        written = xp.zeros(shape, bool)
        written[items] = True
        return written

    def _places(self, xp: Any, *items: Any, shape: Shape) -> Array:
        return xp.arange(math.prod(shape)).reshape(shape)[items]

    def _to_masked_value(self, g: Array, saved: Saved, mask: Array) -> Array:
        """For a trace, in which how many elements `mask` picks must not shape a step. None if it has to."""
        given, shape = (namespace(metadata(g)), *self._items(saved)), self.value_shape
        across = shape[: mask.ndim - g.ndim or None] if len(self.key.items) == 1 else shape
        if math.prod(across) == 1:  # each place gets the same value
            written = run_as_one_step(self._written, given, {"shape": g.shape})
            return select(written, g.reshape((1,) * (len(shape) - g.ndim) + g.shape))
        if 1 in shape or self.survivors is not None:
            return None
        places = run_as_one_step(self._places, given, {"shape": g.shape})
        return g.ravel()[places] if places.shape == shape else None

    def to_value(self, g: Array, saved: Saved) -> Array:
        if is_traced() and (masks := [x for x in self.key.items if is_array(x) and x.dtype == bool]):
            found = self._to_masked_value(replay(self.last_step, g), saved, masks[0])
            if found is not None:
                return found
        written = replay(self.last_step, g)[self._items(saved)]
        return written if self.survivors is None else select(saved.get("survivors", self.survivors), written)

    def push(self, tangents: dict[Any, Array], saved: Saved, lead: Shape) -> Array:
        """The same write, of the value's tangent into the base's, which is row-major and is used up."""
        old, new, items = tangents.get("old"), tangents.get("value"), self._items(saved)
        total = np.zeros_like(new, shape=lead + self.shape, order="C") if old is None else old
        # With the directions last, an index means what it did.
        target = np.moveaxis(total, 0, -1) if lead else replay(self.last_step, total)
        if self.last_step is not None and (lead or owner(metadata(target)) is not owner(metadata(total))):
            positions = namespace(metadata(total)).arange(math.prod(self.shape)).reshape(self.shape)
            positions = wrap(positions) if isinstance(total, Tensor) else positions
            target = total.reshape((*lead, math.prod(self.shape))).T
            items = (replay(self.last_step, positions)[items],)
        if new is None:
            new = total.dtype.type(0)
        elif lead:
            new = np.moveaxis(new, 0, -1)
        items = Key(items, False).sparing_last().items if lead else items
        if is_gpu_array(target) and self.key.repeats:  # CuPy does not say which of them wins
            assign(wrap(target), items, new)
        else:
            target[items] = new
        return total


def _last_writes(target: Array, key: Key, value: Array) -> tuple[Array, Array]:
    """Give every repeat of an index the last of their values, and say which values those were."""
    xp, first = namespace(target), key.items[0]
    if xp is np and len(key.items) == 1 and first.ndim == 1 and value.size >= max(LARGE, len(target)):
        # Whole rows, which NumPy writes in order.
        rows, turns = np.empty(len(target), np.intp), np.arange(len(first))
        rows[first] = turns
        survivors = (rows[first] == turns).reshape(-1, *[1] * (target.ndim - 1))
        return value, np.broadcast_to(survivors, (len(first), *target.shape[1:]))
    last = xp.zeros(target.shape, np.uint64)
    shape = last[key.items].shape
    turns = xp.arange(math.prod(shape), dtype=np.uint64).reshape(shape)
    if xp is np and max(LARGE, target.size // 4) <= turns.size:
        # With one flat index the order of the writes is certain, and NumPy is many times quicker.
        places = gather(np.arange(target.size).reshape(target.shape), key.items).reshape(-1)
        (flat := last.reshape(-1).view(np.int64))[places] = turns.reshape(-1)
        winners = take(flat, places, 0).reshape(shape)
        return take(np.broadcast_to(value, shape).reshape(-1), winners, 0), winners == turns.view(np.int64)
    xp.maximum.at(last, key.items, turns)
    winners = xp.asarray(last[key.items])
    return np.broadcast_to(value, shape).reshape(-1)[winners], winners == turns


def _as_value(target: Tensor, value: ArrayLike) -> Any:
    if isinstance(value, SCALARS):
        return value
    device = common_device("assignment", (target, value))
    if isinstance(value, list | tuple) and next(tensors_in(value), None) is None:
        return asarray(value, target.dtype, device=device)
    return asarray(as_tensor(value, "assignment", device), target.dtype)


def _copied_in(target: Tensor, index: Any, value: ArrayLike) -> bool:
    """Do the commonest write, of like values to a plain index off the tape, and say whether this was one."""
    array, values = unwatched(target), unwatched(value)
    if array is None or values is None or array.dtype is not values.dtype:
        return False
    if (items := plain_items(index)) is None or check_write("assignment", target, value):
        return False
    try:
        spare_saved(target, items)
        put(array, items, values)
    except (ValueError, TypeError, IndexError):
        return False
    end_write(target)
    return True


@trace_as_one_step
def assign(target: Tensor, index: Any, value: ArrayLike) -> list[Tensor]:
    """`target[index] = value`. Where an index repeats, the last value wins and gets the gradient.

    It returns what the tape saves of the tensors in `index`, as `trace_as_one_step` asks.
    """
    if _copied_in(target, index, value):
        return []
    target = as_tensor(target, "assignment")
    value = _as_value(target, value)
    recorded = check_write("assignment", target, value)
    key = make_key(target, index, private=recorded, wait=True)
    array, values, survivors = target._array, raw(value), None
    tracked = recorded and isinstance(value, Tensor) and value.requires_grad
    with activate(target.device):
        try:
            if is_array(values) and (tracked or is_gpu_array(values)):
                value = _fit(value, array, key)
                values = value._array
                if key.repeats:
                    values, survivors = _last_writes(array, key, values)
                elif is_gpu_array(values) and owner(values) is owner(array):
                    values = values.copy()
            elif is_gpu_array(array) and _is_negative_zero(values):  # for any zero, CuPy clears the bytes
                values = namespace(array).full((), values, array.dtype)
            spare_saved(target, key.items)
            if is_gpu_array(array) and is_gpu_array(values) and _is_whole(key):
                assign_all(array, values)
            else:
                put(array, key.items, values)
        except (ValueError, TypeError, IndexError) as error:
            if error.args == ("Out shape is mismatched",):  # CuPy's words
                error.args = ("could not broadcast the value to the shape of the elements that it replaces",)
            raise explain(error, "assignment", (target, value)) from None
    if not recorded:
        end_write(target)
        return []
    saved: Saved = {i: item for i, item in enumerate(key.items) if is_array(item)}
    if saved and next(tensors_in(index), None) is None:
        saved = {}
    elif saved and survivors is not None:
        saved["survivors"] = survivors
    end_write(target, _record(target, key, value if tracked else None, survivors, saved))
    return list(map(wrap, saved.values()))


def _is_negative_zero(value: Any) -> bool:
    return isinstance(value, SCALARS) and value == 0 and "-" in repr(value)


def _fit(value: Tensor, array: Array, key: Key) -> Tensor:
    """`value` without the spare leading axes of size 1 that NumPy allows."""
    if value.ndim and value.shape[0] == 1:
        spare = value.ndim - array[key.items].ndim
        if spare > 0 and math.prod(value.shape[:spare]) == 1:
            return value.reshape(value.shape[spare:])
    return value


def _is_whole(key: Key) -> bool:
    return len(key.items) == 1 and key.items[0] is Ellipsis


def _record(target: Tensor, key: Key, value: Tensor | None, survivors: Array, saved: Saved) -> Node:
    root = target._root()
    last_step = None if root is target or target._view is None else target._view.last_step
    write = _Write(root.shape, last_step, key, survivors, () if value is None else value.shape)
    edges: list[Edge] = []
    if value is not None and (node := value._current_node()) is not None:
        edges.append((node, write.to_value, "value"))
    whole = last_step is None and _is_whole(key)
    write.replaces = whole and bool(edges)
    if root._node is not None and not write.replaces:
        edges.append((root._node, write.to_old, "old"))
    node = Node(write, tuple(edges), saved, {name: Storage() for name in saved}, root.shape, root.dtype)
    if root._storage.exposed:
        written = target._array if any(map(is_array, key.items)) else target._array[(*key.items, None)]
        watched = protect({"written": written}, {"written": root._storage})
        node.saved = Deferred(functools.partial(_require_unchanged, watched, written.copy(), saved))
    return node


def _require_unchanged(watched: Saved, values: Array, saved: Saved) -> Saved:
    """Our own later writes copy what is watched first, so only one through NumPy can have changed it."""
    if not same_values(watched["written"], values):
        raise RuntimeError(
            "backward: tracked values were assigned into memory that is shared with a NumPy array, and then "
            "changed through that array. Make the change through the tensor, or make the tensor with "
            "mg.tensor, which copies."
        )
    return saved


def as_destination(caller: str, out: Any, *sources: Any) -> Tensor:
    """The tensor to write to for an `out=` argument, which may be a raw array if no gradient is at stake."""
    if isinstance(out, Tensor):
        return as_tensor(out, caller)
    if not is_array(out):
        raise TypeError(f"{caller}: out must be a Tensor or an array, got {describe(out)}")
    if is_tracked(sources):
        raise TypeError(
            f"{caller}: writing into a raw array would cut the graph. Write `a = a + x` for `a += x`, or "
            "make the destination a tensor, as np.zeros(shape, like=x) and mg.zeros(shape) do."
        )
    return as_tensor(out, caller)


def only_out(out: Any) -> Any:
    """NumPy hands a ufunc's `out` over in a tuple."""
    return out[0] if type(out) is tuple else out


def _is_plain_copy(out: Tensor, result: Tensor) -> bool:
    """Whether a write has nothing to convert, record or show to a watcher, as in a layer's inference."""
    if recording.get() or watchers.get() or type(out) is not Tensor or type(result) is not Tensor:
        return False
    old, new = out._array, result._array
    return type(old) is type(new) is np.ndarray and (old.dtype, old.shape) == (new.dtype, new.shape)


def deliver(caller: str, result: Tensor, out: Any, casting: str = "same_kind", fresh: bool = False) -> Tensor:
    """`result`, written to `out` if there is one. `fresh` says that nothing else holds `result`."""
    if out is None:
        return result
    if fresh and out._take(result):
        return out  # type: ignore[no-any-return]
    if fresh and _is_plain_copy(out, result) and not begin_write(caller, out, result):
        put(out._array, (...,), result._array)
        end_write(out)
        return out  # type: ignore[no-any-return]
    target = as_destination(caller, out, result)
    common_device(caller, (target, result))
    check_cast(caller, result.dtype, target.dtype, casting)
    if result.shape != target.shape:
        raise ValueError(f"{caller}: the result has shape {result.shape}, but the output has {target.shape}")
    begin_write(caller, target, result)
    assign(target, ..., result)
    return out  # type: ignore[no-any-return]
