"""One recurrent layer over equally long sequences. The arithmetic is minigrad's own reference, on the CPU."""

import numpy as np

from minigrad._base import dispatch
from minigrad.nn._recurrent.ops import CELLS, _recurrence_backward, recurrence
from tests.emulator.cudnn.memory import DTYPES, at, ints, view

_MODES = ("RNN_RELU", "RNN_TANH", "LSTM", "GRU")
_WEIGHTS = ("w_ih", "w_hh", "b_ih", "b_hh", "w_hr")
_WORK, _RESERVE = 32, 48


def _blocks(rnn):
    """The offset and shape of each gate of each weight, and their total size. A gap follows each bias."""
    gates, offset, blocks = CELLS[_MODES[rnn.cellMode]].gates, 0, {}
    shapes = {"w_hh": (rnn.hiddenSize, rnn.projSize), "w_ih": (rnn.hiddenSize, rnn.inputSize)}
    shapes |= {"w_hr": (rnn.projSize, rnn.hiddenSize)} if rnn.projSize < rnn.hiddenSize else {}
    for name, shape in (shapes | {"b_ih": (rnn.hiddenSize,), "b_hh": (rnn.hiddenSize,)}).items():
        for _ in range(1 if name == "w_hr" else gates):
            blocks.setdefault(name, []).append((offset, shape))
            offset += (int(np.prod(shape)) + (len(shape) == 1)) * DTYPES[rnn.dataType].itemsize
    return blocks, offset


def _gates(a, space, name):
    blocks, size = _blocks(a.rnnDesc)
    assert a.weightSpaceSize == size
    return [at(space + offset, DTYPES[a.rnnDesc.dataType], shape) for offset, shape in blocks.get(name, [])]


def getRNNWeightSpaceSize(a):
    a.weightSpaceSize[0] = _blocks(a.rnnDesc)[1]


def getRNNWeightParams(a):
    matrices = [gate for name in ("w_ih", "w_hh", "w_hr") for gate in _gates(a, a.weightSpace, name)]
    biases = [gate for name in ("b_ih", "b_hh") for gate in _gates(a, a.weightSpace, name)]
    a.mAddr[0] = matrices[a.linLayerID].ctypes.data
    a.bAddr[0] = biases[a.linLayerID].ctypes.data if a.linLayerID < len(biases) else None


def getRNNTempSpaceSizes(a):
    a.workSpaceSize[0], a.reserveSpaceSize[0] = _WORK, _RESERVE * a.fwdMode


def _state(a, h, c):
    parts = [(a.hDesc, h), (a.cDesc, c)][: 1 + (_MODES[a.rnnDesc.cellMode] == "LSTM")]
    return [view(of, address)[0] if address else np.zeros(of.shape[1:], of.dtype) for of, address in parts]


def _store(parts, joined):
    for part, values in zip(parts, np.split(joined, [parts[0].shape[1]], 1), strict=False):
        part[...] = values


def _begin(a):
    """What earlier calls left. It is kept with the descriptor, and the reserve space holds its key."""
    assert a.workSpaceSize >= _WORK and a.xDesc.shape[2] == a.rnnDesc.inputSize
    assert set(ints(a.devSeqLengths, a.xDesc.shape[1])) == {a.xDesc.shape[0]}
    return a.rnnDesc.reserves, {"mode": _MODES[a.rnnDesc.cellMode], "reverse": False}


def _key(a):
    return at(a.reserveSpace, np.int64, (1,))


def RNNForward(a):
    (reserves, options), x = _begin(a), view(a.xDesc, a.x).copy()
    weights = [
        np.concatenate(gates) if (gates := _gates(a, a.weightSpace, name)) else None for name in _WEIGHTS
    ]
    with dispatch.settings(kernels=False, log=None):
        y, last, *residuals = recurrence(x, np.hstack(_state(a, a.hx, a.cx)), *weights, None, **options)
    view(a.yDesc, a.y)[...] = y
    _store(_state(a, a.hy, a.cy), last)
    if a.fwdMode:
        assert a.reserveSpaceSize >= _RESERVE
        key = _key(a)
        key[0] = len(reserves)
        reserves[int(key[0])] = {"forward": (x, weights[0], weights[1], weights[4], None, *residuals)}


def RNNBackwardData_v8(a):
    reserves, options = _begin(a)
    key = _key(a)
    forward = reserves[int(key[0])]["forward"]
    key[0] = len(reserves)  # the real one spoils what the forward pass left too
    tracked = frozenset(("x", *_WEIGHTS[: 4 + (forward[3] is not None)]))
    with dispatch.settings(kernels=False, log=None):
        dx, d_state, *d_weights = _recurrence_backward(
            view(a.yDesc, a.dy), np.hstack(_state(a, a.dhy, a.dcy)), *forward, **options, tracked=tracked
        )
    view(a.xDesc, a.dx)[...] = dx
    _store(_state(a, a.dhx, a.dcx), d_state)
    reserves[int(key[0])] = {"weights": d_weights}


def RNNBackwardWeights_v8(a):
    assert a.addGrad == 0
    for name, gradient in zip(_WEIGHTS, _begin(a)[0][int(_key(a)[0])]["weights"], strict=True):
        for position, gate in enumerate(_gates(a, a.dweightSpace, name)):
            gate += gradient[position * len(gate) : (position + 1) * len(gate)]
