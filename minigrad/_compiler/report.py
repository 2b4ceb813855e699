"""What `mg.compile` tells users, in terms of their own lines."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

from minigrad._base.callers import users_line
from minigrad._compiler.plan import Plan, Single, Taped
from minigrad._core.modes import recording
from minigrad._core.tensor import Tensor, describe
from minigrad._graph import Step

_MOST_NAMED = 12
# Why waiting ops ran, by the function of ours that the user's line called.
_ENDINGS = {
    "__call__": "",
    "__bool__": "a branch needs a value",
    "__int__": "int() needs a value",
    "__index__": "an index or a size needs a value",
    "__float__": "float() needs a value",
    "__array__": "NumPy needs the values",
    "__repr__": "printing needs the values",
    "__format__": "printing needs the values",
    "__setitem__": "an assignment writes to memory",
    "__getitem__": "an index has to be checked",
    "getitem": "an index has to be checked",
    "in_place": "an in-place operator writes to memory",
    "backward": "backward() needs the loss",
    "step": "step() changes the parameters",
}
# Frames that only pass a call on.
_WRAPPERS = {
    "call", "method", "on_function", "on_ufunc", "otherwise", "undeferred", "<lambda>", "inner", "forward",
    "__array_function__", "call_function", "__array_ufunc__", "call_ufunc", "on_module", "_call",
}  # fmt: skip
_REMEDIES = {
    "branches": "Use mg.where or mg.cond, and mg.while_loop for a loop",
    "item|tolist|Python number|NumPy array|prints|reads the": "Return the tensor, and read it outside",
    "shape": "Keep shapes fixed: mask with mg.where, or do this part outside",
    "random": "Draw from mg.random, with a generator that is made outside, or pass the numbers in",
    "keeps a tensor|changes a list": "Return it, or write into a tensor that exists, as in state[...] = new",
    "hook": "Remove the hook",
    "before the call": "Call backward outside, or detach() the argument",
}


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def place() -> str:
    """The user's line that is running."""
    line = users_line()
    return f"{os.path.basename(line.file)}:{line.number}"


def _called() -> str:
    """The name of the function of ours that the user's code is in, or "" if a compiled one is returning."""
    frame: FrameType | None = sys._getframe(1)
    names = []
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(("minigrad", "numpy")):
        if frame.f_code.co_qualname in ("Compiled._defer", "Pure._trace.<locals>.call"):
            if frame.f_locals.get("returned"):
                return ""
            break
        names.append(frame.f_code.co_name)
        frame = frame.f_back
    names = [name for name in names[::-1] if name not in _WRAPPERS and name != "__call__"]
    return next((name for name in names if name in _ENDINGS or not name.startswith("_")), "an op")


def ending() -> str:
    """Why the waiting ops have to run now."""
    if not (name := _called()):
        return "the function returns"
    if name in ("on_op", "run", "compute", "get", "apply", "apply_many"):
        return f"an op at {place()} has to run at once"
    return f"{_ENDINGS.get(name, f'{name}() needs the values')} at {place()}"


def without_internals(reason: str) -> str:
    if reason.endswith("works on a tensor's raw array") or "tracer's sight" in reason:
        name = _called()
        return (
            f"{name}() reads a tensor's values in Python" if name != "an op" else "it reads a tensor's values"
        )
    return reason


def refusal(name: str, problem: str) -> str:
    remedy = next(
        (f"{fix}; or leave" for form, fix in _REMEDIES.items() if re.search(form, problem)), "Leave"
    )
    return (
        f"compile: {name} cannot be traced for pure=True: {problem}. "
        f"{remedy} out pure=True, and the Python runs in every call."
    )


def describe_call(tensors: Sequence[Tensor]) -> str:
    shown = [f"{describe(x)} on {x.device}" + " with grad" * x.requires_grad for x in tensors[:6]]
    return f"({', '.join(shown + ['...'] * (len(tensors) > 6))})" + " under no_grad" * (not recording.get())


def _lines_of(places: Iterable[str]) -> str:
    files: dict[str, set[int]] = {}
    for file, _, number in (place.rpartition(":") for place in places if place):
        files.setdefault(file, set()).add(int(number))
    spans = ((file, min(found), max(found)) for file, found in files.items())
    return ", ".join(f"{file}:{low}" + f"-{high}" * (high > low) for file, low, high in spans)


def _describe_plan(plan: Plan) -> list[str]:
    lines = [f"{_count(plan.traced, 'step')} traced, {plan.traced - len(plan.names)} dropped"]
    if len(plan.names) <= _MOST_NAMED:
        lines[0] += f": {', '.join(plan.names)}"
    alone: list[Step] = []
    for part in plan.parts:
        if isinstance(part, Single):
            alone.append(part.step)
            continue
        lines += part.executable.describe()
        if isinstance(part, Taped):
            lines += [f"backward: {line}" for found in part.op.backward_programs for line in found.describe()]
    names = Counter(f"{step.name} at {step.place}" if step.place else step.name for step in alone)
    lines += [f"run on its own: {name}" + f", {times} times" * (times > 1) for name, times in names.items()]
    return lines


def _report(title: str, sections: Iterable[tuple[str, list[str]]], eager: Mapping[str, int]) -> str:
    lines = [title]
    for heading, details in sections:
        lines += [heading, *(f"  {line}" for detail in details for line in detail.splitlines())]
    lines += [f"{_count(calls, 'call')} ran eagerly: {reason}" for reason, calls in dict(eager).items()]
    return "\n".join(lines)


def explain_traces(name: str, traces: Sequence[Any], eager: Mapping[str, int]) -> str:
    sections = [(f"{x.title}, {_count(x.calls, 'call')}", _describe_plan(x.plan)) for x in traces]
    return _report(f"mg.compile({name}, pure=True): {_count(len(traces), 'trace')}", sections, eager)


def explain_stretches(name: str, stretches: Sequence[Any], calls: int, eager: Mapping[str, int]) -> str:
    sections = []
    for stretch in stretches:
        if stretch.plan is not None:
            details = _describe_plan(stretch.plan)
            details += [f"{_count(len(stretch.variables), 'changing number')} passed in"] * bool(
                stretch.variables
            )
        elif stretch.problem is not None:
            details = [f"runs eagerly: {stretch.problem}"]
        else:
            continue
        where = _lines_of(link.place for link in stretch.links)
        ops = _count(len(stretch.links), "op") + " with the gradients" * (stretch.loss is not None)
        sections.append((f"{where}: {ops}, until {stretch.ending}; {_count(stretch.runs, 'run')}", details))
    title = f"mg.compile({name}): {_count(len(sections), 'trace')}"
    if calls == 1:
        title += "\nThe first call runs op by op, and the second compiles."
    return _report(title, sections, eager)
