"""Weight norm and spectral norm as parametrizations."""

from __future__ import annotations

import functools
from typing import Any

from minigrad.nn.utils import _norms
from minigrad.nn.utils import parametrizations as _native
from minigrad.torch._missing import module_getattr
from minigrad.torch.nn._derived import derive, view_of
from minigrad.torch.nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]
__getattr__ = module_getattr(__name__)

_WeightNorm, _SpectralNorm = derive(_native._WeightNorm), derive(_native._SpectralNorm)
_WeightNorm.__module__ = _SpectralNorm.__module__ = __name__


def weight_norm(module: Any, name: str = "weight", dim: int | None = 0) -> Any:
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(functools.partial(_rename_old_keys, name))
    return module


def _rename_old_keys(name: str, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
    """Files that were saved with `nn.utils.weight_norm` load too."""
    for number, old in enumerate((f"{prefix}{name}_g", f"{prefix}{name}_v")):
        if old in state_dict:
            state_dict[f"{prefix}parametrizations.{name}.original{number}"] = state_dict.pop(old)


def spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    step = _SpectralNorm(
        getattr(module, name), n_power_iterations, _norms.output_axis(view_of(module), dim), eps
    )
    return register_parametrization(module, name, step)
