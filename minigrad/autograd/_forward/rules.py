"""Tangents from an op's own tangent rules, or from the op itself where it is linear."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from minigrad._base.casting import cast
from minigrad._base.dtypes import Array
from minigrad._core.accumulate import select
from minigrad._core.op import Op
from minigrad._core.rules import behind_lead, known_all
from minigrad._core.tape import Edge, Node, Saved
from minigrad.autograd._forward.tangent import Directions, Moving, Tangent, add, reduced_axes

# Copying a tangent with fewer elements than this is quicker than tracking who shares it.
_WORTH_OWNING = 4096


def by_rules(directions: Directions, node: Node, saved: Saved, moving: Moving) -> Any:
    """The tangent, or NotImplemented if an input that moves has no rule."""
    op: Any = node.op
    if None in op.tangent_rules:
        positions, joint = [op.position(edge) for edge, _ in moving], _bound(directions, node, saved, None)

        def together(*tangents: Array) -> Any:
            return joint(dict(zip(positions, tangents, strict=True)))

        batched = "lead" in op.tangent_rules[None][1]
        return with_mask(directions, node, moving, together if batched else _each(directions, together))
    runs = []
    for edge, t in moving:
        if (name := edge[2]) in op.tangent_rules:
            run = _bound(directions, node, saved, name)
            runs.append(run if "lead" in op.tangent_rules[name][1] else _each(directions, run))
        elif t.assemble is not None:
            runs.append(_each(directions, _after(t.assemble, applied(node, saved, edge)), maps=False))
        elif name in op.linear_in or moves_linearly(op, name):
            runs.append(_each(directions, applied(node, saved, edge)))
        else:
            return NotImplemented
    return with_mask(
        directions, node, moving, runs[0] if len(runs) == 1 else functools.partial(_sum, runs, moving)
    )


def _each(directions: Directions, run: Callable[..., Any], maps: bool = True) -> Callable[..., Any]:
    return functools.partial(directions.each, run, maps=maps) if directions.lead else run


def _after(first: Callable[[Array], Array], second: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda t: second(first(t))


def _sum(runs: Sequence[Callable[[Array], Any]], moving: Moving, *tangents: Array) -> Any:
    terms = [run(t) for run, t in zip(runs, tangents, strict=True)]
    if type(terms[0]) not in (list, tuple):
        return functools.reduce(functools.partial(add, kept=moving), terms)
    parts = ([t for t in part if t is not None] for part in zip(*terms, strict=True))
    return [functools.reduce(operator.add, part) if part else None for part in parts]


def _bound(directions: Directions, node: Node, saved: Saved, name: str | None) -> Callable[[Any], Any]:
    """A tangent rule, with what it reads filled in."""
    rule, reads = node.op.tangent_rules[name]
    options = getattr(node, "options", {})
    known = {"options": options, "lead": directions.lead, "out_shape": node.shape, **options, **saved}
    if "indices" in reads and isinstance(places := saved.get("indices"), list):
        known["indices"] = [saved[i] for i in places]
    values = list(map(known.get, reads))
    return lambda t: rule(t, *values)


def moves_linearly(op: Op, name: str) -> bool:
    """Whether the op moves the values of this one input, to places that its other, saved inputs decide."""
    reads = set(op.reads[name])
    alone = op.pattern == "moves" and len(op.rules) == 1 and name == op.inputs[0]
    return alone and set(op.inputs) - reads == {name} and "out" not in reads


def applied(node: Node, saved: Saved, edge: Edge) -> Callable[[Array], Array]:
    """The op, as a function of the input along `edge`."""
    op: Any = node.op
    position, reads, options = op.position(edge), op.reads[edge[2]], node.options
    others = [saved[name] if name in reads else None for name in op.inputs]
    if op.variadic:
        others[-1:] = [saved[i] for i in saved.get("indices", ())]
    return lambda t: op(*others[:position], t, *others[position + 1 :], **options)


def with_mask(directions: Directions, node: Node, moving: Moving, run: Callable[..., Any]) -> Tangent:
    """`run` of the tangents, with the mask that follows from the op's pattern."""
    values, op = run(*[t.values for _, t in moving]), node.op
    if not directions.masks or op.pattern is None or values is None or len(op.outputs) > 1:
        return Tangent(values)
    (parent, _, name), first = moving[0]
    if op.pattern == "moves":
        exact = not op.view or first.mask is not None
        return Tangent(values, cast(run(*[t.flags() for _, t in moving]), np.dtype(bool)) if exact else None)
    if len(moving) > 1 or first.mask is None:
        return Tangent(values)
    if op.pattern == "elementwise":
        mask = behind_lead(first.mask, directions.lead, len(node.shape))
    elif op.pattern == "rows":
        mask = first.mask.any(reduced_axes(node, node.options, len(parent.shape)), keepdims=True)
        mask = mask if len(parent.shape) == len(node.shape) else mask.reshape(directions.lead + node.shape)
    elif name == op.inputs[0] and node.shape and parent.shape[:-1] == node.shape[:-1]:  # type: ignore[attr-defined]
        mask = first.mask.any(-1, keepdims=True)
    else:
        return Tangent(values)
    return Tangent(values) if known_all(mask) else Tangent(*select(mask, values))


def by_method(directions: Directions, node: Node, saved: Saved, moving: Moving) -> Tangent:
    """For an operation that is no `Op`, such as a user's `Function`."""
    names = [name for (_, _, name), _ in moving]

    def run(*tangents: Array) -> Any:
        return node.op.push(dict(zip(names, tangents, strict=True)), saved, ())

    return Tangent(directions.each(run, *(t.values for _, t in moving), maps=False))


def by_writing(directions: Directions, node: Node, saved: Saved, moving: Moving) -> Tangent:
    """A chain of writes passes one buffer along, so that n of them cost O(n)."""
    tangents = {name: t for (_, _, name), t in moving}
    old, (parent, _, _) = tangents.get("old"), moving[-1][0]
    in_place = old is not None and old.owned and directions.may_use_up(parent, node)

    def written(parts: dict[str, Array]) -> Array:
        if old is not None and not in_place:
            parts["old"] = parts["old"].copy("C")
        return node.op.push(parts, saved, directions.lead)

    found = Tangent(written({name: cast(t.values, node.dtype) for name, t in tangents.items()}))
    if directions.masks and (len(tangents) < 2 or any(t.mask is not None for t in tangents.values())):
        found.mask = written({name: t.flags() for name, t in tangents.items()})
    found.owned = type(found.values) is ndarray and found.values.size >= _WORTH_OWNING
    found.unbounded = any(t.unbounded for t in tangents.values())
    return found
