"""Views of sparse tensors. Each is a copy, linked to its source so that a write to either reaches the other.

A view keeps its source alive, as a dense one does. The source knows its views only weakly.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable

from minigrad._core.modes import GradMode, recording
from minigrad._core.storage import Storage, owner
from minigrad._core.tape import Leaf
from minigrad._core.tensor import Tensor, wrap


class _Link:
    """`take(source)` makes the view's values, and `merge(source, view)` the source's after a write."""

    def __init__(
        self,
        source: Tensor,
        view: Tensor,
        take: Callable[[Tensor], Tensor],
        merge: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        self.source, self.view, self.take, self.merge = source, weakref.ref(view), take, merge
        self.recorded = recording.get() or not source.requires_grad
        self.busy = False
        view._storage.add_aliases(view)
        self.aliases = view._storage.aliases

    def _current(self) -> Tensor | None:
        """The view, or all of its memory if only a `detach()` is left. None once the two have parted."""
        if self.busy or not self.aliases or self not in _views_of(self.source).links:
            return None
        if (view := self.view()) is not None and id(view) in self.aliases:
            return view
        alias: Tensor = next(iter(self.aliases.values()))
        return wrap(owner(alias._array), None, alias._storage) if alias.stype == "dense" else alias

    def repeat_write(self, written: Storage) -> None:
        if (view := self._current()) is None:
            return
        records, self.busy, settled = recording.get() and view is self.view(), True, False
        try:
            if records and not self.recorded:
                raise RuntimeError(
                    "assignment: this view was taken under no_grad, so a write to it cannot reach its base's "
                    "gradient. Take the view and write to it in the same mode."
                )
            with GradMode(records):
                self.source._replace_contents(self.merge(self.source, view))
            settled = records or not view.requires_grad
        finally:
            self.busy = False
            if not settled:  # undo a write that was refused, or renew the history that one bypassed
                self.refresh()

    def refresh(self) -> None:
        if (view := self._current()) is None:
            return
        self.busy = True
        try:
            follows = view is self.view() and self.recorded and not isinstance(view._node, Leaf)
            with GradMode(follows):
                fresh = self.take(self.source)
            with GradMode(False):
                if view.stype == "dense":
                    view[...] = fresh
                else:
                    view._replace_contents(fresh)
            if follows:
                view._node = fresh._node
                _views_of(view).repeat_write(view._storage)  # they took the history before it was renewed
        finally:
            self.busy = False


class _Views:
    """The source's end of its links."""

    def __init__(self) -> None:
        self.links: weakref.WeakSet[_Link] = weakref.WeakSet()

    def repeat_write(self, written: Storage) -> None:
        for link in list(self.links):
            link.refresh()


def _views_of(source: Tensor) -> _Views:
    return next((x for x in source._storage.linked_copies if isinstance(x, _Views)), None) or _Views()


def release_rows(source: Tensor) -> None:
    """Turn the views of single rows into the copies that they hold."""
    links = _views_of(source).links
    links -= {link for link in links if getattr(link.view(), "shape", None) == source.shape[1:]}


def linked_view(
    source: Tensor, take: Callable[[Tensor], Tensor], merge: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """`take(source)`, which from now on follows writes to `source`, and sends its own there by `merge`."""
    view = take(source)
    if (views := _views_of(source)) not in source._storage.linked_copies:
        source._storage.linked_copies += (views,)
    view._storage.linked_copies = (link := _Link(source, view, take, merge),)
    _views_of(source).links.add(link)  # another thread's `views` may have come first
    return view
