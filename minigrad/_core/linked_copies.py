"""Keeping results independent of the layout that a kernel chose.

Kernels may keep images channels-last. A reshape of those has to copy, where row-major data would give a view.
So the copy and its source are linked, and a write to either is repeated on the other.
"""

from __future__ import annotations

import weakref

import numpy as np

from minigrad._base.channels_last import has_channels_innermost
from minigrad._base.devices import is_array
from minigrad._core.plans import forgo_plan
from minigrad._core.storage import Storage, owner
from minigrad._core.tape import Leaf
from minigrad._core.tensor import Step, Tensor, replay


class LinkedCopy:
    """The links are weak: most reshapes are never written to, and their sources soon die."""

    def __init__(self, root: Tensor, last_step: Step, copy: Tensor) -> None:
        self.root, self.last_step, self.copy = weakref.ref(root), last_step, weakref.ref(copy)
        self.busy = False

    def replace(self, old: Tensor, new: Tensor) -> None:
        """`new` has taken over the memory and the history of `old`."""
        self.root, self.copy = (weakref.ref(new) if end() is old else end for end in (self.root, self.copy))

    def repeat_write(self, written: Storage) -> None:
        root, copy = self.root(), self.copy()
        if (
            root is None
            or copy is None
            or self.busy
            or root._node.__class__ is Leaf
            or copy._node.__class__ is Leaf
        ):
            return
        numbered = np.arange(root.size).reshape(root.shape)
        positions = replay(self.last_step, numbered)
        if owner(positions) is not owner(numbered) or not positions.flags.writeable:
            return  # it would have been a copy in any layout
        self.busy = True
        try:
            if written is root._storage:
                copy[...] = root[np.unravel_index(positions, root.shape)]
            else:
                root[np.unravel_index(positions, root.shape)] = copy
        finally:
            self.busy = False


def link_if_layout_forced(source: Tensor, step: Step, copy: Tensor) -> None:
    """Note that `step` had to make `copy` of `source`, if channels-last memory may be the reason."""
    root = source._root()
    array = root._array
    if not is_array(array) or root._storage.exposed:
        return
    if has_channels_innermost(array):
        forgo_plan()
        previous = None if root is source or source._view is None else source._view.last_step
        link = LinkedCopy(root, step._replace(previous=previous), copy)
        for storage in (root._storage, copy._storage):
            storage.linked_copies = (
                *(other for other in storage.linked_copies if other.copy() is not None),
                link,
            )
