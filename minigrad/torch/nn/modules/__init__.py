"""The layers, also under the dotted paths at which PyTorch keeps them."""

import inspect

from minigrad.torch._missing import add_file, module_getattr
from minigrad.torch.nn import _containers, _helpers
from minigrad.torch.nn._calling import everywhere
from minigrad.torch.nn._layers import LAYERS, PRIVATE
from minigrad.torch.nn._lazy import LAZY_LAYERS, LazyModuleMixin
from minigrad.torch.nn._module import Module
from minigrad.torch.nn._state import _IncompatibleKeys

__getattr__ = module_getattr(__name__)

_CONTAINERS = ("ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential")
_HELPERS = dict(inspect.getmembers(_helpers, inspect.isfunction))
_GLOBAL_HOOKS = ("forward_pre_hook", "forward_hook", "full_backward_pre_hook", "full_backward_hook")
_FAMILIES = (
    "activation", "adaptive", "batchnorm", "channelshuffle", "container", "conv", "distance", "dropout",
    "flatten", "fold", "instancenorm", "linear", "loss", "normalization", "padding", "pixelshuffle",
    "pooling", "rnn", "sparse", "transformer", "upsampling",
)  # fmt: skip

PUBLIC = (
    LAYERS | LAZY_LAYERS | {"Module": Module} | {name: getattr(_containers, name) for name in _CONTAINERS}
)
globals().update(PUBLIC)

for _name in _FAMILIES:
    add_file(__name__, _name, PUBLIC | PRIVATE | _HELPERS)
add_file(__name__, "lazy", {"LazyModuleMixin": LazyModuleMixin})
add_file(__name__, "utils", _HELPERS)
add_file(
    __name__,
    "module",
    {"Module": Module, "_IncompatibleKeys": _IncompatibleKeys}
    | {f"register_module_{name}": getattr(everywhere, f"register_{name}") for name in _GLOBAL_HOOKS},
)
