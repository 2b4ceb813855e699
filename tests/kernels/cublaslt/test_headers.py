"""The binding against cuBLAS's own headers, and its descriptors in the real library. Neither needs a GPU."""

import ctypes
import importlib.metadata
import re
import sys
from pathlib import Path

import pytest

from minigrad._kernels.cublaslt import api, library

pytestmark = pytest.mark.cuda

_C_TYPES = {
    "int": ctypes.c_int,
    "int32_t": ctypes.c_int32,
    "uint32_t": ctypes.c_uint32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "cudaStream_t": ctypes.c_void_p,
    "cudaDataType": ctypes.c_int,
    "cudaDataType_t": ctypes.c_int,
    "cublasLtMatmulAlgo_t": ctypes.c_uint64 * 8,
    "cublasLtMatmulHeuristicResult_t": api.Heuristic,
}


def wheel_file(distribution, name):
    """cuBLAS comes with PyTorch's CUDA build. Otherwise it is kept apart, where CuPy will not load it."""
    for found in importlib.metadata.distributions(
        name=distribution, path=[*sys.path, f"{sys.prefix}/cublas"]
    ):
        return next(Path(file.locate()) for file in found.files if file.name == name)
    pytest.skip(f'needs {name}: pip install --no-deps --target "$VIRTUAL_ENV/cublas" {distribution}')


@pytest.fixture(scope="module")
def commented():
    files = [wheel_file("nvidia-cublas", name) for name in ("cublasLt.h", "cublas_api.h")]
    return "".join(
        file.read_text() for file in (*files, wheel_file("nvidia-cuda-runtime", "library_types.h"))
    )


@pytest.fixture(scope="module")
def code(commented):
    return re.sub(r"/\*.*?\*/|//[^\n]*", " ", commented, flags=re.DOTALL)


@pytest.fixture(scope="module")
def types(code):
    enums = dict.fromkeys(re.findall(r"enum[\w\s]*\{[^}]*\}\s*(\w+)", code), ctypes.c_int)
    handles = dict.fromkeys(re.findall(r"typedef [\w ]+\* *(\w+);", code), ctypes.c_void_p)
    return enums | handles | _C_TYPES


def declared(types, text):
    """A name and its type. A pointer is an output unless it is constant, or to data."""
    const, base, star, name, size = re.fullmatch(r"\s*(const )?(\w+)(\*?) (\w+)(\[\d*\])?\s*", text).groups()
    if star or size == "[]":
        return name, ctypes.c_void_p if const or base == "void" else ctypes.POINTER(types[base])
    return name, types[base] * int(size[1:-1]) if size else types[base]


def constant(code, name):
    (text,) = re.findall(rf"\b(?:CUDA|CUBLAS|CUBLASLT)_{name}\s*=\s*([^,}}]+)", code)
    terms = re.findall(r"\w+", text)  # a number, or flags joined by |
    return sum(int(x, 0) if x[0].isdigit() else constant(code, x.partition("_")[2]) for x in terms)


def test_every_prototype(code, types):
    for name, (result, _) in api.PROTOTYPES.items():
        returned, listed = re.search(rf"(\S+) CUBLASWINAPI\s+{api.symbol(name)}\(([^)]*)\)", code).groups()
        assert list(api.parameters(name).items()) == [declared(types, x) for x in listed.split(",")], name
        assert result is (ctypes.c_char_p if returned == "char*" else types[returned])


def test_every_constant(code):
    ours = {name: value for name, value in vars(api).items() if isinstance(value, int)}
    assert len(ours) >= 15 and ours == {name: constant(code, name) for name in ours}


def test_every_attributes_number_and_type(code, commented):
    for attributes in api.ATTRIBUTES.values():
        for name, (number, kind) in attributes.items():
            comment = commented[: commented.index(f"  CUBLASLT_{name} =")].rpartition("/**")[2]
            documented = re.search(r"(\w+|void \*), default", comment)[1]
            assert (number, kind) == (constant(code, name), _C_TYPES.get(documented, ctypes.c_void_p)), name


def test_every_struct(code, types):
    body = {name: fields for fields, name in re.findall(r"struct \{([^}]*)\}\s*(\w+);", code)}
    assert declared(types, body["cublasLtMatmulAlgo_t"].strip("; \n"))[1] is types["cublasLtMatmulAlgo_t"]
    fields = body["cublasLtMatmulHeuristicResult_t"].split(";")[:-1]
    assert tuple(declared(types, field) for field in fields) == api.Heuristic._fields_


@pytest.mark.slow
def test_the_real_library_keeps_what_we_set_and_explains_a_refusal():
    shared = ctypes.CDLL(wheel_file("nvidia-cublas", "libcublasLt.so.13"))
    real = library.Library(shared)
    arguments = {"matrixLayout": (api.R_16BF, 3, 4, 5), "matmulDesc": (api.COMPUTE_32F, api.R_32F)}
    for kind, attributes in api.ATTRIBUTES.items():
        descriptor = library.Descriptor(real, kind, *arguments.get(kind, ()))
        for name, (number, c_type) in attributes.items():
            descriptor.set(name, value := 1 if "TRANS" in name else 4)
            read, size = c_type(), ctypes.c_size_t()
            status = getattr(shared, api.symbol(f"{kind}GetAttribute"))(
                ctypes.c_void_p(descriptor.address), number, ctypes.byref(read),
                ctypes.c_size_t(ctypes.sizeof(read)), ctypes.byref(size),
            )  # fmt: skip
            assert (status, read.value, size.value) == (0, value, ctypes.sizeof(read)), name
    with pytest.raises(RuntimeError, match="CUBLAS_STATUS_INVALID_VALUE"):
        real.matmulPreferenceSetAttribute(descriptor.address, number, ctypes.byref(read), 1)
