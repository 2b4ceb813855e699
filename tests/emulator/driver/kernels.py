"""The driver's modules and launches. A module is PTX, which native/interpreter.cpp runs."""

import ctypes
import functools
import math
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p

from tests.emulator.driver import ptx, work
from tests.emulator.driver.linking import Refused, define, entry, native
from tests.emulator.driver.work import Work, submit

INVALID_VALUE, NOT_FOUND = 1, 500
MAX_THREADS_PER_BLOCK, MAX_DYNAMIC_SHARED_BYTES = 0, 8  # from CUfunction_attribute
SHARED_BYTES, OPT_IN_SHARED_BYTES = 48 << 10, 227 << 10
_LARGEST_SHAPE = (2**31 - 1, 65535, 65535, 1024, 1024, 64)
_HOST_REGION = 2

_objects = [None]  # a handle is a position here


class KernelFault(RuntimeError):
    pass


class _Program(ctypes.Structure):
    _fields_ = (("code", c_char_p), ("constants", c_void_p), ("registers", c_int), ("frame_bytes", c_int))


def _store(data):
    allocate = ctypes.PYFUNCTYPE(c_void_p, c_int, c_size_t)(("allocate", native()))
    return ctypes.memmove(allocate(_HOST_REGION, len(data)), data, len(data))


@functools.cache
def _run_kernel():
    prototype = ctypes.PYFUNCTYPE(c_char_p, POINTER(_Program), c_int, c_uint * 6, c_char_p, c_int, c_int)
    return prototype(("run_kernel", native()))


class Kernel:
    def __init__(self, module, name):
        self.name, self.module, self.function = name, module, module.functions[name]
        self.program = _Program(
            module.code, module.constants.ctypes.data, module.registers, module.frame_bytes
        )
        self.dynamic_shared_limit = SHARED_BYTES - module.shared_bytes
        self.offset = self.function.parameters[0][0] if self.function.parameters else 0

    def pack(self, addresses):
        """The arguments' bytes, laid out as the kernel's parameters are."""
        packed = b""
        for k, (offset, size) in enumerate(self.function.parameters):
            packed = packed.ljust(offset - self.offset, b"\0") + ctypes.string_at(addresses[k], size)
        return packed

    def run(self, shape, arguments):
        start, shape = self.function.start, (c_uint * 6)(*shape)
        if fault := _run_kernel()(self.program, start, shape, arguments, self.offset, len(arguments)):
            raise KernelFault(f"{self.name}: {fault.decode()}")


class _Deferred:
    """A kernel that is compiled when it first has to run."""

    dynamic_shared_limit = SHARED_BYTES

    def __init__(self, compiled, name):
        self.name, self._compiled = name, compiled

    @functools.cached_property
    def kernel(self):
        module = self._compiled()
        return _objects[module.get_function((module.mapping or {}).get(self.name, self.name)).ptr]

    def pack(self, addresses):
        return None if "kernel" in work.skipped else self.kernel.pack(addresses)

    def run(self, shape, arguments):
        self.kernel.run(shape, arguments)


def deferred_image(compiled):
    """What to load in place of the module that `compiled()` gives."""
    return b"%d" % _handle(compiled)


def _handle(thing):
    _objects.append(thing)
    return len(_objects) - 1


@entry()
def cuModuleLoadData(module: POINTER(c_size_t), image: c_char_p):
    module[0] = int(image) if image.isdigit() else _handle(ptx.Assembly(image.decode(), _store))


@entry()
def cuModuleGetFunction(function: POINTER(c_size_t), module: c_size_t, name: c_char_p):
    if callable(_objects[module]):
        function[0] = _handle(_Deferred(_objects[module], name.decode()))
    elif name.decode() in _objects[module].functions:
        function[0] = _handle(Kernel(_objects[module], name.decode()))
    else:
        raise Refused(NOT_FOUND)


@entry()
def cuFuncGetAttribute(value: POINTER(c_int), attribute: c_int, function: c_size_t):
    known = {MAX_THREADS_PER_BLOCK: 1024, MAX_DYNAMIC_SHARED_BYTES: _objects[function].dynamic_shared_limit}
    value[0] = known.get(attribute, 0)


@entry()
def cuFuncSetAttribute(function: c_size_t, attribute: c_int, value: c_int):
    if attribute == MAX_DYNAMIC_SHARED_BYTES:
        if _objects[function].module.shared_bytes + value > OPT_IN_SHARED_BYTES:
            raise Refused(INVALID_VALUE)
        _objects[function].dynamic_shared_limit = value


@entry(works=True)
def cuLaunchKernel(
    function: c_size_t, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
    block_z: c_uint, shared_bytes: c_uint, stream: c_size_t, arguments: POINTER(c_void_p), extra: c_void_p,
):  # fmt: skip
    kernel, grid, block = _objects[function], (grid_x, grid_y, grid_z), (block_x, block_y, block_z)
    fits = all(0 < size <= most for size, most in zip(grid + block, _LARGEST_SHAPE, strict=True))
    if not fits or math.prod(block) > 1024 or shared_bytes > kernel.dynamic_shared_limit:
        raise Refused(INVALID_VALUE)
    run = functools.partial(kernel.run, grid + block, kernel.pack(arguments))
    submit(Work("kernel", kernel.name, stream, run, (grid, block)))


@entry("cuGetErrorName", "cuGetErrorString")
def _describe(status: c_int, text: POINTER(c_char_p)):
    text[0] = b"refused by the pretend driver, which prints any fault to stderr"


define("cuModuleUnload", "succeed")
define("cuCtxSetCurrent", "succeed")
