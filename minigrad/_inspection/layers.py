"""`mg.summary`: a table of a model's layers, from one forward pass that leaves no trace."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from minigrad import _ops
from minigrad._base.arguments import as_count
from minigrad._base.devices import Compressed, is_array
from minigrad._base.interrupts import contextmanager
from minigrad._base.tables import Table, byte_size
from minigrad._base.trees import leaves, map_tree
from minigrad._core.modes import GradMode, recording
from minigrad._core.operands import tensors_in
from minigrad._core.storage import owner, tick
from minigrad._core.tape import ModuleCall, history, module_call
from minigrad._core.tensor import Tensor, describe
from minigrad._core.watching import Watcher, watching
from minigrad.nn import Module
from minigrad.nn._module.names import Names, lineage
from minigrad.nn._module.undo import Undo
from minigrad.random import _streams

_HEADER = ("layer", "type", "output", "calls", "parameters", "weights", "outputs", "saved")


@dataclass(frozen=True, repr=False)
class Summary(Table):
    """A table, and its totals as numbers. A shared parameter or buffer counts once."""

    parameters: int = 0
    trainable: int = 0
    weight_bytes: int = 0  # parameters and buffers
    saved_bytes: int = 0  # what the tape keeps for the backward pass, besides those


@dataclass
class _Layer:
    """All the calls of one module by one caller."""

    module: Module
    name: str
    calls: int = 0
    outputs: dict[str, None] = field(default_factory=dict)
    output_bytes: int = 0
    saved_bytes: int = 0
    children: dict[int, _Layer] = field(default_factory=dict)


class _LayerRecorder(Watcher):
    def __init__(self, model: Module) -> None:
        self.top, self.names, self.outside = _Layer(model, ""), Names(), module_call.get()
        # Holding a call keeps its id from being reused.
        self.layers: dict[int, tuple[ModuleCall, _Layer]] = {}

    def on_module(
        self, proceed: Callable[..., Any], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        call: Any = module_call.get()
        caller = self.top if call[2] is self.outside else self.layers[id(call[2])][1]
        layer = caller.children.setdefault(id(module), _Layer(module, self.names.local(call) or ""))
        self.layers[id(call)] = call, layer
        try:
            result = proceed(module, args, kwargs)
        except Exception as error:
            if not any(note.startswith("summary:") for note in getattr(error, "__notes__", ())):
                error.add_note(f"summary: the layer that failed is {self.names.path(call)}")
            raise
        outputs = list(tensors_in(result))
        layer.calls += 1
        layer.outputs[_some([describe(y) for y in outputs] or [describe(result)], ", ")] = None
        layer.output_bytes += sum(y.nbytes for y in outputs)
        return result

    def count_saved(self, result: Any, weights: Iterable[Tensor], start: int) -> int:
        """Charge each saved buffer to the first layer that kept it, and to that layer's callers."""
        seen, total = {id(owner(x._array)) for x in weights}, 0
        for node in reversed(history(filter(None, map(Tensor._current_node, tensors_in(result))), start)):
            for array in filter(_is_data, leaves(node.saved) if isinstance(node.saved, dict) else ()):
                if id(memory := owner(array)) in seen:
                    continue
                seen.add(id(memory))
                size = getattr(memory, "nbytes", array.nbytes)
                total += size
                for call in lineage(node.call):
                    if id(call) in self.layers:
                        self.layers[id(call)][1].saved_bytes += size
        return total


