"""Pooling under `vmap`: the examples are more samples."""

from minigrad._graph.batching.call import batching
from minigrad._graph.batching.folding import folding
from minigrad.nn._pooling.ops import _avg_pool, _avg_pool_backward, _max_pool, _max_pool_backward

batching(_avg_pool, _avg_pool_backward)(folding([0]))
batching(_max_pool)(folding([0], [0, 0]))
batching(_max_pool_backward)(folding([0, 0]))
