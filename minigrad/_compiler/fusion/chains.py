"""The GPU's kernels: elementwise steps of one shape, and their sums along the innermost axis."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from minigrad._base.casting import cast
from minigrad._base.dtypes import FLOAT64, FLOATS, HALVES, Array, DType
from minigrad._compiler.fusion.formulas import Formulas
from minigrad._compiler.fusion.fused_op import FusedOp
from minigrad._compiler.fusion.loops import Loop
from minigrad._compiler.fusion.reductions import reduction_of
from minigrad._compiler.fusion.schedule import Schedule
from minigrad._compiler.fusion.stages import memory_order, size_of
from minigrad._compiler.fusion.symbols import BOOL, Builder, Formula
from minigrad._graph.graph import Step, Value
from minigrad._ops import power
from minigrad._ops._reductions import kept_shape

# Compile time grows faster than a kernel's length. Many periods divide this, so long chains repeat a kernel.
MOST_STEPS = 48


def _is_sum(step: Step) -> bool:
    """Whether `step` is a sum that a kernel can do as it goes."""
    if (reduction := reduction_of(step)) is None or reduction.ufunc != "add":
        return False
    x = step.args[0]
    # A mean must not overflow on the way, and float64 has nothing wider to add up in.
    if x.dtype not in FLOATS or (reduction.divisor and x.dtype == FLOAT64):
        return False
    return size_of(x) > 1 and memory_order(x)[-1] in reduction.axes


class _Chain:
    """Steps with their formulas, which sums lack."""

    def __init__(self, like: Value) -> None:
        self.like = like
        self.members: dict[Step, Formula | None] = {}
        self.sums: set[Value] = set()
        self.dtypes: set[DType] = set()

    def take(self, step: Step, formula: Formula | None) -> bool:
        like = step.results[0] if formula else step.args[0]
        dtypes = self.dtypes | (formula.dtypes if formula else {like.dtype})
        if (
            _form(like) != _form(self.like)
            or len(self.members) >= MOST_STEPS
            or not self.sums.isdisjoint(step.operands)
            or not dtypes <= {BOOL, *FLOATS}
            or (
                FLOAT64 in dtypes and any(x in HALVES for x in dtypes)
            )  # there is no direct cast between them
        ):
            return False
        self.members[step], self.dtypes = formula, dtypes
        self.sums.update(() if formula else step.results)
        return True


def _form(x: Value) -> tuple[object, ...]:
    return x.shape, memory_order(x), x.device


class ChainKernel(FusedOp):
    def __init__(self, chain: _Chain, used: Collection[Value]) -> None:
        steps, like = list(chain.members), chain.like
        super().__init__(steps, [step.results[0] for step in steps if step.results[0] in used])
        builder, reductions = Builder(), {}
        symbols = {x: builder.input(place, x.dtype) for place, x in enumerate(self.operands)}
        for step, formula in chain.members.items():
            operands = [symbols[x] for x in step.operands]
            symbols[step.results[0]] = builder.apply(formula, operands) if formula else operands[0]
            reductions[step.results[0]] = reduction_of(step)
        self.reductions = [reductions[x] for x in self.results]
        shapes = [kept_shape(like.shape, found.axes) if found else like.shape for found in self.reductions]
        order = (*(axis for axis, n in enumerate(like.shape) if n == 1), *memory_order(like))
        self.loop = Loop(builder.formula([symbols[x] for x in self.results]), like.shape, order, shapes)
        self.places = self.loop.formula.inputs

    def launch(self, arrays: Sequence[Array]) -> list[Array]:
        results = self.loop([arrays[place] for place in self.places])
        for place, (x, reduction) in enumerate(zip(self.results, self.reductions, strict=True)):
            if reduction:
                total = results[place] / reduction.divisor if reduction.divisor else results[place]
                results[place] = cast(total, x.dtype).reshape(x.shape)
        return results


def fuse(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    """`steps`, with kernels in place of chains of them on a GPU."""
    if all(x.device.type == "cpu" for step in steps for x in step.results):
        return list(steps)
    schedule, formulas = Schedule[Step | _Chain](), Formulas()

    def place(step: Step, formula: Formula | None) -> bool:
        like = step.results[0] if formula else step.args[0]
        unit = schedule.join(
            step.operands,
            [_form(like)],
            step.results[0],
            lambda x: isinstance(x, _Chain) and x.take(step, formula),
        )
        if unit is None and (chain := _Chain(like)).take(step, formula):
            unit = schedule.add(chain, step.operands, step.results)
        if unit is not None:
            schedule.readers[_form(like)] = unit
        return unit is not None

    for step in steps:
        values = (*step.results, *step.operands)
        fits = step.pure and all(
            x.device == values[0].device and x.device.type != "cpu" and size_of(x) for x in values
        )
        # CuPy's power of a half is no square root, as NumPy's is.
        fits = fits and not (step.function is power and any(type(x) is float and x == 0.5 for x in step.args))
        formula = formulas.of(step) if fits else None
        if not ((formula or (fits and _is_sum(step))) and place(step, formula)):
            schedule.add(step, step.operands, step.results)

    units = [next(iter(x.members)) if isinstance(x, _Chain) and len(x.members) == 1 else x for x in schedule]
    used = set(outputs)
    for unit in units:
        members = [unit] if isinstance(unit, Step) else unit.members
        used |= {x for step in members for x in step.operands} - {x for step in members for x in step.results}
    return [unit if isinstance(unit, Step) else ChainKernel(unit, used).step for unit in units]
