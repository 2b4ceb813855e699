"""The device array, and every way across the border between it and the host.

It wraps a NumPy array instead of subclassing it, so that nothing converts silently. `modules` adds the
operators, indexing and computing methods.
"""

from typing import NamedTuple
from weakref import WeakValueDictionary

import ml_dtypes
import numpy as np

from tests.emulator.standin.device import Device, counts, current, require_current, synchronize
from tests.emulator.standin.memory import get_allocator

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DTYPES = frozenset(map(np.dtype, "?bhilqBHILQefdFD")) | {BFLOAT16}
SCALARS = frozenset({bool, int, float, complex, *(np.dtype(code).type for code in "?bhilqBHILQefdFD")})
SCALARS |= {BFLOAT16.type}
_DLPACK_CPU, _DLPACK_CUDA = 1, 2
# The live array that each address was last taken of. A kernel may reach these through a table of addresses.
addressed = WeakValueDictionary()


class Flags(NamedTuple):
    """There is no `writeable`: a CuPy array cannot be made read-only."""

    c_contiguous: bool
    f_contiguous: bool
    owndata: bool

    def __getitem__(self, name):
        return getattr(self, name.lower())


class MemoryPointer(NamedTuple):
    ptr: int
    device_id: int


class Capsule(NamedTuple):
    """What DLPack exports. NumPy cannot open it, as it cannot open a capsule of GPU memory."""

    array: "ndarray"


