"""The one way to launch a kernel.

CuPy hands a kernel raw bytes, so a wrong dtype, stride or scalar type is a wrong answer and not an error.
`Kernel` reads the signature from the CUDA source and holds each launch to it.
"""

from __future__ import annotations

import functools
import operator
import re
from ctypes import addressof, c_char
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.devices import cupy, is_gpu_array
from minigrad._base.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType, accumulator, bfloat16

WARP = 32
BLOCK = 256
PACK_BYTES = 16
# Enough to fill any GPU many times over. Kernels loop over whatever work is left.
MAX_BLOCKS = 65536
OPTIONS = ("--std=c++17",)
_INDEX_LIMIT = 2**63

DTYPES: dict[str, DType] = {
    "__half": FLOAT16,
    "__nv_bfloat16": bfloat16(),
    "float": FLOAT32,
    "double": FLOAT64,
    "bool": np.dtype(np.bool_),
    "unsigned char": np.dtype(np.uint8),
    "int": np.dtype(np.int32),
    "Index": np.dtype(np.int64),
    "Address": np.dtype(np.uint64),
}
C_TYPES = {dtype: name for name, dtype in DTYPES.items()}


class Grid(NamedTuple):
    blocks: int
    block_shape: tuple[int, ...]


def per_item(size: int) -> Grid:
    """A thread for each of `size` items."""
    return Grid(min(-(-size // BLOCK), MAX_BLOCKS), (BLOCK,))


def per_pack(x: Array) -> Grid:
    """A thread for each 16 bytes of `x`, as `load_pack` in packs.cuh moves them."""
    return per_item(-(-x.nbytes // PACK_BYTES))


def per_row(rows: int, length: int) -> Grid:
    """A team of threads for each row, as rows.cuh expects. Short rows share a warp; long ones get a block."""
    team = 1
    while (
        team < BLOCK and 4 * team < length
    ):  # fewer than four elements a thread would not repay the reduction
        team *= 2
    teams = BLOCK // team if team <= WARP else 1
    return Grid(min(-(-rows // teams), MAX_BLOCKS), (team, teams))


def contiguous(x: Array | None) -> Array | None:
    """`x` in the layout that kernels take, copied only if it has another."""
    return x if x is None or x._c_contiguous else x.copy("C")


def seed_arguments(seed: Array) -> tuple[Array | None, int]:
    """For `Optional<Index> stored, Bits seed`. A seed is on the GPU when a CUDA graph is being captured."""
    return (seed, 0) if is_gpu_array(seed) else (None, int(seed))


def source(file: str) -> str:
    """A source file with our headers pasted in, so that CuPy's cache of binaries notices when they change."""
    lines = [f'#line 1 "{file}"']
    for number, line in enumerate((resources.files(__package__) / file).read_text().splitlines(), 1):
        header = re.fullmatch(r'#include "(.+)"', line)
        lines += [source(header[1]), f'#line {number + 1} "{file}"'] if header else [line]
    return "\n".join(lines)


class Parameter(NamedTuple):
    role: str  # "In", "Out" or "Optional" for an array, and empty for a value
    type: str
    name: str


class _Plan(NamedTuple):
    """What a launch checks and converts, worked out once for each set of dtypes."""

    instance: str
    arrays: list[tuple[int, DType]]  # by position
    values: list[tuple[int, DType, bool]]  # and whether a Python int is passed as it is


class Kernel:
    """A `__global__` function template. A type parameter is the dtype of the first array that uses it."""

    def __init__(self, file: str, name: str) -> None:
        self.name = name
        self.code = source(file)
        declaration = re.search(rf"template <([^>]*)>\s*__global__ void {name}\(([^)]*)\)", self.code)
        if declaration is None:
            raise ValueError(f"{file} has no kernel template named {name}")
        self.type_names = re.findall(r"typename (\w+)", declaration[1])
        self.parameters = [_parameter(text) for text in declaration[2].split(",")]
        self.deciding = [[p.type for p in self.parameters].index(name) for name in self.type_names]
        self.plans: dict[tuple[Any, ...], _Plan] = {}
        # A struct passed by value must keep its data, all of type Index, in its first line.
        self.dtypes = DTYPES | {
            struct: np.dtype([(field, np.int64) for field in fields.split(", ")])
            for struct, fields in re.findall(r"struct (\w+) \{\s*Index ([\w, ]+);", self.code)
        }
        self.dtypes["Bits"] = np.dtype(np.uint64)
        for struct, field, length in re.findall(r"struct (\w+) \{\s*Index (\w+)\[(\d+)\];", self.code):
            self.dtypes[struct] = np.dtype([(field, np.int64, int(length))])  # a table, given as a list

    def __call__(self, grid: Grid, *arguments: Any) -> None:
        """Queue the kernel on the current device and stream, without waiting for it."""
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, got {len(arguments)}")
        xp = cupy()
        device, ndarray, passed = xp.cuda.runtime.getDevice(), xp.ndarray, list(arguments)
        key = tuple([getattr(arguments[position], "dtype", None) for position in self.deciding])
        instance, arrays, values = self.plans.get(key) or self._plan(key, arguments)
        for position, dtype in arrays:
            x = arguments[position]
            # CuPy builds an object for `flags` and for `device`, which would cost more than the launch.
            if not (
                type(x) is ndarray and x.dtype is dtype and x._c_contiguous and x.data.device_id == device
            ):
                self._check_array(self.parameters[position], x, dtype, device)
                if x is None:  # CuPy 13 would pass on some bytes of a Python object, and not a null pointer
                    passed[position] = 0
        for position, dtype, is_index in values:
            x = arguments[position]
            if not (is_index and type(x) is int and -_INDEX_LIMIT <= x < _INDEX_LIMIT):
                try:
                    lasting = isinstance(x, tuple) or type(x) is bool
                    passed[position] = (_constant if lasting else _by_value)(x, dtype)
                except (TypeError, ValueError, OverflowError) as error:
                    parameter = self.parameters[position]
                    raise self._mismatch(parameter, f"a host value that fits {parameter.type}", x) from error
        if grid.blocks:  # CuPy would run one block for an empty grid
            _compiled(self.code, instance)((grid.blocks,), grid.block_shape, tuple(passed))

    def _plan(self, key: tuple[Any, ...], arguments: tuple[Any, ...]) -> _Plan:
        dtypes = dict(self.dtypes)
        for name, position in zip(self.type_names, self.deciding, strict=True):
            if not is_gpu_array(array := arguments[position]) or array.dtype not in C_TYPES:
                expected = f"a CuPy array of one of {', '.join(map(str, C_TYPES))}"
                raise self._mismatch(self.parameters[position], expected, array)
            dtypes[name], dtypes[f"Acc<{name}>"] = array.dtype, accumulator(array.dtype)
        listed = list(enumerate(self.parameters))
        plan = _Plan(
            f"{self.name}<{', '.join(C_TYPES[dtype] for dtype in key)}>",
            [(i, dtypes[p.type]) for i, p in listed if p.role],
            [(i, dtypes[p.type], p.type == "Index") for i, p in listed if not p.role],
        )
        return self.plans.setdefault(key, plan)

    def _check_array(self, parameter: Parameter, x: Any, dtype: DType, device: int) -> None:
        if x is None and parameter.role == "Optional":
            return
        if not is_gpu_array(x) or x.dtype != dtype:
            raise self._mismatch(parameter, f"a CuPy array of {dtype}", x)
        if not x.flags.c_contiguous:
            raise ValueError(f"{self.name}: {parameter.name} must be C-contiguous, got strides {x.strides}")
        if x.device.id != device:
            raise ValueError(
                f"{self.name}: {parameter.name} is on cuda:{x.device.id}, "
                f"but the current device is cuda:{device}"
            )

    def _mismatch(self, parameter: Parameter, expected: str, argument: Any) -> TypeError:
        got = f"a CuPy array of {argument.dtype}" if is_gpu_array(argument) else type(argument).__name__
        return TypeError(f"{self.name}: {parameter.name} must be {expected}, got {got}")


def _parameter(text: str) -> Parameter:
    declared, name = text.strip().rsplit(" ", 1)
    array = re.fullmatch(r"(In|Out|Optional)<(.+)>", declared)
    return Parameter(array[1], array[2], name) if array else Parameter("", declared, name)


class _Struct(np.ndarray[Any, Any]):
    """CuPy reads a struct's address from this attribute, which NumPy takes longer to build than a launch."""

    __array_interface__: Any = None


def _by_value(value: Any, dtype: DType) -> Any:
    """`value` as the NumPy object whose bytes are the C type's."""
    if type(value) is float and dtype.kind == "f":
        return dtype.type(value)
    if is_gpu_array(value):
        raise TypeError("reading a device array here would wait for the GPU")
    if not dtype.names:
        return dtype.type(operator.index(value) if dtype.kind in "iu" else float(value))
    fields: Array = np.zeros(dtype.itemsize // 8, np.int64)
    if type(value) is list:  # a table, which need not be full
        fields[: len(value)] = value
    elif len(value) == len(fields):
        fields[:] = list(map(operator.index, value))
    else:
        raise ValueError(f"the struct has {len(fields)} fields")
    struct = fields.view(dtype, _Struct)
    struct.__array_interface__ = {"data": (addressof(c_char.from_buffer(fields)), False)}
    return struct


# Sizes and strides are the same at every step.
_constant = functools.lru_cache(4096, typed=True)(_by_value)


@functools.cache
def _compiled(code: str, instance: str) -> Any:
    """One instantiation per module, so that a program compiles only the dtypes it uses."""
    module = cupy().RawModule(code=code, options=OPTIONS, name_expressions=[instance])
    return module.get_function(instance)
