"""cuDNN's graph API, through NVIDIA's package `nvidia-cudnn-frontend`."""

from __future__ import annotations

import contextlib
import importlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from minigrad._base import dispatch
from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, DType, Shape
from minigrad._kernels import nvidia
from minigrad._kernels.capturing import keep
from minigrad._kernels.cudnn.library import OUR_BINDING, Failure, Library

_DATA_TYPES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT"}


class Form(NamedTuple):
    """What a graph knows of an array. Strides count elements."""

    dtype: DType
    shape: Shape
    strides: Shape

    @classmethod
    def of(cls, x: Array) -> Form:
        # An axis of size 1 may have any stride, and cuDNN checks them all.
        pairs = [(n, stride // x.itemsize) for n, stride in zip(x.shape, x.strides, strict=True)]
        extent = max([n * stride for n, stride in pairs if n > 1], default=1)
        spare = extent + -extent % 8
        return cls(x.dtype, x.shape, (*[stride if n > 1 else spare for n, stride in pairs[:-1]], 1))


class _Handles(threading.local):
    """The package takes only handles of its own. Each belongs to one device and thread."""

    def __init__(self) -> None:
        self.of_device: dict[tuple[Any, int], Any] = {}


_handles = _Handles()


def load() -> Any:
    with dispatch.loading:
        nvidia.preload("cudart")  # which it opens by name, while CuPy has its own copy linked in
        return importlib.import_module("cudnn")


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    """The package raises errors of many types, some of which are its own."""
    try:
        yield
    except (MemoryError, Failure):
        raise
    except ImportError as error:
        fix = "Install it: pip install nvidia-cudnn-frontend"
        raise Failure(f"its frontend did not import ({error}). {fix}") from None
    except Exception as error:
        raise Failure(f"its frontend failed with {type(error).__name__}: {error}") from None


class Graph:
    """Made in a `building` block, and then run on arrays in the order in which they were declared."""

    cudnn: Any  # the package
    ops: Any  # its graph
    workspace: int  # bytes
    count = 0  # of the arrays declared, which is the last one's id

    @classmethod
    @contextlib.contextmanager
    def building(cls, library: Library, dtype: DType) -> Iterator[Graph]:
        if library.binding_name != OUR_BINDING:
            raise Failure("fused attention needs cuDNN 9, and CuPy has loaded an older one")
        with _reported():
            self = cls()
            self.cudnn = cudnn = load()
            wide = cudnn.data_type.FLOAT
            self.ops = graph = cudnn.pygraph(
                io_data_type=self._type(dtype), intermediate_data_type=wide, compute_data_type=wide,
                handle=self._handle(),
            )  # fmt: skip
            yield self
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            graph.deselect_engines(self._python_plans())
            graph.check_support()
            graph.build_plans()
            self.workspace = graph.get_workspace_size()

    def _python_plans(self) -> list[str]:
        """The package's own kernels, which it may rank above cuDNN's. They run through PyTorch's CUDA."""
        is_python = self.cudnn.engines.is_python_engine
        plans = enumerate(self.ops.plans)
        return [self.ops.get_plan_name_at_index(i) for i, plan in plans if is_python(plan.engine_id)]

    def _type(self, dtype: DType) -> Any:
        return getattr(self.cudnn.data_type, _DATA_TYPES[dtype.name])

    def _handle(self) -> Any:
        cuda, handles = cupy().cuda, _handles.of_device
        if (key := (self.cudnn, cuda.runtime.getDevice())) not in handles:
            handles[key] = self.cudnn.create_handle()
        self.cudnn.set_stream(handle=handles[key], stream=cuda.get_current_stream().ptr)
        return handles[key]

    def input(self, form: Form) -> Any:
        self.count += 1
        dtype, shape, strides = self._type(form.dtype), list(form.shape), list(form.strides)
        return self.ops.tensor(dim=shape, stride=strides, data_type=dtype, uid=self.count)

    def output(self, tensor: Any, form: Form) -> None:
        self.count += 1
        tensor.set_output(True).set_dim(list(form.shape)).set_stride(list(form.strides))
        tensor.set_data_type(self._type(form.dtype)).set_uid(self.count)

    def run(self, arrays: list[Array]) -> None:
        # Safe to drop at once: CuPy's pool hands freed memory only to later work on the same stream.
        workspace = cupy().empty(max(self.workspace, 1), np.uint8)
        addresses = {uid: x.data.ptr for uid, x in enumerate(arrays, 1)}
        with _reported():
            keep(self).ops.execute(addresses, workspace.data.ptr, handle=self._handle())
