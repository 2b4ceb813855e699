"""`mg.detect_anomaly`: stopping where a NaN or an infinity first appears.

Our own code makes some on purpose and discards them: a composition inside its steps, and the backward pass
for elements that were not selected. So the op that made one is noted at once, but reported only when the
value reaches the user: in the result of the function that they called, or in the gradient of a leaf.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from minigrad._base.callers import Line, users_line
from minigrad._base.devices import activate
from minigrad._base.dtypes import FLOAT16
from minigrad._base.interrupts import contextmanager
from minigrad._core.op import Op
from minigrad._core.operands import tensors_in
from minigrad._core.storage import tick
from minigrad._core.tape import Leaf, ModuleCall, Node, Pattern, maker, module_call
from minigrad._core.tensor import Tensor, describe, wrap
from minigrad._core.watching import Watcher, watching
from minigrad._inspection import faults, lines
from minigrad._inspection.faults import Fault
from minigrad.nn._module.names import Names, lineage


class AnomalyError(FloatingPointError, RuntimeError):
    """It has both NumPy's type for this and PyTorch's."""


@contextmanager
def detect_anomaly(enabled: bool = True) -> Iterator[None]:
    """Raise FloatingPointError at the first NaN or inf, with the op, its module and your line.

    For the backward pass that is the line that made the op, so run both passes in the block. Infinities that
    you pass in, such as a mask's, are let through. An inner block with `enabled=False` exempts its ops.
    """
    detector = _Detector(checking=bool(enabled))
    try:
        with watching(*[detector] * detector.checking, without=_Detector):
            yield
    finally:
        detector.checking = False  # a checkpoint or a task that copied the context still has it


class _Detector(Watcher):
    rank = 15  # inside autocast, so that a cast that overflows is seen as the op it is

    def __init__(self, checking: bool, line: Line | None = None) -> None:
        self.checking, self.line = checking, line
        # For each backward pass, the nodes whose gradients are bad so far, and how each came to be.
        self.causes: WeakKeyDictionary[Any, dict[Node, str]] = WeakKeyDictionary()

    def on_op(
        self, proceed: Callable[..., Any], op: Any, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        start = tick()
        with np.errstate(**({"all": "ignore"} if self.checking else {})):  # type: ignore[arg-type]
            results = proceed(op, inputs, options)
            self._forward(op.name, results[: len(op.outputs)], inputs, options, op.pattern, start)
        return results

    def on_method(
        self, proceed: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if name.endswith(".step"):
            return proceed(name, args, kwargs)
        start = tick()
        with np.errstate(all="ignore"):
            with watching(without=_Detector):  # what a Function does inside is not checked
                result = proceed(name, args, kwargs)
            self._forward(name, list(tensors_in(result)), args, kwargs, None, start)
        return result

    def on_call(
        self, proceed: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not (self.checking and args and isinstance(args[0], Op)):
            return proceed(function, args, kwargs)
        op, target, operands, options = args  # a ufunc that writes in place, and may overwrite an operand
        with activate(target.device):
            before = [wrap(x._array.copy()) if isinstance(x, Tensor) else x for x in operands]
        with np.errstate(all="ignore"):
            result = proceed(function, args, kwargs)
            self._forward(op.name, [target], before, options, op.pattern, tick())
        return result

    def _forward(
        self, name: str, results: Sequence[Tensor], inputs: Any, options: Any, pattern: Pattern, start: int
    ) -> None:
        line = self.line or users_line()
        for result in results:
            if result._node is not None and result._node.time > start:
                maker(result._node).line = line
        if not self.checking or lines.is_waiting():
            return
        if (fault := faults.in_results(results, inputs, options, pattern)) is None:
            return
        call = module_call.get()
        message = f"{name}{_within(call)} gave {fault.what}, in the forward pass.\n{line}\n"
        message += f"Its inputs were {', '.join(describe(x) for x in inputs[:6] if x is not None)}."
        if fault.carrier is not None:
            known = Names().find(fault.carrier, lineage(call))
            message += (
                f" The NaN was already in {known or describe(fault.carrier)}, which no checked op made."
            )

        def raise_if_bad(returned: Any) -> None:
            if any(map(faults.is_bad, tensors_in(returned))):
                raise AnomalyError(f"detect_anomaly: {message}")

        if not lines.when_our_call_returns(raise_if_bad):
            raise_if_bad(results)

    def on_rule(self, proceed: Callable[..., Any], walk: Any, node: Any, g: Any, *state: Any) -> None:
        if not self.checking:
            proceed(walk, node, g, *state)
            return
        causes = self.causes.setdefault(walk, {})
        cause, arrived = causes.pop(node, None), faults.in_gradient(g)
        if arrived is None:
            cause = None
        elif cause is None:
            cause = f"the gradient given to {node.op.name}{_within(node.call)} already had {arrived.what}."
        # Under create_graph a rule runs ops, whose nodes belong to the line that the rule came from.
        with watching(_Detector(False, getattr(node, "line", None)), without=_Detector):
            proceed(walk, node, g, *state)
        if (fault := faults.in_gradient(walk.results.get(node))) is not None:
            cause = cause or f"a gradient hook gave {fault.what}."
            raise AnomalyError(f"detect_anomaly: {cause}{_destination(node)}")
        for parent, _, name in node.edges:
            if parent not in causes and (fault := faults.in_gradient(walk.pending.get(parent))) is not None:
                causes[parent] = cause or _rule_message(maker(node), name, fault)


def _within(call: ModuleCall | None) -> str:
    if call is None:
        return ""
    return f" in {Names().path(call)}" + (f" ({call[1].__name__})" if call[2] else "")


def _rule_message(node: Node, input_name: Any, fault: Fault) -> str:
    hooked = ", or a hook on its result," if node.hooks else ""
    which = f"argument {input_name}" if isinstance(input_name, int) else f"input {input_name}"
    line = getattr(node, "line", None)
    return (
        f"the gradient of {node.op.name}{_within(node.call)}{hooked} gave {fault.what}, for its {which}, in "
        "the backward pass.\n"
        + (
            f"The op was made at\n{line}"
            if line
            else "Run the forward pass in the block too, to see its line."
        )
        + ("\nA GradScaler overflows float16 on purpose, so disable it." if fault.dtype == FLOAT16 else "")
    )


def _destination(node: Node) -> str:
    return (
        f"\nIt reached the gradient of a {describe(node)} {'leaf' if isinstance(node, Leaf) else 'result'}."
    )
