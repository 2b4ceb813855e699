"""`torch.amp` for the GPU, as older programs spell it."""

from __future__ import annotations

import functools
from typing import Any

from minigrad.torch import amp
from minigrad.torch._missing import module_getattr

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]
__getattr__ = module_getattr(__name__)

custom_fwd = functools.partial(amp.custom_fwd, device_type="cuda")
custom_bwd = functools.partial(amp.custom_bwd, device_type="cuda")


class autocast(amp.autocast):
    def __init__(self, enabled: bool = True, dtype: Any = "float16", cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)
