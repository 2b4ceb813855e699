"""Which ops can wait, and which of their numbers can change without a new plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import CPU, activate
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, DType
from minigrad._compiler.lazy.tensor import Lazy
from minigrad._compiler.lazy.trie import blank
from minigrad._core.modes import recording
from minigrad._core.tensor import Tensor, wrap
from minigrad._graph import reasons
from minigrad._graph.batching.transform import every_example, example_of
from minigrad._graph.control.ops import Control
from minigrad._ops._conversion import _astype
from minigrad._ops._indexing import Gathering, _where
from minigrad._ops._ufunc import Ufunc
from minigrad.amp._scaler import _scaled
from minigrad.nn._linear.embedding import _ids_below, _sparse_embedding

# Memory that NumPy can write to is copied for an op that waits: up to this size, or if the tape would.
_MOST_BYTES = 2**18
_BOOL = np.dtype(bool)


def reacts_to_floating_point() -> bool:
    """Whether `np.errstate` asks for more than a warning, which only an op that runs by itself can give."""
    return not {"ignore", "warn"}.issuperset(np.geterr().values())


def runs_at_once(op: Any, inputs: Sequence[Any], options: dict[str, Any]) -> bool:
    """Whether anything but the op's results could show when it ran, or waiting would be of no use."""
    if op.draws or op is _sparse_embedding or reasons.data_decides_form(op, options) or not _is_ours(op):
        return True
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if _only_queues(op, tensors, options):
        return False
    if op.checks and not _has_known_indices(op, inputs):
        return True
    if op is _astype and tensors[0].dtype in COMPLEXES and options["dtype"] not in COMPLEXES:
        return True  # it warns
    if op.name == "power" and all(x.dtype.kind in "biu" for x in tensors):
        return not (type(inputs[1]) is int and inputs[1] >= 0)
    tracked = recording.get() and any(x.requires_grad for x in tensors)
    known = [x for x in tensors if type(x) is not Lazy]
    if op.view and any(every_example(x)._storage.exposed for x in known):
        return True
    if not tracked and any(x._storage.exposed and x.nbytes > _MOST_BYTES for x in known):
        return True
    if len(known) < len(tensors) or tracked:
        return False
    # Labels and indices have to be known for their checks, and a view or a lookup has nothing to fuse with.
    return op.view or op.checks or (all(x.dtype.kind in "biu" for x in known) and not isinstance(op, Control))


def _only_queues(op: Any, tensors: Sequence[Tensor], options: dict[str, Any]) -> bool:
    """Whether the op draws or looks up on a GPU, where a bad index only sets a flag. A graph can hold it."""
    if op.seeded:
        return options.get("device", tensors[0].device) is not CPU
    if not op.checks or any(
        x.device is CPU or not x.size or (type(x) is not Lazy and x._storage.exposed) for x in tensors
    ):
        return False
    if isinstance(op, Gathering):
        return all(x.dtype.kind in "iu" for x in tensors[1:])
    return op is _ids_below and bool(options["count"])


def _is_ours(op: Any) -> bool:
    """A user's forward function may do anything."""
    return isinstance(op, Ufunc) or str(getattr(op.forward, "__module__", "")).startswith("minigrad.")


def _has_known_indices(op: Any, inputs: Sequence[Any]) -> bool:
    return (
        isinstance(op, Gathering)
        and all(isinstance(x, Tensor) and x.device is CPU for x in inputs)
        and all(type(x) is not Lazy and x.dtype.kind in "iu" for x in inputs[1:])
    )


def bounds_check(op: Any, source: Tensor, options: dict[str, Any]) -> Callable[..., Any]:
    """What raises for indices that a gathering op would refuse, without the values that it picks from."""
    nothing = blank(source.shape, _BOOL, None)
    return lambda indices: op.forward(nothing, *[every_example(x)._array for x in indices], **options)


def private(inputs: Sequence[Any]) -> Sequence[Any]:
    """`inputs`, with copies of the tensors whose memory may change out of our sight."""
    exposed = [
        isinstance(x, Tensor) and type(x) is not Lazy and every_example(x)._storage.exposed for x in inputs
    ]
    if not any(exposed):
        return inputs
    return [_copy(x) if copied else x for x, copied in zip(inputs, exposed, strict=True)]


def _copy(x: Tensor) -> Tensor:
    if (level := x._storage.level) is not None:
        twin = example_of(level, _copy(level.batch(x)))
        twin._node = x._current_node()
    else:
        with activate(x.device):
            twin = wrap(x._array.copy(order="K"), x._current_node())
    twin._storage.scalar = x._storage.scalar
    return twin


def number_kind(x: Any) -> str | None:
    """What a key holds of a number that may change. Rules treat -0.0 and huge integers apart."""
    if (kind := type(x)) is int:
        return "int" if -(2**24) <= x <= 2**24 else None
    if kind is float or kind is np.float64 or kind is np.float32:
        return kind.__name__ if x or math.copysign(1, x) > 0 else None
    return None


def may_vary(op: Any, inputs: Sequence[Any]) -> list[bool]:
    """For each input, whether it is a number for which a 0-d tensor gives the same results."""
    if not (isinstance(op, Ufunc) or op is _where or op is _scaled):
        return [False] * len(inputs)
    return [
        number_kind(x) is not None and number_dtype(op, inputs, position) is not None
        for position, x in enumerate(inputs)
    ]


def _resolved(op: Any, inputs: Sequence[Any]) -> Sequence[DType]:
    """The dtypes that a ufunc computes in, for each input and the result; or none."""
    try:
        return op.forward.resolve_dtypes((*(getattr(x, "dtype", type(x)) for x in inputs), None))  # type: ignore[no-any-return]
    except (TypeError, AttributeError):
        return ()


def result_dtype(op: Any, inputs: Sequence[Any]) -> DType | None:
    return found[-1] if (found := _resolved(op, inputs)) else None


def number_dtype(op: Any, inputs: Sequence[Any], position: int) -> DType | None:
    """The dtype that the op gives a number, if that holds every number of its kind."""
    if not isinstance(op, Ufunc):
        dtype = np.result_type(*(getattr(x, "dtype", x) for x in inputs[op is _where :]))
    elif found := _resolved(op, inputs):
        dtype = found[position]
    else:
        return None
    if isinstance(inputs[position], np.generic):
        return inputs[position].dtype  # type: ignore[no-any-return]
    wide = dtype.kind == "i" and dtype.itemsize >= 4 and op.name != "power"
    return dtype if dtype in DIFFERENTIABLE or wide else None
