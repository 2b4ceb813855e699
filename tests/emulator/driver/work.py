"""The one path that every launch, copy, wait and library call takes to the pretend device."""

import contextlib
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

# "sync": the host waited for the device. "upload": host data was copied over. "launch": anything that
# computes. The driver also counts each kind of `Work`, and the stand-in its RawKernels, as "raw_launch".
counts = Counter()
_COUNTED_AS = {"kernel": "launch", "library": "launch", "graph": "launch"}


class Work(NamedTuple):
    """`run` holds the addresses and scalars as they were at the call, so it can run later, or again."""

    kind: str  # "kernel", "library", "upload", "download", "copy", "memset" or "sync"
    name: str
    stream: int
    run: Callable[[], object]
    details: tuple = ()  # a kernel's grid and block, a product's sizes or a copy's bytes


# Functions that see each `Work` first. One that returns True has taken it, and it is neither counted nor run.
interceptors = []
# The kinds of work that are counted but not run.
skipped = set()
_recordings = []


def submit(work):
    if any(intercept(work) for intercept in interceptors):
        return
    counts.update({work.kind, _COUNTED_AS.get(work.kind, work.kind)})
    for recorded in _recordings:
        recorded.append(work)
    if work.kind not in skipped:
        work.run()


@contextlib.contextmanager
def recording():
    """A list of the `Work` that is submitted in the block."""
    _recordings.append(recorded := [])
    try:
        yield recorded
    finally:
        _recordings.pop()
