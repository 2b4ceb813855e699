"""Padded and reversed sequences, restated as the plain ones that cuDNN is given.

cuDNN's own support for lengths needs them on the host, and fetching them would stall the GPU. Instead each
sequence's real steps are moved to the front, in the order they run, and cuDNN runs on through the padding.
The last `h` is then picked from its outputs, and `HOLDS` keeps `c` as it was.
"""

from __future__ import annotations

import numpy as np

from minigrad._base.casting import cast
from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT16, Array

# The weight, in each gate, of one more input feature that is 1 in the padding. It shuts an LSTM's input gate
# and opens its forget gate, exactly, and it keeps a ReLU from growing. Other cells can be left to run.
HOLDS = {"LSTM": (-1, 1, 0, 0), "RNN_RELU": (-1,)}
# Those signs times this, which float16 has to hold too.
_DECISIVE, _DECISIVE_IN_FLOAT16 = 1e30, 3e4
# That feature comes with seven of zeros, so that rows stay as aligned as they were.
_ADDED_FEATURES = 8


def _where(condition: Array, x: Array, otherwise: Array) -> Array:
    return cast(np.where(condition, x, otherwise), x.dtype)  # CuPy's may be wider than 16 bits


class Unpadded:
    """Sequences in which every step counts."""

    def __init__(self, reverse: bool) -> None:
        self.order = slice(None, None, -1 if reverse else 1)

    def inputs(self, x: Array, mode: str) -> Array:
        return x[self.order]

    def input_weights(self, w_ih: Array, mode: str) -> Array:
        return w_ih

    def restored(self, y: Array) -> Array:
        """What cuDNN gave for each step, in the user's order and with zeros in the padding."""
        return y[self.order]

    def last(self, y: Array) -> Array:
        return y[-1]

    def if_started(self, x: Array, otherwise: Array) -> Array:
        """Row by row, `x` for the sequences that have any steps."""
        return x

    def output_gradient(self, d_out: Array, d_last: Array) -> Array:
        """The gradient of cuDNN's `y`."""
        dy = d_out[self.order].copy("C")
        dy[-1] += d_last
        return dy


class Padded(Unpadded):
    """Sequences in which only the steps that are `valid`, of shape (steps, batch, 1), count."""

    def __init__(self, reverse: bool, valid: Array) -> None:
        super().__init__(reverse)
        (steps, batch, _), real = valid.shape, valid[self.order, :, 0]
        seen = real.cumsum(axis=0)
        lengths, columns = seen[-1], cupy().arange(batch)
        rows = np.where(real, seen - 1, lengths + cupy().arange(steps)[:, None] - seen)
        self.valid, self.started = valid, lengths[:, None] > 0
        self.places, self.ends = (rows[self.order], columns), (np.maximum(lengths - 1, 0), columns)

    def _moved(self, x: Array) -> Array:
        moved = cupy().empty(x.shape, x.dtype)
        moved[self.places] = x
        return moved

    def inputs(self, x: Array, mode: str) -> Array:
        x = _where(self.valid, x, 0)
        if mode in HOLDS:
            flags = cupy().zeros((*x.shape[:2], _ADDED_FEATURES), x.dtype)
            flags[..., :1] = ~self.valid
            x = np.concatenate([x, flags], -1)
        return self._moved(x)

    def input_weights(self, w_ih: Array, mode: str) -> Array:
        if mode not in HOLDS:
            return w_ih
        holds = cupy().zeros((len(w_ih), _ADDED_FEATURES), w_ih.dtype)
        for gate, sign in zip(np.split(holds, len(HOLDS[mode])), HOLDS[mode], strict=True):
            if sign:
                gate[:, 0] = sign * (_DECISIVE_IN_FLOAT16 if w_ih.dtype == FLOAT16 else _DECISIVE)
        return np.concatenate([w_ih, holds], -1)

    def restored(self, y: Array) -> Array:
        return _where(self.valid, y[self.places], 0)

    def last(self, y: Array) -> Array:
        return y[self.ends]

    def if_started(self, x: Array, otherwise: Array) -> Array:
        return _where(self.started, x, otherwise)

    def output_gradient(self, d_out: Array, d_last: Array) -> Array:
        dy = self._moved(_where(self.valid, d_out, 0))
        dy[self.ends] += d_last
        return dy
