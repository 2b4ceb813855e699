"""Forward mode.

A tangent belongs to a node. So views, writes, `detach` and `no_grad` mean what they do in reverse mode, with
no code here. `jvp` works out each node's tangent as soon as it is made, and lets go of the tape behind it.

tangent, pushing               a node's tangent, and choosing how to get it from its parents'
slopes, rules, transposition   by gradient rules as they are, by tangent rules, or by transposed rules
levels                         `jvp`, and the watcher that serves all its running calls
"""

from minigrad.autograd._forward.levels import jvp

__all__ = ["jvp"]
