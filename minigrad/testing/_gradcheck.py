"""First and second derivatives at a point that the user chooses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._core.tensor import Tensor
from minigrad.testing._differences import Comparison, Tolerances, lower_median
from minigrad.testing._point import (
    GradcheckError,
    InconclusiveError,
    Point,
    bind,
    double,
    pull_back,
    unflatten,
)


def first_difference(got: Array, expected: Array, rtol: float, atol: Any) -> int | None:
    wrong = ~((abs(got - expected) <= atol + rtol * abs(expected)) & np.isfinite(expected))
    wrong &= (got != expected) & ~(np.isnan(got) & np.isnan(expected))
    return int(wrong.argmax()) if wrong.any() else None


def largest(values: Array) -> float:
    return float(abs(values[np.isfinite(values)]).max(initial=0))


def require_double_results(point: Point) -> None:
    for y in point.results:
        if y.requires_grad and y.dtype != double(y):
            raise TypeError(
                f"{point.caller}: a result is {y.dtype} although the inputs are double precision, and finite "
                "differences would be noise. Let the function keep its inputs' dtype."
            )


def require_repeatable(point: Point) -> None:
    """Finite differences run on contiguous copies, and mean nothing unless those give the same results."""
    again = point.value_at(point.x)
    if (place := first_difference(again, point.y, 1e-5, 1e-5 * largest(point.y) + 1e-14)) is not None:
        raise GradcheckError(
            f"{point.caller}: {point.result_name(place)} is {point.y[place]:.9g}, but {again[place]:.9g} in "
            "a second call on contiguous copies of the inputs. The function assumes a memory layout, keeps "
            "state, or draws random numbers, which it should seed."
        )


def gradient_point(point: Point, rtol: float) -> Point:
    """The gradient, as a function of the inputs and the cotangents. `create_graph` must not change it."""
    count = len(point.inputs)

    def gradient(*values: Tensor) -> list[Tensor]:
        return pull_back(point.call(values[:count]), values[count:], values[:count], create_graph=True)

    names = [*point.names, *(f"the cotangent of result {i}" for i in range(len(point.results)))]
    inputs = [*point.inputs, *unflatten(point.cotangent, point.results)]
    second = Point("gradgradcheck", gradient, inputs, names, point.seed + 1)
    plain = point.backward
    comparable = np.where(np.isfinite(plain), second.y, plain)
    if (place := first_difference(comparable, plain, rtol, rtol * largest(plain) + 1e-14)) is not None:
        raise GradcheckError(
            f"gradgradcheck: {point.input_name(place)}: backward gives {second.y[place]:.9g} under "
            f"create_graph but {plain[place]:.9g} without"
        )
    return second


def _start(caller: str, function: Callable[..., Any], inputs: Any, seed: int) -> Point:
    bound, tensors, names = bind(caller, function, inputs)
    point = Point(caller, bound, [x.detach().astype(double(x), copy=False) for x in tensors], names, seed)
    require_double_results(point)
    require_repeatable(point)
    return point


def _require_defined(point: Point, what: str) -> None:
    if (undefined := np.isnan(point.y)).any():
        raise InconclusiveError(
            f"{point.caller}: {what} is NaN at {point.result_name(int(undefined.argmax()))}, so the inputs "
            "are outside its domain. Check it at another point."
        )


def _conclude(point: Point, tolerances: Tolerances, fast: bool) -> bool:
    if tolerances.atol is None:  # elements far smaller than their neighbours carry those neighbours' rounding
        tolerances = tolerances._replace(atol=1e-12 * lower_median(point.backward))
    comparison = Comparison(point, tolerances).run(fast)
    for place, reason in comparison.undecided.items():
        if not comparison.confirmed or reason in ("jump", "infinite slope"):
            raise InconclusiveError(
                f"{point.caller}: {point.input_name(place)}: finite differences cannot judge the gradient, "
                f"{comparison.claimed[place]:.9g}, because of the {reason} there. Check it at another point."
            )
    return True


def _tolerances(caller: str, eps: float | None, atol: float | None, rtol: float) -> Tolerances:
    if not ((eps is None or eps > 0) and (atol is None or atol >= 0) and rtol >= 0):
        raise ValueError(
            f"{caller}: eps must be positive, and atol and rtol at least 0; got {eps}, {atol}, {rtol}"
        )
    return Tolerances(eps, atol, rtol)


def gradcheck(
    function: Callable[..., Any],
    inputs: Any,
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float = 1e-5,
    fast: bool = False,
    seed: int = 0,
) -> bool:
    """Check the gradient of `function(*inputs)` against finite differences, in double precision.

    The inputs that require gradients are checked, or every float array if none does. Returns True or raises
    `GradcheckError`: its subclass `InconclusiveError` where there is no slope to compare with.

    The gradient may be off by `atol + rtol * abs(gradient)`, plus the measured error of the differences.
    Steps follow the scale of the inputs; `eps`, times `max(1, abs(x))`, replaces the first one tried. `fast`
    moves many elements at once, and narrows down only to name one that is wrong.
    """
    tolerances = _tolerances("gradcheck", eps, atol, rtol)
    with np.errstate(all="ignore"):
        point = _start("gradcheck", function, inputs, seed)
        _require_defined(point, "the function")
        return _conclude(point, tolerances, fast)


def gradgradcheck(
    function: Callable[..., Any],
    inputs: Any,
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float = 1e-5,
    fast: bool = False,
    seed: int = 0,
) -> bool:
    """`gradcheck` of the gradient, as a function of the inputs and of the cotangent.

    It also checks that `create_graph` does not change the gradient's value.
    """
    tolerances = _tolerances("gradgradcheck", eps, atol, rtol)
    with np.errstate(all="ignore"):
        point = _start("gradgradcheck", function, inputs, seed)
        _require_defined(point, "the function")
        second = gradient_point(point, max(rtol, 1e-9))
        _require_defined(second, "the gradient")
        return _conclude(second, tolerances, fast)
