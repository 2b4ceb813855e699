"""Weight norm and spectral norm as parametrizations. `parametrize.remove_parametrizations` undoes them."""

from __future__ import annotations

from typing import TypeVar

from minigrad._base.arguments import as_axis, as_count
from minigrad._core.tensor import Tensor
from minigrad.nn._module.module import Module
from minigrad.nn.utils import _norms
from minigrad.nn.utils.parametrize import is_parametrized, register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

_Layer = TypeVar("_Layer", bound=Module)


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _norms.with_magnitude(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _norms.magnitude(weight, self.dim), weight


class _SpectralNorm(Module):
    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor, steps: int, dim: int, eps: float) -> None:
        self.n_power_iterations = as_count("spectral_norm", "n_power_iterations", steps, 1)
        self.dim, self.eps = as_axis("spectral_norm", "dim", dim, weight.ndim), eps
        if weight.ndim > 1:
            matrix = _norms.as_matrix(weight.detach(), self.dim)
            for name, vector in zip(("_u", "_v"), _norms.random_vectors(matrix, eps), strict=True):
                self.register_buffer(name, vector)
            _norms.power_iteration(matrix, self._u, self._v, 15, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return _norms.unit(weight, self.eps)
        if self.training:
            matrix = _norms.as_matrix(weight.detach(), self.dim)
            _norms.power_iteration(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return _norms.with_unit_gain(weight, self.dim, self._u, self._v)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def weight_norm(module: _Layer, name: str = "weight", dim: int | None = 0) -> _Layer:
    """Learn a weight as its norms `original0`, of the slices along `dim`, and its direction `original1`."""
    return register_parametrization(module, name, _WeightNorm(dim), unsafe=True)


def spectral_norm(
    module: _Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Layer:
    """Divide a weight by its largest singular value, which is refined whenever it is read in training."""
    weight = (
        getattr(module, name)
        if is_parametrized(module, name)
        else _norms.parameter_of("spectral_norm", module, name)
    )
    step = _SpectralNorm(weight, n_power_iterations, _norms.output_axis(module, dim), eps)
    return register_parametrization(module, name, step)
