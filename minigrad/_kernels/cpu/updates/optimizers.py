"""Optimizer updates, in one pass over memory (two for LAMB), with the references' order of operations.

A row of the table has a parameter, its gradient and its master from column 2, and state from column 5. The
empty arrays `stored`, `given` and `wide` give the types of the parameters, the gradients and all the rest.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, accumulator
from minigrad._kernels.cpu.runtime.jit import Kernel, inline, kernel
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    Vector,
    full,
    itemsize,
    lanes,
    pointer_to,
    sqrt,
    sum_lanes,
    where,
)
from minigrad._kernels.cpu.updates.streams import as_stored, first_lanes, like, locate, read, table_of, write
from minigrad._kernels.tables import Table


@inline
def _operands(table: Array, row: int, stored: Array, given: Array, wide: Array) -> tuple[Pointer, ...]:
    return (
        pointer_to(stored, table[row, 2]),
        pointer_to(given, table[row, 3]),
        pointer_to(wide, table[row, 4]),
    )


@inline
def _weights(params: Pointer, masters: Pointer, i: int, end: int) -> Vector:
    """A weight that is not its master rounded has been overwritten, and the master must follow it."""
    w = read(params, i, end)
    if itemsize(params) > 2:
        return w
    master = read(masters, i, end)
    return where(as_stored(params, master) == w, master, w)


@inline
def _set_weights(params: Pointer, masters: Pointer, i: int, end: int, w: Vector) -> None:
    write(params, i, end, w)
    if itemsize(params) == 2:
        write(masters, i, end, w)


@inline
def _gradient(g: Vector, w: Vector, maximize: bool, decay: float) -> Vector:
    g = g * (-1.0 if maximize else 1.0)
    return g + decay * w if decay else g


@inline
def _within(x: Vector, limit: float) -> Vector:
    return where(x > limit, limit, where(-limit > x, -limit, x))


@inline
def _squarable(g: Vector) -> Vector:
    return where(abs(g) == math.inf, g, _within(g, 2.0**63 if itemsize(g) == 4 else 2.0**511))


@inline
def _flushed(x: Vector, floor: float) -> Vector:
    """State that decays would end among the subnormals and stay there, where many CPUs are very slow."""
    return where(floor > abs(x), 0, x)


@kernel(outputs=0)
def _sgd(
    start: int,
    stop: int,
    table: Array,
    stored: Array,
    given: Array,
    wide: Array,
    floor: float,
    maximize: bool,
    decay: float,
    lr: float,
    momentum: float,
    dampening: float,
    nesterov: bool,
) -> None:
    for item in range(start, stop):
        row, begin, end = locate(table, item)
        params, grads, masters = _operands(table, row, stored, given, wide)
        velocities, has_momentum = pointer_to(wide, table[row, 5]), bool(table[row, 5])
        for i in range(begin, end, lanes(wide)):
            w = _weights(params, masters, i, end)
            g = _gradient(read(grads, i, end), w, maximize, decay)
            if has_momentum:
                velocity = read(velocities, i, end) * momentum + (1 - dampening) * g
                write(velocities, i, end, _flushed(velocity, floor))
                g = g + momentum * velocity if nesterov else velocity
            _set_weights(params, masters, i, end, w - lr * g)


@kernel(outputs=0)
def _adam(
    start: int,
    stop: int,
    table: Array,
    stored: Array,
    given: Array,
    wide: Array,
    floor: float,
    maximize: bool,
    decay: float,
    shrink: float,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    for item in range(start, stop):
        row, begin, end = locate(table, item)
        params, grads, masters = _operands(table, row, stored, given, wide)
        means, squares = pointer_to(wide, table[row, 5]), pointer_to(wide, table[row, 6])
        peaks, amsgrad = pointer_to(wide, table[row, 7]), bool(table[row, 7])
        for i in range(begin, end, lanes(wide)):
            w = _weights(params, masters, i, end)
            g = _squarable(_gradient(read(grads, i, end), w, maximize, decay))
            mean = _flushed(read(means, i, end) * beta1 + (1 - beta1) * g, floor)
            square = _flushed(read(squares, i, end) * beta2 + (1 - beta2) * g * g, floor)
            write(means, i, end, mean)
            write(squares, i, end, square)
            if amsgrad:
                peak = read(peaks, i, end)
                square = where(peak > square, peak, square)
                write(peaks, i, end, square)
            _set_weights(params, masters, i, end, w * shrink - mean / (sqrt(square) + eps) * lr)


@kernel(outputs=0)
def _adagrad(
    start: int,
    stop: int,
    table: Array,
    stored: Array,
    given: Array,
    wide: Array,
    maximize: bool,
    decay: float,
    lr: float,
    eps: float,
) -> None:
    most = 2.0**127 if itemsize(wide) == 4 else 2.0**1023  # which leaves room for one more square
    for item in range(start, stop):
        row, begin, end = locate(table, item)
        params, grads, masters = _operands(table, row, stored, given, wide)
        sums = pointer_to(wide, table[row, 5])
        for i in range(begin, end, lanes(wide)):
            w, total = _weights(params, masters, i, end), read(sums, i, end)
            g = _squarable(_gradient(read(grads, i, end), w, maximize, decay))
            total = where(total > most, most, total) + g * g
            write(sums, i, end, total)
            _set_weights(params, masters, i, end, w - g / (sqrt(total) + eps) * lr)


@kernel(outputs=0)
def _rmsprop(
    start: int,
    stop: int,
    table: Array,
    stored: Array,
    given: Array,
    wide: Array,
    floor: float,
    maximize: bool,
    decay: float,
    lr: float,
    alpha: float,
    momentum: float,
    eps: float,
) -> None:
    for item in range(start, stop):
        row, begin, end = locate(table, item)
        params, grads, masters = _operands(table, row, stored, given, wide)
        squares = pointer_to(wide, table[row, 5])
        velocities, has_momentum = pointer_to(wide, table[row, 6]), bool(table[row, 6])
        means, centered = pointer_to(wide, table[row, 7]), bool(table[row, 7])
        for i in range(begin, end, lanes(wide)):
            w = _weights(params, masters, i, end)
            g = _squarable(_gradient(read(grads, i, end), w, maximize, decay))
            variance = _flushed(read(squares, i, end) * alpha + (1 - alpha) * g * g, floor)
            write(squares, i, end, variance)
            if centered:
                mean = _flushed(read(means, i, end) * alpha + (1 - alpha) * g, floor)
                write(means, i, end, mean)
                variance = variance - mean * mean
                variance = where(variance <= 0, 0, variance)
            change = g / (sqrt(variance) + eps)
            if has_momentum:
                change = _flushed(read(velocities, i, end) * momentum + change, floor)
                write(velocities, i, end, change)
            _set_weights(params, masters, i, end, w - lr * change)


@kernel(outputs=1)
def _lamb(
    start: int,
    stop: int,
    totals: Array,
    table: Array,
    stored: Array,
    given: Array,
    wide: Array,
    floor: float,
    measuring: bool,
    rescale: float,
    clip: float,
    beta1: float,
    beta2: float,
    eps: float,
    correction: float,
    decay: float,
) -> None:
    """The `measuring` pass moves the moments, and sums the squares of each chunk's weights and directions.

    The other finds in `totals` what to multiply and to divide the chunk's directions by, and takes the step.
    """
    for item in range(start, stop):
        row, begin, end = locate(table, item)
        params, grads, masters = _operands(table, row, stored, given, wide)
        means, squares = pointer_to(wide, table[row, 5]), pointer_to(wide, table[row, 6])
        size = length = full(wide, 0).astype(totals.dtype)
        for i in range(begin, end, lanes(wide)):
            w, mean, square = _weights(params, masters, i, end), read(means, i, end), read(squares, i, end)
            if measuring:
                g = _squarable(_within(rescale * read(grads, i, end), clip))
                mean = _flushed(mean * beta1 + (1 - beta1) * g, floor)
                square = _flushed(square * beta2 + (1 - beta2) * g * g, floor)
                write(means, i, end, mean)
                write(squares, i, end, square)
            direction = _gradient(mean / (sqrt(square) + eps) * correction, w, False, decay)
            if measuring:
                x, y = w.astype(totals.dtype), first_lanes(direction, end - i).astype(totals.dtype)
                size, length = size + x * x, length + y * y
            else:
                _set_weights(params, masters, i, end, w - direction / totals[item, 1] * totals[item, 0])
        totals[item, 0], totals[item, 1] = sum_lanes(size), sum_lanes(length)


@kernel(outputs=0)
def _adadelta(
    start: int, stop: int, table: Array, stored: Array, given: Array, wide: Array, floor: float,
    maximize: bool, decay: float, lr: float, rho: float, eps: float,
) -> None:  # fmt: skip
    for item in range(start, stop):
        row, begin, end = locate(table, item)
        params, grads, masters = _operands(table, row, stored, given, wide)
        squares, steps = pointer_to(wide, table[row, 5]), pointer_to(wide, table[row, 6])
        for i in range(begin, end, lanes(wide)):
            w, usual = _weights(params, masters, i, end), read(steps, i, end)
            g = _squarable(_gradient(read(grads, i, end), w, maximize, decay))
            square = read(squares, i, end) * rho + (1 - rho) * g * g
            step = sqrt(usual + eps) / sqrt(square + eps) * g
            write(squares, i, end, _flushed(square, floor))
            write(steps, i, end, _flushed(usual * rho + (1 - rho) * step * step, floor))
            _set_weights(params, masters, i, end, w - lr * step)


@kernel(outputs=0)
def _adam_variant(
    start: int, stop: int, table: Array, stored: Array, given: Array, wide: Array, floor: float, peak: bool,
    maximize: bool, decay: float, shrink: float, lr: float, ahead: float, beta1: float, beta2: float,
    correction: float, eps: float,
) -> None:  # fmt: skip
    for item in range(start, stop):
        row, begin, end = locate(table, item)
        params, grads, masters = _operands(table, row, stored, given, wide)
        means, spreads = pointer_to(wide, table[row, 5]), pointer_to(wide, table[row, 6])
        for i in range(begin, end, lanes(wide)):
            w, spread = _weights(params, masters, i, end), read(spreads, i, end) * beta2
            g = _squarable(_gradient(read(grads, i, end), w, maximize, decay))
            mean = _flushed(read(means, i, end) * beta1 + (1 - beta1) * g, floor)
            if peak:
                size = spread = where((spread > abs(g) + eps) | (spread != spread), spread, abs(g) + eps)
            else:
                spread = _flushed(spread + (1 - beta2) * g * g, floor)
                size = sqrt(spread) * correction + eps
            write(means, i, end, mean)
            write(spreads, i, end, spread)
            _set_weights(params, masters, i, end, w * shrink - (mean * lr + g * ahead) / size)


def _run(kernel: Kernel, table: Table, lists: tuple[Any, ...], **named: Any) -> None:
    """Call `kernel` with the arguments that it names."""
    stored, given = lists[0][0].dtype, lists[1][0].dtype
    wide = accumulator(stored)
    # A square may be flushed only where `eps` drowns its root.
    tiny = float(np.finfo(wide).tiny)
    floor = tiny if named.get("eps", 1.0) > 2**20 * math.sqrt(tiny) else 0.0
    named.update(table=table.rows, stored=like(stored), given=like(given), wide=like(wide), floor=floor)
    code = kernel.function.__code__
    arguments = [named[name] for name in code.co_varnames[2 : code.co_argcount]]
    kernel.run(*arguments, count=table.chunks, cost=int(table.rows[:, 1].sum()))


def _step(kernel: Kernel, lists: tuple[Any, ...], options: dict[str, Any]) -> None:
    with table_of(lists, read_only={1}) as table:
        _run(kernel, table, lists, **options)


def sgd_step(*lists: Any, **options: Any) -> None:
    _step(_sgd, lists, options)


def adam_step(*lists: Any, **options: Any) -> None:
    _step(_adam, lists, options)


def adagrad_step(*lists: Any, **options: Any) -> None:
    _step(_adagrad, lists, options)


def rmsprop_step(*lists: Any, **options: Any) -> None:
    _step(_rmsprop, lists, options)


def adadelta_step(*lists: Any, **options: Any) -> None:
    _step(_adadelta, lists, options)


def adam_variant_step(*lists: Any, **options: Any) -> None:
    _step(_adam_variant, lists, options)


def lamb_step(*lists: Any, lr: float, lower: float, upper: float, **options: Any) -> None:
    with table_of(lists, read_only={1}) as table:
        totals = np.empty((table.chunks, 2))
        _run(_lamb, table, lists, totals=totals, measuring=True, **options)
        rows = np.repeat(np.arange(len(table.rows)), np.diff(table.bounds))
        size, length = (np.sqrt(np.bincount(rows, column))[rows] for column in totals.T)
        size = np.clip(size, lower, upper)
        unscaled = (size == 0) | (length == 0)
        totals[:, 0], totals[:, 1] = lr * np.where(unscaled, 1, size), np.where(unscaled, 1, length)
        _run(_lamb, table, lists, totals=totals, measuring=False, **options)
