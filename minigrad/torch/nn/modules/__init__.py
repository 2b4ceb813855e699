"""The layers, also under the dotted paths at which PyTorch keeps them."""

import sys
from types import ModuleType

from minigrad.torch._missing import module_getattr
from minigrad.torch.nn._layers import LAYERS, PRIVATE
from minigrad.torch.nn.modules import container
from minigrad.torch.nn.modules.lazy import LAZY_LAYERS
from minigrad.torch.nn.modules.module import Module

__getattr__ = module_getattr(__name__)

PUBLIC = LAYERS | LAZY_LAYERS | {name: getattr(container, name) for name in container.__all__}
PUBLIC["Module"] = Module
globals().update(PUBLIC | PRIVATE)

for _name in (
    "activation", "adaptive", "batchnorm", "channelshuffle", "conv", "distance", "dropout", "flatten", "fold",
    "instancenorm", "linear", "loss", "normalization", "padding", "pixelshuffle", "pooling", "rnn", "sparse",
    "transformer", "upsampling",
):  # fmt: skip
    _path = f"{__name__}.{_name}"
    globals()[_name] = sys.modules[_path] = ModuleType(_path)
    vars(sys.modules[_path]).update(PUBLIC | PRIVATE, __getattr__=module_getattr(_path))
