"""RawModule and RawKernel. Arguments are passed as CuPy passes them, but checked, which CuPy never does."""

import ctypes
import functools
import itertools
import math

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tests.emulator.cuda_c import build
from tests.emulator.standin.array import SCALARS, addressed, ndarray, operand
from tests.emulator.standin.device import counts


class KernelFault(RuntimeError):
    """Something that on a GPU would crash, hang or give a wrong number, perhaps only sometimes."""


# The two structs of include/emulator_abi.h.
class _Parameter(ctypes.Structure):
    _fields_ = (("dtype", ctypes.c_char_p), ("size", ctypes.c_int), ("pointer", ctypes.c_bool))


class _Kernel(ctypes.Structure):
    _fields_ = (
        ("call", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(_Parameter)),
        ("shared_begin", ctypes.c_size_t),
        ("shared_end", ctypes.c_size_t),
    )


class RawModule:
    def __init__(self, *, code, options=(), name_expressions=None):
        self.code, self.options, self.name_expressions = code, options, name_expressions or ()

    def get_function(self, name):
        if name not in self.name_expressions:
            return RawKernel(self.code, name, self.options)
        return _Function(self.code, name, self.options)


class _Function:
    def __init__(self, code, name, options=()):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self.code, self.name, self.options = code, name, options

    def __call__(self, grid, block, args, *, shared_mem=0):
        library, kernel, parameters = _load(self.code, self.name, self.options)
        shape = _launch_shape(grid, block, shared_mem + kernel.shared_end - kernel.shared_begin)
        if len(args) != len(parameters):
            raise TypeError(f"{self.name} takes {len(parameters)} arguments, got {len(args)}")
        values = [self._value(i, args[i], *parameter) for i, parameter in enumerate(parameters)]
        addresses = np.array([value.ctypes.data for value in values], np.uintp)
        buffers = np.array([_extent(x) for x in _reachable(args)], np.int64)
        counts.update(("launch", "raw_launch"))

        runtime = build.runtime()
        runtime.launch.restype = ctypes.c_char_p
        caller = ctypes.c_size_t()
        fault = runtime.launch(
            ctypes.byref(kernel),
            addresses.ctypes,
            shape.ctypes,
            ctypes.c_long(shared_mem),
            buffers.ctypes,
            len(buffers),
            ctypes.byref(caller),
        )
        if fault:
            line = build.source_line(library, caller.value)
            raise KernelFault(f"{self.name}{f' at {line}' if line else ''}: {fault.decode()}")

    def _value(self, position, argument, dtype, size, pointer):
        """The bytes CuPy would put in this parameter, if they are what the kernel expects there."""
        expected = f"{self.name} takes {dtype}{'*' * pointer} as argument {position}"
        if pointer:
            if argument is None or (type(argument) is int and argument == 0):
                return np.zeros((), np.uintp)
            if not isinstance(argument, ndarray):
                raise TypeError(f"{expected}, got {type(argument).__name__} from the host")
            if dtype not in ("void", "struct", argument.dtype.name):
                raise TypeError(f"{expected}, got an array of {argument.dtype}")
            if not operand(argument).flags.c_contiguous:
                raise TypeError(f"{expected}, got an array with strides, which CuPy would ignore")
            return np.array(argument.data.ptr, np.uintp)
        if type(argument) not in SCALARS and not (isinstance(argument, np.ndarray) and argument.size == 1):
            raise TypeError(f"{expected}, got {type(argument).__name__}")
        value = np.array(argument)  # a Python int becomes int64 and a float float64, as in CuPy
        if value.nbytes != size or dtype != ("struct" if value.dtype.names else value.dtype.name):
            raise TypeError(f"{expected}, but CuPy would pass {value.dtype}")
        return value


class RawKernel(_Function):
    def __init__(self, code, name, options=()):
        if "<" in name or 'extern "C"' not in code:
            raise KernelFault(f'named symbol not found: {name} must be extern "C" or in name_expressions')
        super().__init__(code, name, options)


def _reachable(args):
    """The array arguments, and the arrays whose addresses are in one of uint64 or a struct, as in a table."""
    arrays = [x for x in args if isinstance(x, ndarray)]
    entries = {entry for x in arrays if x.dtype == np.uint64 for entry in operand(x).ravel().tolist()}
    entries |= {
        entry
        for x in args
        if isinstance(x, np.ndarray) and x.dtype.names
        for entry in np.frombuffer(x.tobytes(), np.int64).tolist()
    }
    return arrays + [x for entry in sorted(entries) if (x := addressed.get(entry)) is not None]


def _extent(array):
    low, high = byte_bounds(operand(array)) if array.size else (0, 0)
    return low, high - low, array.itemsize


@functools.cache
def _load(code, name, options):
    library, symbol = build.kernel_library(code, name, options)
    kernel = _Kernel.in_dll(library, symbol)
    parameters = itertools.takewhile(lambda parameter: parameter.dtype, kernel.parameters)
    return library, kernel, [(p.dtype.decode(), p.size, p.pointer) for p in parameters]


def _launch_shape(grid, block, shared_bytes):
    if not isinstance(grid, tuple) or not isinstance(block, tuple):
        raise TypeError("grid and block must be tuples")
    # CuPy raises a size of 0 to 1, so a kernel runs even on empty input.
    grid, block = ([size or 1 for size in (*sizes, 1, 1)[:3]] for sizes in (grid, block))
    limits = (2**31 - 1, 65535, 65535, 1024, 1024, 64)
    fits = all(0 < size <= limit for size, limit in zip(grid + block, limits, strict=True))
    if not fits or math.prod(block) > 1024 or shared_bytes > 48 * 1024:
        raise KernelFault(
            f"invalid launch: grid {grid}, block {block}, {shared_bytes} bytes of shared memory"
        )
    return np.array(grid + block, np.uint32)
