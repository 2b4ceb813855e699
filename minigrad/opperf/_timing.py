"""The one timing loop, which minigrad and its peer both run."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minigrad._base.dtypes import Array, Shape

Samples: TypeAlias = list[tuple[float, float]]  # the seconds of each run's forward and backward pass


class Passes(NamedTuple):
    """`backward` is given what `forward` returned. `wait` returns once the device has finished."""

    forward: Callable[[], Any]
    backward: Callable[[Any], Any] | None
    wait: Callable[[], Any]


def sample(passes: Passes, runs: int, seconds: float = 0.0) -> Samples:
    """Time `runs` runs, and then more until `seconds` are over."""
    forward, backward, wait = passes
    samples: Samples = []
    clock, collecting = time.perf_counter, gc.isenabled()
    gc.disable()
    try:
        wait()
        deadline = clock() + seconds
        while len(samples) < runs or (seconds and clock() < deadline):
            start = clock()
            result = forward()
            wait()
            middle, gradients = clock(), None
            if backward is not None:
                gradients = backward(result)
                wait()
            samples.append((middle - start, clock() - middle))
            del result, gradients  # or the next run could not reuse their memory
    finally:
        if collecting:
            gc.enable()
    return samples


def settle() -> None:
    """Wait for this process's threads to stop spinning, as OpenMP's and BLAS's do long after their work."""
    pause = 0.01  # the clock of a running thread moves only at the scheduler's ticks
    for _ in range(40):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return


def noise(shape: Shape) -> Array:
    """The values of a gradient that arrives from above, which are the same in every process."""
    return np.asarray(np.random.default_rng(1).random(shape, np.float32) - np.float32(0.5))


def fingerprint(arrays: Sequence[Array]) -> list[tuple[int, float]]:
    """Enough of some results to tell whether two libraries were asked for the same thing."""
    spread = [np.abs(x.ravel()[:: x.size // 4096 | 1].astype(complex)) for x in arrays]
    return [
        (x.size, float(np.sqrt(np.mean(y**2))) if x.size else 0.0)
        for x, y in zip(arrays, spread, strict=True)
    ]
