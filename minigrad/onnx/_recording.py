"""Tracing a model in evaluation mode, and putting back whatever the run changed."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.interrupts import setting
from minigrad._core.autocast import Autocast
from minigrad._core.modes import GradMode
from minigrad._core.storage import Storage
from minigrad._core.tensor import Tensor
from minigrad._core.watching import Event, watching
from minigrad._graph import Step, Tracer, Value, raw_reads, reasons, remove_writes
from minigrad.nn import Module
from minigrad.nn._module.names import Names
from minigrad.nn._module.undo import Undo
from minigrad.onnx._errors import ExportError


class Recording(Tracer):
    """A trace, with the place of each step and the names of the weights."""

    follows_backward = False

    def __init__(self) -> None:
        super().__init__()
        self.module_names = Names()
        self.names: dict[int, str] = {}  # by the tensor's id
        self._first: dict[Storage, Value] = {}  # the first value in each buffer
        self._modules: dict[int, tuple[Module, dict[str, Any]]] = {}
        self.undo = Undo()

    def adopt(self, root: Module) -> None:
        """Remember a module's attributes, name its weights and switch it to evaluation mode."""
        if id(root) in self._modules:
            return
        prefix = f"{type(root).__name__}_{len(self._modules)}." if self._modules else ""
        for name, tensor in (*root.named_parameters(), *root.named_buffers()):
            self.names.setdefault(id(tensor), prefix + name)
        for module in root.modules():
            self._modules.setdefault(id(module), (module, dict(vars(module))))
        # A module may first be called in the middle of the trace, which must not see these reads.
        with setting(raw_reads.listener, None):
            self.undo.remember(root)
        root.eval()

    def check_stateless(self) -> None:
        used = {id(tensor) for tensor in self.graph.captured.values()}
        for module, attributes in self._modules.values():
            for name, old in attributes.items():
                if id(old) in used and vars(module).get(name) is not old:
                    self.give_up(f"it replaces {type(module).__name__}.{name}, and ONNX keeps no state")

    def _module(self) -> str:
        return f" in {scope.path}" if (scope := self.module_names.current_scope()) else ""

    def give_up(self, reason: str, *, retry: bool = False) -> None:
        super().give_up(reason + self._module())

    def read(self, tensor: Tensor, frame: FrameType) -> None:
        super().read(tensor, frame)
        if self.graph.problem is not None and (name := _called_by_user(frame)):
            self.graph.problem += f", for {name}"

    def on_module(
        self, proceed: Callable[..., Any], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self.adopt(module)
        return proceed(module, args, kwargs)  # hooks are traced like any other code

    def on_event(self, event: Event, detail: Any) -> None:
        if event == "draw":
            self.give_up("it draws random numbers in evaluation mode")
        elif event == "write":
            if self._first.get(detail._storage) in self.graph.captured:
                name = self.names.get(id(detail._root()), "a tensor that outlives the call")
                self.give_up(f"it writes to {name}, and ONNX keeps no state")
            elif detail._storage.linked_copies:
                self.give_up("it writes to a reshaped tensor whose layout forced a copy")
        super().on_event(event, detail)
        if event != "write":
            self.refuse()  # now, before a generator moves

    def refuse(self) -> None:
        if self.graph.problem is not None:
            raise ExportError(f"onnx.export: the model cannot be exported, because {self.graph.problem}")

    def _begin(self, function: Any, args: Sequence[Any], options: dict[str, Any]) -> Step:
        step = super()._begin(function, args, options)
        step.place = self._module() + reasons.place()
        return step

    def _add(self, tensor: Tensor, step: Step | None = None, base: Value | None = None) -> Value:
        value = super()._add(tensor, step, base)
        self._first.setdefault(tensor._storage, value)
        return value

    def _kept(self, result: Any) -> bool:
        return False  # caches and saved activations are dropped by `undo`


def _called_by_user(frame: FrameType | None) -> str | None:
    """The public function through which the user's code reached a frame of ours."""
    name = None
    while frame is not None and reasons._is_ours(frame) and frame.f_code is not Tracer.run.__code__:
        name = frame.f_code.co_name if frame.f_code.co_name[0].isalpha() else name
        frame = frame.f_back
    return name


@contextmanager
def _undone(recording: Recording) -> Iterator[None]:
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with recording.undo.journal.open():
            yield
    finally:
        recording.undo.restore()
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002


def record(model: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Recording:
    recording = Recording()
    # The references need no compiling, and lay their results out alike at every size.
    with _undone(recording), GradMode(False), dispatch.settings(kernels=False), np.errstate(all="ignore"):
        if isinstance(owner := getattr(model, "__self__", model), Module):
            recording.adopt(owner)
        with watching(without=Autocast):
            recording.run(model, args, kwargs)
        recording.check_stateless()
    recording.refuse()
    remove_writes(recording.graph, everywhere=True)
    return recording
