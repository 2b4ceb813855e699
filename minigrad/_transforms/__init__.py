"""The derivatives that are built on `vmap`. Those that `vmap` and control flow need are in `autograd`.

jacobians   the public functions, which choose between rows and columns
blocks      many rows or columns of one recorded call at once
raveling    a tree as one vector
"""

from minigrad._transforms.jacobians import hessian, jacfwd, jacobian, jacrev
from minigrad._transforms.raveling import ravel_pytree

__all__ = ["hessian", "jacfwd", "jacobian", "jacrev", "ravel_pytree"]
