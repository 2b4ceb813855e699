"""Assembles the parts into modules named as CuPy's are, and connects them to NumPy's dispatch protocols."""

import functools
import importlib.machinery
import types

import numpy as np

from tests.emulator.compiling import CompileException
from tests.emulator.cuda_c import raw
from tests.emulator.standin import (
    array,
    device,
    functions,
    indexing,
    memory,
    random,
    sparse,
    streams,
    ufuncs,
)
from tests.emulator.standin.array import SCALARS, ndarray

MODULES = {}


def _module(path, /, **names):
    """The module at `path`, created along with its parents on first use, with `names` added."""
    if path not in MODULES:
        module = MODULES[path] = types.ModuleType(path)
        module.__spec__ = importlib.machinery.ModuleSpec(path, None, is_package=True)
        module.__path__ = []
        parent, _, name = path.rpartition(".")
        if parent:
            _module(parent, **{name: module})
    vars(MODULES[path]).update(names)
    return MODULES[path]


@functools.cache
def _special_function(name):
    if name.startswith("_"):
        raise AttributeError(name)
    import scipy.special  # slow to import, and most tests never need it

    return ufuncs.ufunc(getattr(scipy.special, name))


def _array_ufunc(self, ufunc, method, *inputs, **kwargs):
    name, out = ufunc.__name__, kwargs.get("out", ())
    if out:
        if len(out) != 1:
            raise ValueError("The 'out' parameter must have exactly one array value")
        kwargs["out"] = out[0]
    function = ufuncs.UFUNCS.get(name) or getattr(special, name, None)
    if method != "__call__":
        function = getattr(function, method, None)
    # This also turns away `np.add.at(a, (rows, columns), b)`, whose index is a tuple: call `cupy.add.at`.
    if function is None or not all(
        type(x) in SCALARS or isinstance(x, ndarray | np.ndarray) for x in inputs + out
    ):
        return NotImplemented
    if name in ufuncs.COMPARISONS.values():
        inputs = [x.item() if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in inputs]
    return function(*inputs, **kwargs)


def _array_function(self, func, types, args, kwargs):
    function = getattr(MODULES.get(func.__module__.replace("numpy", "cupy", 1)), func.__name__, None)
    if function is None or not all(issubclass(t, ndarray | np.ndarray) for t in types):
        return NotImplemented
    return function(*args, **kwargs)


_protocols = {"__array_ufunc__": _array_ufunc, "__array_function__": _array_function}
_protocols |= {"__getitem__": indexing.getitem, "__setitem__": indexing.setitem}
for _name, _method in (_protocols | ufuncs.operators() | functions.methods()).items():
    setattr(ndarray, _name, _method)

for _path in ("", ".fft", ".lib.stride_tricks", ".linalg"):
    _module(f"cupy{_path}", __getattr__=functions.attribute_of(importlib.import_module(f"numpy{_path}")))

cupy = _module(
    "cupy",
    __version__="14.2.0",
    ndarray=ndarray,
    ufunc=ufuncs.ufunc,
    RawKernel=raw.RawKernel,
    ElementwiseKernel=ufuncs.ElementwiseKernel,
    RawModule=raw.RawModule,
    array=array.array,
    asarray=array.asarray,
    asanyarray=array.asarray,
    asnumpy=array.asnumpy,
    from_dlpack=array.from_dlpack,
    get_default_memory_pool=lambda: memory.pool,
    get_default_pinned_memory_pool=lambda: memory.pinned_pool,
    **ufuncs.UFUNCS,
)
special = _module("cupyx.scipy.special", __getattr__=_special_function)
_module("cupyx.scipy.sparse", csr_matrix=sparse.csr_matrix)
_module("cupy.linalg", matmul=ufuncs.matmul)
_module("cupy.random", Generator=random.Generator, default_rng=random.default_rng)
_module(
    "cupy.cuda",
    Device=device.Device,
    Event=streams.Event,
    MemoryPool=memory.MemoryPool,
    Stream=streams.Stream,
    get_allocator=memory.get_allocator,
    get_current_stream=streams.get_current_stream,
    get_elapsed_time=streams.get_elapsed_time,
    is_available=lambda: True,
    set_allocator=memory.set_allocator,
)
_module("cupy.cuda.compiler", CompileException=CompileException)
_module(
    "cupy.cuda.runtime",
    CUDARuntimeError=device.CUDARuntimeError,
    deviceSynchronize=device.synchronize,
    driverGetVersion=lambda: 13000,
    getDevice=device.get_device,
    getDeviceCount=lambda: device.DEVICE_COUNT,
    getDeviceProperties=lambda device: {"name": b"stand-in on the CPU", "major": 8, "minor": 0},
    memGetInfo=memory.mem_get_info,
    runtimeGetVersion=lambda: 13000,
    setDevice=device.set_device,
)
