"""Gradients, and ops with a gradient of your own."""

from minigrad.torch._backward import backward, enable_grad, grad, inference_mode, no_grad, set_grad_enabled
from minigrad.torch._missing import module_getattr
from minigrad.torch.autograd._tools import (
    Variable,
    detect_anomaly,
    gradcheck,
    gradgradcheck,
    set_detect_anomaly,
)
from minigrad.torch.autograd.function import Function

__all__ = [
    "Function", "Variable", "backward", "detect_anomaly", "enable_grad", "grad", "gradcheck", "gradgradcheck",
    "inference_mode", "no_grad", "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip
__getattr__ = module_getattr(__name__)
