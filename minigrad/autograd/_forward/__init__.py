"""Forward mode.

A tangent belongs to a node. So views, writes, `detach` and `no_grad` mean what they do in reverse mode, with
no code here. `jvp` works out each node's tangent as soon as it is made, and lets go of the tape behind it.

tangent, pushing               a node's tangent, and choosing how to get it from its parents'
slopes, rules, transposition   by gradient rules as they are, by tangent rules, or by transposed rules
singularities                  where a tangent has to come from the tape after all
levels, calling                the watcher that serves all running calls of `jvp`, and `jvp` itself
"""

from minigrad.autograd._forward.calling import jvp

__all__ = ["jvp"]
