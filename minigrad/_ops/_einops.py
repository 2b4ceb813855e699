"""Letting einops take our tensors. A backend subclasses one of its own, so ours wait for its import."""

from __future__ import annotations

import sys
from importlib.machinery import PathFinder
from typing import Any

from minigrad import _ops
from minigrad._base.dtypes import DIFFERENTIABLE
from minigrad._core.tensor import Tensor

_HOME = "einops._backends"
_backends: list[type] = []  # a class refers to its subclasses only weakly


def _register(home: Any) -> None:
    class Native(home.AbstractBackend):  # type: ignore[misc]
        framework_name = "minigrad"
        stack_on_zeroth_dimension, add_axis = staticmethod(_ops.stack), staticmethod(_ops.expand_dims)
        tile, concat, einsum = map(staticmethod, (_ops.tile, _ops.concatenate, _ops.einsum))  # type: ignore[var-annotated,arg-type]
        from_numpy, to_numpy, arange = map(staticmethod, (_ops.tensor, Tensor.numpy, _ops.arange))  # type: ignore[var-annotated,arg-type]

        def is_appropriate_type(self, x: Any) -> bool:
            return isinstance(x, Tensor)

        def is_float_type(self, x: Tensor) -> bool:
            return x.dtype in DIFFERENTIABLE

    class Wrapped(home.TorchBackend):  # type: ignore[misc]
        framework_name = "minigrad.torch"

        def __init__(self) -> None:
            self.torch = sys.modules["minigrad.torch"]

    _backends.extend((Native, Wrapped))


class _OnImport:
    """An import hook that leaves every module but one to the other finders."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name != _HOME or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        run = loader.exec_module

        def run_and_register(module: Any) -> None:
            run(module)
            if module.__name__ == _HOME:  # an archive has one loader for all its modules
                _register(module)

        loader.exec_module = run_and_register
        return spec


if _HOME in sys.modules:
    _register(sys.modules[_HOME])
else:
    sys.meta_path.insert(0, _OnImport)
