"""What the tape would record for a step, worked out from the graph alone."""

from __future__ import annotations

from typing import Any, NamedTuple

from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, DType
from minigrad._core.op import Op
from minigrad._core.op import _rule_at as rule_at
from minigrad._core.tape import Rule
from minigrad._graph import Step, Value


class Link(NamedTuple):
    """An edge of the tape, with the operand in place of its node."""

    operand: Value
    rule: Rule
    name: str


class Read(NamedTuple):
    """A saved array, and the dtype in which the rules get it."""

    value: Value
    dtype: DType


def links(step: Step) -> list[Link]:
    """As `Op._edges`."""
    op, found = step.function, []
    if not isinstance(op, Op) or (len(op.outputs) == 1 and step.results[0].dtype not in DIFFERENTIABLE):
        return []
    for position, x in enumerate(step.args if step.tracked else ()):
        if type(x) is Value and x in step.tracked:
            name = op.inputs[min(position, len(op.inputs) - 1)]
            if rule := op.rules.get(name):
                found.append(Link(x, rule_at(rule, position) if op.variadic else rule, name))
    return found


def saved(step: Step) -> tuple[dict[str, Any], dict[str, Read]]:
    """As `Op._record`: what the step's rules read, as plain values and as arrays."""
    op: Any = step.function
    names = [link.name for link in links(step)]
    if not names:
        return {}, {}
    values = dict(zip(op.inputs, step.args, strict=False))
    values.update(zip(op.outputs + op.residuals, step.results, strict=True))
    plain: dict[str, Any] = {}
    arrays, out = {}, step.results[0].dtype
    for name in dict.fromkeys(read for input_name in names for read in op.reads[input_name]):
        if name in step.options:
            plain[name] = step.options[name]
        elif name in ("options", "tracked"):
            plain[name] = step.options if name == "options" else frozenset(names)
        elif name.endswith("_shape"):
            plain[name] = getattr(values[name.removesuffix("_shape")], "shape", ())
        elif type(value := values.get(name)) is Value:
            recast = (
                op.pattern == "elementwise"
                and not op.uncast
                and (value.dtype not in COMPLEXES or out in COMPLEXES)
            )
            arrays[name] = Read(value, out if recast else value.dtype)
        else:
            plain[name] = value
    return plain, arrays


def held(step: Step) -> list[Value]:
    """The values whose own memory the tape would save."""
    return [value for value, dtype in saved(step)[1].values() if dtype == value.dtype]
