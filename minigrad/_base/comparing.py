"""Which kernel took a call, and whether its result agrees with the reference's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minigrad._base.devices import to_host
from minigrad._base.dtypes import Array

KERNELS = "minigrad._kernels."
# Allowed difference from the reference, relative to the largest finite value in the result.
CHECK_TOLERANCE = {"float64": 1e-10, "float32": 2e-4, "float16": 4e-3, "bfloat16": 3e-2}


class Call(NamedTuple):
    """One trip through the table: the kernel that ran (None for the reference) and why others did not."""

    name: str
    kernel: str | None
    refusals: tuple[str, ...]

    def explain(self) -> str:
        # That one kernel is for other dtypes is no news when another had a reason of its own.
        reasons = [reason for reason in self.refusals if not reason.startswith("no kernel for")]
        reasons = reasons if reasons or self.kernel else list(self.refusals)
        ran = "reference" if self.kernel is None else self.kernel.partition(":")[0].removeprefix(KERNELS)
        return f"{self.name}: {ran}" + (f" ({', '.join(dict.fromkeys(reasons))})" if reasons else "")


def is_left_out(fast: Array, plain: Array) -> bool:
    """Whether this is a gradient that nobody wants, or a residual that a library keeps as its own bytes."""
    if plain is None:
        return fast is None
    return bool(fast.dtype == np.uint8 and fast.ndim == 1 and (plain.ndim > 1 or not plain.size))


def compare(call: Call, fast: Array, plain: Array) -> None:
    if isinstance(plain, tuple):
        for pair in zip(fast, plain, strict=True):
            if not is_left_out(*pair):
                compare(call, *pair)
        return
    problem = f"MINIGRAD_CHECK: {call.kernel} disagrees with the reference for {call.name}"
    if (fast.shape, fast.dtype) != (plain.shape, plain.dtype):
        raise RuntimeError(f"{problem}: {fast.dtype}{fast.shape} against {plain.dtype}{plain.shape}")
    got, expected = (np.asarray(to_host(x), complex if x.dtype.kind == "c" else float) for x in (fast, plain))
    tolerance = CHECK_TOLERANCE.get(plain.real.dtype.name, 0.0)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    # The floor covers results that cancel to rounding noise.
    wrong = ~np.isclose(got, expected, rtol=0, atol=tolerance * max(scale, 1e-2), equal_nan=True)
    if wrong.any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        raise RuntimeError(
            f"{problem}: {got[at]} against {expected[at]} at {at}. Set MINIGRAD_KERNELS=0 to avoid it."
        )
