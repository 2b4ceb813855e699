"""The binding against cuDNN's own headers, and its descriptors in the real library. Neither needs a GPU."""

import ctypes
import importlib.metadata
import re

import numpy as np
import pytest

import minigrad as mg
from minigrad._base.dtypes import FLOAT32
from minigrad._kernels.cudnn import api, descriptors, layout, library
from minigrad._kernels.cudnn.binding import Binding

pytestmark = pytest.mark.cuda

_C_TYPES = {
    "int": ctypes.c_int,
    "int32_t": ctypes.c_int,
    "unsigned": ctypes.c_uint,
    "uint32_t": ctypes.c_uint,
    "unsigned long long": ctypes.c_ulonglong,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "cudaStream_t": ctypes.c_void_p,
    "void": None,
}


class Headers:
    def __init__(self, text):
        self.text = text = re.sub(
            r"/\*.*?\*/|//[^\n]*|\bconst\b|CUDNN_DEPRECATED\w*", " ", text, flags=re.DOTALL
        )
        self.constants = dict(re.findall(r"CUDNN_(\w+)\s*=\s*(\d+)", text))
        self.constants |= dict(re.findall(r"#define CUDNN_(\w+) +(\S+)", text))
        self.types = _C_TYPES | dict.fromkeys(re.findall(r"enum\s*\{[^}]*\}\s*(\w+)", text), ctypes.c_int)
        self.types |= dict.fromkeys(re.findall(r"typedef struct \w+ \*(\w+)\s*;", text), ctypes.c_void_p)
        self.structs = {
            name: body for body, name in re.findall(r"struct \w* ?\{([^}]*)\}\s*(\w+AlgoPerf_t)", text)
        }
        self.types |= dict.fromkeys(self.structs, api.AlgoPerf)
        found = re.findall(r"(\w+\s*\*?)\s*CUDNNWINAPI\s+(\w+)\((.*?)\);", text, re.DOTALL)
        self.prototypes = {name: (result, parameters) for result, name, parameters in found}

    def declared(self, text):
        """A parameter's name and type. A pointer is an output if it points to one value that is not data."""
        base, stars, name, brackets = re.fullmatch(
            r"\s*([\w ]+?)\s*(\**)\s*\b(\w+)(\[\d*\])?\s*", text
        ).groups()
        if brackets:
            return name, self.types[base] * int(brackets[1:-1]) if brackets[1:-1] else ctypes.c_void_p
        if base in ("void", "char"):
            return name, ctypes.POINTER(ctypes.c_void_p) if stars == "**" else ctypes.c_void_p
        return name, ctypes.POINTER(self.types[base]) if stars else self.types[base]


@pytest.fixture(scope="module")
def headers():
    try:
        files = importlib.metadata.files("nvidia-cudnn-cu13")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs cuDNN's headers and library: pip install --no-deps nvidia-cudnn-cu13")
    return Headers(
        "".join(f.read_text() for f in files if re.fullmatch(r"cudnn_(graph|ops|cnn|adv)\.h", f.name))
    )


@pytest.fixture(scope="module")
def real(headers):
    """The library, and a way to call the functions that read a descriptor back."""
    shared = library.open_shared_library()

    def read(function, *arguments):
        addresses = (ctypes.c_void_p(x) if isinstance(x, int) else x for x in map(_argument, arguments))
        assert getattr(shared, function)(*addresses) == 0

    return library.Library(Binding(shared), library.OUR_BINDING), read


def _argument(x):
    return ctypes.c_int(x) if isinstance(x, int) else library._addresses((x,))[0]


def test_every_prototype(headers):
    for name, (result, _) in api.PROTOTYPES.items():
        declared_result, parameters = headers.prototypes[api.symbol(name)]
        declared = [] if parameters == "void" else [headers.declared(text) for text in parameters.split(",")]
        assert list(api.parameters(name).items()) == declared, name
        assert result is (
            ctypes.c_char_p if "char" in declared_result else headers.types[declared_result.strip()]
        )


def test_every_constant(headers):
    ours = {name: value for name, value in vars(api).items() if isinstance(value, int | float)}
    assert len(ours) > 30
    assert ours == {name: float(headers.constants[name]) for name in ours}


