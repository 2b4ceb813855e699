"""The ops that move a generator. All else that is random is a pure op of what these give."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import Device, activate, cupy
from minigrad._base.dtypes import Array, DType, Shape
from minigrad._core.op import Op, explain
from minigrad._core.tensor import Tensor, wrap
from minigrad._core.watching import watchers
from minigrad.random._bits import draw_normal, draw_uniform
from minigrad.random._streams import Stream, _noise

# The methods that do not draw each element alone, and whether their `size` counts independent draws.
_JOINT = {
    **dict.fromkeys(("choice", "dirichlet", "multivariate_hypergeometric", "multivariate_normal"), True),
    **dict.fromkeys(("multinomial", "permutation", "permuted"), False),
}


class Draw(Op):
    """An op that gives other numbers each time it runs. Its inputs and its result are on the host."""

    draws = True

    def __init__(self, forward: Callable[..., Array], name: str | None = None) -> None:
        super().__init__(forward, amp="unchanged", name=name)

    def apply(self, *inputs: Any, **options: Any) -> Tensor:
        if watchers.get():
            return self.apply_many(*inputs, **options)[0]
        try:
            return wrap(self.forward(*[x._array if isinstance(x, Tensor) else x for x in inputs], **options))
        except (TypeError, ValueError) as error:
            raise explain(error, self.name, inputs) from None

    def execute(
        self, inputs: Sequence[Any], arrays: list[Array], options: dict[str, Any], forward: Callable[..., Any]
    ) -> tuple[Tensor, ...]:
        results = super().execute(inputs, arrays, options, forward)
        results[0]._storage.scalar = False  # one number can be written to, like any other draw
        return results


@Draw
def draw_seed(*, stream: Stream | None = None, size: Shape | None = None) -> Array:
    """Seeds from `stream`, or from the stream of noise."""
    return np.asarray((stream or _noise()).run(operator.methodcaller("integers", 2**63, size=size)))


@draw_seed.batching
def _(call: Any, *, stream: Stream | None = None, size: Shape | None = None) -> Tensor:
    return draw_seed.apply(stream=stream, size=(call.size, *(size or ())))


@functools.cache
def sampler(method: str) -> Draw:
    """The op for a method of NumPy's generator, which gets the inputs under `names`, and the `options`."""

    def forward(*parameters: Any, stream: Stream, names: tuple[str, ...], **options: Any) -> Array:
        options.update(zip(names, parameters, strict=True))
        drawn = stream.run(operator.methodcaller(method, **options))
        return np.asarray(drawn, options.get("dtype"))

    def batch(call: Any, *parameters: Any, **options: Any) -> Any:
        shape = call.examples[0].shape
        if method not in _JOINT:
            aligned = [call.aligned(i, len(shape)) for i in range(len(parameters))]
            return call.apply(*aligned, **options | {"size": (call.size, *shape)})
        if _JOINT[method] and options.get("replace", True) and not any(call.mapped):
            return call.apply(*parameters, **options | {"size": (call.size, *(options["size"] or ()))})
        return NotImplemented

    draw = Draw(forward, f"random.{method}")
    draw.batching(batch)
    return draw


@functools.cache
def gpu_sampler(method: str) -> Op:
    """The pure op from a seed to a GPU's draws, for "random" or "standard_normal"."""
    draw = draw_uniform if method == "random" else draw_normal

    def forward(seed: Array, *, shape: Shape, dtype: DType, device: Device) -> Array:
        with activate(device):
            return draw(cupy().empty(0, dtype), shape=shape, seed=seed)

    op = Op(forward, amp="unchanged", name=f"cuda.random.{method}")
    op.seeded = True
    return op
