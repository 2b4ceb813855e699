"""The layers of einops, as `mg.nn` modules. Its functions take an `mg.Tensor` as they are."""

from __future__ import annotations

from typing import Any

from einops.layers import RearrangeMixin, ReduceMixin
from einops.layers._einmix import _EinmixMixin

from minigrad import _ops, nn, random
from minigrad._core.tensor import Tensor

__all__ = ["EinMix", "Rearrange", "Reduce"]


class Rearrange(RearrangeMixin, nn.Module):  # type: ignore[misc]
    """`einops.rearrange` as a layer."""

    def forward(self, input: Tensor) -> Any:
        return self._apply_recipe(input)


class Reduce(ReduceMixin, nn.Module):  # type: ignore[misc]
    """`einops.reduce` as a layer."""

    def forward(self, input: Tensor) -> Any:
        return self._apply_recipe(input)


def _uniform(shape: Any, bound: float) -> nn.Parameter | None:
    return None if shape is None else nn.Parameter(random.uniform(-bound, bound, shape, dtype="float32"))


class EinMix(_EinmixMixin, nn.Module):  # type: ignore[misc]
    """A linear layer over the axes that a pattern names."""

    def _create_parameters(
        self, weight_shape: Any, weight_bound: Any, bias_shape: Any, bias_bound: Any
    ) -> None:
        self.weight, self.bias = _uniform(weight_shape, weight_bound), _uniform(bias_shape, bias_bound)

    def _create_rearrange_layers(self, before: Any, before_sizes: Any, after: Any, after_sizes: Any) -> None:
        self.pre_rearrange = nn.Identity() if before is None else Rearrange(before, **before_sizes)
        self.post_rearrange = nn.Identity() if after is None else Rearrange(after, **after_sizes)

    def forward(self, input: Tensor) -> Any:
        mixed = _ops.einsum(self.einsum_pattern, self.pre_rearrange(input), self.weight)
        return self.post_rearrange(mixed if self.bias is None else mixed + self.bias)
