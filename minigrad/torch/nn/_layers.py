"""Every native layer that PyTorch has too, on the base classes that PyTorch's programs know."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import minigrad as mg
from minigrad.nn._convolution.convolution import _Conv, _convolve
from minigrad.nn._convolution.transposed import _ConvTranspose
from minigrad.nn._dropout import _Dropout
from minigrad.nn._loss import base as losses
from minigrad.nn._normalization import batch_norm as norms
from minigrad.nn._pooling import adaptive, pooling
from minigrad.nn._recurrent import modules as recurrent
from minigrad.torch import distributed
from minigrad.torch._functions.table import MEMBERS
from minigrad.torch._missing import unsupported
from minigrad.torch._tensor import Tensor
from minigrad.torch._wrapping import lift
from minigrad.torch.nn import functional as F
from minigrad.torch.nn._derived import derive
from minigrad.torch.nn._helpers import _reverse_repeat_tuple
from minigrad.torch.nn._losses import legacy_reduction, with_legacy_arguments
from minigrad.torch.nn._module import Module

_NOT_DERIVED = {
    "AffineGrid", "Col2Im", "Correlation", "GridSample", "Identity", "Im2Col", "L2Normalization",
    "LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput", "Module", "ModuleDict",
    "ModuleList", "ParameterDict", "ParameterList", "ProbabilityCrossEntropyLoss", "SVMOutput", "Sequential",
    "SlidingWindowAttention", "SoftmaxOutput", "SpatialTransformer", "Upsample",
}  # fmt: skip
_convolved = lift(_convolve)


class Identity(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class _ConvNd(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise unsupported(type(self).__name__, "building on _ConvNd", "build on Conv2d or its like")


class _ConvTransposeNd(_ConvNd):
    pass


class _Convolution(_ConvNd):
    @property
    def _reversed_padding_repeated_twice(self) -> tuple[int, ...]:
        if not isinstance(self.padding, str):
            return _reverse_repeat_tuple(self.padding, 2)
        totals = [
            d * (k - 1) * (self.padding == "same")
            for d, k in zip(self.dilation, self.kernel_size, strict=True)
        ]
        return tuple(width for total in reversed(totals) for width in (total // 2, total - total // 2))

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        window = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return _convolved(self._native_class._rank, input, weight, bias, *window)

    def forward(self, input: Tensor) -> Any:
        return self._conv_forward(input, self.weight, self.bias)


class _NormBase(Module):
    _version = 2

    def _check_input_dim(self, input: Tensor) -> None:
        ranks = sorted(map(len, getattr(self._native_class, "_layouts", ())))
        if input.ndim not in (ranks or range(2, 65)):
            raise ValueError(
                f"expected {' or '.join(f'{n}D' for n in ranks or [2])} input (got {input.ndim}D input)"
            )

    def _load_from_state_dict(self, state_dict: Any, prefix: str, local_metadata: Any, *rest: Any) -> None:
        if local_metadata.get("version", 1) < 2 and self.track_running_stats:  # older files lack the count
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)


class _AnyRankNorm(norms._BatchNorm):
    """The native batch norm, leaving the check of its input to `_check_input_dim`."""

    def _checked(self, input: Any) -> Any:
        return input


class _BatchNorm(derive(_AnyRankNorm, _NormBase)):  # type: ignore[misc]
    def forward(self, input: Tensor) -> Any:
        self._check_input_dim(input)
        return super().forward(input)


class _InstanceNorm(_NormBase):
    pass


class SyncBatchNorm(_BatchNorm):
    """Batch norm for any number of axes. It trains only where there is one process."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, *args, **kwargs)

    def forward(self, input: Tensor) -> Any:
        if self.training and distributed.is_initialized() and distributed.get_world_size() > 1:
            raise unsupported("SyncBatchNorm", "statistics across processes", "use BatchNorm or GroupNorm")
        return super().forward(input)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        if isinstance(module, _BatchNorm):
            module, old = object.__new__(cls), module
            vars(module).update(vars(old))
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child))
        return module


class RNNBase(Module):
    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in names] for names in self._weight_names]

    @property
    def _all_weights(self) -> Any:
        return self._weight_names

    @property
    def _flat_weights_names(self) -> list[str]:
        return [name for names in self._weight_names for name in names]


class RNNCellBase(Module):
    def __getattr__(self, name: str) -> Any:
        return None if name in ("bias_ih", "bias_hh") and not self.bias else super().__getattr__(name)


