"""Reading einsum's subscripts, and choosing the order of its products."""

from __future__ import annotations

import functools
import operator
import re
import string
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import Shape

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # the order of implicit outputs and of sublists
_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


class Equation(NamedTuple):
    """A letter for every axis of the operands and of the result, and the size that each stands for."""

    terms: tuple[str, ...]
    output: str
    sizes: dict[str, int]


def split_arguments(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands, from either of einsum's two forms."""
    if len(arguments) < 2:
        raise ValueError("einsum: needs subscripts and at least one operand, as in einsum('ij->i', x)")
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    subscripts = ",".join(map(_spell, arguments[1::2]))
    if len(arguments) % 2:
        return f"{subscripts}->{_spell(arguments[-1])}", arguments[:-1:2]
    return subscripts, arguments[::2]


def _spell(sublist: Sequence[Any]) -> str:
    if not all(item is Ellipsis or 0 <= operator.index(item) < len(LETTERS) for item in sublist):
        raise ValueError(f"einsum: a sublist holds `...` and integers from 0 to 51, got {sublist}")
    return "".join("..." if item is Ellipsis else LETTERS[item] for item in sublist)


@functools.lru_cache(maxsize=1024)
def parse(subscripts: str, shapes: tuple[Shape, ...]) -> Equation:
    """The equation with its output spelled out, and unused letters in place of each `...`."""

    def refuse(rule: str) -> ValueError:
        return ValueError(f"einsum: {rule}; got {subscripts!r} for shapes {', '.join(map(str, shapes))}")

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not all(map(_TERM.fullmatch, [*terms, output])):
        raise refuse("each term is made of letters and at most one '...'")
    if len(terms) != len(shapes):
        raise refuse("there must be one term for each operand")
    spans = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes, strict=True)]
    if any(span < 0 or (span and "..." not in term) for term, span in zip(terms, spans, strict=True)):
        raise refuse("a term needs one letter for each axis, or '...' for those left over")
    batch = "".join(letter for letter in LETTERS if letter not in subscripts)[: max(spans)]
    if len(batch) < max(spans):
        raise refuse("at most 52 different axes are possible")
    if not arrow:
        output = "..." + "".join(sorted(c for c, n in Counter(inputs).items() if n == 1 and c in LETTERS))
    if batch and "..." not in output:
        raise refuse("the output needs '...' too, since those axes are never summed")
    terms = [term.replace("...", batch[len(batch) - span :]) for term, span in zip(terms, spans, strict=True)]
    output = output.replace("...", batch)
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, size in zip(term, shape, strict=True):
            known = sizes.get(letter, 1)
            if size != shape[term.index(letter)] or (size != known and 1 not in (size, known)):
                axes = "'...'" if letter in batch else repr(letter)
                raise refuse(f"the axes under {axes} must agree in size, or broadcast between operands")
            sizes[letter] = size if known == 1 else known
    if len(set(output)) < len(output) or not set(output) <= sizes.keys():
        raise refuse("each letter of the output must come from an operand, and appear once")
    return Equation(tuple(terms), output, sizes)


def choose_order(equation: Equation, optimize: Any) -> Sequence[Shape]:
    """Steps as `np.einsum_path` gives them: the operands at these positions make a new last operand."""
    count = len(equation.terms)
    if isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path":
        left = count
        for step in optimize[1:]:
            fits = step and len(set(step)) == len(step) and all(0 <= i < left for i in step)
            left = left - len(step) + 1 if fits else 0
        if left != 1:
            raise ValueError(f"einsum: the path {optimize} does not reduce {count} operands to one")
        return optimize[1:]
    if optimize in (None, False, True):
        optimize = "optimal" if count <= 4 else "greedy"
    search, limit = optimize if isinstance(optimize, list | tuple) else (optimize, sys.maxsize)
    if search not in ("greedy", "optimal"):
        raise ValueError(f"einsum: optimize must be a bool, 'greedy', 'optimal' or a path, got {optimize!r}")
    if count <= 2:
        return [tuple(range(count))]
    shapes = tuple(tuple(max(equation.sizes[letter], 1) for letter in term) for term in equation.terms)
    return _search(f"{','.join(equation.terms)}->{equation.output}", shapes, search, limit)


@functools.lru_cache(maxsize=1024)
def _search(subscripts: str, shapes: tuple[Shape, ...], search: str, limit: int) -> Sequence[Shape]:
    stand_ins = [np.broadcast_to(False, shape) for shape in shapes]
    return np.einsum_path(subscripts, *stand_ins, optimize=(search, limit))[0][1:]
