"""Points where a value has no tangent, and a function of it may still have one.

`norm(x)` has none at 0 but `norm(x)**2` is smooth, and tied eigenvectors have none but their projector has.
Only a backward pass can tell, since it knows what became of the value. So from such a point on `jvp` keeps
the tape, and gets the result's tangent by transposing all of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.dtypes import COMPLEXES, Array
from minigrad._core.modes import recording
from minigrad._core.rules import known_all
from minigrad._core.tape import Node, dead_end
from minigrad._core.tensor import Tensor, metadata, wrap
from minigrad._core.watching import is_traced
from minigrad.autograd._forward.pushing import converted, dense
from minigrad.autograd._forward.tangent import Directions, Tangent
from minigrad.autograd._forward.transposition import transposed


def may_be_at_tip(node: Node) -> bool:
    """Whether `node` may be a magnitude at 0. Its tangent is then 0, which is wrong from the second order."""
    if not isinstance(saved := node.saved, dict) or "curvature" not in saved:
        return False
    if "root" in saved and not saved["root"]:  # a variance
        return False
    if is_traced():
        return True
    if (size := saved.get("out", saved.get("x"))) is None:  # a standard deviation saves neither
        size = node.op.forward(saved["a"], **node.options)  # type: ignore[attr-defined]
    return not known_all(size != 0, wait=True)


def may_have_nan(values: Array) -> bool:
    if type(values) is list:
        return any(may_have_nan(t.values) for t in values if t is not None)
    return not known_all(values == values, wait=True)


def through_tape(
    y: Tensor, nodes: Sequence[Node], tangents: dict[Node, Tangent], otherwise: Tensor
) -> Tensor:
    """The tangent of `y`, from the `tangents` that enter the `nodes` behind it. Where NaN, `otherwise`."""
    directions = Directions(on_tensors=True, create_graph=recording.get())
    given = [converted(directions, t) for t in tangents.values()]
    try:
        push = transposed(nodes, list(tangents), [_arbitrary(y)])
        (found,) = push(*((dense(directions, t) if t.assemble else t).values for t in given))
    except RuntimeError as error:  # a `Function` may have only a `jvp`, which is enough for the first order
        if recording.get():
            message = f"jvp: at a singular point, a tangent has a derivative only through backward: {error}"
            otherwise._node = dead_end(message, nodes[:1], metadata(otherwise))
        return otherwise
    return otherwise if found is None else _ops.where(found == found, found, otherwise)


def _arbitrary(y: Tensor) -> Tensor:
    """A cotangent with no symmetry, so that rules see whatever `y` depends on."""
    steps: Any = np.arange(y.size, dtype=float).reshape(y.shape) ** 2
    values = 2 + (np.exp(1j * steps) if y.dtype in COMPLEXES else np.cos(steps))
    return wrap(np.array(values, y.dtype)).to(y.device)
