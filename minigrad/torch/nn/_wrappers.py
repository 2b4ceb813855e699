"""The module that `torch.compile` returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigrad.torch.compiler import compiled_function
from minigrad.torch.nn.modules.module import Module


class OptimizedModule(Module):
    """Holds the original in `_orig_mod`, whose attributes it reads and writes as its own."""

    def __init__(self, module: Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self._modules["_orig_mod"] = module
        vars(self)["forward"] = call
        del vars(self)["training"]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_modules" not in vars(self):
            raise AttributeError(name)
        module = self._modules["_orig_mod"]
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_orig_mod" or name in vars(self) or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self._orig_mod}

    def __setstate__(self, state: dict[str, Any]) -> None:
        OptimizedModule.__init__(self, state["module"], compiled_function(state["module"]))
