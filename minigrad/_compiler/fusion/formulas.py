"""The formula of an elementwise step, from its op's own code."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.trees import leaves
from minigrad._compiler.fusion.symbols import Builder, Formula, Symbol, Weak
from minigrad._compiler.simplify import identity
from minigrad._core.rules import Opaque
from minigrad._graph.graph import Step, Value, frozen
from minigrad._ops._conversion import _astype, _copy
from minigrad._ops._indexing import _where
from minigrad._ops._ufunc import Ufunc


class Formulas:
    """Finds each kind of step's formula once. Its inputs are keyed by their places in `step.operands`."""

    def __init__(self) -> None:
        self.known: dict[Hashable, Formula | None] = {}

    def of(self, step: Step) -> Formula | None:
        op: Any = step.function
        if op.pattern != "elementwise" and type(op) is not Opaque and op not in (_where, _astype, _copy):
            return None
        if (
            op.view
            or (op.checks and not isinstance(op, Ufunc))
            or len(step.results) != 1
            or not _broadcasts(step)
        ):
            return None
        args = [(x.dtype, x.weak) if type(x) is Value else x for x in step.args]
        key = identity(op), frozen((args, step.options)), step.results[0].dtype
        if key not in self.known:
            try:
                self.known[key] = _formula(step)
            except Exception:  # whatever a symbol lacks
                self.known[key] = None
        return self.known[key]


def _broadcasts(step: Step) -> bool:
    """Whether the result has the shape that its operands broadcast to."""
    shape, shapes = step.results[0].shape, {x.shape for x in step.operands}
    try:
        return shapes == {shape} or np.broadcast_shapes(*shapes) == shape
    except ValueError:
        return False


def _formula(step: Step) -> Formula | None:
    builder, op = Builder(), step.function
    symbols = [builder.input(i, x.dtype) for i, x in enumerate(step.operands)]
    for i, x in enumerate(step.operands):
        if x.weak and not isinstance(op, Ufunc):
            return None
        if x.weak:
            symbols[i] = Weak(builder, symbols[i].position, x.dtype)
    given = iter(symbols)
    args = [next(given) if type(x) is Value else x for x in step.args]
    with np.errstate(all="ignore"), dispatch.settings(kernels=False, log=None):
        found = op.nested(args, step.options) if type(op) is Opaque else op.forward(*args, **step.options)  # type: ignore[union-attr]
    (result,) = leaves(found)
    fits = isinstance(result, Symbol) and result.dtype == step.results[0].dtype
    return builder.formula([result]) if fits else None
