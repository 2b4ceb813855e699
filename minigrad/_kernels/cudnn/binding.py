"""cuDNN 9 through ctypes, in the manner of `cupy.cuda.cudnn`: addresses are integers, and failures raise."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from minigrad._kernels.cudnn import api


class Binding:
    """Has a method for each of `api.PROTOTYPES`, which returns what C writes to its output parameters."""

    def __init__(self, shared_library: Any) -> None:
        for name, (result, _) in api.PROTOTYPES.items():
            function = getattr(shared_library, api.symbol(name))
            function.restype, function.argtypes = result, list(api.parameters(name).values())
            if name in api.OTHER_RESULTS:
                setattr(self, name, function)
            elif name.endswith("Algorithm_v7"):
                setattr(self, name, functools.partial(self._ranking, function))
            else:
                outputs = {i: kind._type_ for i, kind in enumerate(function.argtypes) if api.is_output(kind)}
                setattr(self, name, functools.partial(self._call, function, outputs))

    def _call(self, function: Any, outputs: dict[int, Any], *inputs: Any) -> Any:
        arguments = list(inputs)
        for position, kind in outputs.items():
            arguments.insert(position, kind())
        if len(arguments) != len(function.argtypes):  # ctypes lets extra ones through
            raise TypeError(f"expected {len(function.argtypes) - len(outputs)} arguments, got {len(inputs)}")
        self._check(function(*arguments))
        if not outputs:
            return None
        results = tuple(arguments[position].value or 0 for position in outputs)
        return results[0] if len(results) == 1 else results

    def _ranking(self, function: Any, *inputs: Any) -> list[api.AlgoPerf]:
        count, results = ctypes.c_int(), (api.AlgoPerf * inputs[-1])()
        self._check(function(*inputs, count, results))
        return list(results[: count.value])

    def _check(self: Any, status: int) -> None:
        if status != api.STATUS_SUCCESS:
            detail = ctypes.create_string_buffer(256)
            self.getLastErrorString(detail, len(detail))
            message = self.getErrorString(status) + b" " + detail.value
            raise RuntimeError(message.decode(errors="replace").strip())
