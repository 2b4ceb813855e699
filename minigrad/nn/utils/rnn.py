"""Batches of sequences of different lengths, padded or packed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import check_choice
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor, describe

__all__ = [
    "PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence",
    "unpack_sequence", "unpad_sequence",
]  # fmt: skip


class _Packed(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Packed):
    """The steps of a batch without its padding: every first step, then every second, the longest first.

    `batch_sizes`, which stays on the CPU, counts the sequences at each step.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """This batch with `data.to(...)`, and its indices on the same device."""
        data = self.data.to(*args, **kwargs)
        return type(self)(
            data, self.batch_sizes, *(None if x is None else x.to(data.device) for x in self[2:])
        )

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self) -> Self:
        return self.to("cuda")


def _present(batch_sizes: Tensor) -> Any:
    """Which of (steps, sorted sequences) are not padding, as a NumPy array."""
    sizes = batch_sizes.numpy()
    return np.arange(sizes[0]) < sizes[:, None]


def _places(batch_sizes: Tensor, order: Tensor | None, like: Tensor) -> tuple[Tensor, Tensor]:
    """The step and the sequence of each packed row."""
    steps, ranks = (_ops.asarray(x, device=like.device) for x in _present(batch_sizes).nonzero())
    return steps, ranks if order is None else order[ranks]


def _packed_like(packed: PackedSequence, padded: Tensor) -> PackedSequence:
    return packed._replace(data=padded[_places(packed.batch_sizes, packed.sorted_indices, padded)])


def pack_padded_sequence(
    input: ArrayLike, lengths: ArrayLike, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack (T, N, ...), or (N, T, ...) if `batch_first`. With `enforce_sorted` the longest come first."""
    caller = "pack_padded_sequence"
    x, given = as_tensor(input, caller), as_tensor(lengths, caller)
    if x.ndim < 2 or not x.size:
        raise RuntimeError(f"{caller}: expected input with steps and sequences, and not empty, got {x.shape}")
    x, values = x.swapaxes(0, 1) if batch_first else x, given.numpy()
    counts = values.astype(np.int64)
    if counts.shape != x.shape[1:2] or (counts != values).any():
        raise RuntimeError(
            f"{caller}: expected whole lengths for all {x.shape[1]} sequences, got {describe(given)}"
        )
    if (bad := (counts < 1) | (counts > len(x))).any():
        raise RuntimeError(
            f"{caller}: lengths must be from 1 to the {len(x)} steps given, got {counts[bad][0]}"
        )
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError(
            f"{caller}: lengths must be in decreasing order, got {counts}; pass enforce_sorted=False"
        )
    order = None if enforce_sorted else _ops.asarray(np.argsort(-counts, kind="stable"), device=x.device)
    sizes = _ops.asarray((np.arange(counts.max())[:, None] < counts).sum(1))
    return PackedSequence(x[_places(sizes, order, x)], sizes, order)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch in its original order, and its lengths on the CPU."""
    data, sizes, order, inverse = sequence
    steps = len(sizes) if total_length is None else total_length
    if steps < len(sizes):
        raise ValueError(
            f"pad_packed_sequence: total_length must be at least the longest, {len(sizes)}, got {steps}"
        )
    lengths = _present(sizes).sum(0)
    padded = _ops.full_like(data, padding_value, shape=(steps, len(lengths), *data.shape[1:]))
    padded[_places(sizes, order, data)] = data
    lengths = lengths if inverse is None else lengths[inverse.numpy()]
    return padded.swapaxes(0, 1) if batch_first else padded, _ops.asarray(lengths)


def pad_sequence(
    sequences: Iterable[ArrayLike],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences of shape (length, ...) as (T, N, ...), or (N, T, ...) if `batch_first`."""
    check_choice("pad_sequence", "padding_side", padding_side, ("right", "left"))
    rows = as_tensors("pad_sequence", *listed) if (listed := list(sequences)) else []
    if not rows or any(not x.ndim or x.shape[1:] != rows[0].shape[1:] for x in rows):
        shapes = list(dict.fromkeys(x.shape for x in rows))
        raise RuntimeError(
            f"pad_sequence: expected sequences that differ only in their first axis, got {shapes}"
        )
    data, lengths = _ops.concatenate(rows), np.array([len(x) for x in rows])
    longest = int(lengths.max())
    present = np.arange(longest) < lengths[:, None]
    places = (present if padding_side == "right" else present[:, ::-1]).nonzero()
    shape, places = ((len(rows), longest), places) if batch_first else ((longest, len(rows)), places[::-1])
    padded = _ops.full_like(data, padding_value, shape=(*shape, *data.shape[1:]))
    padded[tuple(_ops.asarray(x, device=data.device) for x in places)] = data
    return padded


def unpad_sequence(
    padded_sequences: ArrayLike, lengths: ArrayLike, batch_first: bool = False
) -> list[Tensor]:
    """The sequences of a padded batch, each cut to its length."""
    x, counts = as_tensor(padded_sequences, "unpad_sequence"), as_tensor(lengths, "unpad_sequence").tolist()
    return [row[:n] for row, n in zip(x if batch_first else x.swapaxes(0, 1), counts, strict=True)]


def pack_sequence(sequences: Iterable[ArrayLike], enforce_sorted: bool = True) -> PackedSequence:
    """Pack sequences of shape (length, ...)."""
    rows = [as_tensor(x, "pack_sequence") for x in sequences]
    return pack_padded_sequence(pad_sequence(rows), [len(x) for x in rows], enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
