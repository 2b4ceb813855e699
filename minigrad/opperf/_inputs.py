"""The arguments to time an op on: the user's shapes and values, made ready, and put into words."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, is_bfloat16
from minigrad._base.trees import leaves, map_tree
from minigrad._core.tensor import Tensor
from minigrad.autograd import Function
from minigrad.nn import Module
from minigrad.opperf._benchmarks import Benchmark
from minigrad.opperf._draw import Call, Case, Draw, Fixed
from minigrad.opperf._records import Settings

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
# Where nothing is annotated, a tuple for one of these is taken as it is.
_OPTIONS = r".*(shape|size|axis|axes|dim|dims|stride|padding|dilation|reps|shift|width)"


def parameters(function: Any) -> list[inspect.Parameter]:
    if count := getattr(function, "nin", 0):  # a ufunc, whose operands have NumPy's names
        names = ["x"] if count == 1 else ["x1", "x2"]
        return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    is_function = isinstance(function, type) and issubclass(function, Function)
    target = function.forward if is_function or isinstance(function, Module) else function
    try:
        return list(inspect.signature(target).parameters.values())[is_function:]  # without `ctx`
    except (TypeError, ValueError):
        return []


def cases_of(benchmark: Benchmark, inputs: Any) -> list[Case]:
    if inputs is None:
        if not benchmark.cases:
            raise ValueError(
                f"opperf: {benchmark.name} is not in the catalogue, so it needs inputs, "
                "such as inputs=[(1000, 1000)] for one array of that shape"
            )
        return [
            functools.partial(_from_catalogue, parameters(benchmark.function), each)
            for each in benchmark.cases
        ]
    if isinstance(inputs, Mapping) or _is_shape(inputs):
        inputs = [inputs]
    if not isinstance(inputs, list | tuple) or not inputs:
        raise TypeError(
            f"opperf: inputs is a list of arguments, or of one dict or list for each case, got {inputs!r:.80}"
        )
    cases = inputs if all(isinstance(each, Mapping | list) for each in inputs) else [inputs]
    return [functools.partial(_from_user, parameters(benchmark.function), each) for each in cases]


def _from_catalogue(known: list[inspect.Parameter], case: Case, d: Draw) -> Call:
    """The case without the options that are at their defaults, as a user would write it."""

    def is_default(value: Any, parameter: inspect.Parameter | None) -> bool:
        return parameter is not None and type(value) is type(parameter.default) and value == parameter.default

    call, by_name = case(d), {p.name: p for p in known}
    args, ordered = list(call.args), dict(enumerate(p for p in known if p.kind in _POSITIONAL))
    while args and is_default(args[-1], ordered.get(len(args) - 1)):
        args.pop()
    return Call(*args, **{name: x for name, x in call.kwargs.items() if not is_default(x, by_name.get(name))})


def _is_shape(value: Any) -> bool:
    return isinstance(value, tuple) and all(type(n) is int or isinstance(n, np.integer) for n in value)


def _takes_arrays(parameter: inspect.Parameter | None) -> bool:
    if parameter is None:
        return True
    if re.fullmatch(_OPTIONS, parameter.name):
        return False
    if parameter.annotation in (parameter.empty, Any, "Any"):
        return parameter.default is parameter.empty or parameter.default is None
    return bool(re.search("Array|Tensor|ndarray|Parameters", str(parameter.annotation)))


def _from_user(known: list[inspect.Parameter], given: Any, d: Draw) -> Call:
    def filled(value: Any, arrays: bool) -> Any:
        if isinstance(value, Tensor):
            return np.array(value) if value.requires_grad else Fixed(np.array(value))
        if arrays and _is_shape(value):
            return np.asarray(d.rng.standard_normal(value))
        return type(value)(filled(x, arrays) for x in value) if type(value) in (list, tuple) else value

    ordered = [p for p in known if p.kind in _POSITIONAL]
    args, named = ([], dict(given)) if isinstance(given, Mapping) else (list(given), {})
    # A ufunc or a Function takes its arrays only by position.
    while len(args) < len(ordered) and (p := ordered[len(args)]).name in named:
        if p.default is not p.empty and p.kind != p.POSITIONAL_ONLY and not _takes_arrays(p):
            break
        args.append(named.pop(p.name))
    by_name = {p.name: p for p in known}
    return Call(
        *(
            filled(x, _takes_arrays(p))
            for x, p in zip(args, itertools.chain(ordered, itertools.repeat(None)), strict=False)
        ),
        **{name: filled(x, _takes_arrays(by_name.get(name))) for name, x in named.items()},
    )


def is_float(x: Array) -> bool:
    return x.dtype.kind == "f" or is_bfloat16(x.dtype)


def map_arrays(call: Call, convert: Callable[[Array, bool], Any]) -> Call:
    """Apply `convert(array, tracked)` once to each array, so that one given twice stays one."""
    done: dict[int, Any] = {}

    def once(x: Any) -> Any:
        if id(x) not in done:
            fixed = isinstance(x, Fixed)
            done[id(x)] = (
                convert(x.values, False) if fixed else convert(x, is_float(x) or x.dtype.kind == "c")
            )
        return done[id(x)]

    return call.map(once)


def prepare(benchmark: Benchmark, call: Call, settings: Settings) -> Call:
    """`call` as both libraries get it: in the layout to be timed, and in a dtype that both can read."""
    wide = np.float64 if settings.dtype == "float64" else np.float32
    has_images = settings.channels_last and benchmark.category != "attention"
    # The second argument of a convolution is laid out as an image too, but that of `grid_sample` is not.
    images = call.args[: 1 if benchmark.category == "resampling" else 2] if has_images else ()
    moved = {id(x.values if isinstance(x, Fixed) else x) for x in leaves(images)}

    def convert(x: Array, tracked: bool) -> Any:
        y = x.astype(wide) if is_float(x) else x
        if id(x) in moved and x.ndim in (4, 5):
            y = np.moveaxis(np.ascontiguousarray(np.moveaxis(y, 1, -1)), -1, 1)
        return y if tracked and settings.run_backward else Fixed(y)

    return map_arrays(call, convert)


def in_dtype(call: Call, dtype: Any) -> Call:
    return Call(*call.args, **map_tree(lambda x: dtype if x is float else x, call.kwargs))


def describe(call: Call) -> str:
    """The same words in every run, since `compare` matches results by them."""

    def words(x: Any) -> str:
        x = x.values if isinstance(x, Fixed) else x
        if isinstance(x, np.ndarray):
            return ("" if is_float(x) else f"{x.dtype} ") + f"[{'x'.join(map(str, x.shape))}]"
        if isinstance(x, list | tuple):
            shown = [*map(words, x[:2]), f"{len(x) - 2} more"] if len(x) > 5 else map(words, x)
            return f"({', '.join(shown)})"
        return re.sub(" at 0x[0-9a-f]+", "", getattr(x, "__name__", None) or repr(x))

    return ", ".join([*map(words, call.args), *(f"{name}={words(x)}" for name, x in call.kwargs.items())])
