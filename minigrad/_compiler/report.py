"""What `mg.compile` tells users, in terms of their own lines."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

from minigrad import _ops, linalg
from minigrad._base.callers import module_of, users_line
from minigrad._compiler.names import name_of, names_of
from minigrad._compiler.plan import Plan, Single, Taped
from minigrad._core.modes import recording
from minigrad._core.tensor import Tensor, describe
from minigrad.nn import Module, functional, utils

_MOST_NAMED = 12
# Why waiting ops had to run, by the method of ours that the user's line called.
_METHODS = {
    "__bool__": "a branch needs a value",
    "__int__": "int() needs a value",
    "__index__": "an index or a size needs a value",
    "__float__": "float() needs a value",
    "__array__": "NumPy needs the values",
    "__repr__": "printing needs the values",
    "__format__": "printing needs the values",
    "__setitem__": "an assignment writes to memory",
    "in_place": "an in-place operator writes to memory",
    "scan": "scan checks its values",
    "cond": "cond needs its predicate",
    "while_loop": "while_loop needs its predicate",
    "getitem": "an index has to be checked",
    "backward": "backward() needs the loss",
    "step": "step() changes the parameters",
}
# The transforms go by their modules, since the functions that they return have no public names.
_TRANSFORMS = {
    "minigrad.autograd._reverse": "a gradient",
    "minigrad.autograd._forward": "jvp",
    "minigrad._transforms": "a Jacobian",
    "minigrad._graph.batching": "vmap",
}
_ENTRIES = ("Compiled._defer", "Pure._trace.<locals>.call")
_REMEDIES = {
    "branches": "Use mg.where or mg.cond, and mg.while_loop for a loop",
    "item|tolist|Python number|NumPy array|prints|reads the": "Return the tensor, and read it outside",
    "shape": "Keep shapes fixed: mask with mg.where, or do this part outside",
    "random": "Draw from mg.random, with a generator that is made outside, or pass the numbers in",
    "keeps a tensor|changes a list": "Return it, or write into a tensor that exists, as in state[...] = new",
    "assigns to .data": "Write x.data[...] = new",
    "hook": "Remove the hook",
    "before the call": "Call backward outside, or detach() the argument",
}


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def place() -> str:
    """The user's line that is running."""
    line = users_line()
    return f"{os.path.basename(line.file)}:{line.number}"


def _called() -> tuple[str, str]:
    """What of ours the user's code is in, as users know it, and why that needs values if it is known."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and module_of(frame).startswith(("minigrad.", "numpy.", "contextlib")):
        if frame.f_code.co_qualname in _ENTRIES:
            if frame.f_locals.get("returned"):
                return "", "the function returns"
            break
        frames.append(frame)
        frame = frame.f_back
    layer = ""
    for frame in reversed(frames):
        name, module = frame.f_code.co_name, module_of(frame)
        if name == "forward" and isinstance(owner := frame.f_locals.get("self"), Module):
            layer = type(owner).__name__
        elif layer or (module.startswith("minigrad._compiler") and name != "backward"):
            continue
        elif name in _METHODS:
            return "an operator" if name.startswith("_") else f"{name}()", _METHODS[name]
        elif found := [text for prefix, text in _TRANSFORMS.items() if module.startswith(prefix)]:
            return found[0], ""
        elif name[0] != "_" and any(name in vars(home) for home in (Tensor, _ops, linalg, functional, utils)):
            return f"{name}()", ""
    return layer or "an op", ""


def ending() -> str:
    """Why the waiting ops have to run now."""
    name, reason = _called()
    return f"{reason or f'{name} needs the values'} at {place()}" if name else reason


def without_internals(reason: str) -> str:
    if reason.endswith("works on a tensor's raw array") or "tracer's sight" in reason:
        name = _called()[0]
        return "it assigns to .data" if name == "data()" else f"{name} reads a tensor's values in Python"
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
    lines = [f"{_count(plan.traced, 'step')} traced, {plan.traced - len(plan.steps)} dropped"]
    if len(set(map(name_of, plan.steps))) <= _MOST_NAMED:
        lines[0] += names_of(plan.steps)
    found: Counter[str] = Counter()
    for part in (inner for outer in plan.parts for inner in getattr(outer, "members", [outer])):
        if isinstance(part, Single):
            name = name_of(part.step)
            found[f"run on its own: {name}" + f" at {part.step.place}" * bool(part.step.place)] += bool(name)
            continue
        found.update(part.executable.describe())
        if isinstance(part, Taped):
            found.update(
                f"backward: {line}" for each in part.op.backward_programs for line in each.describe()
            )
    found.update(line for part in plan.parts if hasattr(part, "members") for line in part.replayed.describe())
    return lines + [line + f" ({times} times)" * (times > 1) for line, times in found.items() if times]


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
    sections, alone = [], dict[str, None]()
    for stretch in stretches:
        if (version := stretch.version) is not None:
            details = _describe_plan(version.plan)
            details += [f"{_count(len(version.variables), 'changing number')} passed in"] * bool(
                version.variables
            )
        elif stretch.problem is not None:
            details = [f"runs eagerly: {stretch.problem}"]
        else:
            if stretch.is_one_op:
                alone[f"Ops ran one at a time, since {stretch.ending}"] = None
            continue
        where = _lines_of(link.place for link in stretch.every_link)
        ops = _count(len(stretch.every_link), "op") + " with the gradients" * (stretch.loss is not None)
        sections.append((f"{where}: {ops}, until {stretch.ending}; {_count(stretch.runs, 'run')}", details))
    title = f"mg.compile({name}): {_count(len(sections), 'trace')}"
    if calls == 1:
        title += "\nThe first call runs op by op, and the second compiles."
    return _report(title, [*sections, *((line, []) for line in alone)], eager)
