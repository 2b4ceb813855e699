"""A property test for an op, in one call."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.devices import DeviceLike, to_host
from minigrad._base.trees import map_tree
from minigrad._core.tensor import Tensor
from minigrad.autograd import Function
from minigrad.testing._example import Examiner
from minigrad.testing._point import GradcheckError
from minigrad.testing._sampling import KINDS, requested

_PHASES = ("generate", "shrink")
# Of `max_examples`. Those in float32 are cheap, since they take no finite differences.
_SHARES = {"ordinary": 1, "broadcast": 1, "float32": 2}


def check_function(
    function: type[Function] | Callable[..., Any],
    *arguments: Any,
    reference: Callable[..., Any] | None = None,
    order: int = 2,
    device: DeviceLike = None,
    max_examples: int = 25,
    seed: int = 0,
) -> None:
    """Test a `Function`, or any function of tensors, on inputs that Hypothesis draws and shrinks.

    Each of `arguments` is a strategy or a fixed value. With none, every required parameter gets a tensor.
    There are `max_examples` ordinary examples, as many that broadcast, twice as many in float32, and half
    as many of each other kind: zeros, ties, extremes and so on. Derivatives up to `order` (1 or 2) must match
    finite differences, forward mode and `vmap` must agree with them, the inputs must stay as they were, and
    the values must match `reference`, a function of NumPy arrays. A failure is a `GradcheckError` that shows
    the inputs.
    """
    from minigrad.testing import strategies  # first, for its message if Hypothesis is missing

    hypothesis, st = strategies.hypothesis, strategies.st
    if order not in (1, 2):
        raise ValueError(f"check_function: order must be 1 or 2, got {order!r}")
    call: Any = getattr(function, "apply", function) if isinstance(function, type) else function
    examiner, count = Examiner(call, reference, order, seed), len(arguments) or _count_required(function)

    def examples(kind: str) -> Any:
        if arguments:
            return st.tuples(*(a if isinstance(a, st.SearchStrategy) else st.just(a) for a in arguments))
        shapes = strategies.shapes() if kind == "ordinary" else strategies.shapes(1, 2, 2)
        if kind == "broadcast":
            return strategies.broadcastable_shapes(count, shapes).flatmap(
                lambda parts: st.tuples(*map(strategies.tensors, parts))
            )
        return shapes.flatmap(lambda shape: st.tuples(*[strategies.tensors(shape)] * count))

    def holds(inputs: tuple[Any, ...]) -> None:
        inputs = map_tree(lambda x: _placed(x, device), inputs)
        shown = map_tree(lambda x: x.detach().copy() if isinstance(x, Tensor) else x, inputs)
        try:
            examiner.check(inputs, kind)
        except Exception as error:
            raise _failure(error, inputs, shown, seed) from (
                None if isinstance(error, GradcheckError) else error
            )

    for kind in KINDS:
        if kind == "broadcast" and (arguments or count == 1):
            continue
        settings = hypothesis.settings(
            max_examples=math.ceil(max_examples * _SHARES.get(kind, 0.5)),
            deadline=None,
            database=None,
            derandomize=False,
            phases=[hypothesis.Phase[name] for name in _PHASES],
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )
        test = hypothesis.given(inputs=examples(kind))(lambda inputs: holds(inputs))
        token = requested.set((kind, seed % 2**64))
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                hypothesis.seed(f"{seed} {kind}")(settings(test))()
        except hypothesis.errors.Flaky as error:
            raise GradcheckError(
                "check_function: an example failed, and passed when it was run again. The function keeps "
                "state, reads memory that it did not write, or draws random numbers, which it should seed."
            ) from error
        except hypothesis.errors.Unsatisfiable:
            if kind == "ordinary":  # a user's filter may well refuse every example of another kind
                raise
        finally:
            requested.reset(token)
        if kind == "ordinary":
            examiner.conclude()


def _placed(x: Any, device: DeviceLike) -> Any:
    return x.to(device) if isinstance(x, Tensor) and device is not None else x


def _count_required(function: Any) -> int:
    is_class = isinstance(function, type)
    parameters = inspect.signature(function.forward if is_class else function).parameters.values()
    count = sum(p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters) - is_class
    if (count := getattr(function, "nin", count)) < 1:
        raise TypeError(
            "check_function: cannot tell how many tensors the function takes; pass a strategy for each"
        )
    return int(count)


def _source(x: Any, values: Any) -> str:
    """Code that makes `x` again, with `values` as it had them before the function could change them."""
    if not isinstance(x, Tensor):
        return repr(x)
    array = to_host(values._array)
    text = f"mg.tensor({array.tolist()!r}, '{x.dtype}')" if x.size else f"mg.zeros({x.shape}, '{x.dtype}')"
    text += "" if x.device == "cpu" else f".to('{x.device}')"
    return text + (".requires_grad_()" if x.requires_grad else "")


def _failure(error: Exception, inputs: tuple[Any, ...], before: tuple[Any, ...], seed: int) -> GradcheckError:
    found = (
        str(error)
        if isinstance(error, GradcheckError)
        else f"check_function: {type(error).__name__}: {error}"
    )
    if isinstance(error, ValueError) and "read-only" in found:
        found += ". Neither pass may change an input or a saved array, so work on a copy."
    lines = [found, f"With seed={seed}, the smallest failing example was:", "inputs = ["]
    for x, values in zip(inputs, before, strict=True):
        strided = isinstance(x, Tensor) and x.stype == "dense" and not x._array.flags.c_contiguous
        lines.append(f"    {_source(x, values)}," + (f"  # had strides {x.strides}" if strided else ""))
    return GradcheckError("\n".join([*lines, "]"]))