class ndarray:
    __slots__ = ("__weakref__", "_device", "_host", "_memory", "base")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, *, order="C"):
        self._host = poison(np.empty(shape, supported(np.dtype(dtype)), order))
        self._device, self._memory = current.id, get_allocator()(self._host.nbytes)
        self.base = None

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    device = property(lambda self: Device(self._device))
    _c_contiguous = property(lambda self: self.flags.c_contiguous)
    T = property(lambda self: view_of(self, self._host.T))
    mT = property(lambda self: view_of(self, self._host.mT))

    @property
    def data(self):
        if self.size:
            # A view of a whole array may be gone by the time that its address is used.
            whole = self.base is not None and (self.base.dtype, self.base.size) == (self.dtype, self.size)
            addressed[self._host.ctypes.data] = self.base if whole else self
        return MemoryPointer(self._host.ctypes.data if self.size else 0, self._device)

    @property
    def flags(self):
        flags = self._host.flags
        return Flags(flags.c_contiguous, flags.f_contiguous, self.base is None)

    @property
    def real(self):
        return view_of(self, self._host.real) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value):
        self.real[...] = value

    @property
    def imag(self):
        return view_of(self, self._host.imag) if self.dtype.kind == "c" else wrap(np.zeros_like(self._host))

    @imag.setter
    def imag(self, value):
        if self.dtype.kind != "c":
            raise TypeError("cupy.ndarray does not have imaginary part to set")
        self.imag[...] = value

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        if self.ndim == 0:
            raise TypeError("iteration over a 0-d array")
        return (self[i] for i in range(len(self)))

    # Views, which work from any current device.

    def view(self, dtype=None):
        return view_of(self, self._host.view() if dtype is None else self._host.view(dtype))

    def transpose(self, *axes):
        return view_of(self, self._host.transpose(*axes))

    def reshape(self, *shape, order="C", copy=None):
        return view_or_copy(self, self._host.reshape(*shape, order=order, copy=copy))

    # Copies.

    def copy(self, order="C"):
        """The copy lands on the current device, wherever the original is."""
        counts["launch"] += 1
        return wrap(self._host.copy(order))

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        with self.device:
            return self.copy()

    def __reduce__(self):
        return array, (self.get(),)

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if casting is not None or subok is not None:
            raise TypeError("casting and subok are not supported yet")
        with np.errstate(all="ignore"):
            return view_or_copy(self, self._host.astype(dtype, order or "K", copy=copy))

    def fill(self, value):
        require_current(self._device)
        value = operand(value) if isinstance(value, ndarray) else np.asarray(value)
        if value.ndim:
            raise ValueError("non-scalar array cannot be used for fill")
        counts["launch"] += 1
        with np.errstate(all="ignore"):
            self._host[...] = value[()]

    def set(self, arr):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"only a numpy.ndarray of {self.dtype} can be set to this array")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        if not self._host.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        counts["upload"] += 1
        self._host[...] = arr

    # Reading on the host. All of it waits for the GPU. There is no `__index__`.

    def get(self, *, order="C"):
        synchronize()
        return self._host.copy(order)

    def __array__(self, dtype=None, copy=None):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. Please use `.get()` to construct a NumPy "
            "array explicitly."
        )

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __complex__(self):
        return complex(self.get())

    def __repr__(self):
        return repr(self.get())

    def __str__(self):
        return str(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __dlpack_device__(self):
        return _DLPACK_CUDA, self._device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device == (_DLPACK_CPU, 0) and copy is not False:
            return self.get().__dlpack__(max_version=max_version)
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("CuPy exports only to the same device without a copy, or to the CPU with one")
        return Capsule(self)


def supported(dtype):
    if dtype not in DTYPES:
        raise ValueError(f"Unsupported dtype {dtype}")
    return dtype


def poison(host):
    """Fill with values that spoil any result computed from memory nobody wrote."""
    kind = host.dtype.kind
    host[...] = True if kind == "b" else np.iinfo(host.dtype).max - 2 if kind in "iu" else np.nan
    return host


def wrap(host):
    """A new array on the current device. NumPy scalars become 0-d arrays."""
    result = object.__new__(ndarray)
    result._host = host = np.asarray(host)
    result._device, result._memory = current.id, get_allocator()(host.nbytes)
    result.base = None
    supported(host.dtype)
    return result


def view_of(source, host):
    result = object.__new__(ndarray)
    result._host = host
    result._device = source._device
    result.base = source if source.base is None else source.base
    return result


def is_view(host, source):
    return host.base is not None and (host.size == 0 or np.may_share_memory(host, source._host))


def view_or_copy(source, host):
    """Wrap what NumPy made of `source`. If that took a copy, CuPy would have run a kernel."""
    if host is source._host:
        return source
    if is_view(host, source):
        return view_of(source, host)
    require_current(source._device)
    counts["launch"] += 1
    return wrap(host)


def operand(x):
    """What a kernel may compute with: an array on the current device, or a scalar."""
    if isinstance(x, ndarray):
        if x._device != current.id:
            require_current(x._device)
        return x._host
    if type(x) in SCALARS:
        return x
    raise TypeError(f"Unsupported type {type(x)}")


def array(obj, dtype=None, copy=True, order="K", *, ndmin=0, blocking=False):
    order = order or "K"
    with np.errstate(all="ignore"):
        if isinstance(obj, ndarray):
            if obj._device != current.id:
                obj = obj.copy(order)
            return view_or_copy(obj, np.array(obj._host, dtype, copy=copy, order=order, ndmin=ndmin))
        if copy is False:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        if _holds_device_arrays(obj):
            counts["launch"] += 1
            return wrap(np.array(_stackable(obj), dtype, ndmin=ndmin))
        counts["upload"] += 1
        host = np.array(obj, dtype, order=order, ndmin=ndmin)
        # An upload is one contiguous copy, so of all layouts only Fortran's survives it.
        return wrap(host if host.flags.forc else host.copy("C"))


def _holds_device_arrays(obj):
    while isinstance(obj, list | tuple) and obj:
        obj = obj[0]
    return isinstance(obj, ndarray)


def _stackable(obj):
    if isinstance(obj, list | tuple):
        return [_stackable(item) for item in obj]
    if not isinstance(obj, ndarray):
        raise TypeError("a sequence cannot mix cupy.ndarray with host values")
    return operand(obj)


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order)


def asnumpy(a, *, order="C"):
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def from_dlpack(array, *, device=None, copy=None):
    if device is not None:
        raise NotImplementedError("from_dlpack() does not support device yet.")
    if array.__dlpack_device__()[0] != _DLPACK_CUDA:
        raise TypeError(
            "CPU arrays cannot be directly imported to CuPy. Use `cupy.array(numpy.from_dlpack(x))`."
        )
    source = array.__dlpack__(stream=1, max_version=(1, 0), copy=copy).array
    result = view_of(source, source._host.view())
    result.base = None
    return result
