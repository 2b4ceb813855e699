"""Two pretend devices, and which of them is current."""

import threading

from tests.emulator.driver.work import counts

DEVICE_COUNT = 2


class CUDARuntimeError(RuntimeError):
    pass


class _Current(threading.local):
    def __init__(self):
        self.id = 0
        self.outer = []


current = _Current()


def get_device():
    return current.id


def set_device(device):
    if not 0 <= device < DEVICE_COUNT:
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    current.id = device


def synchronize():
    counts["sync"] += 1


def require_current(device):
    """CuPy raises this too, unless the GPUs have peer access: then it only warns."""
    if device != current.id:
        raise ValueError(
            f"The device where the array resides ({device}) is different from the current device "
            f"({current.id})."
        )


class Device:
    __slots__ = ("id",)

    def __init__(self, device=None):
        self.id = current.id if device is None else int(device)

    def __int__(self):
        return self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        outer = current.id
        set_device(self.id)
        current.outer.append(outer)
        return self

    def __exit__(self, *exception):
        current.id = current.outer.pop()

    def use(self):
        set_device(self.id)
        return self

    def synchronize(self):
        synchronize()
