"""Which steps a CUDA graph may hold.

CuPy refuses to wait, to upload or to call most libraries during a capture, so those steps show themselves.
The ones here would not: they would be frozen, or leave the graph with memory that it does not own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from minigrad._compiler.names import name_of
from minigrad._compiler.partition import is_seed, is_view
from minigrad._graph.graph import Step
from minigrad._ops._ufunc import Ufunc

# cuFFT's plans own scratch memory, and Thrust, which sorts, waits behind CuPy's back.
_LIBRARIES: tuple[str, ...] = "minigrad.fft", "minigrad.linalg", "minigrad.sparse"
_LIBRARIES += tuple(f"minigrad._ops._{name}" for name in ("fourier", "interpolation", "quantiles", "sorting"))


def _leaves(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, with those inside fused kernels, subgraphs and loops in place of these."""
    for step in steps:
        op: Any = step.function
        if hasattr(op, "bodies"):
            yield from _leaves(inner for body in op.bodies for inner in body.steps)
        elif hasattr(op, "steps"):
            yield from _leaves(op.steps)
        else:
            yield step


def obstacle(steps: Iterable[Step]) -> str | None:
    """Why `steps` must not be captured, if there is a reason."""
    devices = set[int | None]()
    for step in _leaves(steps):
        op: Any = step.function
        module = str(getattr(getattr(op, "forward", op), "__module__", ""))
        if not (isinstance(op, Ufunc) or module.startswith("minigrad.")):
            return f"{step.name} runs your own Python"
        if module.startswith(_LIBRARIES):
            return f"{name_of(step) or 'a step'} calls a library that cannot be captured"
        read = [x for x in step.operands if not is_seed(step, x)]
        devices.update(x.device.index for x in (*read, *step.results))
        if None in devices or len(devices) > 1:
            return f"{name_of(step) or 'a step'} involves another device"
    return None


def launches(steps: Iterable[Step]) -> int:
    """Roughly how many kernels `steps` launch."""
    return sum(not is_view(step) for step in steps)
