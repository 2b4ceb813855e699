"""RNN, GRU and LSTM as functions, over whole sequences and one step at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from minigrad import _ops
from minigrad._base.arguments import as_count, as_probability
from minigrad._base.dtypes import Shape
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad.nn._dropout import dropout as drop
from minigrad.nn._recurrent.ops import CELLS, recurrence
from minigrad.nn._sequences import float_operands, valid_steps


class Weights(NamedTuple):
    """The parameters of one direction of one layer, or their shapes."""

    weight_ih: Any
    weight_hh: Any
    bias_ih: Any = None
    bias_hh: Any = None
    weight_hr: Any = None


def weight_shapes(mode: str, features: int, hidden_size: int, proj_size: int = 0) -> Weights:
    rows = CELLS[mode].gates * hidden_size
    projection = (proj_size, hidden_size) if proj_size else None
    return Weights((rows, features), (rows, proj_size or hidden_size), (rows,), (rows,), projection)


def rnn_mode(caller: str, nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"{caller}: nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


def _grouped(caller: str, mode: str, params: Sequence[Any], has_biases: bool, count: int) -> list[Weights]:
    names = list(Weights._fields[: 4 if has_biases else 2])
    if mode == "LSTM" and len(params) == count * (len(names) + 1):
        names.append("weight_hr")
    if len(params) != count * len(names):
        raise RuntimeError(
            f"{caller}: expected {count * len(names)} params ({', '.join(names)} for each layer and "
            f"direction), got {len(params)}"
        )
    given = iter(params)
    return [Weights(**{name: next(given) for name in names}) for _ in range(count)]


def _checked_widths(caller: str, mode: str, x: Tensor, layers: list[Weights], directions: int) -> Shape:
    """The sizes of `h` and, in an LSTM, of `c`."""
    w_ih, w_hh, _, _, w_hr = layers[0]
    if any(w is None or w.ndim != 2 for w in (w_ih, w_hh)):
        raise RuntimeError(f"{caller}: the weights must be matrices, got {describe(w_ih)}, {describe(w_hh)}")
    if x.shape[-1] != w_ih.shape[1]:
        raise RuntimeError(
            f"{caller}: expected input with input_size={w_ih.shape[1]} features on its last axis, "
            f"got shape {x.shape}"
        )
    width = w_hh.shape[1]
    hidden_size, proj_size = (width, 0) if w_hr is None else (len(w_hh) // 4, width)
    for i, weights in enumerate(layers):
        shapes = weight_shapes(
            mode, x.shape[-1] if i < directions else directions * width, hidden_size, proj_size
        )
        for name, w, shape in zip(Weights._fields, weights, shapes, strict=True):
            if w is not None and w.shape != shape:
                raise RuntimeError(
                    f"{caller}: expected {name} of shape {shape} in layer {i // directions}, got {w.shape}"
                )
    return (width, hidden_size) if mode == "LSTM" else (width,)


def _given_states(caller: str, mode: str, hx: Any) -> list[Any]:
    if hx is None:
        return []
    if mode != "LSTM":
        return [hx]
    if not isinstance(hx, tuple | list) or len(hx) != 2 or any(part is None for part in hx):
        raise TypeError(f"{caller}: hx must be a pair (h, c), got {describe(hx)}")
    return list(hx)


def _operands(
    caller: str, mode: str, input: ArrayLike, hx: Any, layers: list[Weights]
) -> tuple[Tensor, list[Tensor], list[Weights]]:
    """The input, the states and the weights, on one device and in one dtype."""
    states = _given_states(caller, mode, hx)
    x, *rest = float_operands(caller, input, *(w for weights in layers for w in weights), *states)
    given = iter(rest)
    layers = [Weights(*(next(given) for _ in weights)) for weights in layers]
    return x, list(given), layers


def _joined(caller: str, states: list[Tensor], lead: Shape, widths: Shape, x: Tensor) -> Tensor:
    """The first state as `recurrence` takes it, which is zeros if none was given."""
    if not states:
        return _ops.zeros((*lead, sum(widths)), x.dtype, device=x.device)
    for name, state, width in zip("hc", states, widths, strict=False):
        if state.shape != (*lead, width):
            raise RuntimeError(
                f"{caller}: expected the state {name} to have shape {(*lead, width)}, for input {x.shape}, "
                f"got {state.shape}"
            )
    return _ops.concatenate(states, -1)


def _parted(state: Tensor, widths: Shape) -> Any:
    # Copies, so that changing one in place leaves the other alone.
    return (state[..., : widths[0]].copy(), state[..., widths[0] :].copy()) if len(widths) == 2 else state


@per_signature
def run_layers(
    caller: str, mode: str, input: ArrayLike, hx: Any, params: Sequence[ArrayLike], has_biases: bool,
    num_layers: int, dropout: float, train: bool, bidirectional: bool, batch_first: bool, lengths: ArrayLike,
) -> tuple[Tensor, Any]:  # fmt: skip
    directions, dropout = 2 if bidirectional else 1, as_probability(caller, "dropout", dropout)
    count = directions * as_count(caller, "num_layers", num_layers, 1)
    x, states, layers = _operands(caller, mode, input, hx, _grouped(caller, mode, params, has_biases, count))
    if x.ndim not in (2, 3):
        axes = "N, T" if batch_first else "T, N"
        raise ValueError(
            f"{caller}: expected input of shape ({axes}, features) or (T, features), got {x.shape}"
        )
    widths, batched = _checked_widths(caller, mode, x, layers, directions), x.ndim == 3
    y = x[:, None] if not batched else x.swapaxes(0, 1) if batch_first else x
    steps, batch, _ = y.shape
    first = _joined(caller, states, (count, batch) if batched else (count,), widths, x)
    first = first if batched else first[:, None]
    valid = None if lengths is None else valid_steps(caller, lengths, batch, steps, x).T[..., None]
    if not steps:  # one step of padding does the same, and gives the op something to run over
        y = _ops.concatenate([y, _ops.zeros((1, *y.shape[1:]), x.dtype, device=x.device)])
        valid = _ops.zeros((1, batch, 1), bool, device=x.device)

    finals = []
    for start in range(0, count, directions):
        y, outs = drop(y, dropout) if start and train and dropout else y, []
        for i in range(start, start + directions):
            out, final, *_ = recurrence(y, first[i], *layers[i], valid, mode=mode, reverse=i > start)
            outs.append(out)
            finals.append(final)
        y = _ops.concatenate(outs, -1) if bidirectional else outs[0]
    y, last = y if steps else y[:0], _ops.stack(finals)
    if not batched:
        return y[:, 0], _parted(last[:, 0], widths)
    return y.swapaxes(0, 1) if batch_first else y, _parted(last, widths)


@per_signature
def run_cell(caller: str, mode: str, input: ArrayLike, hx: Any, weights: Weights) -> Any:
    x, states, layers = _operands(caller, mode, input, hx, [weights])
    if x.ndim not in (1, 2):
        raise ValueError(f"{caller}: expected input of shape (N, features) or (features,), got {x.shape}")
    widths = _checked_widths(caller, mode, x, layers, 1)
    state = _joined(caller, states, x.shape[:-1], widths, x)
    step, state = (x[None], state) if x.ndim == 2 else (x[None, None], state[None])
    final = recurrence(step, state, *layers[0], None, mode=mode, reverse=False)[1]
    return _parted(final if x.ndim == 2 else final[0], widths)


def rnn(
    input: ArrayLike, hx: ArrayLike, params: Sequence[ArrayLike], has_biases: bool = True,
    num_layers: int = 1, dropout: float = 0.0, train: bool = True, bidirectional: bool = False,
    batch_first: bool = False, *, nonlinearity: str = "tanh", lengths: ArrayLike = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`(output, h_n)` of an `nn.RNN` whose parameters, in order, are `params`. `hx` may be None."""
    layout = has_biases, num_layers, dropout, train, bidirectional, batch_first
    return run_layers("rnn", rnn_mode("rnn", nonlinearity), input, hx, params, *layout, lengths)


