"""The elementwise activations. The kernels are in activations.cu."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._kernels.cuda.elementwise import map_elements
from minigrad._kernels.cuda.launch import Kernel

_forward = Kernel("activations.cu", "activation")
_backward = Kernel("activations.cu", "activation_backward")
_KINDS = re.findall(r"\w+", _forward.code.partition("enum Kind {")[2].partition("}")[0])


def _bind(name: str, kind: str, *names: str) -> Callable[..., Array]:
    kernel = _backward if name.endswith("_backward") else _forward
    number, unused = _KINDS.index(kind), (0.0,) * (3 - len(names))

    def run(*arrays: Array, **options: float) -> Array:
        if not names:
            return map_elements(kernel, arrays[-1], arrays, number, *unused)
        with np.errstate(over="ignore"):  # an option beyond float32's range is infinite, as in the reference
            return map_elements(kernel, arrays[-1], arrays, number, *(options[n] for n in names), *unused)

    run.__name__ = name
    return run


def _passes(name: str, *options: str, kind: str = "") -> list[Callable[..., Array]]:
    return [_bind(name + suffix, kind or name.upper(), *options) for suffix in ("", "_backward")]


relu, relu_backward = _passes("relu")
leaky_relu, leaky_relu_backward = _passes("leaky_relu", "slope")
hardtanh, hardtanh_backward = _passes("hardtanh", "low", "high")
hardsigmoid, hardsigmoid_backward = _passes("hardsigmoid")
hardswish, hardswish_backward = _passes("hardswish")
threshold, threshold_backward = _passes("threshold", "threshold", "value")
sigmoid, sigmoid_backward = _passes("sigmoid")
gelu, gelu_backward = _passes("gelu")
gelu_tanh, gelu_tanh_backward = _passes("gelu_tanh")
silu, silu_backward = _passes("silu")
logsigmoid, logsigmoid_backward = _passes("logsigmoid")
softplus, softplus_backward = _passes("softplus", "beta", "threshold")
mish, mish_backward = _passes("mish")
elu, elu_backward = _passes("elu", "slope", "depth", "width")
celu, celu_backward = _passes("celu", "slope", "depth", "width", kind="ELU")
selu, selu_backward = _passes("selu", "slope", "depth", "width", kind="ELU")
softsign, softsign_backward = _passes("softsign")
tanhshrink, tanhshrink_backward = _passes("tanhshrink")
hardshrink = _bind("hardshrink", "HARDSHRINK", "lambd")
softshrink = _bind("softshrink", "SOFTSHRINK", "lambd")
shrink_backward = _bind("shrink_backward", "HARDSHRINK", "lambd")
tanh_backward = _bind("tanh_backward", "TANH")  # CuPy's own tanh is one kernel already
