"""Resampling under `vmap`."""

from minigrad._graph.batching.axes import shift_axes
from minigrad._graph.batching.call import batching
from minigrad._graph.batching.folding import folding
from minigrad.nn._resampling.bilinear import _bilinear_backward, bilinear
from minigrad.nn._resampling.interpolate import _resample

batching(_resample)(shift_axes)
batching(bilinear)(folding([0, 0, 0]))
batching(_bilinear_backward)(folding([0, 0, 0, 0], [0, 0, 0]))
