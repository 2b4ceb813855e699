"""A property test for an op, in one call."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.devices import DeviceLike, to_host
from minigrad._core.operands import tensors_in
from minigrad._core.tensor import Tensor
from minigrad.autograd import Function
from minigrad.testing._gradcheck import gradcheck, gradgradcheck


def check_function(
    function: type[Function] | Callable[..., Any],
    *arguments: Any,
    reference: Callable[..., Any] | None = None,
    order: int = 2,
    device: DeviceLike = None,
    max_examples: int = 25,
    seed: int = 0,
) -> None:
    """Test a `Function`, or any function of tensors, on inputs that Hypothesis draws and shrinks.

    Each of `arguments` is a strategy or a fixed value. With none, every required parameter gets a float64
    tensor, all of one shape: 0-d, empty and non-contiguous ones among them. Derivatives up to `order`
    (1 or 2) must match finite differences, the inputs must stay as they were, and the values must match
    `reference`, a function of NumPy arrays.
    """
    from minigrad.testing import strategies  # first, for its message if Hypothesis is missing

    hypothesis, st = strategies.hypothesis, strategies.st
    if order not in (1, 2):
        raise ValueError(f"check_function: order must be 1 or 2, got {order!r}")
    call: Any = getattr(function, "apply", function) if isinstance(function, type) else function
    if arguments:
        drawn = st.tuples(*(a if isinstance(a, st.SearchStrategy) else st.just(a) for a in arguments))
    else:
        count = _count_required(function)
        drawn = strategies.shapes().flatmap(
            lambda shape: st.tuples(*[strategies.tensors(shape, device=device)] * count)
        )

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=max_examples,
        deadline=None,
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(inputs=drawn)
    def holds(inputs: tuple[Any, ...]) -> None:
        inputs = tuple(_placed(x, device) for x in inputs)
        before = [to_host(x._array).copy() if isinstance(x, Tensor) else x for x in inputs]
        results = list(tensors_in(call(*inputs)))
        for position, (x, old) in enumerate(zip(inputs, before, strict=True)):
            if isinstance(x, Tensor):
                np.testing.assert_array_equal(to_host(x._array), old, f"input {position} was changed")
        if reference is not None:
            _compare(results, reference(*before))
        gradcheck(call, inputs, fast=True)
        if order == 2:
            gradgradcheck(call, inputs, fast=True)

    holds()


def _placed(x: Any, device: DeviceLike) -> Any:
    return x.to(device) if isinstance(x, Tensor) and device is not None else x


def _count_required(function: Any) -> int:
    is_class = isinstance(function, type)
    parameters = inspect.signature(function.forward if is_class else function).parameters.values()
    count = sum(p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters) - is_class
    if (count := getattr(function, "nin", count)) < 1:
        raise TypeError(
            "check_function: cannot tell how many tensors the function takes; pass a strategy for each"
        )
    return int(count)


def _compare(results: list[Tensor], expected: Any) -> None:
    expected = expected if isinstance(expected, tuple | list) else (expected,)
    for position, (result, values) in enumerate(zip(results, expected, strict=True)):
        tolerance = {2: 2e-2, 4: 1e-4}.get(result.real.itemsize, 1e-9)
        message = f"result {position} differs from the reference"
        got, values = to_host(result._array), np.asarray(values)
        if (got.shape, got.dtype) != (values.shape, values.dtype):
            raise AssertionError(f"{message}: {got.dtype}{got.shape} against {values.dtype}{values.shape}")
        np.testing.assert_allclose(
            got.astype(complex), values.astype(complex), tolerance, tolerance, err_msg=message
        )
