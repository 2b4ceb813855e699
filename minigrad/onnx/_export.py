"""`export`: its arguments, and the way from a model to a file."""

from __future__ import annotations

import itertools
import math
import operator
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from minigrad import _ops
from minigrad._base.atomic_files import Path, replacing
from minigrad._base.devices import is_gpu_array
from minigrad._base.interrupts import import_module
from minigrad._base.trees import leaves, map_tree
from minigrad._core.modes import GradMode
from minigrad._core.tensor import Tensor
from minigrad._graph import Step, Value
from minigrad.onnx._builder import Builder, Node
from minigrad.onnx._errors import ExportError
from minigrad.onnx._lowering import Lowering, needed_steps
from minigrad.onnx._probing import Sizes, probe
from minigrad.onnx._recording import Recording, record
from minigrad.onnx._sizes import Merger, size_error

DynamicAxes: TypeAlias = Mapping[str, Mapping[int, str] | Sequence[int]]


def export(
    model: Callable[..., Any],
    args: Any,
    path: Path | BinaryIO,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_batch: bool = False,
    dynamic_axes: DynamicAxes | None = None,
    opset_version: int | None = None,
) -> None:
    """Write what `model(*args, **kwargs)` computes in evaluation mode as an ONNX file.

    The tensors and arrays among the arguments become the graph's inputs, and other arguments are frozen.
    `dynamic_batch` lets the first axis of every input have any length, and `dynamic_axes` names others:
    `{"input": {0: "batch", 1: "time"}}`. What cannot be exported raises `ExportError`, and writes nothing.
    """
    writing = _load_writer()
    opset = 20 if opset_version is None else opset_version
    if not isinstance(opset, int) or opset not in writing.OPSETS:
        raise ValueError(f"onnx.export: opset_version must be 17 to {writing.OPSETS[-1]}, got {opset!r}")
    if not callable(model):
        raise TypeError(f"onnx.export: expected a module or a function, got {type(model).__name__}")
    if not isinstance(path, str | os.PathLike) and not hasattr(path, "write"):
        raise TypeError(f"onnx.export: path must be a path or a binary file, got {type(path).__name__}")
    if not isinstance(dynamic_axes, Mapping | None) or not isinstance(dynamic_batch, bool):
        raise TypeError(
            "onnx.export: dynamic_axes must be like {'input': {0: 'batch'}}, and dynamic_batch a bool"
        )
    call = map_tree(_as_input, (args if isinstance(args, tuple) else (args,), dict(kwargs or {})))
    tensors = [x for x in leaves(call) if isinstance(x, Tensor)]
    inputs, dynamic = _names("input", input_names, len(tensors)), dynamic_axes or {}
    axes = [
        ({0: "batch"} if dynamic_batch and x.ndim else {}) | _axes(name, x.ndim, dynamic)
        for name, x in zip(inputs, tensors, strict=True)
    ]

    def trace(sizes: Sizes) -> Recording:
        resized = (_resized(x, each, sizes) for x, each in zip(tensors, axes, strict=True))
        return record(model, *map_tree(lambda x: next(resized) if isinstance(x, Tensor) else x, call))

    traces = probe(trace, _example_sizes(tensors, axes), lambda sizes: _is_cheap(tensors, axes, sizes))
    sizes, recordings = zip(*traces, strict=True)
    outputs = _names("output", output_names, _output_count(recordings))
    if len({*inputs, *outputs}) < len(inputs + outputs):
        raise ValueError(f"onnx.export: inputs and outputs need distinct names, got {inputs} and {outputs}")
    if unknown := [name for name in dynamic if name not in inputs + outputs]:
        raise ValueError(f"onnx.export: dynamic_axes has {unknown}, but the names are {inputs + outputs}")

    nodes, narrowed = _translate(recordings, inputs, outputs, opset)
    input_ports = [
        writing.Port(name, x.dtype, [each.get(axis, n) for axis, n in enumerate(x.shape)])
        for name, x, each in zip(inputs, tensors, axes, strict=True)
    ]
    results = zip(*(recording.graph.outputs for recording in recordings), strict=True)
    output_ports = [
        writing.Port(name, values[0].dtype, _output_shape(name, values, sizes, dynamic))
        for name, values in zip(outputs, results, strict=True)
    ]
    data = writing.serialize(nodes, input_ports, output_ports, opset)
    if narrowed:
        kinds = ", ".join(sorted(narrowed))
        warnings.warn(
            f"onnx.export: {kinds} will run in float32, as ONNX Runtime has no float64 form", stacklevel=2
        )
    if isinstance(path, str | os.PathLike):
        with replacing(path) as file:
            file.write(data)
    else:
        path.write(data)


def _load_writer() -> Any:
    try:
        import_module("onnx")
    except ImportError as error:
        raise ImportError("onnx.export needs the onnx package: pip install onnx") from error
    return import_module("minigrad.onnx._writing")


