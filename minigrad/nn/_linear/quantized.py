"""Linear layers and embeddings with int8 weights, and a scale for each row."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, TypeVar

from minigrad import _ops
from minigrad._base.casting import widen
from minigrad._base.dtypes import FLOATS, finfo
from minigrad._core.modes import no_grad
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad.nn._linear.embedding import Embedding
from minigrad.nn._linear.linear import Linear, scaled_linear
from minigrad.nn._linear.narrow import READ_ONLY, QuantizedWeight
from minigrad.nn._module.module import Module

Model = TypeVar("Model", bound=Module)
LARGEST_CODE = 127
BLOCK = 1 << 20  # elements that are converted together, which bounds the temporaries


class _Quantized(Module):
    weight_int8: Tensor
    weight_scale: Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f"{type(self).__name__}: make the float layer, and pass it to nn.utils.quantize")

    @property
    def weight(self) -> Any:
        return QuantizedWeight(self.weight_int8, self.weight_scale)

    @weight.setter
    def weight(self, value: Any) -> None:
        raise RuntimeError(READ_ONLY)

    def reset_parameters(self) -> None:
        raise RuntimeError(READ_ONLY)


class QuantizedLinear(_Quantized, Linear):
    """A `Linear` after `nn.utils.quantize`. Its weight is `weight_int8 * weight_scale[:, None]`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return scaled_linear(input, self.weight_int8, self.weight_scale, self.bias)


class QuantizedEmbedding(_Quantized, Embedding):
    """An `Embedding` after `nn.utils.quantize`. Its table is `weight_int8 * weight_scale[:, None]`."""


_KINDS: dict[type, type] = {Linear: QuantizedLinear, Embedding: QuantizedEmbedding}


def _blocks(weight: Tensor) -> list[slice]:
    rows = max(BLOCK // weight.shape[1], 1)
    return [slice(top, top + rows) for top in range(0, len(weight), rows)]


def _scale(name: str, weight: Tensor) -> Tensor:
    """In the weight's dtype, which the layer then keeps. It is rounded up, so that every code fits."""
    peaks = _ops.concatenate([abs(widen(weight[rows])).max(1) for rows in _blocks(weight)])
    if not _ops.isfinite(peaks).all():
        raise ValueError(
            f"quantize: weights must be finite, but {name} has NaN or infinity. Nothing changed."
        )
    limits = finfo(weight.dtype)
    above = peaks * ((1 + float(limits.eps)) / LARGEST_CODE) + float(limits.smallest_subnormal)
    scale: Tensor = _ops.where(peaks > 0, above, 0)
    return scale.astype(weight.dtype)


def _codes(weight: Tensor, scale: Tensor) -> Tensor:
    codes = _ops.empty(weight.shape, "int8", device=weight.device)
    divisors = widen(_ops.where(scale > 0, scale, _ops.ones_like(scale)))[:, None]
    # Beside the dtype's largest number, the nearest multiple of a scale may be infinite.
    largest = float(finfo(weight.dtype).max)
    most = _ops.floor(largest / _ops.maximum(divisors, largest / (LARGEST_CODE + 0.5)))
    for rows in _blocks(weight):
        nearest = _ops.rint(widen(weight[rows]) / divisors[rows])
        codes[rows] = _ops.clip(nearest, -most[rows], most[rows]).astype(codes.dtype)
    return codes


def _convertible(model: Module, skip: Collection[str]) -> list[list[tuple[str, Any]]]:
    """The layers to convert, with those that share a weight together."""
    skipped = {id(module) for name in skip for module in model.get_submodule(name).modules()}
    holders: dict[int, list[tuple[str, Any, Tensor]]] = {}
    for path, module in model.named_modules():
        for name, x in (*module._own_parameters(), *module._own_buffers()):
            fits = name == "weight" and type(module) in _KINDS and id(module) not in skipped
            fits = fits and x.dtype in FLOATS and x.ndim == 2 and x.size > 0
            fits = fits and getattr(module, "max_norm", None) is None  # which writes to the table
            holders.setdefault(id(x._storage), []).append(
                (f"{path}.{name}".lstrip("."), module if fits else None, x)
            )
    return [
        [(name, layer) for name, layer, _ in group]
        for group in holders.values()
        if all(layer is not None and x._array is group[0][2]._array for _, layer, x in group)
    ]


@no_grad
def quantize(model: Model, *, skip: Collection[str] = ()) -> Model:
    """Give each `Linear` and `Embedding` int8 weights with a scale for each row, in place. Returns `model`.

    Those weights are no longer parameters, but gradients still pass through them, and tied ones stay tied.
    These stay as they are: the submodules named in `skip`, subclasses of the two layers, embeddings with a
    `max_norm`, and a layer that shares its weight with anything that stays.
    """
    if not isinstance(model, Module):
        raise TypeError(f"quantize: expected a Module, got {describe(model)}")
    groups = _convertible(model, [skip] if isinstance(skip, str) else skip)
    if not groups and not any(isinstance(module, _Quantized) for module in model.modules()):
        raise ValueError(
            f"quantize: {type(model).__name__} has no nn.Linear or nn.Embedding to convert. Their subclasses "
            "stay as they are, and so does a layer that shares its weight with anything else."
        )
    scales = [_scale(group[0][0], group[0][1].weight) for group in groups]
    for group, scale in zip(groups, scales, strict=True):
        codes = _codes(group[0][1].weight, scale)
        for _, layer in group:
            del layer.weight
            layer.__class__ = _KINDS[type(layer)]  # it keeps its hooks, and its place in any container
            vars(layer).update(weight_int8=codes, weight_scale=scale)
            layer._buffer_names = {**layer._buffer_names, "weight_int8": True, "weight_scale": True}
    return model
