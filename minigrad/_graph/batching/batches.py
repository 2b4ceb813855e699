"""The batch behind each tensor of the mapped function.

A batched tensor holds one example, and its storage names the level that it belongs to. So a write of batched
values makes every view of the destination batched, and those get their batches when they are next used.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from minigrad._base.interrupts import setting
from minigrad._core.hooks import Handle
from minigrad._core.modes import GradMode
from minigrad._core.mutation import spare_saved
from minigrad._core.storage import Storage, tick
from minigrad._core.tape import Leaf, Node
from minigrad._core.tensor import Tensor, describe, metadata, replay
from minigrad._core.watching import Watcher, watchers
from minigrad._graph.batching.call import Call, repeated
from minigrad._graph.batching.errors import refuse, refuse_outside
from minigrad._graph.batching.examples import mark_batched
from minigrad._graph.raw_reads import DATA, Listening, listener


class Entry(weakref.ref):  # type: ignore[type-arg]
    """What is known of one tensor that the function made. It lets go of the batch when the tensor dies."""

    batch: Tensor | None = None
    written_at = 0  # the storage's, when `batch` was found
    source: Tensor | None = None  # what it is the `detach()` of
    # For an unbatched value that the tape gave back, the tensor that the outer watchers know it as.
    original: Tensor | None = None


def _forget(entry: Entry) -> None:
    entry.__dict__.clear()


class Saved(dict[Any, Tensor]):
    """The batches of the values that one node saved, and the originals of those that are not batched."""

    __slots__ = ("__weakref__", "batched")
    batched: set[Any]


class Context:
    """The watchers and the listener to raw reads, to be put to work in a `with` block."""

    __slots__ = ("listener", "tokens", "watchers")

    def __init__(self, watchers: tuple[Watcher, ...], listener: Any) -> None:
        self.watchers, self.listener = watchers, listener

    def __enter__(self) -> None:
        self.tokens = watchers.set(self.watchers), listener.set(self.listener)

    def __exit__(self, *exception: object) -> None:
        watchers.reset(self.tokens[0])
        listener.reset(self.tokens[1])


class Batches(Listening):
    """The part of a `Level` that knows its tensors."""

    def __init__(self, size: int, outer: tuple[Watcher, ...], inner: tuple[Watcher, ...]) -> None:
        self.size, self.outer, self.inner, self.outer_listener = size, outer, inner, listener.get()
        self.thread, self.started_at = threading.get_ident(), tick()
        self.unusable: tuple[str, str] | None = None  # why no batched tensor may be used now, and the remedy
        # The views and aliases of the function's own buffers, which a batched write would change too.
        self.sharers: WeakKeyDictionary[Storage, list[Entry]] = WeakKeyDictionary()
        self.entries: dict[int, Entry] = {}
        self.savers: dict[Storage, list[weakref.ref[Saved]]] = {}

    def outside(self) -> Context:
        """For work on batches and on unbatched tensors, which is all that the watchers further out see."""
        return Context(self.outer + self.inner, self.outer_listener)

    def unseen(self) -> Context:
        """For work on the example."""
        return Context((), None)

    def add(self, tensor: Tensor, batch: Tensor | None = None) -> Entry:
        entry = self.entries[id(tensor)] = Entry(tensor, _forget)
        if batch is not None:
            entry.batch, storage = batch, tensor._storage
            storage.level = self
            mark_batched(tensor)
            if storage.written_at:
                entry.written_at = storage.written_at
        return entry

    def add_sharer(self, tensor: Tensor, source: Tensor | None = None) -> None:
        """Note an unbatched view, or the `detach()` of `source`."""
        if tensor._storage.made_at > self.started_at:
            entry = self.add(tensor)
            entry.source = source
            self.sharers.setdefault(tensor._storage, []).append(entry)

    def replace(self, old: Tensor, new: Tensor) -> None:
        """Know `new`, which has taken over the memory and the history of `old`, as `old` was known."""
        if (entry := self.entry(old)) is not None:
            vars(twin := self.add(new)).update(vars(entry))
            if old._storage in self.sharers:
                self.sharers[old._storage].append(twin)
        if self.holds(new):
            mark_batched(new)

    def entry(self, tensor: Tensor) -> Entry | None:
        entry = self.entries.get(id(tensor))
        return entry if entry is not None and entry() is tensor else None

    def holds(self, x: Any) -> bool:
        return isinstance(x, Tensor) and x._storage.level is self

    def outer_form(self, x: Any) -> Any:
        """What stands for `x` outside: its batch, or else itself."""
        if not isinstance(x, Tensor):
            return x
        if x._storage.level is self:
            return self.batch(x)
        return x if (entry := self.entry(x)) is None or entry.original is None else entry.original

    def batch(self, tensor: Tensor) -> Tensor:
        entry = self.entry(tensor)
        if entry is not None and entry.batch is not None and entry.written_at == tensor._storage.written_at:
            return entry.batch
        if self.unusable:
            self.refuse_use()
        # The batch of a view may be a copy, so after a write it is taken again.
        if (view := tensor._view) is not None and tensor._root() is not tensor:
            with GradMode(view.recorded), setting(watchers, (self,)):
                batch = self.batch(replay(view.last_step, view.base))
        elif entry is not None and entry.source is not None:
            batch = self.batch(entry.source)
            with self.outside():
                batch = batch.detach()
                batch = batch if batch.dtype == tensor.dtype else batch.view(tensor.dtype)
        elif entry is not None and entry.batch is not None:
            batch = entry.batch
        else:
            refuse(
                f"a {describe(tensor)} shares memory with a batched tensor in a way that vmap did not see",
                "Use a copy()",
            )
        entry = entry or self.add(tensor)
        entry.batch, entry.written_at = batch, tensor._storage.written_at
        return batch

    def reinterpret(self, alias: Tensor, dtype: Any) -> None:
        """Read a new `detach()` as `dtype`. Its batch is taken again when it is first used."""
        DATA.__set__(alias, metadata(alias).view(dtype))
        self.entries[id(alias)].batch = None

    def hook_batch(self, tensor: Tensor, hook: Callable[[Tensor], Any], handle: Handle) -> None:
        """A backward pass outside `vmap` goes through the batch, so that needs the hook too."""
        batch = self.batch(tensor)
        if (node := batch._current_node()) is None:
            return
        if node.time < self.started_at:
            refuse("a hook on a mapped argument would stay on the caller's tensor", "Hook a copy() of it")
        with self.outside():
            handle._twin = batch.register_hook(Call.mapper(hook))

    def parent(self, tensor: Tensor) -> Tensor | None:
        """What `tensor` is a view or an alias of."""
        if (root := tensor._root()) is not tensor:
            return root
        return None if (entry := self.entry(tensor)) is None else entry.source

    def make_batched(self, tensor: Tensor, what: str = "the destination of this write") -> None:
        """Give each example its own copy of the memory behind `tensor`, which the function must have made."""
        owner, storage = tensor, tensor._storage
        while (parent := self.parent(owner)) is not None:
            owner = parent
        if storage.exposed or storage.made_at < self.started_at:
            refuse_outside(f"{what} ({describe(tensor)})")
        self.copy_saved(storage)
        with self.outside(), GradMode(not isinstance(owner._node, Leaf)):
            batch = repeated(owner, self.size).copy("C")
        with self.unseen():
            spare_saved(owner)
        self.add(owner, batch)
        aliases = storage.aliases.values() if storage.aliases else ()
        for other in (tensor, *aliases, *(entry() for entry in self.sharers.pop(storage, ()))):
            if other is not None and other._storage is storage:
                mark_batched(other)

    def save(self, node: Node, values: list[Any], mapped: list[bool]) -> None:
        """Keep the batches of what `node` saved of the inputs and results, for as long as it keeps those."""
        if not node.storages:
            return
        op: Any = node.op
        saved = Saved()
        saved.batched = set()
        for name in node.storages:
            if type(name) is not int:
                names = (*op.outputs, *op.residuals)
                position = op.inputs.index(name) if name in op.inputs else names.index(name) - len(names)
            else:
                position = name
            if mapped[position]:
                saved.batched.add(name)
            if mapped[position] or self.outer:
                saved[name] = values[position]
        node.saved[self] = saved  # type: ignore[index]
        reference = weakref.ref(saved)
        for tensor in saved.values():
            self.savers.setdefault(tensor._storage, []).append(reference)

    def copy_saved(self, storage: Storage) -> None:
        """Before a write, give copies to the example's nodes that need this memory."""
        for reference in self.savers.pop(storage, ()):
            saved = reference() or Saved()
            for name, tensor in saved.items():
                if tensor._storage is storage:
                    with self.outside(), GradMode(True):
                        saved[name] = tensor.copy("K")

    def refuse_use(self) -> NoReturn:
        refuse(*self.unusable or ("a batched tensor is used in another thread", "Call vmap in that thread"))

    def close(self) -> None:
        """From now on a tensor that has escaped cannot pass for one example."""
        self.unusable = (
            "a batched tensor is used after its call has ended, through a list, attribute or closure",
            "Return it from the mapped function",
        )
        self.entries, self.savers, self.outer, self.inner, self.outer_listener = {}, {}, (), (), None
