"""Weight averaging. The native averaging functions suit either kind of tensor."""

from minigrad.optim import swa_utils as _native
from minigrad.torch._missing import module_getattr
from minigrad.torch.nn._derived import derive, with_natives

__all__ = list(_native.__all__)
__getattr__ = module_getattr(__name__)

globals().update({name: getattr(_native, name) for name in __all__})
AveragedModel, update_bn = derive(_native.AveragedModel), with_natives(_native.update_bn)
AveragedModel.__module__ = __name__
