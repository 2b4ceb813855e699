"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from minigrad import _ops
from minigrad._core.modes import GradMode
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and joined. Gradients flow back to them."""
    return _ops.concatenate([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: ArrayLike, parameters: Iterable[Tensor]) -> None:
    """Copy the parts of `vec` into the parameters, which keep their dtype and device."""
    vector, listed = as_tensor(vec, "vector_to_parameters"), list(parameters)
    if vector.shape != (total := sum(parameter.size for parameter in listed),):
        raise ValueError(f"vector_to_parameters: expected a vector of shape ({total},), got {vector.shape}")
    start = 0
    with GradMode(False):
        for parameter in listed:
            parameter[...] = vector[start : start + parameter.size].reshape(parameter.shape).to(parameter)
            start += parameter.size
