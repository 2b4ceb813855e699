"""The elementwise activations as layers."""

from __future__ import annotations

from minigrad._base.arguments import as_count
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._activation import piecewise, smooth
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import new_parameter
from minigrad.nn.init import constant_


class _MaybeInPlace(Module):
    _shown = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class Sigmoid(Module):
    """`sigmoid` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.sigmoid(input)


class Tanh(Module):
    """`tanh` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.tanh(input)


class LogSigmoid(Module):
    """`logsigmoid` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.logsigmoid(input)


class Softsign(Module):
    """`softsign` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.softsign(input)


class Tanhshrink(Module):
    """`tanhshrink` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.tanhshrink(input)


class SiLU(_MaybeInPlace):
    """`silu` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.silu(input, self.inplace)


class Mish(_MaybeInPlace):
    """`mish` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.mish(input, self.inplace)


class SELU(_MaybeInPlace):
    """`selu` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.selu(input, self.inplace)


class ELU(Module):
    """`elu` as a layer."""

    _shown = ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.elu(input, self.alpha, self.inplace)


class CELU(Module):
    """`celu` as a layer."""

    _shown = ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.celu(input, self.alpha, self.inplace)


class GELU(Module):
    """`gelu` as a layer."""

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.gelu(input, self.approximate)


class Softplus(Module):
    """`softplus` as a layer."""

    _shown = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.softplus(input, self.beta, self.threshold)


class GLU(Module):
    """`glu` as a layer."""

    _shown = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: ArrayLike) -> Tensor:
        return smooth.glu(input, self.dim)


class ReLU6(_MaybeInPlace):
    """`relu6` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return piecewise.relu6(input, self.inplace)


class Hardsigmoid(_MaybeInPlace):
    """`hardsigmoid` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return piecewise.hardsigmoid(input, self.inplace)


class Hardswish(_MaybeInPlace):
    """`hardswish` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return piecewise.hardswish(input, self.inplace)


class Hardtanh(Module):
    """`hardtanh` as a layer."""

    _shown = ("min_val", "max_val", "inplace")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, input: ArrayLike) -> Tensor:
        return piecewise.hardtanh(input, self.min_val, self.max_val, self.inplace)


class Hardshrink(Module):
    """`hardshrink` as a layer."""

    _shown = ("lambd",)

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def forward(self, input: ArrayLike) -> Tensor:
        return piecewise.hardshrink(input, self.lambd)


class Softshrink(Module):
    """`softshrink` as a layer."""

    _shown = ("lambd",)

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def forward(self, input: ArrayLike) -> Tensor:
        return piecewise.softshrink(input, self.lambd)


class Threshold(Module):
    """`threshold` as a layer."""

    _shown = ("threshold", "value", "inplace")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        self.threshold, self.value, self.inplace = threshold, value, inplace

    def forward(self, input: ArrayLike) -> Tensor:
        return piecewise.threshold(input, self.threshold, self.value, self.inplace)


class LeakyReLU(Module):
    """`leaky_relu` as a layer."""

    _shown = ("negative_slope", "inplace")

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: ArrayLike) -> Tensor:
        return piecewise.leaky_relu(input, self.negative_slope, self.inplace)


class RReLU(Module):
    """`rrelu` as a layer."""

    _shown = ("lower", "upper", "inplace")

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        self.lower, self.upper, self.inplace = lower, upper, inplace

    def forward(self, input: ArrayLike) -> Tensor:
        return piecewise.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class PReLU(Module):
    """`prelu` with learned slopes, which start at `init`."""

    _shown = ("num_parameters",)

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: DeviceLike = None, dtype: DTypeLike = None
    ) -> None:
        self.num_parameters, self.init = as_count("PReLU", "num_parameters", num_parameters), init
        self.weight = new_parameter((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: ArrayLike) -> Tensor:
        return piecewise.prelu(input, self.weight)
