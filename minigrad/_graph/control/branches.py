"""`cond`, as a plain branch and as one op."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from minigrad._base.devices import Device
from minigrad._base.trees import Tree
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._core.watching import is_exact
from minigrad._graph.control.arguments import (
    Leaves,
    common_results,
    converted,
    device_for_numbers,
    following_numbers,
)
from minigrad._graph.control.body_tracer import Untraceable
from minigrad._graph.control.choice import (
    Function,
    as_predicate,
    decide,
    require_functions,
    staged_or_plain,
)
from minigrad._graph.control.staging import around_unchanged, stage_cond
from minigrad._graph.control.tracing import Traced, trace


def cond(pred: ArrayLike, true_fn: Function, false_fn: Function, *operands: Tree) -> Any:
    """`true_fn(*operands)` if the scalar `pred` is true, and otherwise `false_fn(*operands)`.

    Both must return the same structure, shapes and dtypes. Under `vmap` each example takes its own branch,
    and the other one gives it no error and no NaN, in values or in gradients.
    """
    require_functions("cond", true_fn=true_fn, false_fn=false_fn)
    device = device_for_numbers(operands, pred)
    given = Leaves.of("cond", "operands", operands, device)
    predicate = as_predicate("cond", "pred must be", pred)

    def staged() -> Any:
        with following_numbers(given):
            if_true, true = _traced_branch(true_fn, given, device)
            if_false, false = _traced_branch(false_fn, given, device)
        if is_exact() and not _alike(true, false):
            raise Untraceable("its branches differ in form")  # eagerly, the one that is taken decides
        order, forms = common_results(true, false)
        branches = _fitted(if_true, range(len(forms)), forms), _fitted(if_false, order, forms)
        true.weak = [true.weak[i] and false.weak[j] for i, j in enumerate(order)]
        return true.tree(_stage(predicate, branches, given.tensors))

    def plain(reason: Untraceable | None) -> Any:
        taken = decide("cond", predicate, reason)
        with following_numbers(given):
            result = Leaves.of("cond", "result", (true_fn if taken else false_fn)(*given.copied()), device)
        return result.copied()

    return staged_or_plain("cond", staged, plain)


def _stage(predicate: Tensor, branches: Sequence[Traced], operands: list[Tensor]) -> list[Tensor]:
    def changed(places: list[int]) -> list[Tensor]:
        if_true, if_false = (replace(part, outputs=[part.outputs[i] for i in places]) for part in branches)
        return stage_cond(predicate, if_true, if_false, operands)

    def sources(part: Traced) -> Iterator[Tensor | None]:
        return map((dict(zip(part.inputs, operands, strict=True)) | part.captured).get, part.outputs)

    pairs = zip(*map(sources, branches), strict=True)
    return around_unchanged(changed, [a if a is b else None for a, b in pairs])


def _traced_branch(function: Function, given: Leaves, device: Device) -> tuple[Traced, Leaves]:
    results: list[Leaves] = []

    def flat(*inputs: Tensor) -> list[Tensor]:
        found = Leaves.of("cond", "result", function(*given.tree(inputs)), device)
        results.append(found.forms())
        return found.tensors

    return trace(flat, given.tensors, source=function), results[0]


def _alike(true: Leaves, false: Leaves) -> bool:
    return true.structure == false.structure and true.tensors == false.tensors


def _fitted(branch: Traced, order: Any, forms: list[tuple[Any, Device]]) -> Traced:
    """The branch with its results in this order, and with these dtypes and devices."""
    branch.outputs = [branch.outputs[i] for i in order]
    if [(x.dtype, x.device) for x in branch.outputs] == forms:
        return branch
    return trace(
        lambda *xs: [converted(x, *form) for x, form in zip(branch(*xs), forms, strict=True)], branch.inputs
    )