class _Upsampling(derive(mg.nn.Upsample)):  # type: ignore[misc]
    _mode: tuple[str, bool | None]

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, *self._mode)


class UpsamplingNearest2d(_Upsampling):
    _mode = "nearest", None


class UpsamplingBilinear2d(_Upsampling):
    _mode = "bilinear", True


class _Loss(Module):
    def __init__(self, size_average: Any = None, reduce: Any = None, reduction: str = "mean") -> None:
        super().__init__()
        old = size_average, reduce
        self.reduction = reduction if old == (None, None) else legacy_reduction(*old)


class _WeightedLoss(_Loss):
    def __init__(self, weight: Tensor | None = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_buffer("weight", weight)


def _loss_forward(name: str, *options: str) -> Callable[..., Any]:
    def forward(self: Module, input: Tensor, target: Tensor) -> Any:
        return getattr(F, name)(input, target, **{key: getattr(self, key) for key in ("reduction", *options)})

    return forward


def _causal_mask(sz: int, device: Any = None, dtype: Any = None) -> Any:
    return MEMBERS["torch"]["full"]((sz, sz), -math.inf, dtype=dtype, device=device).triu(1)


def _family(name: str) -> type[Module]:
    return type(name, (Module,), {"__module__": "minigrad.torch.nn.modules"})


# The first that fits is a layer's base.
_BASES: dict[type, type[Module]] = {
    _Conv: _Convolution,
    _ConvTranspose: _ConvTransposeNd,
    norms._BatchNorm: _BatchNorm,
    norms._InstanceNorm: _InstanceNorm,
    recurrent._Layers: RNNBase,
    recurrent._Cell: RNNCellBase,
    losses.WeightedLoss: _WeightedLoss,
    losses.Loss: _Loss,
    _Dropout: _family("_DropoutNd"),
    pooling._MaxPool: _family("_MaxPoolNd"),
    pooling._AvgPool: _family("_AvgPoolNd"),
    adaptive._AdaptiveMaxPool: _family("_AdaptiveMaxPoolNd"),
    adaptive._AdaptiveAvgPool: _family("_AdaptiveAvgPoolNd"),
    mg.nn.Module: Module,
}
# These go through our functions, where those differ from the native ones.
_FORWARDS = {
    "MSELoss": _loss_forward("mse_loss"),
    "L1Loss": _loss_forward("l1_loss"),
    "SmoothL1Loss": _loss_forward("smooth_l1_loss", "beta"),
    "HuberLoss": _loss_forward("huber_loss", "delta"),
    "KLDivLoss": _loss_forward("kl_div", "log_target"),
    "NLLLoss": _loss_forward("nll_loss", "weight", "ignore_index"),
    "CrossEntropyLoss": _loss_forward("cross_entropy", "weight", "ignore_index", "label_smoothing"),
    "Softmax": lambda self, input: F.softmax(input, self.dim),
    "Softmin": lambda self, input: F.softmin(input, self.dim),
    "LogSoftmax": lambda self, input: F.log_softmax(input, self.dim),
    "Sigmoid": lambda self, input: input.sigmoid(),
    "Tanh": lambda self, input: input.tanh(),
}


def _layer(native: type) -> Any:
    kind = derive(native, next(base for family, base in _BASES.items() if issubclass(native, family)))
    kind.__init__ = with_legacy_arguments(kind.__init__)
    if native.__name__ in _FORWARDS:
        kind.forward = _FORWARDS[native.__name__]
    return kind


LAYERS: dict[str, Any] = {
    name: _layer(native)
    for name, native in inspect.getmembers(mg.nn, inspect.isclass)
    if issubclass(native, mg.nn.Module) and name not in _NOT_DERIVED and not name.startswith("Lazy")
}
LAYERS |= {
    kind.__name__: kind
    for kind in (
        Identity,
        SyncBatchNorm,
        RNNBase,
        RNNCellBase,
        UpsamplingNearest2d,
        UpsamplingBilinear2d,
        _Upsampling.__bases__[0],
    )
}
# What programs import from the files of `nn.modules`.
PRIVATE: dict[str, Any] = {kind.__name__: kind for kind in (*_BASES.values(), _ConvNd, _NormBase)}
LAYERS["Transformer"].generate_square_subsequent_mask = staticmethod(_causal_mask)
PRIVATE["NonDynamicallyQuantizableLinear"] = LAYERS["Linear"]
