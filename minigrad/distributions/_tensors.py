"""Computing on either kind of tensor.

The modules that import this one relatively also serve `minigrad.torch`. They use only what both kinds of
tensor mean alike: operators, basic indexing, `shape`, `ndim`, `reshape`, `detach`, `mT`, and `sum` or `all`
over one positional axis. Everything else goes through `xp` or `evaluate`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigrad import _ops, linalg
from minigrad._base.casting import widen
from minigrad._base.dtypes import FLOATS, Shape
from minigrad.distributions._formulas import checks, special

from ._backend import Tensor, lift, promote


class _Functions:
    """The functions of some native modules, lifted on first use."""

    def __init__(self, *modules: Any) -> None:
        self._modules = modules

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        for module in self._modules:
            if hasattr(module, name):
                vars(self)[name] = lifted = lift(getattr(module, name))
                return lifted
        raise AttributeError(name)


xp = _Functions(checks, special, _ops, linalg)


def _evaluate(formula: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """`formula` of native tensors in their common float dtype. 16-bit ones are computed in float32."""
    floats = promote(*operands)
    result = formula(*map(widen, floats), **options)
    return result.astype(floats[0].dtype, copy=False) if result.dtype in FLOATS else result


evaluate: Callable[..., Tensor] = lift(_evaluate)


def expanded(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else xp.broadcast_to(x, shape)
