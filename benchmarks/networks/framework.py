"""What lets one network be written once for minigrad and for PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Step:
    """One training step. Calling it returns the loss."""

    model: Any
    inputs: Any
    loss: Callable[[], Any]  # the forward pass
    optimizer: Any = None
    more_inputs: tuple[Any, ...] = ()

    def predict(self) -> Any:
        return self.model(self.inputs, *self.more_inputs)

    def __call__(self) -> Any:
        if self.optimizer is None:
            self.inputs.grad = None
        else:
            self.optimizer.zero_grad()
        loss = self.loss()
        loss.backward()
        if self.optimizer is not None:
            self.optimizer.step()
        return loss


class Framework:
    """`name` is "minigrad", "torch" or "torch-channels-last". `tiny` shrinks every network, for tests."""

    def __init__(self, name: str, *, tiny: bool = False, batch_scale: float = 1, device: str = "cpu") -> None:
        self.channels_last = name.endswith("-channels-last")
        self.lib: Any = importlib.import_module(name.removesuffix("-channels-last"))
        self.nn, self.optim, self.F = self.lib.nn, self.lib.optim, self.lib.nn.functional
        self.tiny, self.batch_scale, self.device = tiny, batch_scale, device
        self.is_torch = name.startswith("torch")
        self.rng = np.random.default_rng(0)
        self.lib.manual_seed(0)

    def batch(self, size: int) -> int:
        return max(1, round((4 if self.tiny else size) * self.batch_scale))

    def random(self, *shape: int, requires_grad: bool = False) -> Any:
        values = self.rng.standard_normal(shape, np.float32)
        return self.lib.tensor(values, device=self.device, requires_grad=requires_grad)

    def integers(self, high: int, *shape: int) -> Any:
        return self.lib.tensor(self.rng.integers(0, high, shape), device=self.device)

    def permute(self, x: Any, *axes: int) -> Any:
        return x.permute(axes) if self.is_torch else x.transpose(axes)

    def sum_by_index(self, values: Any, index: Any, size: int) -> Any:
        """Row `i` is the sum of the rows of `values` whose `index` is `i`."""
        total = self.lib.zeros((size, values.shape[1]), dtype=values.dtype, device=self.device)
        if self.is_torch:
            return total.index_add_(0, index, values)
        np.add.at(total, index, values)
        return total

    def place(self, model: Any, x: Any) -> tuple[Any, Any]:
        """The model and its input on the device, in the layout that is being timed."""
        model = model.to(self.device)
        if self.channels_last and x.ndim == 4:
            model, x = (value.to(memory_format=self.lib.channels_last) for value in (model, x))
        return model, x

    def classify(self, model: Any, x: Any, labels: Any, optimizer: Any, **options: float) -> Step:
        model, x = self.place(model, x)
        optimizer = optimizer(model.parameters(), **options)
        return Step(model, x, lambda: self.F.cross_entropy(model(x), labels), optimizer)
