"""Taking random draws out of a body, so that it is pure and its gradient can run it again.

A scan draws for all its iterations beforehand, which gives the numbers that the eager loop gets. Where the
data decide what is drawn, one seed is drawn beforehand, and the draws become functions of that.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._base.interrupts import setting
from minigrad._core.op import Op
from minigrad._core.tensor import Tensor, wrap
from minigrad._core.watching import is_exact, watchers
from minigrad._graph.control.body_tracer import Untraceable
from minigrad._graph.control.ops import Control
from minigrad._graph.control.tracing import Traced
from minigrad._graph.graph import Step, Value, needed
from minigrad.random import _streams
from minigrad.random._draws import draw_seed

# The most bytes of random numbers that a scan draws beforehand.
_MOST_HOISTED = 2**28


def draws_in(traced: Traced) -> list[Step]:
    return [step for step in traced.steps if step.draws]


def hoisted(traced: Traced, length: int) -> tuple[Traced, Traced] | None:
    """The draws alone, and the other steps with the draws as their last inputs; if the data have no say."""
    drawn = [x for step in draws_in(traced) for x in step.results]
    steps = needed(traced.steps, drawn)
    size = length * sum(math.prod(x.shape) * x.dtype.itemsize for x in drawn)
    if size > _MOST_HOISTED or any(x in traced.inputs for step in steps for x in step.operands):
        return None
    rest = [step for step in traced.steps if not step.draws]
    return (
        Traced([], steps, drawn, traced.captured),
        Traced([*traced.inputs, *drawn], rest, traced.outputs, traced.captured),
    )


def seeded(*parts: Traced) -> tuple[Tensor, list[Traced]]:
    """A fresh seed, and each of `parts` as a pure function of a seed and of its own inputs."""
    if is_exact():
        raise Untraceable("the data decide which random numbers it draws")
    first = next(step for part in parts for step in draws_in(part))
    while isinstance(first.function, Control):
        first = next(step for step in first.function.bodies[0].steps if step.draws)
    seed = Value(wrap(np.zeros((), np.int64)))

    def pure(step: Step, site: tuple[int, int]) -> Step:
        function, options = _from_seed(step.function), {**step.options, "site": site}
        return dataclasses.replace(
            step, function=function, args=(seed, *step.args), options=options, draws=False
        )

    found = []
    for i, part in enumerate(parts):
        steps = [pure(step, (i, j)) if step.draws else step for j, step in enumerate(part.steps)]
        found.append(Traced([seed, *part.inputs], steps, part.outputs, part.captured))
    return draw_seed.apply(stream=first.options.get("stream")), found


@functools.lru_cache(256)
def _from_seed(draw: Op) -> Op:
    def forward(seed: Array, *inputs: Array, site: tuple[int, int], **options: Any) -> Any:
        rng = np.random.default_rng([int(seed) % 2**64, *site])
        with _streams._routed(lambda stream, work: work(rng)), setting(watchers, ()):
            return draw.forward(*inputs, **options)

    return Op(forward, amp="unchanged", name=f"seeded {draw.name}", outputs=draw.outputs)
