"""One direction of one RNN, GRU or LSTM layer.

The forward pass keeps no residuals: cuDNN's are of no use to any other code, and its backward pass destroys
them. So the backward pass runs forward again first. 16-bit inputs are widened, since cuDNN would keep the
state in 16 bits. They still reach the tensor cores, as TF32, which holds any 16-bit float exactly.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT32, HALVES, Array, DType
from minigrad._kernels.cudnn import api, descriptors
from minigrad._kernels.cudnn.layout import arranged
from minigrad._kernels.cudnn.library import Library
from minigrad._kernels.cudnn.padding import Padded, Unpadded
from minigrad._kernels.cudnn.self_test import SelfTest
from minigrad._kernels.cudnn.settings import Settings
from minigrad._kernels.cudnn.weights import GATES, weight_space

TITLE = "recurrent layers"
KERNELS = ("recurrence", "recurrence_replay")
_WEIGHTS = ("w_ih", "w_hh", "b_ih", "b_hh", "w_hr")


class Kind(NamedTuple):
    dtype: DType
    tf32: bool
    mode: str
    reverse: bool
    projects: bool
    padded: bool


def kind_of(name: str, switches: Settings, *arrays: Array, mode: str, reverse: bool, **options: Any) -> Kind:
    x, *_, w_hr, valid = arrays[-8:]
    tf32 = x.dtype in HALVES or (x.dtype == FLOAT32 and switches.allow_tf32)
    return Kind(x.dtype, tf32, mode, reverse, w_hr is not None, valid is not None)


def verify(self_test: SelfTest, kind: Kind) -> None:
    lengths, features, hidden = np.array([4, 0, 1, 3, 4]), 16, 8
    rows, width = GATES[kind.mode] * hidden, 4 if kind.projects else hidden
    steps, batch = int(lengths.max()), len(lengths)
    shapes = (steps, batch, features), (batch, width + hidden * (kind.mode == "LSTM")), (steps, batch, width)
    x, state, d_out, d_final = (self_test.sample(shape, kind.dtype) for shape in (*shapes, shapes[1]))
    shapes_of_weights = (rows, features), (rows, width), (rows,), (rows,), (width, hidden)
    *weights, w_hr = (self_test.sample(shape, kind.dtype, 0.2) for shape in shapes_of_weights)
    if kind.mode == "RNN_RELU":  # away from the kink, where rounding could switch a gradient on or off
        weights[2][:] = np.resize([6, -12], rows)
    valid = (np.arange(steps)[:, None] < lengths)[..., None] if kind.padded else None
    arrays = x, state, *weights, w_hr if kind.projects else None, valid
    options = {"mode": kind.mode, "reverse": kind.reverse}
    self_test.compare("recurrence", *arrays, **options)
    tracked = frozenset(("x", "state", *_WEIGHTS[: 4 + kind.projects]))
    self_test.compare("recurrence_replay", d_out, d_final, *arrays, **options, tracked=tracked)


class _Run:
    """A forward pass, and all that a backward pass needs of it."""

    def __init__(self, library: Library, kind: Kind, purpose: int, *arrays: Array) -> None:
        x, state, w_ih, w_hh, *rest, valid = map(_widened, arrays)
        self.library, self.features = library, x.shape[2]
        self.steps = Unpadded(kind.reverse) if valid is None else Padded(kind.reverse, valid)
        x, w_ih = self.steps.inputs(x, w_ih, kind.mode)
        (steps, batch, features), dtype = x.shape, x.dtype
        hidden, width = len(w_hh) // GATES[kind.mode], w_hh.shape[1]
        layer = descriptors.Layer(kind.mode, dtype, kind.tf32, features, hidden, width)
        self.space = weight_space(library, x.device.id, layer)
        self.weights = self.space.pack([w_ih, w_hh, *rest])

        self.x, self.y = arranged(x), cupy().empty((steps, batch, width), dtype)
        self.of_x, self.of_y = (descriptors.sequences(library, dtype, a.shape) for a in (self.x, self.y))
        self.of_h, self.of_c = (descriptors.tensor(library, dtype, (1, batch, n)) for n in (width, hidden))
        self.h, self.c = _parted(state, width)
        self.last_c = _empty_like(self.c)
        self.lengths = cupy().full(batch, steps, np.int32)
        work, reserve = library.run("getRNNTempSpaceSizes", self.space.descriptor, purpose, self.of_x)
        self.scratch = work, cupy().empty(work, np.uint8), reserve, cupy().empty(reserve, np.uint8)
        library.run(
            "RNNForward", self.space.descriptor, purpose, self.lengths, self.of_x, self.x, self.of_y, self.y,
            self.of_h, self.h, None, self.of_c, self.c, self.last_c, self.space.nbytes, self.weights,
            *self.scratch,
        )  # fmt: skip

    def data_gradients(self, d_out: Array, d_final: Array) -> tuple[Array, Array]:
        d_last_h, d_last_c = _parted(self.steps.if_started(d_final, 0), self.h.shape[1])
        dy = self.steps.output_gradient(d_out, d_last_h)
        dx, dh, dc = map(_empty_like, (self.x, self.h, self.c))
        self.library.run(
            "RNNBackwardData_v8", self.space.descriptor, self.lengths, self.of_y, self.y, dy, self.of_x, dx,
            self.of_h, self.h, None, dh, self.of_c, self.c, d_last_c, dc, self.space.nbytes, self.weights,
            *self.scratch,
        )  # fmt: skip
        return self.steps.restored(dx[..., : self.features]), self.steps.if_started(_joined(dh, dc), d_final)

    def weight_gradients(self) -> list[Array]:
        """Only after `data_gradients`, which leaves what this needs in the reserve space."""
        buffer = self.space.zeros()
        self.library.run(
            "RNNBackwardWeights_v8", self.space.descriptor, api.WGRAD_MODE_ADD, self.lengths, self.of_x,
            self.x, self.of_h, self.h, self.of_y, self.y, self.space.nbytes, buffer, *self.scratch,
        )  # fmt: skip
        d_ih, *rest = self.space.unpack(buffer)
        return [arranged(d_ih[:, : self.features]), *rest]


def _widened(x: Array) -> Array:
    return None if x is None else widen(x)


def _empty_like(x: Array) -> Array:
    return None if x is None else cupy().empty(x.shape, x.dtype)


def _parted(state: Array, width: int) -> tuple[Array, Array]:
    return arranged(state[:, :width]), arranged(state[:, width:]) if state.shape[1] > width else None


def _joined(h: Array, c: Array) -> Array:
    return h.copy() if c is None else np.concatenate([h, c], 1)


def recurrence(library: Library, kind: Kind, *arrays: Array, **_: Any) -> tuple[Array, ...]:
    run = _Run(library, kind, api.FWD_MODE_INFERENCE, *arrays)
    out = arranged(run.steps.restored(run.y))
    final = run.steps.if_started(_joined(run.steps.last(run.y), run.last_c), arrays[1])
    residuals = (cupy().empty(0, out.dtype) for _ in range(3))
    return cast(out, kind.dtype), cast(final, kind.dtype), *residuals


def recurrence_replay(
    library: Library,
    kind: Kind,
    d_out: Array,
    d_final: Array,
    *arrays: Array,
    tracked: frozenset[str],
    **_: Any,
) -> tuple[Array, ...]:
    run = _Run(library, kind, api.FWD_MODE_TRAINING, *arrays)
    dx, d_state = run.data_gradients(widen(d_out), widen(d_final))
    found = dict(zip(_WEIGHTS, [] if tracked.isdisjoint(_WEIGHTS) else run.weight_gradients(), strict=False))
    d_weights = (found[name] if name in tracked else None for name in _WEIGHTS)
    gradients = arranged(dx) if "x" in tracked else None, d_state, *d_weights
    return tuple(None if g is None else cast(g, kind.dtype) for g in gradients)
