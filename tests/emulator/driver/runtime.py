"""The CUDA runtime's copies, waits and descriptions of the device. native/runtime.cpp has the rest."""

import ctypes
import struct
from ctypes import POINTER, c_float, c_int, c_size_t, c_void_p

from tests.emulator.driver import work
from tests.emulator.driver.linking import define, entry
from tests.emulator.driver.work import Work, submit

NAME = b"pretend device on the CPU"
# By cudaDeviceAttr. They are an H100's, so that CuPy and our kernels choose as they would there.
ATTRIBUTES = {1: 1024, 2: 1024, 3: 1024, 4: 64, 5: 2**31 - 1, 6: 65535, 7: 65535, 8: 48 << 10, 10: 32}
ATTRIBUTES |= {16: 132, 39: 2048, 75: 9, 76: 0, 97: 227 << 10}
_DIRECTIONS = {1: "upload", 2: "download"}
# A dry run still moves small blocks, which hold flags and sizes that the host reads back.
_LARGE = 1 << 20


def _write(kind, stream, size, function, *arguments):
    def run():
        if size < _LARGE or not work.skipped:
            function(*arguments, size)

    submit(Work(kind, kind, stream, run, (size,)))


@entry(works=True)
def cudaMemcpyAsync(target: c_void_p, source: c_void_p, size: c_size_t, direction: c_int, stream: c_size_t):
    _write(_DIRECTIONS.get(direction, "copy"), stream, size, ctypes.memmove, target, source)


@entry(works=True)
def cudaMemcpy(target: c_void_p, source: c_void_p, size: c_size_t, direction: c_int):
    cudaMemcpyAsync(target, source, size, direction, 0)
    if direction in _DIRECTIONS:
        _wait(0)


@entry(works=True)
def cudaMemcpyPeerAsync(
    target: c_void_p, to: c_int, source: c_void_p, origin: c_int, size: c_size_t, stream: c_size_t
):
    _write("copy", stream, size, ctypes.memmove, target, source)


@entry(works=True)
def cudaMemcpyPeer(target: c_void_p, to: c_int, source: c_void_p, origin: c_int, size: c_size_t):
    cudaMemcpyPeerAsync(target, to, source, origin, size, 0)


@entry(works=True)
def cudaMemsetAsync(target: c_void_p, byte: c_int, size: c_size_t, stream: c_size_t):
    _write("memset", stream, size, ctypes.memset, target, byte)


@entry(works=True)
def cudaMemset(target: c_void_p, byte: c_int, size: c_size_t):
    cudaMemsetAsync(target, byte, size, 0)


def _wait(stream):
    """Work runs as it is submitted, so there is never any to wait for."""
    submit(Work("sync", "sync", stream, lambda: None))


@entry(works=True)
def cudaStreamSynchronize(stream: c_size_t):
    _wait(stream)


@entry("cudaDeviceSynchronize", "cudaEventSynchronize", works=True)
def _wait_for_all():
    submit(Work("sync", "cudaDeviceSynchronize", 0, lambda: None))


@entry()
def cudaEventElapsedTime(milliseconds: POINTER(c_float)):
    milliseconds[0] = float("nan")  # nothing here can be timed


@entry()
def cudaDriverGetVersion(version: POINTER(c_int)):
    version[0] = 13000


@entry()
def cudaDeviceGetAttribute(value: POINTER(c_int), attribute: c_int, device: c_int):
    value[0] = ATTRIBUTES.get(attribute, 0)


@entry()
def cudaDeviceCanAccessPeer(can: POINTER(c_int)):
    can[0] = 0


@entry()
def cudaDeviceGetPCIBusId(text: c_void_p, size: c_int, device: c_int):
    ctypes.memmove(text, b"0000:%02d:00.0\0" % device, 13)


@entry("cudaGetDeviceProperties", "cudaGetDeviceProperties_v2")
def _properties(properties: c_void_p):
    # The start of cudaDeviceProp, as far as CUDA 12 and 13 agree on it.
    limits = [ATTRIBUTES[attribute] for attribute in range(1, 8)]
    fields = struct.pack("288sQQiiQ7i", NAME, 80 << 30, ATTRIBUTES[8], 65536, 32, 2**31 - 1, *limits)
    ctypes.memmove(properties, fields.ljust(700, b"\0"), 700)


for name in ("Stream", "Event"):
    for suffix in ("", "WithFlags", "WithPriority"):
        define(f"cuda{name}Create{suffix}", "new_handle")
    define(f"cuda{name}Destroy", "succeed")
    define(f"cuda{name}Query", "succeed")
for name in ("cudaEventRecord", "cudaStreamWaitEvent", "cudaGetLastError"):
    define(name, "succeed")
