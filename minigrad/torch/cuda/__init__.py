"""The GPUs, their memory and their clocks."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

from minigrad import cuda as _native
from minigrad._base.devices import cupy
from minigrad.cuda import OutOfMemoryError, current_device, device_count, empty_cache, is_available
from minigrad.torch import _devices, random
from minigrad.torch._constructors import TENSOR_TYPES
from minigrad.torch._missing import module_getattr

__all__ = [
    "Event", "OutOfMemoryError", "current_device", "device", "device_count", "empty_cache",
    "get_device_capability", "get_device_name", "get_device_properties", "get_rng_state", "get_rng_state_all",
    "is_available", "is_bf16_supported", "is_initialized", "manual_seed", "manual_seed_all",
    "max_memory_allocated", "mem_get_info", "memory_allocated", "memory_reserved", "reset_peak_memory_stats",
    "set_device", "set_rng_state", "set_rng_state_all", "synchronize",
]  # fmt: skip
__all__ += TENSOR_TYPES["torch.cuda"]
__getattr__ = module_getattr(__name__)
globals().update(TENSOR_TYPES["torch.cuda"])


def _of_device(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(device: Any = None) -> Any:
        return function(str(device) if isinstance(device, _devices.device) else device)

    return call


def _counter(function: Callable[..., int]) -> Callable[..., int]:
    """Programs print these whether or not there is a GPU."""
    return functools.wraps(function)(
        lambda device=None: _of_device(function)(device) if is_available() else 0
    )


get_device_name, mem_get_info = _of_device(_native.get_device_name), _of_device(_native.mem_get_info)
synchronize, reset_peak_memory_stats = (
    _of_device(_native.synchronize),
    _of_device(_native.reset_peak_memory_stats),
)
memory_allocated, memory_reserved = _counter(_native.memory_allocated), _counter(_native.memory_reserved)
max_memory_allocated = _counter(_native.max_memory_allocated)
is_initialized = is_available


def device(device: Any) -> contextlib.AbstractContextManager[Any]:
    """Make "cuda" mean `device` in a `with` block. None or a negative number changes nothing."""
    idle = device is None or (isinstance(device, int) and device < 0)
    return contextlib.nullcontext() if idle else _of_device(_native.device)(device)


def set_device(device: Any) -> None:
    if not isinstance(device, int) or device >= 0:
        _of_device(_native.set_device)(device)


def get_device_properties(device: Any = None) -> types.SimpleNamespace:
    found = cupy().cuda.runtime.getDeviceProperties(_of_device(_native._index)(device))
    return types.SimpleNamespace(
        name=found["name"].decode(),
        major=found["major"],
        minor=found["minor"],
        total_memory=found["totalGlobalMem"],
        multi_processor_count=found["multiProcessorCount"],
    )


def get_device_capability(device: Any = None) -> tuple[int, int]:
    return (found := get_device_properties(device)).major, found.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


def manual_seed(seed: int) -> None:
    """Seed the one stream that serves every device. Without a GPU this does nothing, as in PyTorch."""
    if is_available():
        random.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: Any = "cuda") -> Any:
    return random.get_rng_state()


def set_rng_state(new_state: Any, device: Any = "cuda") -> None:
    random.set_rng_state(new_state)


def get_rng_state_all() -> list[Any]:
    return [get_rng_state() for _ in range(device_count())]


def set_rng_state_all(new_states: Any) -> None:
    for state in new_states:
        set_rng_state(state)


class Event:
    """A mark in the current stream, to wait for or to time."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._event = cupy().cuda.Event(block=blocking, disable_timing=not enable_timing)

    def record(self) -> None:
        self._event.record()

    def query(self) -> bool:
        return bool(self._event.done)

    def synchronize(self) -> None:
        self._event.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """Milliseconds."""
        return float(cupy().cuda.get_elapsed_time(self._event, end_event._event))
