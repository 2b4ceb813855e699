"""PyTorch's optimizers and schedules."""

import sys
from types import ModuleType

from minigrad import optim as _native
from minigrad.torch._missing import add_file, module_getattr
from minigrad.torch.optim import lr_scheduler as lr_scheduler
from minigrad.torch.optim._derived import derive
from minigrad.torch.optim.optimizer import Optimizer

__all__ = ["Optimizer"]
__getattr__ = module_getattr(__name__)

for _name in _native.__all__:
    if _name[0].isupper() and _name not in ("Optimizer", "LAMB"):
        _base = [globals()["Adam"]] if _name == "AdamW" else []
        globals()[_name] = derive(getattr(_native, _name), *_base)
        __all__ += [_name]
        add_file(__name__, _name.lower(), {_name: globals()[_name]})
