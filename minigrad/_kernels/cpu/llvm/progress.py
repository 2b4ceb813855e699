"""Says why the first step is slow, in a terminal or a notebook, once compiling has taken a while."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

QUIET_SECONDS = 0.5
_FORMAT = "minigrad: compiling CPU kernel {n} for the cache, {desc} so far"
_count, _seconds = 0, 0.0


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """No one knows how many kernels a program will need, so the bar counts them, and then goes."""
    global _count, _seconds
    _count, start = _count + 1, time.perf_counter()
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # stderr is missing or closed
            if _seconds > QUIET_SECONDS and ("ipykernel" in sys.modules or sys.stderr.isatty()):
                from tqdm import tqdm

                stack.enter_context(
                    tqdm(None, f"{_seconds:.1f} s", leave=False, initial=_count, bar_format=_FORMAT)
                )
        yield
    _seconds += time.perf_counter() - start