def gru(
    input: ArrayLike, hx: ArrayLike, params: Sequence[ArrayLike], has_biases: bool = True,
    num_layers: int = 1, dropout: float = 0.0, train: bool = True, bidirectional: bool = False,
    batch_first: bool = False, *, lengths: ArrayLike = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`(output, h_n)` of an `nn.GRU` whose parameters, in order, are `params`. `hx` may be None."""
    layout = has_biases, num_layers, dropout, train, bidirectional, batch_first
    return run_layers("gru", "GRU", input, hx, params, *layout, lengths)


def lstm(
    input: ArrayLike, hx: Sequence[ArrayLike] | None, params: Sequence[ArrayLike], has_biases: bool = True,
    num_layers: int = 1, dropout: float = 0.0, train: bool = True, bidirectional: bool = False,
    batch_first: bool = False, *, lengths: ArrayLike = None,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:  # fmt: skip
    """`(output, (h_n, c_n))` of an `nn.LSTM` whose parameters, in order, are `params`. `hx` may be None."""
    layout = has_biases, num_layers, dropout, train, bidirectional, batch_first
    return run_layers("lstm", "LSTM", input, hx, params, *layout, lengths)


def rnn_cell(
    input: ArrayLike, hx: ArrayLike, w_ih: ArrayLike, w_hh: ArrayLike, b_ih: ArrayLike = None,
    b_hh: ArrayLike = None, *, nonlinearity: str = "tanh",
) -> Tensor:  # fmt: skip
    """The next `h` of a plain recurrent layer."""
    mode = rnn_mode("rnn_cell", nonlinearity)
    h: Tensor = run_cell("rnn_cell", mode, input, hx, Weights(w_ih, w_hh, b_ih, b_hh))
    return h


def gru_cell(
    input: ArrayLike, hx: ArrayLike, w_ih: ArrayLike, w_hh: ArrayLike, b_ih: ArrayLike = None,
    b_hh: ArrayLike = None,
) -> Tensor:  # fmt: skip
    """The next `h` of a GRU. The weights' rows are in the order reset, update, candidate."""
    h: Tensor = run_cell("gru_cell", "GRU", input, hx, Weights(w_ih, w_hh, b_ih, b_hh))
    return h


def lstm_cell(
    input: ArrayLike, hx: Sequence[ArrayLike] | None, w_ih: ArrayLike, w_hh: ArrayLike,
    b_ih: ArrayLike = None, b_hh: ArrayLike = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The next `(h, c)` of an LSTM. The weights' rows are in the order input, forget, candidate, output."""
    h, c = run_cell("lstm_cell", "LSTM", input, hx, Weights(w_ih, w_hh, b_ih, b_hh))
    return h, c
