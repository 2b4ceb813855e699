"""Loading a state dict into a tree of modules: all of it, or none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.devices import is_array
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, FLOATS, accumulator
from minigrad._base.interrupts import setting
from minigrad._core.operands import as_tensor
from minigrad._core.storage import owner
from minigrad._core.tensor import ArrayLike, Tensor, raw
from minigrad.nn._module.parameter import Parameter
from minigrad.nn._module.snapshot import accepts, writable
from minigrad.nn._module.undo import Undo
from minigrad.nn._module.wrappers import identity

Module = Any  # the class imports this file
EXTRA_STATE = "_extra_state"
State = dict[str, Any]
# A link back to one of these is not followed, not even from within a child's own `load_state_dict`.
_ancestors: ContextVar[tuple[int, ...]] = ContextVar("minigrad.load_state_dict", default=())
_assignment: ContextVar[_Assignment | None] = ContextVar("minigrad.assign", default=None)


@contextmanager
def undone_on_error(root: Module) -> Iterator[None]:
    """Take back writes to tensors, and changes to the modules' attributes and the containers among them."""
    undo = Undo(root)
    try:
        with undo.journal.open():
            yield
    except BaseException:
        undo.restore()
        raise


class _Assignment:
    """Loading with `assign`, where tensors take over the memory of their entries."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        holders: dict[int, dict[Tensor, None]] = {}
        self.tied = {x: holders.setdefault(id(x._array), {}) for x in tensors}
        for x, others in self.tied.items():
            others[x] = None
        self.taken: dict[int, tuple[object, object]] = {}  # each array, and who has it

    def give(self, tensor: Tensor, value: Tensor) -> None:
        tied = self.tied.get(tensor, (tensor,))
        # An entry under two names must not tie what the module keeps apart.
        shared = self.taken.setdefault(id(value._array), (value._array, tied))[1] is not tied
        value = value.copy() if shared or value._storage.locked or not _is_writable(value._array) else value
        for x in tied:
            x._replace(value._array, value._storage)
            value._storage.add_aliases(value._root(), x)
        value._storage.scalar = False


def _is_writable(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.flags.writeable


class Loading:
    """One call of `load_state_dict`. It hands each module its keys, and sees to ties between modules."""

    def __init__(self, root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> None:
        self.strict, self.assign, self.metadata = strict, assign, getattr(state, "_metadata", {})
        self.missing: list[str] = []
        self.unexpected: list[str] = []
        self.errors: list[str] = []
        # The calls of `set_extra_state`, which cannot always be taken back and so come last.
        self.postponed: list[Callable[[], object]] = []

        tensors = root._named_state()
        # A value in the model's own memory could be overwritten before its turn.
        memory = {id(owner(x._array)) for x in tensors.values()}
        state = {
            key: _ops.tensor(x) if is_array(raw(x)) and id(owner(raw(x))) in memory else x
            for key, x in state.items()
        }
        names = Counter(id(x._array) for x in tensors.values())
        self.ties = {key: id(x._array) for key, x in tensors.items() if names[id(x._array)] > 1}
        self.given = {tie: state[key] for key, tie in self.ties.items() if key in state}
        self.loaded: dict[int, tuple[str, Tensor]] = {}

        with setting(_assignment, _Assignment(tensors.values()) if assign else None):
            self._load(root, {key: x for key, x in state.items() if isinstance(key, str)}, "")
        self.unexpected += [key for key in state if not isinstance(key, str)]
        self.missing = [key for key in self.missing if self.ties.get(key) not in self.loaded]

    def _load(self, module: Module, state: State, prefix: str) -> None:
        reports = self.missing, self.unexpected, self.errors
        with self._checking_ties(module._own_state, prefix):
            if module._has_own("_load_from_state_dict"):
                state = {key: writable(x) for key, x in state.items()}
                module._load_from_state_dict(
                    state, prefix, self.metadata.get(prefix[:-1], {}), True, *reports
                )
            else:
                self.postponed += load_own(module, state, prefix, *reports)
        children = dict(module._own_modules())
        parts, _ = _split(state, prefix, children, dict(module._own_state()))
        token = _ancestors.set((*_ancestors.get(), identity(module)))
        try:
            for name, child in children.items():
                if identity(child) in _ancestors.get():
                    self.unexpected += parts[name]
                elif child._has_own("load_state_dict"):
                    self._delegate(child, parts[name], f"{prefix}{name}.")
                else:
                    self._load(child, parts[name], f"{prefix}{name}.")
        finally:
            _ancestors.reset(token)

    def _delegate(self, child: Module, state: State, prefix: str) -> None:
        """Call a child's own `load_state_dict`, as a user would."""
        part = {key.removeprefix(prefix): writable(x) for key, x in state.items()}
        for name in child._named_state():
            if name not in part and (tie := self.ties.get(prefix + name)) in self.given:
                part[name] = writable(self.given[tie])
        options = {"strict": self.strict} if accepts(child.load_state_dict, part, strict=True) else {}
        if self.assign and accepts(child.load_state_dict, part, assign=True):
            options["assign"] = True
        try:
            with self._checking_ties(lambda: child._named_state().items(), prefix):
                keys = child.load_state_dict(part, **options)
                if not self.strict:  # otherwise it has chosen to let them pass
                    self.missing += [prefix + key for key in getattr(keys, "missing_keys", ())]
                    self.unexpected += [prefix + key for key in getattr(keys, "unexpected_keys", ())]
        except RuntimeError as error:
            self.errors.append(f"{prefix[:-1]!r}: {error}")

    @contextmanager
    def _checking_ties(self, own: Callable[[], Iterable[tuple[str, Tensor]]], prefix: str) -> Iterator[None]:
        start = len(self.missing)
        yield
        absent = set(self.missing[start:])
        for name, tensor in own():
            if (key := prefix + name) not in self.ties or key in absent:
                continue
            if (tie := self.ties[key]) not in self.loaded:
                self.loaded[tie] = key, tensor.detach() if self.assign else tensor.copy()
            else:
                self.errors += _conflict(*self.loaded[tie], key, tensor)


