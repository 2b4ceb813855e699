"""RNN, GRU and LSTM as layers and as cells."""

from __future__ import annotations

import math
import warnings
from typing import Any

from minigrad._base.arguments import as_count, as_probability
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn import init
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import new_parameter
from minigrad.nn._recurrent.functions import Weights, rnn_mode, run_cell, run_layers, weight_shapes
from minigrad.nn.utils.rnn import PackedSequence, _packed_like, pad_packed_sequence


class _Recurrent(Module):
    mode: str

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        self.input_size = as_count(type(self).__name__, "input_size", input_size, 1)
        self.hidden_size = as_count(type(self).__name__, "hidden_size", hidden_size, 1)
        self.bias = bias

    def _add_weights(self, shapes: Weights, suffix: str, device: DeviceLike, dtype: DTypeLike) -> list[str]:
        names = []
        for name, shape in shapes._asdict().items():
            if shape and (self.bias or not name.startswith("bias")):
                names.append(name + suffix)
                setattr(self, name + suffix, new_parameter(shape, device, dtype))
        return names

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        defaults = {
            "proj_size": 0, "num_layers": 1, "nonlinearity": "tanh", "bias": True, "batch_first": False,
            "dropout": 0, "bidirectional": False,
        }  # fmt: skip
        changed = [f"{k}={vars(self)[k]!r}" for k, v in defaults.items() if vars(self).get(k, v) != v]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        name = type(self).__name__
        self.num_layers = as_count(name, "num_layers", num_layers, 1)
        self.dropout = as_probability(name, "dropout", dropout)
        self.proj_size = as_count(name, "proj_size", proj_size)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        if proj_size and self.mode != "LSTM":
            raise ValueError(f"{name}: only an LSTM takes proj_size, got {proj_size}")
        if proj_size >= hidden_size:
            raise ValueError(
                f"{name}: proj_size must be less than hidden_size={hidden_size}, got {proj_size}"
            )
        if dropout and num_layers == 1:
            warnings.warn(f"{name}: dropout acts between layers, so with one it does nothing", stacklevel=2)
        suffixes = ("", "_reverse") if bidirectional else ("",)
        self._weight_names = []
        for layer in range(num_layers):
            features = len(suffixes) * (proj_size or hidden_size) if layer else input_size
            shapes = weight_shapes(self.mode, features, hidden_size, proj_size)
            for suffix in suffixes:
                self._weight_names.append(self._add_weights(shapes, f"_l{layer}{suffix}", device, dtype))
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._weight_names]

    def flatten_parameters(self) -> None:
        """Does nothing: the weights need no packing. Models written for PyTorch call it."""

    def forward(self, input: ArrayLike, hx: Any = None, *, lengths: ArrayLike = None) -> tuple[Any, Any]:
        """The last layer's outputs and every final state. Steps past `lengths` are skipped, and give 0.

        A `PackedSequence` brings its own lengths, and its outputs are packed too.
        """
        params = [w for weights in self.all_weights for w in weights]
        name, layout = (
            type(self).__name__,
            (self.bias, self.num_layers, self.dropout, self.training, self.bidirectional),
        )
        if not isinstance(input, PackedSequence):
            return run_layers(name, self.mode, input, hx, params, *layout, self.batch_first, lengths)
        if lengths is not None or input.data.ndim != 2:
            raise ValueError(
                f"{name}: a PackedSequence needs data of shape (steps, features) and no lengths=, "
                f"got {input.data.shape} and lengths={lengths}"
            )
        padded, lengths = pad_packed_sequence(input)
        output, state = run_layers(name, self.mode, padded, hx, params, *layout, False, lengths)
        return _packed_like(input, output), state


class RNN(_Layers):
    """Stacked layers of `h = tanh(W x + U h + b)`, or the same with ReLU. Returns `(output, h_n)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        self.mode, self.nonlinearity = rnn_mode("RNN", nonlinearity), nonlinearity
        layout = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *layout, device=device, dtype=dtype)


class GRU(_Layers):
    """Stacked gated recurrent units. Returns `(output, h_n)`."""

    mode = "GRU"


class LSTM(_Layers):
    """Stacked long short-term memory layers. Returns `(output, (h_n, c_n))`."""

    mode = "LSTM"


class _Cell(_Recurrent):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights(weight_shapes(self.mode, input_size, hidden_size), "", device, dtype)
        self.reset_parameters()

    def forward(self, input: ArrayLike, hx: Any = None) -> Any:
        weights = Weights(self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        return run_cell(type(self).__name__, self.mode, input, hx, weights)


class RNNCell(_Cell):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        self.mode, self.nonlinearity = rnn_mode("RNNCell", nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)


class GRUCell(_Cell):
    """One step of `GRU`."""

    mode = "GRU"


class LSTMCell(_Cell):
    """One step of `LSTM`, from `(h, c)` to the next."""

    mode = "LSTM"
