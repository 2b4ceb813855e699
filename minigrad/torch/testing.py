"""Comparing results in tests."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from minigrad.torch._constructors import as_tensor
from minigrad.torch._missing import module_getattr

__all__ = ["assert_close"]
__getattr__ = module_getattr(__name__)

# PyTorch's default rtol and atol. Other dtypes must be equal.
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_stride: bool = False,
    msg: Any = None,
) -> None:
    """Raise AssertionError unless two tensors, numbers or containers of them are alike and close."""
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    checked = ["shape", *["device"] * check_device, *["dtype"] * check_dtype]

    def difference(a: Any, b: Any) -> str | None:
        if isinstance(b, Mapping):
            return (
                difference([a[key] for key in b], list(b.values()))
                if a.keys() == b.keys()
                else "The keys differ"
            )
        if isinstance(b, list | tuple):
            return (
                next(filter(None, map(difference, a, b)), None) if len(a) == len(b) else "The lengths differ"
            )
        if a is None or b is None:
            return None if a is b else f"{a!r} is not {b!r}"
        x, y = (as_tensor(v, float if isinstance(v, float) else None).detach() for v in (a, b))
        for name in checked:
            if getattr(x, name) != getattr(y, name):
                return f"The values of {name!r} do not match: {getattr(x, name)} != {getattr(y, name)}"
        if check_stride and x.stride() != y.stride():
            return f"The strides do not match: {x.stride()} != {y.stride()}"
        usual = max(_TOLERANCES.get(v.dtype.to_real()._name, (0, 0)) for v in (x, y))
        x, y = (v.cpu().to((x.cpu() * y.cpu()).dtype) for v in (x, y))
        wrong = ~x.isclose(y, *(usual if rtol is None else (rtol, atol)), equal_nan)
        if not wrong.any():
            return None
        worst = (x.cdouble() - y.cdouble())[wrong].abs().max()
        return f"Tensor-likes are not close: {wrong.sum()} of {x.numel()} elements differ, by up to {worst}"

    if (found := difference(actual, expected)) is not None:
        raise AssertionError(msg(found) if callable(msg) else msg or found)