def _as_input(x: Any) -> Any:
    return _ops.tensor(x) if isinstance(x, np.ndarray) or is_gpu_array(x) else x


def _names(kind: str, given: Sequence[str] | None, count: int) -> list[str]:
    names = [] if given is None else list(given)
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in names):
        raise TypeError(f"onnx.export: {kind}_names must be a list of names, got {given!r}")
    if len(names) > count:
        raise ValueError(f"onnx.export: got {len(names)} {kind}_names for {count} {kind} tensors")
    return names + [kind if count == 1 else f"{kind}_{i}" for i in range(len(names), count)]


def _axes(name: str, ndim: int, dynamic: DynamicAxes) -> dict[int, str]:
    given = dynamic.get(name, {})
    if isinstance(given, list | tuple):
        given = {axis: f"{name}_axis_{axis}" for axis in given}
    if not isinstance(given, Mapping) or not all(isinstance(x, str) and x for x in given.values()):
        raise TypeError(
            f"onnx.export: dynamic_axes[{name!r}] must be like {{0: 'batch'}} or [0], got {given!r}"
        )
    if not all(isinstance(axis, int) and -ndim <= axis < ndim for axis in given):
        raise ValueError(f"onnx.export: {name!r} has {ndim} axes, but dynamic_axes asks for {list(given)}")
    return {operator.index(axis) % ndim: label for axis, label in given.items()}


def _example_sizes(tensors: list[Tensor], axes: list[dict[int, str]]) -> Sizes:
    sizes: Sizes = {}
    for x, each in zip(tensors, axes, strict=True):
        for axis, name in each.items():
            if not x.shape[axis]:
                raise ValueError(f"onnx.export: the dynamic axis {name!r} is empty in the example {x.shape}")
            if sizes.setdefault(name, x.shape[axis]) != x.shape[axis]:
                raise ValueError(
                    f"onnx.export: the axis {name!r} is {sizes[name]} long in one input and {x.shape[axis]} "
                    "in another. Say which axes vary with dynamic_axes"
                )
    return sizes


def _is_cheap(tensors: list[Tensor], axes: list[dict[int, str]], sizes: Sizes) -> bool:
    total = 0
    for x, each in zip(tensors, axes, strict=True):
        count = math.prod(sizes[each[axis]] if axis in each else n for axis, n in enumerate(x.shape))
        total += count * (256 if x.dtype.kind in "iu" else 1)  # an id soon becomes a vector
    return total <= 2**18


def _resized(x: Tensor, axes: dict[int, str], sizes: Sizes) -> Tensor:
    """A copy, cut or repeated to length, so that ids stay valid and the model cannot change the original."""
    with GradMode(False):
        for axis, name in axes.items():
            x = _ops.take(x, np.arange(sizes[name]) % x.shape[axis], axis)
        return _ops.copy(x, "C")


def _output_count(recordings: Sequence[Recording]) -> int:
    results = [[x if type(x) is not Value else Value for x in leaves(r.graph.result)] for r in recordings]
    if any(result != results[0] for result in results):
        raise size_error(
            "the result", "the number of tensors in it, or a Python number, changes with the size"
        )
    if not (count := len(recordings[0].graph.outputs)):
        raise ExportError("onnx.export: the model returns no tensor")
    return count


def _output_shape(
    name: str, values: Sequence[Value], sizes: Sequence[Sizes], dynamic: DynamicAxes
) -> list[int | str | None]:
    if len({len(value.shape) for value in values}) > 1:
        raise size_error(repr(name), "its number of axes changes with the size")
    known = {tuple(each[label] for each in sizes): label for label in sizes[0]}
    given = _axes(name, len(values[0].shape), dynamic)
    return [
        given.get(axis, lengths[0] if len(set(lengths)) == 1 else known.get(lengths))
        for axis, lengths in enumerate(zip(*(value.shape for value in values), strict=True))
    ]


def _aligned(recordings: Sequence[Recording]) -> list[tuple[Step, ...]]:
    """Each step, as it ran in every trace."""
    rows = list(itertools.zip_longest(*map(needed_steps, recordings)))
    for row in rows:
        if len({step and step.name for step in row}) > 1:
            origin = next(step.name + step.place for step in row if step)
            raise size_error(
                origin, "the model runs different ops at different sizes, as a loop or an `if` does"
            )
    return rows


def _translate(
    recordings: Sequence[Recording], inputs: list[str], outputs: list[str], opset: int
) -> tuple[list[Node], set[str]]:
    rows, builders = _aligned(recordings), [Builder(opset) for _ in recordings]
    for i, (recording, builder) in enumerate(zip(recordings, builders, strict=True)):
        symbols = Lowering(recording, builder, inputs).run({row[i]: row for row in rows})
        for symbol, name in zip(symbols, outputs, strict=True):
            builder.nodes.append(Node("Identity", [symbol.name], [name], {}, f"the output {name!r}"))
    return Merger(builders, inputs).run(), builders[0].narrowed
