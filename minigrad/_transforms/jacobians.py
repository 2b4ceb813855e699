"""Jacobians and Hessians. The function runs once, so it may branch, draw and write as it likes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from minigrad._base.dtypes import COMPLEXES
from minigrad._core.deferral import transform
from minigrad._core.modes import GradMode
from minigrad._core.op import Op
from minigrad._core.tape import Node
from minigrad._core.tensor import describe
from minigrad._core.watching import is_traced
from minigrad._transforms.blocks import Blocks, Tape
from minigrad.autograd._calls import Argnums, named_after, with_chosen
from minigrad.autograd._forward.singularities import may_be_at_tip, may_have_nan
from minigrad.autograd._reverse import Recording

Mode: TypeAlias = Literal["forward", "reverse"] | None


def _transform(
    caller: str, mode: Mode, fun: Callable[..., Any], argnums: Argnums, has_aux: bool, holomorphic: bool
) -> Callable[..., Any]:
    @named_after(caller, fun)
    def matrix(*args: Any, **kwargs: Any) -> Any:
        chosen = with_chosen(caller, fun, argnums, args, kwargs)
        return _jacobian(*chosen, caller, mode, argnums, has_aux, holomorphic)

    return matrix


@transform("jacobian")
def _jacobian(
    fun: Any, primals: Any, caller: str, mode: Mode, argnums: Argnums, has_aux: bool, holomorphic: bool
) -> Any:
    call = Recording(caller, fun, primals, has_aux)
    rows = [call.like_arguments(argnums, row) for row in _blocks(call, mode, holomorphic)]
    call.source.needs_tape = False
    return call.with_aux(call.structure.unflatten(rows))


def _blocks(call: Recording, mode: Mode, holomorphic: bool) -> Blocks:
    outputs, inputs = call.outputs, call.inputs
    complex_in, complex_out = (any(x.dtype in COMPLEXES for x in group) for group in (inputs, outputs))
    if holomorphic and (real := [x for x in (*inputs, *outputs) if x.dtype not in COMPLEXES]):
        raise TypeError(
            f"{call.caller}: holomorphic=True needs complex arguments and results, got {describe(real[0])}"
        )
    if complex_in and complex_out and not holomorphic:
        raise TypeError(f"{call.caller}: a complex function of complex arguments needs holomorphic=True")
    tape, traced = Tape(call), is_traced()
    # Masks keep an infinite slope out of the other elements' rows and columns. Few functions need them.
    if complex_in == holomorphic and _by_columns(tape, mode):
        blocks = tape.columns(masks=traced)
        if traced or _has_no_nan(blocks):
            return blocks
        if mode == "forward" and not _may_tie(tape):
            return tape.columns(masks=True)
    elif not traced and tape.batches_rows and _has_no_nan(blocks := _rows(tape, holomorphic, masks=False)):
        return blocks
    return _rows(tape, holomorphic, masks=True)


def _by_columns(tape: Tape, mode: Mode) -> bool:
    call = tape.call
    height, width = sum(y.size for y in call.outputs), sum(x.size for x in call.inputs)
    # On Tensors, a column costs more than a row.
    tall = height > 2 * width if call.nested else height >= max(width, 2)
    if mode == "reverse" or (mode is None and (not tall or any(map(_needs_backward, tape.nodes)))):
        return False
    # Only rows see what becomes of a singular point, and a trace cannot try columns first.
    return not (call.nested and any(map(may_be_at_tip, tape.nodes))) and not (is_traced() and _may_tie(tape))


def _may_tie(tape: Tape) -> bool:
    return any(node.op.markers for node in tape.nodes)


def _needs_backward(node: Node) -> bool:
    """Whether a user's hook or `Function` is there, which may work only in a backward pass."""
    op = node.op
    if node.hooks:
        return True
    return op.joint and not isinstance(op, Op) and not hasattr(getattr(op, "function", None), "jvp")


def _has_no_nan(blocks: Blocks) -> bool:
    return not any(may_have_nan(block) for row in blocks for block in row)


def _rows(tape: Tape, holomorphic: bool, masks: bool) -> Blocks:
    outputs = tape.call.outputs
    if all(y.dtype not in COMPLEXES for y in outputs):
        return tape.rows(outputs, masks)
    with GradMode(True):
        parts = [y.real for y in outputs], [y.imag for y in outputs]
    real = tape.rows(parts[0], masks)
    if holomorphic:
        return [[block.conj() for block in row] for row in real]
    imaginary = tape.rows(parts[1], masks)
    return [
        [a + 1j * b if y.dtype in COMPLEXES else a for a, b in zip(*rows, strict=True)]
        for y, *rows in zip(outputs, real, imaginary, strict=True)
    ]


def jacobian(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The Jacobian as a function: for each result, for each argument, a block with both their shapes.

    It is `jacfwd` or `jacrev`, whichever has less to do.
    """
    return _transform("jacobian", None, fun, argnums, has_aux, holomorphic)


def jacfwd(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """`jacobian` by forward mode, a column for each element of the arguments."""
    return _transform("jacfwd", "forward", fun, argnums, has_aux, holomorphic)


def jacrev(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """`jacobian` by reverse mode, a row for each element of the result."""
    return _transform("jacrev", "reverse", fun, argnums, has_aux, holomorphic)


def hessian(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The second derivatives as a function: the Jacobian of the Jacobian."""
    first = _transform("hessian", "reverse", fun, argnums, has_aux, holomorphic)
    return _transform("hessian", None, first, argnums, has_aux, holomorphic)