def summary(model: Module, /, *inputs: Any, depth: int | None = None, **kwargs: Any) -> Summary:
    """The layers of `model`, with their shapes, parameters and memory, from `model(*inputs, **kwargs)`.

    A module's row includes those inside it, and `depth` limits how many levels are listed. The model, the
    inputs and the random state stay as they were.
    """
    if not isinstance(model, Module):
        raise TypeError(f"summary: expected an instance of nn.Module, got {describe(model)}")
    depth = None if depth is None else as_count("summary", "depth", depth)
    shape = inputs[0] if len(inputs) == 1 else None if inputs else kwargs.get("input_size")  # as in torchinfo
    if type(shape) is tuple and {type(n) for n in shape} == {int}:
        raise TypeError(f"summary: takes an input, not its shape; pass mg.zeros({shape}, mg.float32)")
    if not inputs and not kwargs:
        raise TypeError("summary: needs an input to run the model on, as in mg.summary(model, x)")
    parameters = list(model.parameters())
    weights, training = [*parameters, *model.buffers()], model.training
    try:
        root, saved = _record_layers(model, inputs, kwargs, weights, evaluate=False)
    except ValueError:
        if not training:
            raise
        # One example is a natural input here, and batch norm cannot train on it.
        (root, saved), training = _record_layers(model, inputs, kwargs, weights, evaluate=True), False
    _add_uncalled(root)

    rows = list(_rows(root, "", depth))
    shown = [i for i, name in enumerate(_HEADER) if name != "calls" or any(row[i] != "1" for row in rows)]
    total, trainable = _count(parameters), _count(p for p in parameters if p.requires_grad)
    weight_bytes, gradient_bytes = _bytes(weights), _bytes(p for p in parameters if p.requires_grad)
    caption = (
        f"{total:,} parameters, {'all' if trainable == total else f'{trainable:,}'} trainable\n"
        f"{byte_size(weight_bytes)} of weights, {byte_size(gradient_bytes)} for their gradients, and "
        f"{byte_size(saved)} saved for backward in {'training' if training else 'eval'} mode"
        + ("" if recording.get() else " under no_grad")
    )
    header, *rows = ([row[i] for i in shown] for row in (_HEADER, *rows))
    return Summary(header, rows, (0, 1, 2), caption, total, trainable, weight_bytes, saved)


def _record_layers(model: Module, inputs: Any, kwargs: Any, weights: list[Tensor], evaluate: bool) -> Any:
    recorder, start = _LayerRecorder(model), tick()
    inputs, kwargs = map_tree(_copied, (inputs, kwargs))
    with _undone(model), watching(recorder):
        result = (model.eval() if evaluate else model)(*inputs, **kwargs)
        saved = recorder.count_saved(result, weights, start)
    called = list(recorder.top.children.values())
    # A class with a `__call__` of its own is not seen, though its layers are.
    is_seen = len(called) == 1 and vars(called[0].module) is vars(model)
    return called[0] if is_seen else recorder.top, saved


def _copied(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return copy.copy(x) if is_array(x) else x
    with GradMode(False):
        return _ops.tensor(x).requires_grad_(x.requires_grad)


@contextmanager
def _undone(model: Module) -> Iterator[None]:
    """Take back writes to tensors, and changes to the modules' attributes and the containers among them."""
    undo = Undo(model)
    try:
        with undo.journal.open(), _streams._replaying({}):
            yield
    finally:
        undo.restore()


def _add_uncalled(root: _Layer) -> None:
    """List the modules that hold parameters but never ran, each under the nearest one that did."""
    layers, waiting = {}, [root]
    while waiting:
        layer = waiting.pop()
        layers[id(vars(layer.module))] = layer
        waiting += layer.children.values()
    at_path = {"": root}
    for path, module in root.module.named_modules():
        if id(vars(module)) in layers:
            at_path[path] = layers[id(vars(module))]
        elif list(module.parameters(recurse=False)):
            above = path
            while above not in at_path:
                above = above.rpartition(".")[0]
            at_path[above].children[id(module)] = _Layer(module, path.removeprefix(f"{above}."))


def _rows(layer: _Layer, indent: str, depth: int | None) -> Iterator[list[str]]:
    module = layer.module
    parameters = list(module.parameters())
    sizes = (_bytes([*parameters, *module.buffers()]), layer.output_bytes, layer.saved_bytes)
    yield [
        indent + (layer.name or type(module).__name__),
        type(module).__name__,
        _some(list(layer.outputs), " or ") or "not called",
        str(layer.calls),
        f"{_count(parameters):,}" if parameters else "",
        *(byte_size(size) if size else "" for size in sizes),
    ]
    for child in layer.children.values() if depth != 0 else ():
        yield from _rows(child, indent + "    ", depth and depth - 1)


def _is_data(x: Any) -> bool:
    return is_array(x) or isinstance(x, Compressed)


def _some(items: list[str], separator: str) -> str:
    return separator.join(items if len(items) <= 3 else [*items[:2], f"{len(items) - 2} more"])


def _count(tensors: Iterable[Tensor]) -> int:
    return sum(x.size for x in tensors)


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(x.nbytes for x in tensors)
