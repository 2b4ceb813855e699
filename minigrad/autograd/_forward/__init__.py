"""Forward mode.

A tangent belongs to a node. So views, writes, `detach` and `no_grad` mean what they do in reverse mode, with
no code here. `jvp` works out each node's tangent as soon as it is made, and lets go of the tape behind it.

tangents        one node's tangent, from its parents'
transposition   the same from any op's gradient rules
levels          `jvp`, and the watcher that serves all the calls of it that are running
"""

from minigrad.autograd._forward.levels import jvp

__all__ = ["jvp"]
