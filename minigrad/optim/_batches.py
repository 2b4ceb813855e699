"""Sorts parameters into batches that one call can update, and hands out their raw arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import is_
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.devices import device_of
from minigrad._base.dtypes import HALVES, Array, accumulator
from minigrad._base.sparse_formats import RowSparse, SparseArray, convert
from minigrad._core import sparse_fallback
from minigrad._core.cuts import check_unreached
from minigrad._core.deferral import waiting
from minigrad._core.mutation import begin_update, end_write
from minigrad._core.tensor import Tensor, wrap
from minigrad._ops._stypes import replace_contents
from minigrad.optim._moments import Joined, worth_joining

MASTER = "master_weight"

# A parameter, its dense weights, and its gradient, which is dense or `RowSparse`.
Member: TypeAlias = tuple[Tensor, Array, Array]
States: TypeAlias = dict[Tensor, dict[str, Any]]
# The state that was created in one buffer, by its name and the id of the batch's first parameter.
Buffers: TypeAlias = dict[tuple[str, int], Joined]


def admit(caller: str, parameters: list[Tensor], takes_rows: bool) -> list[Member]:
    """The parameters that have gradients. Sparse storage that the update cannot take is made dense."""
    members = []
    for parameter in parameters:
        if (leaf := parameter._node) is not None and leaf.cuts:
            check_unreached(caller, leaf)
        if parameter._grad is None:
            continue
        weights, grad = parameter._array, parameter._grad._array
        sparse_weights = isinstance(weights, SparseArray)
        if not sparse_weights:
            begin_update(caller, parameter)
        if sparse_weights or (isinstance(grad, SparseArray) and not (takes_rows and type(grad) is RowSparse)):
            sparse_fallback.report(caller, (weights, grad))
            weights, grad = (
                sparse_fallback.dense_array(caller, x) if isinstance(x, SparseArray) else x
                for x in (weights, grad)
            )
        members.append((parameter, weights, grad))
    return members


def batches(
    caller: str, members: list[Member], states: States, buffers: Buffers, count_step: Callable[[Tensor], int]
) -> Iterator[Batch]:
    alike: dict[tuple[Any, ...], list[Member]] = {}
    for member in members:
        parameter, weights, grad = member
        kind = RowBatch if type(grad) is RowSparse else Batch
        key = kind, count_step(parameter), device_of(weights).index, weights.dtype, grad.dtype
        alike.setdefault(key, []).append(member)
    for (kind, step, *_), chosen in alike.items():
        yield kind(caller, chosen, states, buffers, step)


class Batch:
    """Parameters with the same device, dtype, dtype of gradient and number of steps taken."""

    def __init__(
        self, caller: str, members: list[Member], states: States, buffers: Buffers, step: int
    ) -> None:
        self.caller, self.states, self.buffers, self.step = caller, states, buffers, step
        self.parameters, self.weights, self.grads = map(list, zip(*members, strict=True))
        self.device, self.dtype = device_of(self.weights[0]), self.weights[0].dtype

    def operands(self) -> tuple[list[Array], list[Array], list[Array] | None]:
        """The lists that every update starts with: parameters, gradients and masters."""
        return self.weights, self.grads, self._masters()

    def state(self, name: str, start: complex = 0) -> list[Array]:
        """The state `name` of each parameter, about to be changed. It begins as `start`."""
        return self._held(name, lambda weights: np.full_like(weights, start, accumulator(self.dtype)))

    def split_by(self, name: str) -> Iterator[tuple[float, Batch]]:
        """Each value of a number in the state, with the parameters that have it."""
        alike: dict[float, list[Member]] = {}
        for member in zip(self.parameters, self.weights, self.grads, strict=True):
            alike.setdefault(self.states[member[0]][name], []).append(member)
        for value, members in alike.items():
            yield value, Batch(self.caller, members, self.states, self.buffers, self.step)

    def finish(self) -> None:
        for parameter, weights in zip(self.parameters, self.weights, strict=True):
            if weights is parameter._array:
                end_write(parameter)
            else:
                replace_contents(parameter, wrap(convert(weights, parameter.stype)))

    def _masters(self) -> list[Array] | None:
        if self.dtype in HALVES:
            return self._held(MASTER, lambda weights: weights.astype(accumulator(self.dtype)))
        for parameter in self.parameters:  # which may have been 16-bit until now
            self.states.get(parameter, {}).pop(MASTER, None)
        return None

    def _held(self, name: str, create: Callable[[Array], Array]) -> list[Array]:
        """State follows its parameter to another device or dtype."""
        arrays, dtype, created = [], accumulator(self.dtype), []
        for parameter, weights in zip(self.parameters, self.weights, strict=True):
            state = self.states[parameter]
            if (held := state.get(name)) is None:
                held = state[name] = wrap(create(weights))
                created.append(held)
            elif held._array.shape != weights.shape:
                raise RuntimeError(
                    f"{self.caller}: {name} has shape {held.shape}, but its parameter now has "
                    f"{weights.shape}; forget the old state with `del optimizer.state[parameter]`"
                )
            elif held._array.dtype != dtype or device_of(held._array) is not self.device:
                held = state[name] = held.to(dtype=dtype, device=self.device)
            if (
                held._storage.guarded or held._storage.linked_copies or waiting
            ):  # otherwise nothing is watching it
                begin_update(self.caller, held)
                end_write(held)
            arrays.append(held._array)
        key = name, id(self.parameters[0])
        new = len(created) == len(arrays)  # so that nobody has seen the arrays yet
        if new and worth_joining(arrays) and all(x.flags.c_contiguous for x in arrays):
            arrays = self.buffers[key] = Joined(arrays)
            for held, part in zip(created, arrays, strict=True):
                held._array = part
        joined: list[Array] = self.buffers.get(key) or []
        return joined if len(joined) == len(arrays) and all(map(is_, joined, arrays)) else arrays


class RowBatch(Batch):
    """The rows that row-sparse gradients have. They are taken out, updated as dense arrays, and put back."""

    def __init__(
        self, caller: str, members: list[Member], states: States, buffers: Buffers, step: int
    ) -> None:
        super().__init__(caller, members, states, buffers, step)
        self.taken: list[tuple[list[Array], list[Array]]] = []

    def operands(self) -> tuple[list[Array], list[Array], list[Array] | None]:
        return self._take(self.weights), [grad.values for grad in self.grads], self._masters()

    def finish(self) -> None:
        for wholes, parts in self.taken:
            for whole, part, grad in zip(wholes, parts, self.grads, strict=True):
                whole[grad.indices] = part
        super().finish()

    def _held(self, name: str, create: Callable[[Array], Array]) -> list[Array]:
        return self._take(super()._held(name, create))

    def _take(self, wholes: list[Array]) -> list[Array]:
        parts = [_rows(whole, grad.indices) for whole, grad in zip(wholes, self.grads, strict=True)]
        self.taken.append((wholes, parts))
        return parts


def _rows(array: Array, indices: Array) -> Array:
    """`take` is the faster, but would first copy the whole of an array in any other layout."""
    return np.take(array, indices, axis=0) if array.flags.c_contiguous else array[indices]
