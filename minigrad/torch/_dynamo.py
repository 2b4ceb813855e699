"""`torch.compiler`, under the private name that programs still use. Its settings are hints."""

import types

from minigrad.torch._missing import module_getattr
from minigrad.torch.compiler import allow_in_graph, disable, is_compiling

__all__ = ["allow_in_graph", "config", "disable", "is_compiling"]
__getattr__ = module_getattr(__name__)

config = types.SimpleNamespace()
