"""NumPy with gradients, on CPU and GPU."""

import typing as _typing

from minigrad import _kernels
from minigrad import autograd as autograd
from minigrad import random as random
from minigrad._base import dtypes as _dtypes
from minigrad._base import pytorch_names as _pytorch_names
from minigrad._base.interrupts import import_module as _import_module
from minigrad._core.modes import enable_grad as enable_grad
from minigrad._core.modes import is_grad_enabled as is_grad_enabled
from minigrad._core.modes import no_grad as no_grad
from minigrad._core.tensor import Tensor as Tensor
from minigrad._kernels.cpu.runtime.threads import get_num_threads as get_num_threads
from minigrad._kernels.cpu.runtime.threads import set_num_threads as set_num_threads
from minigrad._ops import *
from minigrad._ops import _einops as _einops
from minigrad._ops import _methods as _methods
from minigrad._ops._constants import *
from minigrad._ops._types import NamespaceInfo as _NamespaceInfo
from minigrad.autograd import Function as Function
from minigrad.autograd._checkpoint import checkpoint as checkpoint
from minigrad.autograd._reverse import grad as grad
from minigrad.autograd._reverse import hvp as hvp
from minigrad.autograd._reverse import value_and_grad as value_and_grad
from minigrad.autograd._reverse import vjp as vjp
from minigrad.random import manual_seed as manual_seed

__version__ = "0.1.0"
__array_api_version__ = "2024.12"
__array_namespace_info__ = _NamespaceInfo

# Only notebooks need the preview.
Tensor._repr_html_ = lambda x: _import_module("minigrad._inspection.preview").of_tensor(x)  # type: ignore[attr-defined]

# These load when first used, which keeps `import minigrad` quick.
_ON_DEMAND = (
    "amp",
    "backends",
    "cuda",
    "data",
    "distributed",
    "distributions",
    "fft",
    "linalg",
    "nn",
    "onnx",
    "opperf",
    "optim",
    "profiler",
    "sparse",
    "testing",
    "training",
)
_FUNCTIONS_ON_DEMAND = {
    "hessian": "_transforms",
    "jacfwd": "_transforms",
    "jacobian": "_transforms",
    "jacrev": "_transforms",
    "ravel_pytree": "_transforms",
    "jvp": "autograd._forward",
    "load": "_serialization",
    "save": "_serialization",
    "detect_anomaly": "_inspection",
    "draw": "_inspection",
    "summary": "_inspection",
    "vmap": "_graph.batching",
    **dict.fromkeys(("scan", "cond", "while_loop"), "_graph.control"),
    "compile": "_compiler",
    "fit": "training",
    "profile": "profiler",
}

if _typing.TYPE_CHECKING:
    from minigrad import amp as amp
    from minigrad import backends as backends
    from minigrad import cuda as cuda
    from minigrad import data as data
    from minigrad import distributed as distributed
    from minigrad import distributions as distributions
    from minigrad import fft as fft
    from minigrad import linalg as linalg
    from minigrad import nn as nn
    from minigrad import onnx as onnx
    from minigrad import optim as optim
    from minigrad import profiler as profiler
    from minigrad import sparse as sparse
    from minigrad import testing as testing
    from minigrad import training as training
    from minigrad._compiler import compile as compile
    from minigrad._graph.batching import vmap as vmap
    from minigrad._graph.control import cond as cond
    from minigrad._graph.control import scan as scan
    from minigrad._graph.control import while_loop as while_loop
    from minigrad._inspection import detect_anomaly as detect_anomaly
    from minigrad._inspection import draw as draw
    from minigrad._inspection import summary as summary
    from minigrad._serialization import load as load
    from minigrad._serialization import save as save
    from minigrad._transforms import hessian as hessian
    from minigrad._transforms import jacfwd as jacfwd
    from minigrad._transforms import jacobian as jacobian
    from minigrad._transforms import jacrev as jacrev
    from minigrad._transforms import ravel_pytree as ravel_pytree
    from minigrad.autograd._forward import jvp as jvp
    from minigrad.profiler import profile as profile
    from minigrad.training import fit as fit

    bfloat16: _typing.Any
else:

    def __getattr__(name: str) -> _typing.Any:
        if name == "bfloat16":
            return _dtypes.bfloat16().type
        if name in _ON_DEMAND:
            return _import_module(f"minigrad.{name}")
        if name in _FUNCTIONS_ON_DEMAND:
            return getattr(_import_module(f"minigrad.{_FUNCTIONS_ON_DEMAND[name]}"), name)
        message = f"module 'minigrad' has no attribute {name!r}"
        if spelling := _pytorch_names.FUNCTIONS.get(name):
            message += f". {_pytorch_names.advice(spelling)}"
        raise AttributeError(message)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_ON_DEMAND, *_FUNCTIONS_ON_DEMAND, "bfloat16"})
