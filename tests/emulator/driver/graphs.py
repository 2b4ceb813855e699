"""Stream capture and graph launches, with the restrictions of CUDA's programming guide.

Captured work does not run. Its addresses and scalars are frozen, and every launch runs it again as it was.
"""

import ctypes
import itertools
from ctypes import POINTER, c_int, c_size_t
from dataclasses import dataclass, field

from tests.emulator.driver import work
from tests.emulator.driver.linking import Refused, define, entry, native
from tests.emulator.driver.work import Work, submit

ILLEGAL_STATE, UNSUPPORTED, INVALIDATED, UNMATCHED = 401, 900, 901, 903
_RELAXED, _NONE = 2, 2**64 - 1


@dataclass
class _Capture:
    stream: int
    relaxed: bool
    nodes: list = field(default_factory=list)
    valid: bool = True


_captures = []  # at most one
_graphs = {}
_handles = itertools.count(1)


def _variable(name):
    """One that native/runtime.cpp shares."""
    return ctypes.c_uint64.in_dll(native(), name)


def _intercept(item):
    if not _captures:
        return False
    (capture,) = _captures
    if item.stream != capture.stream and item.name != "cudaDeviceSynchronize":
        return False
    # A copy to or from the host could be captured if its memory were pinned, but CuPy allows neither kind.
    if not capture.valid or item.kind in ("sync", "upload", "download", "graph"):
        was_valid, capture.valid = capture.valid, False
        raise Refused(UNSUPPORTED if was_valid else INVALIDATED)
    capture.nodes.append(item)
    return True


work.interceptors.append(_intercept)


@entry()
def cudaStreamBeginCapture(stream: c_size_t, mode: c_int):
    if stream in (0, 1):
        raise Refused(UNSUPPORTED)
    if _captures:
        raise Refused(ILLEGAL_STATE)
    _captures.append(_Capture(stream, mode == _RELAXED))
    _variable("capturing_stream").value = stream
    _variable("allocations").value = _variable("frees").value = 0


@entry()
def cudaStreamEndCapture(stream: c_size_t, graph: POINTER(c_size_t)):
    if not _captures or _captures[0].stream != stream:
        raise Refused(UNMATCHED)
    capture, graph[0] = _captures.pop(), 0
    _variable("capturing_stream").value = _NONE
    # Only the relaxed mode allows cudaMalloc. cudaFree waits for the device, which no mode allows.
    if (
        not capture.valid
        or _variable("frees").value
        or (_variable("allocations").value and not capture.relaxed)
    ):
        raise Refused(INVALIDATED)
    _graphs[handle := next(_handles)] = capture.nodes
    graph[0] = handle


@entry("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def _instantiate(executable: POINTER(c_size_t), graph: c_size_t):
    _graphs[handle := next(_handles)] = _graphs[graph]
    executable[0] = handle


@entry(works=True)
def cudaGraphLaunch(executable: c_size_t, stream: c_size_t):
    nodes = _graphs[executable]

    def run():
        for node in nodes:
            node.run()

    submit(Work("graph", "graph", stream, run, tuple(nodes)))


# These may be called while Python shuts down.
define("cudaGraphDestroy", "succeed")
define("cudaGraphExecDestroy", "succeed")
