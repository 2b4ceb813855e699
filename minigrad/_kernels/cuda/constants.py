"""Small arrays that the host makes and kernels read, such as tables of addresses."""

from __future__ import annotations

from minigrad._base.caches import BoundedCache
from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array
from minigrad._kernels.capturing import capture, keep


class _Uploads(BoundedCache[Array]):
    LIMIT = 256


_uploads = _Uploads()


def on_device(x: Array) -> Array:
    """A copy of the host array `x` on the current GPU, only to be read. Equal contents are uploaded once."""
    cuda, current = cupy().cuda, capture.get()
    stream = cuda.get_current_stream() if current is None else current.stream
    key = cuda.runtime.getDevice(), stream.ptr, x.dtype, x.shape, x.tobytes()
    if (found := _uploads.get(key)) is None:
        found = _uploads.add(key, cupy().asarray(x) if current is None else current.upload(x))
    return keep(found)


def overwrite(target: Array, x: Array) -> None:
    """Queue a copy of the dense host array `x`. CUDA has read pageable memory by the time this returns."""
    target.data.copy_from_host_async(x.ctypes.data, x.nbytes)
