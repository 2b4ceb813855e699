"""Every check that one example of a property test goes through."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import to_host
from minigrad._base.dtypes import DIFFERENTIABLE, Array
from minigrad._base.trees import map_tree
from minigrad._core.operands import tensors_in
from minigrad._core.tape import Node, history
from minigrad._core.tensor import Tensor
from minigrad.autograd import Function
from minigrad.testing._differences import Comparison, Tolerances, lower_median
from minigrad.testing._gradcheck import (
    first_difference,
    gradient_point,
    largest,
    require_double_results,
    require_repeatable,
)
from minigrad.testing._point import DOMAIN_ERRORS, GradcheckError, InconclusiveError, Point, bind, flatten
from minigrad.testing._transforms import check_forward_mode, check_vmap

_DOUBLES = (np.float64, np.complex128)
# By the size of a real number.
_TOLERANCE = {2: 2e-2, 4: 1e-4, 8: 1e-9}
# Second derivatives of right rules overflow or cancel at the extremes, where nobody needs them.
_FIRST_ORDER_ONLY = ("huge", "tiny", "float32")


def _precision(tensors: Sequence[Tensor]) -> int:
    return min(x.itemsize // (2 if x.dtype.kind == "c" else 1) for x in tensors)


def _suits_float32(x: Tensor) -> bool:
    """Formulas in such units as metres between atoms leave float32's range, and are not meant for it."""
    values = flatten([x])
    return not (0 < largest(values) < 1e-4 or lower_median(values) > 1e4)


def _nodes(point: Point) -> list[Node]:
    return history([node for y in point.results if (node := y._current_node())])


def _function_of(node: Node) -> type[Function] | None:
    function = getattr(node.op, "function", None)
    return function if isinstance(function, type) and issubclass(function, Function) else None


