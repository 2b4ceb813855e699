"""Mixed precision."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import minigrad as mg
from minigrad._base.dtypes import HALVES
from minigrad._base.trees import map_tree
from minigrad.torch._dtypes import as_torch_dtype, dtype
from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import Tensor
from minigrad.torch._wrapping import quietly, unwrap, unwrap_tree, wrap_tree

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]
__getattr__ = module_getattr(__name__)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return mg.amp.is_autocast_enabled(device_type)


def get_autocast_dtype(device_type: str) -> dtype:
    return as_torch_dtype(mg.amp.get_autocast_dtype(device_type))


class autocast(mg.amp.autocast):
    """Run products and convolutions in 16 bits, in a `with` block or a decorated function."""

    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        low = unwrap(dtype)
        super().__init__(device_type, low, enabled and (low is None or low in HALVES), cache_enabled)


@dataclasses.dataclass(frozen=True)
class _NativeOptimizer:
    """An optimizer of our tensors, as the native scaler reads one."""

    optimizer: Any

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [{"params": unwrap(list(group["params"]))} for group in self.optimizer.param_groups]

    def step(self, *args: Any, **kwargs: Any) -> Any:
        return self.optimizer.step(*args, **kwargs)


def _as_native(optimizer: Any) -> Any:
    return optimizer if isinstance(optimizer, _NativeOptimizer) else _NativeOptimizer(optimizer)


class GradScaler(mg.amp.GradScaler):
    """Scales the loss so that float16 gradients do not underflow, and skips steps that overflow."""

    def __init__(
        self,
        device: Any = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and not mg.cuda.is_available():
            warnings.warn("GradScaler is enabled for CUDA, which is not available. Disabling.", stacklevel=2)
            enabled = False
        super().__init__(str(device), init_scale, growth_factor, backoff_factor, growth_interval, enabled)

    def scale(self, outputs: Any) -> Any:
        if not self.is_enabled() or isinstance(outputs, mg.Tensor):
            return super().scale(outputs)
        return wrap_tree(quietly(super().scale, unwrap_tree(outputs)))

    def unscale_(self, optimizer: Any) -> None:
        super().unscale_(_as_native(optimizer))

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return super().step(_as_native(optimizer), *args, **kwargs)

    def update(self, new_scale: Any = None) -> None:
        super().update(unwrap(new_scale))


def custom_fwd(fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: Any = None) -> Any:
    """Decorate a Function's `forward`. With `cast_inputs`, it runs in that dtype in place of autocast."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(x: Any) -> Any:
        eligible = isinstance(x, Tensor) and x.device.type == device_type and x.is_floating_point()
        return x.to(cast_inputs) if eligible and x.element_size() < 8 else x

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        enabled = is_autocast_enabled(device_type)
        ctx._autocast = autocast(
            device_type, get_autocast_dtype(device_type), enabled and cast_inputs is None
        )
        if enabled and cast_inputs is not None:
            args, kwargs = map_tree(cast, (args, kwargs))
        with ctx._autocast:
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorate a Function's `backward`, to run it under the autocast that `custom_fwd` ran under."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *grads)

    return backward
