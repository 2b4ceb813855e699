"""`torch._foreach_add_` and its family, which hand-written optimizers and weight averages use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigrad.torch._functions.table import MEMBERS

_NAMES = (
    "abs", "add", "addcdiv", "addcmul", "clamp_max", "clamp_min", "copy", "div", "exp", "lerp", "log",
    "maximum", "minimum", "mul", "neg", "norm", "pow", "reciprocal", "rsqrt", "sign", "sqrt", "sub", "zero",
)  # fmt: skip


def _for_each(name: str) -> Callable[..., Any]:
    method = MEMBERS["Tensor"][name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")]

    def call(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        columns = [each if isinstance(each, list | tuple) else [each] * len(tensors) for each in args]
        results = []
        for x, *rest in zip(tensors, *columns, strict=True):
            options = {"value": rest.pop()} if name.startswith("addc") and len(rest) > 2 else {}
            results.append(method(x, *rest, **options, **kwargs))
        return tensors if name.endswith("_") else tuple(results)

    return call


FOREACH = {
    f"_foreach_{name}": _for_each(name)
    for stem in _NAMES
    for name in (stem, f"{stem}_")
    if name not in ("copy", "zero", "norm_")
}
