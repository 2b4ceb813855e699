"""Activations under `vmap`. The elementwise ops need no rule, but the steps of their backward passes do."""

from __future__ import annotations

from minigrad._graph.batching.axes import shift_axes
from minigrad._graph.batching.call import batching, elementwise
from minigrad.nn._activation import piecewise, relu_softmax, smooth

batching(relu_softmax._relu_backward, piecewise._prelu_backward, piecewise._prelu_slope_terms)(elementwise)
batching(
    relu_softmax.softmax_op, relu_softmax.log_softmax_op, relu_softmax._softmax_backward,
    relu_softmax._log_softmax_backward, smooth._glu, smooth._glu_backward,
)(shift_axes)  # fmt: skip
