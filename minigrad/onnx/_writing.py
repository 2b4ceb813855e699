"""Nodes as a checked ONNX file. This is the only module that imports the `onnx` package."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from minigrad._base.dtypes import DType
from minigrad._base.tables import byte_size
from minigrad.onnx._builder import Node
from minigrad.onnx._errors import ExportError

OPSETS = range(17, min(onnx.defs.onnx_opset_version(), 23) + 1)
LIMIT = 2**31 - 1  # bytes in a protobuf message


class Port(NamedTuple):
    """An input or output. A dynamic axis has a name, or None."""

    name: str
    dtype: DType
    shape: Sequence[int | str | None]


def _needed(nodes: list[Node], outputs: Sequence[Port]) -> list[Node]:
    used, kept = {port.name for port in outputs}, []
    for node in reversed(nodes):
        if not used.isdisjoint(node.outputs):
            used.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def _attribute(value: Any) -> Any:
    return helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value


def _check_size(size: int) -> None:
    if size > LIMIT:
        raise ExportError(
            f"onnx.export: the model takes {byte_size(size)}, and an ONNX file holds less than 2 GiB. "
            "Convert it to float16, or export it in parts"
        )


def serialize(nodes: list[Node], inputs: Sequence[Port], outputs: Sequence[Port], opset: int) -> bytes:
    nodes = _needed(nodes, outputs)
    _check_size(sum(node.attributes["value"].nbytes for node in nodes if node.kind == "Constant"))
    versions = [helper.make_opsetid("", opset)]
    model = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(versions), opset_import=versions, producer_name="minigrad"
    )
    graph, ports = model.graph, {port.name for port in (*inputs, *outputs)}
    graph.name = "main"
    for infos, given in ((graph.input, inputs), (graph.output, outputs)):
        infos.extend(helper.make_tensor_value_info(name, _attribute(t), shape) for name, t, shape in given)
    names: dict[str, str] = {}
    stored: dict[object, str] = {}
    for node in nodes:
        if node.kind == "Constant":
            array, name = node.attributes["value"], node.attributes["name"]
            if name in ports:
                raise ValueError(f"onnx.export: {name!r} names both a weight and an input or output")
            key = name or (array.dtype, array.shape, array.tobytes())
            if key not in stored:
                stored[key] = name or node.outputs[0]
                graph.initializer.append(numpy_helper.from_array(array, stored[key]))
            names[node.outputs[0]] = stored[key]
        elif not onnx.defs.has(node.kind, opset):
            raise ExportError(f"onnx.export: cannot export {node.origin}: opset {opset} has no {node.kind}")
        else:
            operands = [names.get(name, name) for name in node.inputs]
            attributes = {key: _attribute(value) for key, value in node.attributes.items()}
            graph.node.append(
                helper.make_node(node.kind, operands, node.outputs, node.outputs[0], **attributes)
            )
    _check_size(model.ByteSize())
    data: bytes = model.SerializeToString()
    try:
        onnx.checker.check_model(data, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        blamed = (node.origin for node in nodes if f"node name: {node.outputs[0]})" in str(error))
        origin = next(blamed, "the model")
        raise ExportError(f"onnx.export: cannot export {origin}: ONNX's checker says {error}") from None
    return data
