"""The native schedules, which touch only the options in `param_groups`."""

from minigrad.optim import lr_scheduler as _native
from minigrad.torch._missing import module_getattr

__all__ = list(_native.__all__)
__getattr__ = module_getattr(__name__)

globals().update({name: getattr(_native, name) for name in __all__})
_LRScheduler = _native.LRScheduler
