"""`vmap`: the function runs once, on one example, and each op is repeated on the whole batch.

transform                     the axes of arguments and results
level                         the watcher that sees each op, and keeps the example's tape in step
batches, writes               the batch behind each tensor, through views and writes
call                          what a rule is given, and the fallbacks for an op that has none
axes, indexing, products      the rules of NumPy's functions. Those of layers are in `nn`.
"""

from minigrad._graph.batching import axes, indexing, products  # noqa: F401  (they register rules)
from minigrad._graph.batching.errors import BatchingError
from minigrad._graph.batching.level import Level, active_level, is_batched
from minigrad._graph.batching.transform import vmap

__all__ = ["BatchingError", "Level", "active_level", "is_batched", "vmap"]
