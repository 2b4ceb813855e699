"""`vmap`: the function runs once, on one example, and each op is repeated on the whole batch.

transform                     the axes of arguments and results
level                         the watcher that sees each op, and keeps the example's tape in step
examples, batches, writes     batched tensors, and the batch behind each, through views and writes
functions, generated          users' `Function`s, in a loop or with their methods mapped
call                          what a rule is given, and the fallbacks for an op that has none
folding                       the rule of an op that already has an axis of samples
axes, indexing, products      the rules of NumPy's functions. Those of layers are in `nn`.
"""

from minigrad._graph.batching import axes, indexing, products  # noqa: F401  (they register rules)
from minigrad._graph.batching.errors import BatchingError
from minigrad._graph.batching.level import Level, active_level, is_batched
from minigrad._graph.batching.transform import vmap

__all__ = ["BatchingError", "Level", "active_level", "is_batched", "vmap"]
