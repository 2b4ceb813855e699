"""Calls a kernel the way the engine does, with traps set around every array."""

import ctypes
import functools
import math
import mmap
import sys
from unittest import mock

import numpy as np

import minigrad.nn  # noqa: F401  (defines the references)
from minigrad._base import dispatch
from minigrad._kernels.cpu.runtime import memory, threads

BAND, MARK = 256, 0xFF  # all bits set is NaN in every float dtype, so an unwritten result shows too
LAYOUTS = ("dense", "channels_last", "fortran", "reversed", "gaps", "unaligned")
WIDE = (np.float32, np.float64)
TOLERANCE = {"float64": 1e-13, "float32": 3e-6, "float16": 5e-4, "bfloat16": 4e-3}


def fenced(shape, dtype):
    """An array that ends where memory stops being readable, so that reading past it crashes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if sys.platform == "win32":
        return np.zeros(shape, dtype)
    room = size + -size % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(pages.ctypes.data + room)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return pages[room - size : room].view(dtype).reshape(shape)


def lay_out(x, layout):
    """A read-only copy of `x` with other strides."""
    if layout == "channels_last" and x.ndim > 2:
        out = np.moveaxis(fenced(np.moveaxis(x, 1, -1).shape, x.dtype), -1, 1)
    elif layout == "fortran":
        out = fenced(x.shape[::-1], x.dtype).T
    elif layout == "reversed":
        out = np.flip(fenced(x.shape, x.dtype))
    elif layout == "gaps":
        out = fenced((*x.shape, 2), x.dtype)[..., 1]
    elif layout == "unaligned":
        out = fenced((x.nbytes + 1,), np.uint8)[:-1].view(x.dtype).reshape(x.shape)
    else:
        out = fenced(x.shape, x.dtype)
    out[...] = x
    out.flags.writeable = False
    return out


def scramble(rng, x):
    """`x` in a drawn layout, most often one that a kernel reads without copying."""
    return None if x is None else lay_out(x, rng.choice(LAYOUTS + LAYOUTS[:2] * 2))


def normal(rng, shape, dtype):
    """Random values in a drawn layout, now and then broadcast along one axis."""
    if shape and rng.random() < 0.1:
        axis = rng.integers(len(shape))
        return np.broadcast_to(normal(rng, (*shape[:axis], 1, *shape[axis + 1 :]), dtype), shape)
    return scramble(rng, np.asarray(rng.standard_normal(shape)).astype(dtype))


def sprinkle(rng, x, values=(np.nan, np.inf, -np.inf), share=0.05):
    """`x` with some entries replaced by hard values."""
    x = np.array(x)
    chosen = rng.random(x.shape) < share
    x[chosen] = rng.choice(values, chosen.sum())
    return scramble(rng, x)


def pair(rng, low, high):
    return tuple(map(int, rng.integers(low, high + 1, 2)))


_overridable = functools.cache(dispatch.overridable)


def route(name, *arrays, **options):
    """The result of dispatching, and the record of what ran."""
    log = []
    with dispatch.settings(kernels=True, check=False, any_size=True, log=log):
        return _overridable(dispatch.references[name])(*arrays, **options), log[0]


def reference(name, *arrays, **options):
    with dispatch.settings(kernels=False), np.errstate(all="ignore"):
        return dispatch.references[name](*arrays, **options)


def _contents(result):
    """The bits and layouts. A kernel must give the same ones once it is prepared for a signature."""
    parts = [x for x in (result if isinstance(result, tuple) else (result,)) if x is not None]
    strides = [[step for n, step in zip(x.shape, x.strides, strict=True) if n > 1] for x in parts]
    return strides, [(x.dtype, x.shape, hash(x.tobytes())) for x in parts]


def run(name, *arrays, **options):
    """Run the kernel, cut into many pieces. It must stay inside its buffers and return fresh arrays."""
    buffers = []

    def banded(shape, dtype):
        buffers.append(np.full(math.prod(shape) * dtype.itemsize + 2 * BAND, MARK, np.uint8))
        return buffers[-1][BAND:-BAND].view(dtype).reshape(shape)

    def allocator(shape, dtype, strides=None):
        return lambda: np.ndarray(shape, dtype, banded((math.prod(shape),), dtype), 0, strides)

    inputs = [x for x in arrays if x is not None]
    before = [x.tobytes() for x in inputs]
    with (
        mock.patch.multiple(memory, empty=banded, allocator=allocator),
        mock.patch.multiple(threads, SMALLEST_PIECE=1, PIECES_PER_THREAD=2, _chosen=3),
    ):
        result, call = route(name, *arrays, **options)
        if call.kernel and (prepared := dispatch._prepare(dispatch._load(call.kernel), arrays, options)):
            assert _contents(prepared(*arrays)) == _contents(result)
    assert call.kernel is not None and call.kernel.startswith("minigrad._kernels.cpu."), call
    assert all((buffer[:BAND] == MARK).all() and (buffer[-BAND:] == MARK).all() for buffer in buffers)
    assert [x.tobytes() for x in inputs] == before
    for output in [x for x in result if x is not None] if isinstance(result, tuple) else (result,):
        assert output.flags.writeable
        assert not any(np.may_share_memory(output, other) for other in inputs)
        inputs.append(output)
    return result


def refusal(name, *arrays, **options):
    """The reason that the kernel gave for leaving this call to the reference."""
    with np.errstate(all="ignore"):
        _, call = route(name, *arrays, **options)
    assert call.kernel is None
    return call.refusals[0]


def assert_close(got, expected, dtype):
    """Equal to within rounding at the scale of the result, with NaN and infinity in the same places."""
    expected = np.asarray(expected, np.float64)
    assert (got.dtype, got.shape) == (dtype, expected.shape)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
    tolerance = TOLERANCE[got.dtype.name] * scale
    np.testing.assert_allclose(got.astype(np.float64), expected, rtol=0, atol=tolerance)
