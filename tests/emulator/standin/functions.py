"""NumPy's functions, on device arrays. Whether CuPy has them, and agrees, is for the real one to show."""

import functools
import warnings

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tests.emulator.standin.array import BFLOAT16, is_view, ndarray, operand, poison, view_of, wrap
from tests.emulator.standin.device import counts, require_current, synchronize
from tests.emulator.standin.indexing import wrapped
from tests.emulator.standin.ufuncs import UFUNCS

# These read only shapes, dtypes and addresses.
_INSPECTING = """
broadcast_shapes can_cast iscomplexobj isdtype isrealobj isscalar issubdtype may_share_memory ndim
promote_types result_type shape shares_memory size
"""
# The host waits for these: the data decides the result's shape, or is checked before use.
_SYNCING = """
argwhere average bincount compress delete digitize eig eigvals extract flatnonzero gradient histogram
histogram2d histogramdd intersect1d ix_ lstsq nanmax nanmin nonzero percentile place quantile
ravel_multi_index real_if_close setdiff1d setxor1d tril_indices trim_zeros triu_indices union1d unique
unique_all unique_counts unique_inverse unique_values unravel_index
"""
_METHODS = """
all any argmax argmin argpartition argsort cumprod cumsum diagonal dot max mean min nonzero prod ptp put ravel
repeat round searchsorted squeeze std sum swapaxes take trace var
"""
# A GPU adds 16-bit floats up in float32, where NumPy's sums would stall.
_ADDING = ("dot", "einsum", "inner", "mean", "prod", "sum", "tensordot")
_HALVES = (BFLOAT16, np.dtype(np.float16))


def _unwrapped(x, arrays):
    if isinstance(x, ndarray):
        arrays.append(x)
        return x._host
    return type(x)(_unwrapped(item, arrays) for item in x) if type(x) in (list, tuple) else x


def _rewrapped(result, arrays):
    if isinstance(result, list | tuple):
        items = [_rewrapped(item, arrays) for item in result]
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    for x in arrays if isinstance(result, np.ndarray) else ():
        if result is x._host:
            return x
        if is_view(result, x):
            return view_of(x, result)
    return None if result is None else wrap(result)


def _in_float32(function, *args, **options):
    if function in (np.sum, np.mean, np.prod):
        options |= dict(zip(("axis", "dtype", "out", "keepdims"), args[1:], strict=False))
        args = args[:1]
    dtype = np.dtype(options.get("dtype") or np.result_type(*(x for x in args if isinstance(x, np.ndarray))))
    if dtype not in _HALVES:
        return function(*args, **options)
    options.pop("dtype", None)
    result = function(*(x.astype(np.float32) if isinstance(x, np.ndarray) else x for x in args), **options)
    return result if options.get("out") is not None else result.astype(dtype)


def _take(a, indices, axis=None, out=None):
    length = a.size if axis is None or not a.ndim else a.shape[normalize_axis_index(axis, a.ndim)]
    return np.take(a, wrapped(np.asarray(indices), length), axis, out)


def _compute(function, args, options):
    name = function.__name__
    if name in _ADDING:
        function = functools.partial(_in_float32, function)
    elif name == "take":
        function = _take
    # A GPU does not warn. Catching warnings is not thread-safe, so that is done only where there may be one.
    if name.startswith("nan") or (
        name in ("mean", "std", "var") and (options.get("ddof") or not args[0].size)
    ):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return function(*args, **options)
    result = function(*args, **options)
    if name == "diagonal":
        result.setflags(write=args[0].flags.writeable)
    if name == "where" and len(args) == 3:
        # CuPy's has no bfloat16 loop. That is imitated, since the sweep of 16-bit floats runs here.
        return np.asarray(result, np.float32 if result.dtype == BFLOAT16 else None, order="C")
    return poison(result) if name.startswith("empty") else result


@functools.cache
def on_device(function):
    name = function.__name__
    inspects, syncs = name in _INSPECTING.split(), name in _SYNCING.split()

    def call(*args, **kwargs):
        arrays = []
        hosts = _unwrapped(args, arrays)
        options = {key: _unwrapped(value, arrays) for key, value in kwargs.items()}
        if inspects:
            return function(*hosts, **options)
        first = args[0] if args and type(args[0]) in (list, tuple) else args[:1]
        if arrays and any(isinstance(x, np.ndarray) for x in (args if name == "where" else first)):
            raise TypeError(f"cupy.{name} takes arrays on the device, got one from the host")
        if syncs or (name == "where" and len(args) == 1):
            synchronize()
        with np.errstate(all="ignore"):
            result = _rewrapped(_compute(function, hosts, options), arrays)
        made = result[0] if isinstance(result, list | tuple) and result else result
        if not isinstance(made, ndarray) or not (made.base is not None or (args and made is args[0])):
            for x in arrays:
                require_current(x._device)
            counts["launch"] += not name.startswith("empty")
        return result

    return call


def attribute_of(module):
    """The `__getattr__` of the stand-in for one of NumPy's modules."""

    def attribute(name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(module, name)
        return on_device(found) if callable(found) and not isinstance(found, type) else found

    return attribute


def methods():
    """The computing methods of `ndarray`, by name."""

    def clip(self, min=None, max=None, out=None):
        return on_device(np.clip)(self, min, max, out=out)

    def conj(self):
        return UFUNCS["conjugate"](self) if self.dtype.kind == "c" else self

    def flatten(self, order="C"):
        counts["launch"] += 1
        return wrap(operand(self).flatten(order))

    def sort(self, axis=-1, kind=None):
        self[...] = on_device(np.sort)(self, axis, kind)

    table = {name: on_device(getattr(np, name)) for name in _METHODS.split()}
    return table | {"conjugate": conj} | {method.__name__: method for method in (clip, conj, flatten, sort)}
