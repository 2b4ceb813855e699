"""The layers and losses as functions: the native ones, lifted, and the spellings that only PyTorch has."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from minigrad.nn import functional as _native
from minigrad.torch._functions.table import MEMBERS
from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import Tensor as Tensor
from minigrad.torch._wrapping import lift
from minigrad.torch.nn._derived import TWINS, with_natives
from minigrad.torch.nn._losses import LOSSES, with_legacy_arguments

__getattr__ = module_getattr(__name__)

_NOT_PYTORCHS = {
    "cdist", "col2im", "correlation", "gru", "gru_cell", "im2col", "l2_normalization",
    "linear_regression_output", "logistic_regression_output", "lstm", "lstm_cell", "mae_regression_output",
    "probability_cross_entropy", "rnn", "rnn_cell", "sliding_window_attention", "softmax_output",
    "spatial_transformer", "svm_output",
}  # fmt: skip


def _along_dim(name: str) -> Callable[..., Any]:
    def function(input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Any:
        dim = int(input.ndim not in (0, 1, 3)) if dim is None else dim
        return (
            (-input).softmax(dim, dtype=dtype)
            if name == "softmin"
            else getattr(input, name)(dim, dtype=dtype)
        )

    return function


def _upsample(mode: str, align_corners: bool | None) -> Callable[..., Any]:
    return lift(
        lambda input, size=None, scale_factor=None: _native.interpolate(
            input, size, scale_factor, mode, align_corners
        ),
        f"upsample_{mode}",
    )


def _with_indices(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*args, **kwargs | {"return_indices": True})


def _functions() -> dict[str, Any]:
    natives = {name: getattr(_native, name) for name in _native.__all__ if name not in _NOT_PYTORCHS}
    found = {name: lift(with_legacy_arguments(LOSSES.get(name, f)), name) for name, f in natives.items()}
    found |= {name: with_natives(f) for name, f in natives.items() if name.endswith("with_distance_loss")}
    found["gumbel_softmax"] = lift(
        lambda logits, tau=1, hard=False, eps=None, dim=-1: _native.gumbel_softmax(
            logits, tau, hard, dim=dim
        ),
        "gumbel_softmax",
    )
    found |= {name: _along_dim(name) for name in ("softmax", "log_softmax", "softmin")}
    found |= {name: MEMBERS["torch"][name] for name in ("sigmoid", "tanh")}
    for name in ("relu", "elu", "selu", "celu", "leaky_relu", "hardtanh", "rrelu", "threshold"):
        found[f"{name}_"] = lift(functools.partial(natives[name], inplace=True), f"{name}_")
    found |= {f"{name}_with_indices": _with_indices(found[name]) for name in natives if "max_pool" in name}
    found["upsample"] = lift(_native.interpolate, "upsample")
    found["upsample_nearest"], found["upsample_bilinear"] = (
        _upsample("nearest", None),
        _upsample("bilinear", True),
    )
    for name, function in found.items():
        if function is not MEMBERS["torch"].get(name):  # so that a module that holds one can be pickled
            function.__module__, function.__name__, function.__qualname__ = __name__, name, name
    TWINS.update({function: found[name] for name, function in natives.items()})
    return found


_found = _functions()
globals().update(_found)
__all__ = list(_found)