def _conflict(first: str, value: Tensor, second: str, other: Tensor) -> list[str]:
    same = np.array_equal(value, other, equal_nan=True)
    return [] if same else [f"{first!r} and {second!r} are one tied tensor, but their values differ"]


def _split(
    state: Mapping[str, Any], prefix: str, children: Iterable[str], own: Collection[str]
) -> tuple[dict[str, State], list[str]]:
    """Each child's entries, and the keys under `prefix` that belong to nobody. Names may hold dots."""
    parts: dict[str, State] = {name: {} for name in children}
    strays = []
    for key, value in state.items():
        if key.startswith(prefix) and (name := key.removeprefix(prefix)) not in own:
            while (name := name.rpartition(".")[0]) and name not in parts:
                pass
            if name:
                parts[name][key] = value
            else:
                strays.append(key)
    return parts, strays


def load_own(
    module: Module,
    state: Mapping[str, Any],
    prefix: str,
    missing: list[str],
    unexpected: list[str],
    errors: list[str],
) -> list[Callable[[], object]]:
    """Load a module's own tensors, not its children's. Returns the call that loads any extra state."""
    tensors, restore = dict(module._own_state()), getattr(module, "set_extra_state", None)
    names = dict.fromkeys([*tensors, *([] if restore is None else [EXTRA_STATE])])
    missing += [prefix + x for x in names if prefix + x not in state and x not in module._optional_state]
    unexpected += _split(state, prefix, dict(module._own_modules()), names)[1]
    written: dict[int, tuple[str, Tensor]] = {}
    assignment, ties = _assignment.get(), {name: id(x._array) for name, x in tensors.items()}
    for name, tensor in tensors.items():
        if (key := prefix + name) not in state:
            continue
        try:
            value = _fitted(state[key], tensor, assignment is not None, name in module._wide_buffers)
        except (TypeError, ValueError) as error:
            errors.append(f"{key!r}: {error}")
            continue
        if ties[name] in written:
            errors += _conflict(*written[ties[name]], key, value)
            continue
        if assignment is None:
            tensor[...] = value
        else:
            assignment.give(tensor, value)
        written[ties[name]] = key, tensor
    if restore is None or prefix + EXTRA_STATE not in state:
        return []
    return [partial(restore, writable(state[prefix + EXTRA_STATE]))]


def _fitted(given: ArrayLike, tensor: Tensor, assign: bool, wide: bool) -> Tensor:
    """`given` in the shape, dtype and device of `tensor`, if that costs no more than a float's rounding.

    To `assign`, an array keeps its device, and its precision unless the tensor has to stay `wide`.
    """
    assign = assign and is_array(raw(given))
    value = as_tensor(given) if assign else _ops.asarray(given, device=tensor.device)
    if value.shape != tensor.shape:
        if not _differ_harmlessly(value, tensor):
            raise ValueError(f"expected shape {tensor.shape}, got {value.shape}")
        value = value.reshape(tensor.shape)
    if value.dtype == tensor.dtype or (
        assign and not wide and value.dtype in FLOATS and tensor.dtype in FLOATS
    ):
        return value
    with np.errstate(all="ignore"):
        exact = value.astype(accumulator(value.dtype), copy=False)
        cast = (exact if tensor.dtype in COMPLEXES else exact.real).astype(tensor.dtype)
        if tensor.dtype not in DIFFERENTIABLE:
            lost = (cast != exact).any()
        else:
            lost = (_ops.isfinite(cast) != _ops.isfinite(exact)).any()
            if value.dtype in COMPLEXES and tensor.dtype not in COMPLEXES:
                lost = lost | exact.imag.any()
    if lost:
        raise ValueError(
            f"casting {value.dtype} to {tensor.dtype} would lose values. Give the module a dtype that holds "
            "them, or cast the entry with astype()"
        )
    return cast


def _differ_harmlessly(value: Tensor, tensor: Tensor) -> bool:
    """Whether only axes of length 1 were added or dropped. In a weight matrix those tell layers apart."""
    if isinstance(tensor, Parameter):
        return {value.shape, tensor.shape} == {(), (1,)}
    lengths = [[n for n in x.shape if n != 1] for x in (value, tensor)]
    return value.ndim != tensor.ndim and lengths[0] == lengths[1]
