"""PyTorch's `nn`: its `Module`, and the native layers on top of it."""

from typing import Any

from minigrad.torch._missing import module_getattr
from minigrad.torch.nn import functional as functional
from minigrad.torch.nn import init as init
from minigrad.torch.nn import modules as modules
from minigrad.torch.nn import utils as utils
from minigrad.torch.nn.parallel import DataParallel
from minigrad.torch.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

__all__ = ["Buffer", "DataParallel", "Parameter", "UninitializedBuffer", "UninitializedParameter"]
__all__ += modules.PUBLIC
__getattr__: Any = module_getattr(__name__)
globals().update(modules.PUBLIC)
