"""Finding the stretches of steps that can be native, and making each of them one op."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minigrad._base import comparing, dispatch
from minigrad._base.dtypes import Array
from minigrad._base.warn_once import warn_once
from minigrad._compiler.fusion.fused_op import pass_time
from minigrad._compiler.native import rules  # noqa: F401
from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.launch import Form, Function
from minigrad._compiler.native.lowering import Lowering, placeholder
from minigrad._compiler.native.module import Module
from minigrad._compiler.native.nodes import Builder, Unsupported
from minigrad._compiler.native.pairs import constant
from minigrad._compiler.native.schedule import Schedule
from minigrad._compiler.native.windows import inverse
from minigrad._core.op import Op
from minigrad._graph.control.ops import Control
from minigrad._graph.graph import Step, Value, needed
from minigrad._graph.program import Program
from minigrad._ops._ufunc import Ufunc

# A native call costs about as much as two of NumPy's.
FEWEST_CALLS = 4


class Native(Op):
    """`steps` as one native function, which is compiled when it is first called.

    Where that meets what only an op's own code handles, such as an index out of bounds, the steps run again
    in the interpreter. So errors and rare cases are exactly the eager ones.
    """

    checks = True

    def __init__(
        self,
        inputs: Sequence[Value],
        steps: Sequence[Step],
        outputs: Sequence[Value],
        constants: Mapping[Value, Array],
        lowering: Lowering,
    ) -> None:
        super().__init__(self._forward, amp="unchanged", name="native", inputs=())
        self.steps, self._arguments = steps, (inputs, steps, outputs, constants)
        self._lowering, self._compares = lowering, dispatch.current().check
        self._function: Callable[[Sequence[Array]], list[Array] | None] = self._compile
        self._program: Program | None = None

    @functools.cached_property
    def saves(self) -> float:
        """In microseconds: one for each call to NumPy, and a pass over each array that is never made."""
        outputs = set(self._arguments[2])
        made = (x for step in self.steps if isinstance(step.function, Ufunc) for x in step.results)
        return calls_in(self.steps) - FEWEST_CALLS / 2 + pass_time(x for x in made if x not in outputs)

    def describe(self) -> str:
        places = list(dict.fromkeys(step.place for step in self.steps if step.place))
        where = f" ({', '.join(places[:3])}{', ...' * (len(places) > 3)})" if places else ""
        loops = any(isinstance(step.function, Control) for step in self.steps)
        count, verb = (f"{len(self.steps)} steps", "run") if len(self.steps) > 1 else ("1 step", "runs")
        return f"{count}{', control flow included,' * loops} {verb} as one native function{where}"

    def _forward(self, *arrays: Array) -> Any:
        if (results := self._function(arrays)) is None:
            results = self._interpret(arrays)
        elif self._compares:
            comparing.compare(
                dispatch.Call(self.describe(), "native code", ()), (*results,), (*self._interpret(arrays),)
            )
        return results[0] if len(results) == 1 else tuple(results)

    def _interpret(self, arrays: Sequence[Array]) -> list[Array]:
        self._program = self._program or Program(*self._arguments)
        return [x if x.base is None else x.copy("K") for x in self._program(list(arrays))]

    def _compile(self, arrays: Sequence[Array]) -> list[Array] | None:
        with dispatch.loading:
            if self._function == self._compile:
                self._function = lambda _: None
                try:
                    self._function = self._lower()
                except Unsupported:  # because of a constant's values
                    pass
                except (RuntimeError, OSError) as error:
                    warn_once(
                        f"mg.compile is running its steps one by one, as LLVM failed: {error}", RuntimeWarning
                    )
        return self._function(arrays)

    def _lower(self) -> Function:
        inputs, steps, outputs, constants = self._arguments
        builder, given, wanted = Builder(), list(map(Form.of, inputs)), list(map(Form.of, outputs))
        arrays = {x: constant(builder, array) for x, array in constants.items()}
        for position, (x, form) in enumerate(zip(inputs, given, strict=True)):
            stored = placeholder(builder, x, position, form.stored_shape)
            arrays[x] = _transposed(stored, inverse(form.order)) if x.shape else stored
        self._lowering.run(builder, steps, arrays)
        results = [_transposed(arrays[x], form.order) for x, form in zip(outputs, wanted, strict=True)]
        schedule = Schedule(builder.root, len(inputs), [builder.stored(x.node) for x in results])
        module = Module(schedule.statements, builder.root, len(inputs) + len(outputs))
        return Function(module, bytes(schedule.pool.content), given, wanted)


def _transposed(x: Staged, axes: Sequence[int]) -> Staged:
    """The parts of complex numbers stay last."""
    return x.transpose([*axes, *range(len(axes), x.ndim)])


def calls_in(steps: Sequence[Step]) -> float:
    """Roughly how many NumPy calls the interpreter would make."""

    def calls(op: Any) -> float:
        if isinstance(op, Control):
            return (4 + sum(calls_in(body.steps) for body in op.bodies)) * getattr(
                op, "length", len(op.bodies)
            )
        return 0.5 if op.view else 1 if isinstance(op, Ufunc) else 2

    return sum(calls(step.function) for step in steps)


def _stages(steps: Sequence[Step], lowering: Lowering) -> list[list[Step]]:
    """Native steps are in the even stages, each as early as it can be. The others keep their order."""
    stages: list[list[Step]] = [[], []]
    made: dict[Value, int] = {}
    latest = 1
    for step in steps:
        stage = max([made.get(x, 0) for x in step.operands], default=0)
        if lowering.takes(step):
            stage += stage % 2
        else:
            stage = latest = max(stage | 1, latest)
        stages += [[] for _ in range(stage + 1 - len(stages))]
        stages[stage].append(step)
        made.update(dict.fromkeys(step.results, stage))
    return stages


def _is_view(step: Step) -> bool:
    return bool(getattr(step.function, "view", False))


def _as_one_step(
    steps: list[Step], used: set[Value], constants: Mapping[Value, Array], lowering: Lowering
) -> list[Step]:
    """Views that are used later are taken again afterwards, so that they share memory as they did."""
    sources: dict[Value, Value] = {}
    for step in filter(_is_view, steps):
        sources[step.results[0]] = sources.get(step.operands[0], step.operands[0])
    made = [x for step in steps for x in step.results]
    inside, wanted = set(made), [x for x in made if x in used]
    # The only view of a temporary may as well be the result itself.
    sharing = Counter(sources.get(x, x) for x in wanted)
    views = {
        x
        for x in wanted
        if x in sources
        and not (
            sources[x] in inside
            and sharing[sources[x]] == 1
            and all(x.strides)
            and math.prod(x.shape) <= math.prod(sources[x].shape)
        )
    }
    after = needed(list(filter(_is_view, steps)), views)
    outputs = list(dict.fromkeys([sources[x] if x in views else x for x in wanted]))
    outputs = [x for x in outputs if x in inside]
    native = needed(steps, outputs)
    if calls_in(native) < FEWEST_CALLS:
        return steps
    operands = dict.fromkeys(x for step in native for x in step.operands if x not in inside)
    inputs = [x for x in operands if x not in constants]
    op = Native(inputs, native, outputs, {x: constants[x] for x in operands if x in constants}, lowering)
    return [Step(op, tuple(inputs), {}, False, frozenset(), tuple(outputs), place=native[0].place), *after]


def group(steps: Sequence[Step], outputs: Sequence[Value], constants: Mapping[Value, Array]) -> list[Step]:
    """`steps`, with a `Native` op for each stretch that is worth one."""
    if not dispatch.current().kernels:
        return list(steps)
    lowering, used, grouped = Lowering(), set(outputs), []
    for number, stage in reversed(list(enumerate(_stages(steps, lowering)))):
        grouped.append(stage if number % 2 else _as_one_step(stage, used, constants, lowering))
        used.update(x for step in grouped[-1] for x in step.operands)
    return [step for stage in reversed(grouped) for step in stage]
