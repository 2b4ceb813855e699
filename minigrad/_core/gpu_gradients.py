"""What a backward pass does differently on a GPU, where layouts are easily lost and every launch counts."""

from __future__ import annotations

from typing import Any

from minigrad._base.casting import copy_all
from minigrad._base.channels_last import (
    channels_last_rank,
    empty_images,
    is_channels_last,
    operand_to_last,
    result_to_second,
)
from minigrad._base.devices import Device, cupy, device_of, is_gpu_array
from minigrad._base.dtypes import FLOATS, Array, DType
from minigrad._core.accumulate import Sum
from minigrad._core.tape import Leaf, Node, Rule, Saved


def run_elementwise_rule(rule: Rule, g: Array, saved: Saved) -> Any:
    """`rule(g, saved)`, in the order of channels-last memory if that is what it reads."""
    rank = channels_last_rank((g, *saved.values()))
    if not rank or any(name == "axis" or str(name).endswith("_shape") for name in saved):
        return rule(g, saved)
    moved = {name: operand_to_last(value, rank) for name, value in saved.items()}
    return result_to_second(rule(operand_to_last(g, rank), moved))


def _wants_channels_last(leaf: Leaf) -> bool:
    array = getattr(leaf.tensor(), "_array", None)
    return is_gpu_array(array) and is_channels_last(array)


def needs_copy(node: Node, total: Any) -> bool:
    """Whether this is a leaf's gradient that lacks the leaf's dtype or layout, or memory of its own."""
    if type(node) is not Leaf or node.dtype not in FLOATS:
        return False
    if type(total) is not Sum or not is_gpu_array(g := total.total):
        return False
    if total.second is not None or total.slices is not None:  # these are about to make a new total
        return False
    if not total.owned or g.dtype != node.dtype:
        return True
    return g.ndim > 2 and is_channels_last(g) != _wants_channels_last(node)


def copy_leaf_gradients(totals: list[Sum], device: Device) -> None:
    """Give each gradient that `needs_copy` its final form, with one launch for each pair of dtypes."""
    groups: dict[tuple[DType, DType], list[Sum]] = {}
    for total in totals:
        if device_of(total.total) is device:
            groups.setdefault((total.node.dtype, total.total.dtype), []).append(total)
    for (dtype, _), group in groups.items():
        copies = [empty_images(cupy(), t.node.shape, dtype, _wants_channels_last(t.node)) for t in group]  # type: ignore[arg-type]
        copy_all(copies, [total.total for total in group])
        for total, copy in zip(group, copies, strict=True):
            total.total, total.owned = copy, True