def test_every_struct(headers):
    assert len(headers.structs) == 3 and ctypes.sizeof(api.AlgoPerf) == 48
    for body in headers.structs.values():
        assert tuple(headers.declared(field) for field in body.split(";")[:-1]) == api.AlgoPerf._fields_


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16, mg.float32, mg.float64])
@pytest.mark.parametrize(
    ("x", "weight", "window"),
    [
        ((2, 4, 9, 11), (6, 2, 3, 2), descriptors.Window((2, 1), (0, 3), (1, 4), 2)),
        ((1, 3, 1, 8), (3, 1, 1, 3), descriptors.Window((1, 3), (0, 1), (1, 1), 3)),
        ((2, 2, 5, 6, 7), (3, 2, 2, 3, 1), descriptors.Window((1, 2, 3), (1, 0, 2), (2, 1, 1), 1)),
    ],
)
def test_the_real_library_agrees_on_a_convolutions_shape(real, x, weight, window, dtype, last):
    (cudnn, read), dtype = real, np.dtype(dtype)
    image, filters = (
        descriptors.tensor(cudnn, dtype, x, last),
        descriptors.filters(cudnn, dtype, weight, last),
    )
    size, strides, scalars = (np.zeros(len(x), np.int32) for _ in range(3))
    convolution = descriptors.convolution(cudnn, dtype, window, False)
    read("cudnnGetConvolutionNdForwardOutputDim", convolution, image, filters, len(x), size)
    with mg._base.dispatch.settings(kernels=False):
        function = mg.nn.functional.conv2d if len(x) == 4 else mg.nn.functional.conv3d
        assert tuple(size) == function(mg.zeros(x), mg.zeros(weight), None, *window).shape

    read("cudnnGetTensorNdDescriptor", image, len(x), scalars, scalars[1:], size, strides)
    array = layout.empty(np.empty(0, np.uint8), x, last)
    assert (tuple(size), tuple(strides)) == (array.shape, array.strides)


@pytest.mark.parametrize(
    ("mode", "width"), [("RNN_RELU", 6), ("RNN_TANH", 6), ("GRU", 6), ("LSTM", 6), ("LSTM", 2)]
)
def test_the_real_library_takes_our_recurrent_descriptors(real, mode, width):
    cudnn, read = real
    dropout = library.Owned(cudnn, "DropoutDescriptor")  # setting it needs a GPU
    layer = descriptors.recurrent(cudnn, descriptors.Layer(mode, FLOAT32, False, 5, 6, width), dropout)
    fields = np.zeros((14, 1), np.int64)
    read("cudnnGetRNNDescriptor_v8", layer, *fields)
    assert fields[7:12, 0].tolist() == [api.FMA_MATH, 5, 6, width, 1]

    fields, lengths = np.zeros((6, 1), np.int64), np.zeros(3, np.int32)
    sequences = descriptors.sequences(cudnn, FLOAT32, (4, 3, 5))
    read("cudnnGetRNNDataDescriptor", sequences, *fields[:5], 3, lengths, fields[5])
    assert (fields[2:5, 0].tolist(), lengths.tolist()) == ([4, 3, 5], [4, 4, 4])


def test_the_real_library_takes_our_norm_descriptors_and_explains_a_refusal(real):
    cudnn, read = real
    size, values = np.zeros(1, np.int32), np.zeros((3, 1))
    read("cudnnGetLRNDescriptor", descriptors.local_response(cudnn, 16, 1e-4, 0.75, 2.0), size, *values)
    assert (size[0], *values.ravel()) == (16, 1e-4, 0.75, 2.0)

    derived, (shape, *unread) = library.Owned(cudnn, "TensorDescriptor"), np.zeros((3, 4), np.int32)
    batch = descriptors.tensor(cudnn, np.dtype(np.float16), (2, 3, 5, 1), True)
    read("cudnnDeriveBNTensorDescriptor", derived, batch, api.BATCHNORM_SPATIAL)
    read("cudnnGetTensorNdDescriptor", derived, 4, size, unread[0], shape, unread[1])
    assert (size[0], shape.tolist()) == (api.DATA_FLOAT, [1, 3, 1, 1])

    assert cudnn.version // 10000 == 9
    with pytest.raises(library.Failure, match="setLRNDescriptor failed with CUDNN_STATUS_BAD_PARAM n < 1"):
        descriptors.local_response(cudnn, 17, 1e-4, 0.75, 2.0)
