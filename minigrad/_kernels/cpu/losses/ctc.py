"""CTC, a sample at a time and a vector of states at once, in float64. `nn/_loss/ctc.py` has the method."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.casting import widen
from minigrad._base.dtypes import FLOAT64, Array
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.exp import exp, log
from minigrad._kernels.cpu.runtime.jit import inline, kernel
from minigrad._kernels.cpu.runtime.simd import address, full, lanes, load, store, sum_lanes, where

# The rows of a sample's workspace. A LEVEL starts with two impossible states, which the first ones follow.
LEVEL, SKIP, EMITTED, ARRIVED = range(4)


@inline
def _peak(values: Array, n: int, row: int, count: int) -> float:
    peak = -math.inf
    for s in range(count):
        peak = max(peak, values[n, row, s])
    return peak if math.isfinite(peak) else 0.0


@inline
def _advance(work: Array, n: int, count: int) -> None:
    """From the level before a frame, find the frame's arrivals and then its level."""
    lowest = full(work, -math.inf)
    for s in range(0, count, lanes(work)):
        stay = load(address(work, (n, LEVEL, s + 2)), count - s, lowest)
        move = load(address(work, (n, LEVEL, s + 1)), count - s, lowest)
        skip = load(address(work, (n, LEVEL, s)), count - s, lowest)
        skip = where(load(address(work, (n, SKIP, s)), count - s, lowest) > 0, skip, lowest)
        peak = where(stay > move, stay, move)
        peak = where(skip > peak, skip, peak)
        peak = where(peak == lowest, 0.0, peak)
        total = exp(stay - peak) + exp(move - peak) + exp(skip - peak)
        store(address(work, (n, ARRIVED, s)), count - s, peak + log(total))
    for s in range(count):
        work[n, LEVEL, s + 2] = work[n, ARRIVED, s] + work[n, EMITTED, s]


@kernel(outputs=4)
def _align(
    start: int, stop: int, losses: Array, arrivals: Array, dx: Array, work: Array,
    log_probs: Array, states: Array, frames: Array, last: Array, g: Array, known: Array,
) -> None:  # fmt: skip
    """Fills `losses` and `arrivals`. Given a `g`, goes back through time and the states instead, for `dx`."""
    time, count, back = log_probs.shape[0], states.shape[1], g.size > 0
    origin, step = (count - 1, -1) if back else (0, 1)  # the workspace's s is state origin + step * s
    for n in range(start, stop):
        work[n, LEVEL, (count - 1 - last[n] if back else 0) + 2] = 0
        for s in range(2, count):
            work[n, SKIP, s] = states[n, origin + step * s] != states[n, origin + step * (s - 2)]
        offset = 0.0
        for tick in range(time + 1):
            t = time - tick if back else tick
            for s in range(count):
                state = origin + step * s
                if t < frames[n]:
                    work[n, EMITTED, s] = log_probs[t, n, states[n, state]]
                else:
                    work[n, EMITTED, s] = 0.0 if state == last[n] else -math.inf
            peak = _peak(work, n, EMITTED, count)
            offset += peak
            for s in range(count):
                work[n, EMITTED, s] -= peak
            _advance(work, n, count)
            if not back:
                for s in range(count):
                    arrivals[t, n, s] = work[n, ARRIVED, s]
            elif t < frames[n]:
                for s in range(count):
                    work[n, ARRIVED, s] = work[n, LEVEL, s + 2] + known[t, n, count - 1 - s]
                peak, total = _peak(work, n, ARRIVED, count), 0.0
                for s in range(0, count, lanes(work)):
                    at = address(work, (n, ARRIVED, s))
                    shares = exp(load(at, count - s, full(work, -math.inf)) - peak)
                    store(at, count - s, shares)
                    total += sum_lanes(shares)
                factor = 0.0 if total == 0 else -g[n] / total
                for s in range(count):
                    dx[t, n, states[n, count - 1 - s]] += work[n, ARRIVED, s] * factor
        if not back:
            losses[n] = 0 - (arrivals[time, n, last[n]] + offset)


def _run(outputs: tuple[Array, ...], log_probs: Array, states: Array, *others: Array) -> None:
    batch, count = states.shape
    work = np.full((batch, 4, count + 2), -np.inf)
    inputs = [np.require(x, requirements="A") for x in (log_probs, states, *others)]
    _align.run(*outputs, work, *inputs, count=batch, cost=20 * len(log_probs) * states.size)


def ctc(log_probs: Array, states: Array, frames: Array, last: Array) -> tuple[Array, Array]:
    log_probs = widen(log_probs)
    losses = memory.empty(frames.shape, log_probs.dtype)
    arrivals = memory.empty((len(log_probs) + 1, *states.shape), FLOAT64)
    no_gradient = np.empty((0, 0, 0), log_probs.dtype)
    _run((losses, arrivals, no_gradient), log_probs, states, frames, last, losses[:0], arrivals)
    return losses, arrivals


def ctc_backward(
    g: Array, log_probs: Array, states: Array, frames: Array, last: Array, arrivals: Array
) -> Array:
    log_probs = widen(log_probs)
    dx = memory.empty(log_probs.shape, log_probs.dtype)
    dx.fill(0)
    _run((np.empty(0, dx.dtype), np.empty((0, 0, 0)), dx), log_probs, states, frames, last, g, arrivals)
    return dx
