"""The arithmetic of weight norm and spectral norm, for both of their spellings."""

from __future__ import annotations

from minigrad import _ops
from minigrad._base.arguments import as_axis
from minigrad._core.autocast import amp_class
from minigrad._core.modes import GradMode
from minigrad._core.tensor import Tensor
from minigrad.linalg import vector_norm
from minigrad.nn import init
from minigrad.nn._convolution.transposed import _ConvTranspose
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import Parameter, check_initialized


def parameter_of(caller: str, module: Module, name: str) -> Parameter:
    if not isinstance(found := vars(module).get(name), Parameter):
        names = [key for key, _ in module.named_parameters(recurse=False)]
        raise ValueError(f"{caller}: {type(module).__name__} has no parameter {name!r}, only {names}")
    check_initialized(caller, found)
    return found


def magnitude(v: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, -1 means the whole tensor, like None."""
    if dim is None or dim == -1:
        return vector_norm(v)
    kept = as_axis("weight_norm", "dim", dim, v.ndim)
    return vector_norm(v, axis=tuple(axis for axis in range(v.ndim) if axis != kept), keepdims=True)


def with_magnitude(g: Tensor, v: Tensor, dim: int | None) -> Tensor:
    return (v * (g / magnitude(v, dim))).astype(v.dtype, copy=False)


def output_axis(module: Module, dim: int | None) -> int:
    return int(isinstance(module, _ConvTranspose)) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return _ops.moveaxis(weight, dim, 0).reshape(weight.shape[dim], -1)


def unit(x: Tensor, eps: float) -> Tensor:
    return x / _ops.maximum(vector_norm(x), eps)


def random_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    """First guesses at the left and right singular vectors."""
    return [unit(init.normal_(_ops.zeros(n, matrix.dtype, device=matrix.device)), eps) for n in matrix.shape]


@amp_class("full")
def _product(matrix: Tensor, vector: Tensor) -> Tensor:
    return matrix @ vector


def power_iteration(matrix: Tensor, u: Tensor, v: Tensor, steps: int, eps: float) -> None:
    """Move `u` and then `v` towards the first left and right singular vectors, in place."""
    with GradMode(False):
        for _ in range(steps):
            u[...] = unit(_product(matrix, v), eps)
            v[...] = unit(_product(matrix.conj().T, u), eps)


def with_unit_gain(weight: Tensor, dim: int, u: Tensor, v: Tensor) -> Tensor:
    # Copies, since another call may move the vectors before this one's backward, as in a GAN.
    gain = (u.copy().conj() * _product(as_matrix(weight, dim), v.copy())).sum()
    return (weight / gain).astype(weight.dtype, copy=False)
