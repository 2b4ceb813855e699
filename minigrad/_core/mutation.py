"""The rules for writing into a tensor: the gradient stays right, or something raises."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any

from numpy import ndarray

from minigrad._base.devices import activate, device_of
from minigrad._base.dtypes import DIFFERENTIABLE
from minigrad._core.copy_on_write import copy_saved
from minigrad._core.deferral import run_readers, waiting
from minigrad._core.journal import before_change, open_journals
from minigrad._core.modes import call_in_mode, recording
from minigrad._core.storage import Storage, extent, tick
from minigrad._core.tape import UNKNOWN, Leaf, Node, dead_end
from minigrad._core.tensor import Tensor, describe
from minigrad._core.watching import announce, trace_as_one_step, watchers


def _sharing(root: Tensor) -> list[Tensor]:
    """The tensors other than its views that share memory with `root`."""
    if (aliases := root._storage.aliases) is None:
        return []
    if len(references := aliases.data) == 1 and id(root) in references:  # type: ignore[attr-defined]
        return []  # as for a parameter
    return [alias for alias in aliases.values() if alias is not root]


def _snapshot(
    weak_array: weakref.ref[Any], weak_root: weakref.ref[Tensor], storage: Storage
) -> Callable[[], None] | None:
    """For a journal. The references are weak so that temporaries can still die."""
    if (array := weak_array()) is None:
        return None
    with activate(device_of(array)):
        values, written_at, node = array.copy(), storage.written_at, getattr(weak_root(), "_node", None)

    def restore() -> None:
        if (target := weak_array()) is not None:
            copy_saved(storage, target, target)
            with activate(device_of(target)):
                target[...], storage.written_at = values, written_at
        if (root := weak_root()) is not None and root._storage is storage:
            root._node = node

    return restore


@trace_as_one_step
def begin_write(caller: str, target: Tensor, *sources: Any) -> bool:
    """Get ready to write anywhere in `target`, and say whether to record that."""
    recorded = check_write(caller, target, *sources)
    spare_saved(target)
    return recorded


def begin_update(caller: str, target: Tensor) -> None:
    """`begin_write` under `no_grad`. A parameter or a buffer mostly needs none of what that does."""
    array, storage = target._array, target._storage
    if (
        watchers.get() or waiting or open_journals.get() or storage.locked or storage.footprint
        or not (array.flags.writeable if type(array) is ndarray else getattr(array, "_c_contiguous", False))
        or (storage.readers and any(map(operator.call, storage.readers)))
    ):  # fmt: skip
        call_in_mode(False, begin_write, caller, target)


def spare_saved(target: Tensor, key: tuple[Any, ...] = (...,)) -> None:
    """Copy what the tape still needs of `target[key]`."""
    readers = (storage := target._storage).readers or ()
    # After a backward pass, a parameter has only a few readers that are gone.
    if storage.footprint or len(readers) > Storage.prune_at or any(map(operator.call, readers)):
        copy_saved(storage, target._root()._array, target._array, key)


def check_write(caller: str, target: Tensor, *sources: Any) -> bool:
    """Check that values computed from `sources` may go into `target`, and say whether to record that."""
    if waiting:
        run_readers(target._storage)
    array = target._array
    if target._storage.locked:
        raise ValueError(f"{caller}: {target._storage.locked}")
    if isinstance(array, ndarray):
        read_only = not array.flags.writeable
    else:
        read_only = (
            0 in array.strides
            and array.size > 0
            and any(n > 1 and not s for n, s in zip(array.shape, array.strides, strict=True))
        )
    if read_only:
        raise ValueError(f"{caller}: the destination is read-only, as broadcast views are; write to a copy()")
    root = target if target._view is None else target._root()
    if open_journals.get():
        before_change(
            root._storage,
            functools.partial(_snapshot, weakref.ref(root._array), weakref.ref(root), root._storage),
            part=extent(root._array),  # parameters may be parts of one buffer
        )
    if not recording.get() or array.dtype not in DIFFERENTIABLE:
        return False
    if isinstance(root._node, Leaf):
        raise RuntimeError(
            f"{caller}: cannot change a leaf that requires gradients, or a view of one, while recording "
            f"({describe(root)}). Update it inside `with mg.no_grad():`, or change a copy()."
        )
    if root._node is None and not any(isinstance(x, Tensor) and x.requires_grad for x in sources):
        return False
    if root is not target and target._view is not None and not target._view.recorded:
        raise RuntimeError(
            f"{caller}: this view was taken under no_grad, so a write to it cannot reach its base's "
            "gradient. Take the view and write to it in the same mode."
        )
    if root.dtype != target.dtype:
        raise RuntimeError(
            f"{caller}: a write to the real or imaginary part alone cannot be recorded; "
            "assign whole elements, as in z[i] = re + 1j * z[i].imag"
        )
    if any(isinstance(alias._node, Leaf) for alias in _sharing(root)):
        raise RuntimeError(
            f"{caller}: the destination shares memory with a leaf that requires gradients, so it cannot "
            "take values that are on the tape. Write inside `with mg.no_grad():`, or to a copy()."
        )
    return True


def end_write(target: Tensor, node: Node | None = None) -> None:
    """Note that `target` has changed. A recorded write brings `node`, its base's new history."""
    if watchers.get():
        announce("write", target)
    root, storage = target if target._view is None else target._root(), target._storage
    storage.written_at = tick()
    bypassed = _sharing(root)
    if node is None:
        bypassed.append(root)
    else:
        root._node, storage.guarded = node, True
    for tensor in () if storage.keeps_history else bypassed:
        if tensor._node is not None and tensor._node.edges and tensor._node.op is not UNKNOWN:
            message = (
                f"backward: the result of {tensor._node.op.name} ({describe(tensor)}) was changed in place "
                "under no_grad or through detach(), so its history no longer explains its values. Make the "
                "change while recording, or to a copy()."
            )
            tensor._node = dead_end(message, [tensor._node], tensor._array)
    for link in storage.linked_copies:
        link.repeat_write(storage)
