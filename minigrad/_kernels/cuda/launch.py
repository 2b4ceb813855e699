"""The one way to launch a kernel.

CuPy hands a kernel raw bytes, so a wrong dtype, stride or scalar type is a wrong answer and not an error.
`Kernel` reads the signature from the CUDA source and holds each launch to it.
"""

from __future__ import annotations

import functools
import operator
import re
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
    return x if x is None or x.flags.c_contiguous else x.copy("C")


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
        self.instances: dict[tuple[Any, ...], tuple[str, list[DType]]] = {}
        # A struct passed by value must keep its data, all of type Index, in its first line.
        self.dtypes = DTYPES | {
            struct: np.dtype([(field, np.int64) for field in fields.split(", ")])
            for struct, fields in re.findall(r"struct (\w+) \{\s*Index ([\w, ]+);", self.code)
        }
        for struct, field, length in re.findall(r"struct (\w+) \{\s*Index (\w+)\[(\d+)\];", self.code):
            self.dtypes[struct] = np.dtype([(field, np.int64, int(length))])  # a table, given as a list

    def __call__(self, grid: Grid, *arguments: Any) -> None:
        """Queue the kernel on the current device and stream, without waiting for it."""
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, got {len(arguments)}")
        xp = cupy()
        device, values = xp.cuda.runtime.getDevice(), list(arguments)
        key = tuple([getattr(arguments[position], "dtype", None) for position in self.deciding])
        instance, dtypes = self.instances.get(key) or self._instantiate(key, arguments)
        for position, (parameter, x, dtype) in enumerate(
            zip(self.parameters, arguments, dtypes, strict=True)
        ):
            if not parameter.role:
                try:
                    values[position] = (_constant if isinstance(x, int | tuple) else _by_value)(x, dtype)
                except (TypeError, ValueError, OverflowError) as error:
                    raise self._mismatch(parameter, f"a host value that fits {parameter.type}", x) from error
            elif x is None and parameter.role == "Optional":
                continue
            elif not isinstance(x, xp.ndarray) or x.dtype != dtype:
                raise self._mismatch(parameter, f"a CuPy array of {dtype}", x)
            elif not x.flags.c_contiguous:
                raise ValueError(
                    f"{self.name}: {parameter.name} must be C-contiguous, got strides {x.strides}"
                )
            elif x.device.id != device:
                raise ValueError(
                    f"{self.name}: {parameter.name} is on cuda:{x.device.id}, "
                    f"but the current device is cuda:{device}"
                )
        if grid.blocks:  # CuPy would run one block for an empty grid
            _compiled(self.code, instance)((grid.blocks,), grid.block_shape, tuple(values))

    def _instantiate(self, key: tuple[Any, ...], arguments: tuple[Any, ...]) -> tuple[str, list[DType]]:
        """The name of the instance for these arguments, and the dtype of each parameter."""
        dtypes = dict(self.dtypes)
        for name, position in zip(self.type_names, self.deciding, strict=True):
            if not is_gpu_array(array := arguments[position]) or array.dtype not in C_TYPES:
                expected = f"a CuPy array of one of {', '.join(map(str, C_TYPES))}"
                raise self._mismatch(self.parameters[position], expected, array)
            dtypes[name], dtypes[f"Acc<{name}>"] = array.dtype, accumulator(array.dtype)
        instance = f"{self.name}<{', '.join(C_TYPES[dtype] for dtype in key)}>"
        return self.instances.setdefault(key, (instance, [dtypes[p.type] for p in self.parameters]))

    def _mismatch(self, parameter: Parameter, expected: str, argument: Any) -> TypeError:
        got = f"a CuPy array of {argument.dtype}" if is_gpu_array(argument) else type(argument).__name__
        return TypeError(f"{self.name}: {parameter.name} must be {expected}, got {got}")


def _parameter(text: str) -> Parameter:
    declared, name = text.strip().rsplit(" ", 1)
    array = re.fullmatch(r"(In|Out|Optional)<(.+)>", declared)
    return Parameter(array[1], array[2], name) if array else Parameter("", declared, name)


def _by_value(value: Any, dtype: DType) -> Any:
    """`value` as the NumPy object whose bytes are the C type's."""
    if type(value) is not float and is_gpu_array(value):
        raise TypeError("reading a device array here would wait for the GPU")
    if dtype.names and type(value) is list:
        return np.array(value, np.int64).view(dtype)
    if dtype.names:
        return np.array([tuple(map(operator.index, value))], dtype)
    return dtype.type(operator.index(value) if dtype.kind in "iu" else float(value))


# Sizes and strides are the same at every step.
_constant = functools.lru_cache(4096, typed=True)(_by_value)


@functools.cache
def _compiled(code: str, instance: str) -> Any:
    """One instantiation per module, so that a program compiles only the dtypes it uses."""
    module = cupy().RawModule(code=code, options=OPTIONS, name_expressions=[instance])
    return module.get_function(instance)
