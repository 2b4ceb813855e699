"""cuDNN 9 through ctypes, in the manner of `cupy.cuda.cudnn`."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from minigrad._kernels import nvidia
from minigrad._kernels.cudnn import api


class Binding(nvidia.Binding):
    def __init__(self, shared_library: Any) -> None:
        super().__init__(shared_library, api)

    def _method(self, name: str, function: Any) -> Any:
        ranks = name.endswith("Algorithm_v7")
        return functools.partial(self._ranking, function) if ranks else super()._method(name, function)

    def _ranking(self, function: Any, *inputs: Any) -> list[api.AlgoPerf]:
        count, results = ctypes.c_int(), (api.AlgoPerf * inputs[-1])()
        self._check(function(*inputs, count, results))
        return list(results[: count.value])

    def _describe(self: Any, status: int) -> bytes:
        detail = ctypes.create_string_buffer(256)
        self.getLastErrorString(detail, len(detail))
        return b" ".join([self.getErrorString(status), detail.value])
