"""The older name of `hub.load_state_dict_from_url`."""

from minigrad.torch._missing import module_getattr
from minigrad.torch.hub import load_state_dict_from_url as load_url

__all__ = ["load_url"]
__getattr__ = module_getattr(__name__)
