"""What a loader and a worker send each other. It goes through a socket, so nothing is left to clean up."""

from __future__ import annotations

import io
import pickle
import socket
import traceback
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.devices import is_gpu_array
from minigrad._core.tensor import Tensor, wrap
from minigrad.data._prefetch import NeedsThread

_HEADER = 8


class Failure(NamedTuple):
    """A worker's exception, pickled if it can be, and its traceback."""

    pickled: bytes
    text: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        text = "".join(traceback.format_exception(error)).rstrip()
        try:
            return cls(pickle.dumps(error), text)
        except Exception:
            return cls(b"", text)

    def error(self, worker: int) -> BaseException:
        try:
            error: BaseException = pickle.loads(self.pickled)
        except Exception:  # its class may need other arguments than it keeps
            return RuntimeError(f"DataLoader: worker {worker} failed.\n{self.text}")
        error.add_note(f"Raised in DataLoader worker {worker}:\n{self.text}")
        return error


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        if hasattr(type(x), "requires_grad") and x.requires_grad:
            raise NeedsThread("a batch requires gradients")
        if is_gpu_array(x) or (isinstance(x, Tensor) and x.device != "cpu"):
            raise NeedsThread("a batch is on a GPU")
        if type(x) is Tensor and type(array := x._array) is np.ndarray and array.flags.writeable:
            return wrap, (array,)  # a tensor's own way makes another copy
        return NotImplemented


def encode(message: Any) -> memoryview:
    file = io.BytesIO()
    file.write(bytes(_HEADER))
    try:
        _Pickler(file, protocol=5).dump(message)
    except Exception as error:
        raise NeedsThread(f"a batch cannot be pickled ({error})") from None
    data = file.getbuffer()
    data[:_HEADER] = (len(data) - _HEADER).to_bytes(_HEADER)
    return data


def receive(channel: socket.socket) -> Any:
    data = _read(channel, int.from_bytes(_read(channel, _HEADER).tobytes()))
    try:
        return pickle.loads(data)
    except Exception as error:
        raise NeedsThread(f"a batch cannot be unpickled ({error})") from None


def _read(channel: socket.socket, size: int) -> memoryview:
    rest = data = np.empty(size, np.uint8).data
    while rest:
        # In one call, since each return waits for the training loop to give up the GIL.
        if not (count := channel.recv_into(rest, len(rest), socket.MSG_WAITALL)):
            raise ConnectionResetError
        rest = rest[count:]
    return data