class Examiner:
    """Checks examples of one function, the ordinary ones first.

    Those give the function's scale: an error far below its ordinary slopes is harmless wherever it occurs.
    """

    def __init__(
        self, function: Callable[..., Any], reference: Callable[..., Any] | None, order: int, seed: int
    ) -> None:
        self.function, self.reference, self.order, self.seed = function, reference, order, seed
        self.sizes: dict[str, list[float]] = {"values": [], "gradcheck": [], "gradgradcheck": []}
        self.confirmed = 0
        self.first: int | None = None
        self.reasons: set[str] = set()

    def _typical(self, what: str, kind: str, values: Array) -> float:
        if kind == "ordinary" and (size := lower_median(values)):
            self.sizes[what].append(size)
        return lower_median(np.array(self.sizes[what]))

    def check(self, inputs: Sequence[Any], kind: str) -> None:
        before = map_tree(lambda x: to_host(x._array).copy() if isinstance(x, Tensor) else x, list(inputs))
        bound, tensors, names = bind("check_function", self.function, inputs)
        if kind == "float32" and not all(map(_suits_float32, tensors)):
            return
        seed = zlib.crc32(flatten(tensors).tobytes(), self.seed)  # each example has its own cotangent
        try:
            point = Point("gradcheck", bound, tensors, names, seed)
        except Exception as error:
            # A function need not broadcast, nor take every special value.
            if kind == "broadcast" or (kind != "ordinary" and isinstance(error, DOMAIN_ERRORS)):
                return
            raise
        self._require_no_shared_state(point)
        self._require_unchanged(inputs, before)
        if self.reference is not None:
            self._compare_with_reference(point, inputs, before, kind)
        wide = point.in_double()
        require_double_results(wide)
        require_repeatable(wide)
        if wide is not point:
            self._compare_precisions(point, wide, inputs, kind)
        if kind == "float32" and wide is not point:
            return
        rounding = 1e-15 * lower_median(wide.y) / max(largest(wide.x), 1)  # no result would show such a slope
        first = self._compare(wide, kind, rounding)
        self.confirmed += first.confirmed
        if kind == "ordinary":
            self._require_linear(wide)
        if first.confirmed and not first.undecided:
            self._check_transforms(wide, kind, first.tolerances)
        if self.order == 2 and kind not in _FIRST_ORDER_ONLY:
            self._compare(gradient_point(wide, 1e-5), kind, rounding)

    def _check_transforms(self, point: Point, kind: str, tolerances: Tolerances) -> None:
        """A user's `jvp` meets every example. Derived rules meet the first, and a share of the rest."""
        self.first = point.seed if self.first is None else self.first
        is_sampled = point.seed == self.first or point.seed % 3 == 0
        has_jvp = [hasattr(f, "jvp") for f in map(_function_of, _nodes(point)) if f is not None]
        # Forward mode differentiates the `backward` of a `Function` that has no `jvp`, which is second order.
        if (is_sampled or any(has_jvp)) and (self.order == 2 or all(has_jvp)):
            check_forward_mode(point, tolerances)
        if is_sampled and kind in ("ordinary", "broadcast"):
            check_vmap(point)

    def _compare(self, point: Point, kind: str, rounding: float) -> Comparison:
        typical = self._typical(point.caller, kind, point.backward)
        comparison = Comparison(point, Tolerances(atol=1e-8 * typical + rounding)).run(fast=True)
        self.reasons.update(comparison.undecided.values())
        return comparison

    def conclude(self) -> None:
        if not self.confirmed:
            cause = " or ".join(f"the {reason}" for reason in sorted(self.reasons)) or "empty inputs"
            raise InconclusiveError(
                f"check_function: no gradient could be judged in any ordinary example, because of {cause}. "
                "Pass a strategy for each argument, such as strategies.tensors(min_value=..., max_value=...)."
            )

    def _require_no_shared_state(self, point: Point) -> None:
        """A network calls an op many times before the first backward pass."""
        first = point.backward
        point.value_at(0.9 * point.x)
        second = point.gradient(point.cotangent)
        rtol = 10 * _TOLERANCE[_precision(point.inputs)]
        if (place := first_difference(second, first, rtol, rtol * largest(first))) is not None:
            raise GradcheckError(
                f"check_function: {point.input_name(place)}: backward gives {first[place]:.9g}, but "
                f"{second[place]:.9g} after another call of the function. Keep what the rule needs on ctx."
            )

    def _require_linear(self, point: Point) -> None:
        """Random cotangents are near 1, and those of a scaled loss are not. A power of 2 adds no rounding."""
        first, scaled = point.backward, point.gradient(1024 * point.cotangent) / 1024
        scaled = np.where(np.isfinite(scaled) & np.isfinite(first), scaled, first)
        if (place := first_difference(scaled, first, 1e-2, 1e-2 * largest(first) + 1e-14)) is not None:
            raise GradcheckError(
                f"check_function: {point.input_name(place)}: backward gives {first[place]:.9g}, but "
                f"{1024 * scaled[place]:.9g} for 1024 times the cotangent. It must be linear in that."
            )

    def _require_unchanged(self, inputs: Sequence[Any], before: Sequence[Any]) -> None:
        for position, (x, old) in enumerate(zip(inputs, before, strict=True)):
            if isinstance(x, Tensor) and to_host(x._array).tobytes() != old.tobytes():
                raise GradcheckError(f"check_function: input {position} was changed. Work on a copy of it.")

    def _compare_with_reference(
        self, point: Point, inputs: Sequence[Any], arrays: Sequence[Any], kind: str
    ) -> None:
        assert self.reference is not None
        try:
            expected = self.reference(*map_tree(lambda x: x.copy() if type(x) is np.ndarray else x, arrays))
        except Exception:
            if kind == "ordinary":
                raise
            return
        expected = expected if isinstance(expected, tuple | list) else (expected,)
        results, typical = list(tensors_in(self.function(*inputs))), self._typical("values", kind, point.y)
        if len(results) != len(expected):
            raise GradcheckError(
                f"check_function: got {len(results)} results, and {len(expected)} from the reference"
            )
        for position, (result, values) in enumerate(zip(results, map(np.asarray, expected), strict=True)):
            message, got = (
                f"check_function: result {position} differs from the reference",
                to_host(result._array),
            )
            # A reference that promotes is common, and does not make the function wrong.
            if got.shape != values.shape or (got.dtype != values.dtype and kind != "float32"):
                raise GradcheckError(
                    f"{message}: {got.dtype}{got.shape} against {values.dtype}{values.shape}"
                )
            ours, theirs = got.astype(complex).ravel(), values.astype(complex).ravel()
            if kind != "ordinary":  # a reference is often the naive formula, which overflows or underflows
                ours = np.where(
                    np.isfinite(theirs) & ((theirs != 0) | (kind not in ("huge", "float32"))), ours, theirs
                )
            rtol = _TOLERANCE[_precision([*point.inputs, result])] if got.dtype in DIFFERENTIABLE else 0
            rtol *= 1 if kind == "ordinary" else 100
            if (
                place := first_difference(ours, theirs, rtol, rtol * max(typical, lower_median(theirs)))
            ) is not None:
                index = [int(i) for i in np.unravel_index(place, got.shape)]
                raise GradcheckError(
                    f"{message} at element {index}: {got.flat[place]} against {values.flat[place]}"
                )

    def _compare_precisions(self, narrow: Point, wide: Point, inputs: Sequence[Any], kind: str) -> None:
        """Finite differences need double precision, so narrower results answer to the ones in double."""
        size, name = _precision(narrow.inputs), min(narrow.inputs, key=lambda x: _precision([x])).dtype
        floats = [
            x for x in (*tensors_in(list(inputs)), *inputs) if getattr(x, "dtype", None) in DIFFERENTIABLE
        ]
        if all(x.itemsize <= 4 * (1 + (x.dtype.kind == "c")) for x in floats):
            self._require_no_promotion(narrow)
        if [y.shape for y in narrow.results] != [
            y.shape for y in wide.results
        ] or narrow.y.size != wide.y.size:
            return
        limit = 1e3 if size == 2 else 1e30  # what can be held, with room for the terms of a sum
        if not (abs(wide.y) < limit).all():
            return
        if not narrow.finite.all():
            result = int(narrow.finite.argmin())
            raise GradcheckError(
                f"check_function: {narrow.result_name(result)} is {narrow.y[result]} in {name}, but "
                f"{wide.y[result]:.9g} in double precision. Look for an overflow in the forward pass."
            )
        got, expected = narrow.backward, wide.gradient(narrow.cotangent)
        if not (abs(expected) < limit).all():
            return
        rtol = 10 * _TOLERANCE[size]
        scale = max(self._typical("gradcheck", kind, expected), largest(expected))
        atol = rtol * scale + 1e-7 * lower_median(wide.y) / max(largest(wide.x), 1)
        # Underflow, or terms that cancel everywhere and leave only their rounding.
        atol += 1e-6 if size == 2 or scale < 1e-15 else 1e-36
        if first_difference(got, expected, rtol, atol) is None:
            return
        # Rounding the inputs must not be able to explain it: the gradient may be that sensitive.
        radius = (1e-2 if size == 2 else 2e-6) * np.maximum(abs(wide.x), largest(wide.x))
        nearby = np.concatenate([point.gradients_around(radius, 8) for point in (narrow, wide)])
        spread = sum(np.fmax.reduce(rows) - np.fmin.reduce(rows) for rows in np.split(nearby, 2))
        if (place := first_difference(got, expected, rtol, atol + 4 * np.nan_to_num(spread))) is not None:
            raise GradcheckError(
                f"check_function: {narrow.input_name(place)}: backward gives {got[place]:.9g} in {name}, but "
                f"{expected[place]:.9g} in double precision. Look for overflow or cancellation in the rule."
            )

    def _require_no_promotion(self, point: Point) -> None:
        """Built-in ops promote exactly where NumPy does. A `Function` that does so is seldom meant to."""
        for node in _nodes(point):
            narrow = all(parent.dtype not in _DOUBLES for parent, _, _ in node.edges)
            if narrow and _function_of(node) and node.dtype in _DOUBLES:
                raise GradcheckError(
                    f"check_function: {node.op.name} gives {node.dtype} for {point.inputs[0].dtype} inputs. "
                    "Look for a float64 array, or a NumPy scalar such as np.sqrt(2), among its constants. If "
                    "that is meant, pass strategies.tensors(dtype=mg.float64)."
                )
