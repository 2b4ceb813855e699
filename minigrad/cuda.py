"""The GPUs and their memory, under PyTorch's names. A `device` of None is the current GPU."""

from __future__ import annotations

from contextlib import AbstractContextManager
from numbers import Integral
from typing import Any

from minigrad._base import devices, gpu_memory
from minigrad._base.devices import DeviceLike, cupy

__all__ = [
    "OutOfMemoryError", "current_device", "device", "device_count", "empty_cache", "get_device_name",
    "is_available", "max_memory_allocated", "mem_get_info", "memory_allocated", "memory_reserved",
    "reset_peak_memory_stats", "set_device", "synchronize",
]  # fmt: skip

OutOfMemoryError = MemoryError


def _index(device: DeviceLike | int) -> int:
    name: Any = "cuda" if device is None else f"cuda:{device}" if isinstance(device, Integral) else device
    if (index := devices.as_device(name).index) is None:
        raise ValueError(f'mg.cuda: expected a GPU, such as 0 or "cuda:0", got {device!r}')
    return index


def _on(device: DeviceLike | int) -> AbstractContextManager[Any]:
    return cupy().cuda.Device(_index(device))  # type: ignore[no-any-return]


def is_available() -> bool:
    """Whether there is CuPy, a driver and a GPU."""
    return device_count() > 0


def device_count() -> int:
    return len(devices.available_devices()) - 1


def current_device() -> int:
    """The GPU that "cuda" means in this thread."""
    return _index(None)


def set_device(device: DeviceLike | int) -> None:
    index = _index(device)
    cupy().cuda.runtime.setDevice(index)


def device(device: DeviceLike | int) -> AbstractContextManager[Any]:
    """Make "cuda" mean `device` in a `with` block."""
    return _on(device)


def get_device_name(device: DeviceLike | int = None) -> str:
    index = _index(device)
    return str(cupy().cuda.runtime.getDeviceProperties(index)["name"].decode())


def synchronize(device: DeviceLike | int = None) -> None:
    """Wait for all streams, and raise if any of their work met a bad label or index."""
    with _on(device):
        cupy().cuda.runtime.deviceSynchronize()
        devices.raise_faults(current_device())


def memory_allocated(device: DeviceLike | int = None) -> int:
    """The bytes that live tensors and CuPy arrays hold."""
    with _on(device):
        return int(cupy().get_default_memory_pool().used_bytes())


def memory_reserved(device: DeviceLike | int = None) -> int:
    """`memory_allocated`, and the freed blocks that are cached for reuse."""
    with _on(device):
        return int(cupy().get_default_memory_pool().total_bytes())


def mem_get_info(device: DeviceLike | int = None) -> tuple[int, int]:
    """The GPU's free and total bytes."""
    with _on(device):
        free, total = cupy().cuda.runtime.memGetInfo()
    return free, total


def _meter() -> gpu_memory.Meter:
    if (meter := gpu_memory.meter(cupy())) is None:
        raise RuntimeError("mg.cuda: the peak is known only with CuPy's own allocator, and another is set")
    return meter


def max_memory_allocated(device: DeviceLike | int = None) -> int:
    """The most that `memory_allocated` has been since the start, or since `reset_peak_memory_stats`."""
    with _on(device):
        return _meter().measure(current_device())


def reset_peak_memory_stats(device: DeviceLike | int = None) -> None:
    with _on(device):
        _meter().peaks[current_device()] = memory_allocated()


def empty_cache() -> None:
    """Give every GPU's cached blocks back to the driver, for other programs. Running out does this itself."""
    if is_available():
        gpu_memory.release_held()
        meter = gpu_memory.meter(cupy())
        # Only the GPUs in use, because making another current would take some of its memory.
        for index in {current_device(), *(meter.peaks if meter else ())}:
            with _on(index):
                cupy().get_default_memory_pool().free_all_blocks()
        cupy().get_default_pinned_memory_pool().free_all_blocks()
