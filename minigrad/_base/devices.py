"""Where arrays live, and how they move. CuPy is imported on the first request for a GPU."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray  # looked up once: NumPy has a module __getattr__, which is slow

from minigrad._base import gpu_memory
from minigrad._base.channels_last import elementwise
from minigrad._base.dtypes import Array, is_bfloat16
from minigrad._base.interrupts import import_module

_INSTALL_CUPY = (
    "Install the build that matches your CUDA version: `pip install 'cupy-cuda13x[ctk]'` or "
    "`pip install 'cupy-cuda12x[ctk]'` (minigrad's cuda13 and cuda12 extras)."
)


class Device:
    """The CPU or one GPU. It equals its own name, so `x.device == "cuda:0"` works."""

    __slots__ = ("index", "type")

    def __init__(self, type: str, index: int | None = None) -> None:
        self.type = type
        self.index = index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return repr(str(self))

    def __reduce__(self) -> Any:
        return "CPU" if self is CPU else (Device, (self.type, self.index))

    def __hash__(self) -> int:
        return hash(str(self))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str | Device):
            return NotImplemented
        return str(other) in (str(self), self.type)


DeviceLike: TypeAlias = Device | str | None
CPU = Device("cpu")
_NO_SWITCH = nullcontext()
_imported: Any = None


@functools.cache
def gpu(index: int) -> Device:
    """One object for each GPU, so that `is` settles most comparisons."""
    return Device("cuda", index)


def cupy() -> Any:
    """The `cupy` module, or an error that says what to install."""
    global _imported
    if _imported is not None and _imported is sys.modules.get("cupy"):
        return _imported
    try:
        return (_imported := import_module("cupy"))
    except ImportError as error:
        raise RuntimeError(f'device="cuda" needs CuPy, which did not import. {_INSTALL_CUPY}') from error


def _count_gpus() -> int:
    runtime = cupy().cuda.runtime
    try:
        return int(runtime.getDeviceCount())
    except RuntimeError as error:
        raise RuntimeError(
            f'device="cuda" needs an NVIDIA GPU and its driver, but CuPy reports: {error}. Install a driver '
            'recent enough for your CuPy build (`nvidia-smi` should list the GPU), or use device="cpu".'
        ) from error


def as_device(device: DeviceLike) -> Device:
    """The device a user named, checked to exist. None is the CPU and "cuda" is CuPy's current GPU."""
    if device is None or device == "cpu":
        return CPU
    if isinstance(device, Device):
        return device
    match = re.fullmatch(r"cuda(?::(\d+))?", device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", got {device!r}')
    count = _count_gpus()
    index = cupy().cuda.runtime.getDevice() if match[1] is None else int(match[1])
    if index >= count:
        raise RuntimeError(f"there is no device cuda:{index}: this machine has {count} GPU(s)")
    gpu_memory.meter(cupy())
    return gpu(index)


class Compressed:
    """What this module needs to know of a sparse array."""

    values: Array

    def map_buffers(self, convert: Callable[[Array], Array]) -> Any:
        raise NotImplementedError

    def to_dense(self, caller: str = "") -> Array:
        raise NotImplementedError


def available_devices() -> list[Device]:
    try:
        count = _count_gpus()
    except RuntimeError:
        count = 0
    return [CPU, *map(gpu, range(count))]


def is_gpu_array(x: object) -> bool:
    module = sys.modules.get("cupy")
    return module is not None and issubclass(type(x), module.ndarray)


def is_array(x: object) -> bool:
    return issubclass(type(x), (ndarray, getattr(sys.modules.get("cupy"), "ndarray", ndarray)))


def device_of(x: Array) -> Device:
    if type(x) is ndarray:
        return CPU
    if (module := sys.modules.get("cupy")) is not None and isinstance(x, module.ndarray):
        return gpu(x.data.device_id)
    return device_of(x.values) if isinstance(x, Compressed) else CPU


def namespace(x: Array) -> Any:
    """`numpy` or `cupy`, whichever creates arrays like `x`."""
    return cupy() if type(x) is not ndarray and is_gpu_array(x) else np


def activate(device: Device) -> AbstractContextManager[Any]:
    """Make `device` current: CuPy allocates and launches on the current GPU, not on an array's own."""
    if device.index is None or (cuda := cupy().cuda).runtime.getDevice() == device.index:
        return _NO_SWITCH
    return cuda.Device(device.index)  # type: ignore[no-any-return]


def share_streams() -> Callable[[], None]:
    """A function that gives another thread this one's GPU and streams, which CuPy keeps per thread."""
    gpus = available_devices()[1:] if "cupy" in sys.modules else []
    streams = [(device, cupy().cuda.get_current_stream(device.index)) for device in gpus]
    current = cupy().cuda.runtime.getDevice() if gpus else 0

    def adopt() -> None:
        for device, stream in streams:
            if stream.ptr:
                with activate(device):
                    stream.use()
        if current:
            cupy().cuda.runtime.setDevice(current)

    return adopt


def require_gpu_dtype(dtype: object) -> None:
    if is_bfloat16(dtype) and (version := cupy().__version__).startswith("13."):
        raise TypeError(
            f"bfloat16 on a GPU needs CuPy 14, and this is CuPy {version}. Upgrade it, or use float16."
        )


def move(x: Array, device: Device) -> Array:
    """`x` on `device`, copied only if it lives elsewhere."""
    if (source := device_of(x)) is device or source == device:
        return x
    if isinstance(x, Compressed):
        return x.map_buffers(lambda part: move(part, device))
    if device.index is None:
        return to_host(x)
    require_gpu_dtype(x.dtype)
    with activate(device):
        # CuPy stages an upload in its pool of pinned memory, so the host does not wait for the copy.
        copy = functools.partial(gpu_memory.copy_from_peer, cupy()) if is_gpu_array(x) else cupy().asarray
        if not x.ndim and type(x) is ndarray and x.dtype.kind == "f" and x == 0 and np.signbit(x):
            return -copy(x)  # CuPy sets a lone zero with a memset, which loses the sign
        return elementwise(copy, x)


# A GPU cannot raise, and asking it after every op would stall it. So a bad label or index sets a bit in
# a word of device memory, and the next read from that device raises.
BAD_LABEL, BAD_INDEX, BAD_REPLAY, NEGATIVE_POWER = 1, 2, 4, 8
_FAULT_MESSAGES = {
    BAD_LABEL: "a loss was given a label, target or probability that is out of range",
    BAD_REPLAY: "a function under checkpoint gave another result when it was run again",
    BAD_INDEX: "an index array had an entry that is out of bounds",
    NEGATIVE_POWER: "an integer was raised to a negative integer power, which needs a float base",
}
_FAULT_ERRORS = {BAD_REPLAY: RuntimeError, NEGATIVE_POWER: ValueError}
_fault_words: dict[int, Array] = {}


def fault_word(x: Array) -> Array:
    """The int32 on `x`'s GPU into which kernels OR `BAD_LABEL` or `BAD_INDEX`."""
    index = x.data.device_id
    if index not in _fault_words:
        with x.device:
            _fault_words.setdefault(index, cupy().zeros(1, np.int32))
    return _fault_words[index]


def flag_fault(bad: Array, fault: int) -> None:
    """Set `fault` if any of the GPU array `bad` is true, without waiting for the answer."""
    word = fault_word(bad)
    word |= bad.any().astype(np.int32) * fault


def raise_faults(index: int) -> None:
    """Wait for the current GPU, which is number `index`, and raise for any fault that it has flagged."""
    word = _fault_words.get(index)
    if word is not None and (faults := int(word.get()[0])):
        word.fill(0)
        causes = "; ".join(message for fault, message in _FAULT_MESSAGES.items() if faults & fault)
        raise _FAULT_ERRORS.get(faults, IndexError)(
            f"earlier on cuda:{index}, {causes}. A GPU reports this at the next read of any result; "
            "run the same code on the CPU to see the line and the value."
        )


def to_host(x: Array) -> Array:
    """`x` as a NumPy array. This waits for a GPU, so it is where the GPU's faults surface."""
    if isinstance(x, Compressed):
        return move(x, CPU).to_dense("numpy")
    if not is_gpu_array(x):
        return x
    with x.device:
        raise_faults(x.device.id)
        return x.get(order="A")
