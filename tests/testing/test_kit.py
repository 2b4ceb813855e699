"""The testing kit catches what it is for, and says where."""

import numpy as np
import pytest
from hypothesis import find, given
from hypothesis import strategies as st

import minigrad as mg
from minigrad.testing import (
    GradcheckError,
    InconclusiveError,
    check_function,
    gradcheck,
    gradgradcheck,
    strategies,
)
from tests.helpers import leaf
from tests.testing.planted import BUGS, RIGHT, op


class Product(mg.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x * x * w

    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        return 2 * g * x * w, g * x * x


class WrongWhenNegative(Product):
    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        return 2 * g * x * w, g * x * abs(x)


class FirstOrderOnly(Product):
    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        return 2 * g * x * w, g * x * getattr(x, "detach", x.copy)()


@pytest.mark.parametrize("fast", [False, True])
def test_a_failure_names_the_input_the_element_and_both_values(fast, device):
    inputs = leaf([[1.0, -2.0]], device, mg.float32), leaf([[3.0, 4.0]], device)
    assert gradcheck(Product.apply, inputs, fast=fast)
    pattern = r"input 1 \(w\), element \[0, 1\] \(value 4\): backward gives (0\.\d{5}).* give -\1"
    with pytest.raises(GradcheckError, match=pattern):
        gradcheck(WrongWhenNegative.apply, inputs, fast=fast)
    assert inputs[0].grad is None


def test_second_order_mistakes_need_gradgradcheck():
    inputs = np.array([1.0, -2.0]), np.array([3.0, 4.0])
    assert gradcheck(FirstOrderOnly.apply, inputs)
    with pytest.raises(GradcheckError, match=r"gradgradcheck: input 0 \(x\), element \[0\]"):
        gradgradcheck(FirstOrderOnly.apply, inputs)


@pytest.mark.parametrize("function", [lambda x: x.detach() * 2, lambda x: mg.sqrt(x - 1) * 0])
def test_cut_graphs_and_nans_fail(function):
    with np.errstate(all="ignore"), pytest.raises(GradcheckError):
        gradcheck(function, leaf([1.0]))


def test_tensors_inside_containers_are_checked():
    with pytest.raises(GradcheckError, match=r"input 1 \(more\), item 1"):
        gradcheck(
            lambda x, more: x * more["a"] * more["b"].detach(), [leaf(1.0), {"a": leaf(2.0), "b": leaf(3.0)}]
        )
    with pytest.raises(ValueError, match="no result"):
        gradcheck(mg.argmax, leaf([1.0]))


def test_checks_that_would_prove_nothing_are_refused():
    with pytest.raises(ValueError, match="nothing to check"):
        gradcheck(mg.sin, mg.tensor([1]))
    with pytest.raises(TypeError, match="float32"):
        gradcheck(lambda x: x.astype(mg.float32), leaf([1.0]))


def test_check_function(device):
    check_function(Product, reference=lambda x, w: x**2 * w, device=device, max_examples=10)
    check_function(mg.power, strategies.tensors(min_value=0.5), 1.5, device=device, max_examples=5)
    check_function(FirstOrderOnly, order=1, max_examples=5)


@pytest.mark.parametrize(
    ("function", "reference", "pattern"),
    [
        (WrongWhenNegative, None, "^gradcheck"),
        (FirstOrderOnly, None, "^gradgradcheck"),
        (Product, np.multiply, "differs from the reference"),
    ],
)
def test_check_function_fails_a_wrong_op(function, reference, pattern):
    with pytest.raises(AssertionError, match=pattern):
        check_function(function, reference=reference)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(
    ("value", "slope", "x"),
    [
        (lambda x: 1e-9 * x**3, lambda x: 3e-9 * x**2, [0.5, -1.5]),
        (lambda x: 1e6 + x**2, lambda x: 2 * x, [0.5, -1.5]),
        (lambda r: (3.4e-10 / r) ** 6, lambda r: -6 * (3.4e-10 / r) ** 6 / r, [3.8e-10]),
        (lambda x: np.exp(-((x / 1e-10) ** 2)) * x, lambda x: np.ones_like(x), [0.0]),
        (lambda x: 1 / x, lambda x: -1 / x**2, [1e-30, 1.0, 1e30]),
        (lambda x: np.sin(1e6 * x), lambda x: 1e6 * np.cos(1e6 * x), [3.0]),
        (lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0), [1e-7, -1e-7]),
    ],
)
def test_no_scale_hides_an_error_or_invents_one(value, slope, x, fast):
    assert gradcheck(op(value, lambda g, x: g * slope(x)).function.apply, np.array(x), fast=fast)
    with pytest.raises(GradcheckError, match="backward gives"):
        gradcheck(op(value, lambda g, x: 1.001 * g * slope(x)).function.apply, np.array(x), fast=fast)


@pytest.mark.parametrize("fast", [False, True])
def test_the_blame_passes_over_kinks_and_large_neighbours(fast):
    case = op(lambda x: abs(x) + x**3, lambda g, x: g * (np.sign(x) + 3 * x**2 + 0.01 * (x == 0.5)))
    with pytest.raises(GradcheckError, match=r"element \[1, 1\].*\[1, 1\] is 1.75 .* and not 1.76"):
        gradcheck(case.function.apply, np.array([[0, 1e8, 0], [-3, 0.5, 2]]), fast=fast)


@pytest.mark.parametrize(("claimed", "right"), [(-1, True), (0.3, True), (1.01, False), (np.nan, False)])
def test_a_kink_admits_what_lies_between_its_slopes(claimed, right):
    function = op(np.abs, lambda g, x: g * claimed).function.apply
    if right:
        assert gradcheck(function, np.zeros(1))
    else:
        with pytest.raises(GradcheckError, match="either side of a kink"):
            gradcheck(function, np.zeros(1))


@pytest.mark.parametrize(
    ("value", "claimed", "x", "reason"),
    [
        (np.floor, 5, 1.0, "jump"),
        (np.cbrt, 0, 0.0, "infinite slope"),
        (np.log, -1, -1.0, "outside its domain"),
        (lambda x: 1e30 + x, 1, 1.0, "lost in rounding"),
    ],
)
def test_a_point_that_cannot_be_judged_says_why(value, claimed, x, reason):
    with pytest.raises(InconclusiveError, match=reason):
        gradcheck(op(value, lambda g, x: g * claimed).function.apply, np.array([x]))


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (mg.floor, 1.0),
        (mg.sign, 0.0),
        (mg.sqrt, 0.0),
        (mg.tanh, 40.0),
    ],
)
def test_the_usual_gradients_at_jumps_poles_and_plateaus_are_right(function, x):
    assert gradcheck(function, np.array([x]))


def test_a_tie_at_the_edge_of_the_domain_is_not_blamed():
    assert gradcheck(lambda x: x[0] ** x[1] + x[2], np.array([0.0, 0.0, 1.5]))


def test_explicit_tolerances_are_honoured():
    function, x = op(np.sin, lambda g, x: 1.01 * g * np.cos(x)).function.apply, np.array([0.5])
    assert gradcheck(function, x, rtol=0.02)
    assert gradcheck(function, x, atol=0.1)
    seen = []
    assert gradcheck(lambda x: seen.append(x.item()) or 2 * x, x, eps=0.25)
    assert set(seen) == {0.25, 0.5, 0.75}
    with pytest.raises(ValueError, match="eps must be positive"):
        gradcheck(function, x, eps=0)


@pytest.mark.parametrize(
    ("function", "arguments", "reason"),
    [(lambda x: mg.log(x - 10), (), "outside the domain"), (mg.sin, [strategies.tensors((0, 2))], "empty")],
)
def test_check_function_does_not_pass_without_evidence(function, arguments, reason):
    with pytest.raises(InconclusiveError, match=reason):
        check_function(function, *arguments, max_examples=5)


def test_a_failure_holds_inputs_that_reproduce_it():
    with pytest.raises(GradcheckError) as failure:
        check_function(WrongWhenNegative)
    scope = {"mg": mg}
    exec(str(failure.value).partition("example was:\n")[2], scope)
    with pytest.raises(GradcheckError, match=r"input 1 \(w\)"):
        gradcheck(WrongWhenNegative.apply, scope["inputs"])


def test_special_values_respect_bounds_filters_and_dtypes():
    seen = []
    drawn = strategies.tensors(dtype=mg.float64, min_value=0, max_value=30).filter(lambda x: (x != 1).all())

    def reference(x):
        seen.extend(x.ravel())
        return -x

    check_function(mg.negative, drawn, reference=reference, order=1, max_examples=10)
    assert (min(seen), max(seen), 1 in seen, {x.dtype.name for x in seen}) == (0, 30, False, {"float64"})


def test_a_wrong_batching_rule_fails(monkeypatch):
    real = mg.testing._transforms.vmap
    monkeypatch.setattr(mg.testing._transforms, "vmap", lambda f: lambda x: real(f)(x[::-1]))
    with pytest.raises(GradcheckError, match=r"under vmap but .* in a loop"):
        check_function(mg.sin)


@pytest.mark.parametrize("name", ["wrong sign at scale 1e-9", "NaN at 0", "overflow in softplus's rule"])
def test_the_defaults_reach_small_scales_zeros_and_extremes(name):
    with pytest.raises(GradcheckError, match="backward gives"):
        BUGS[name].check(0)


@pytest.mark.parametrize("name", ["offset of 1e6", "python branch on data"])
def test_the_defaults_pass_right_code(name):
    RIGHT[name].check(0, max_examples=8)


@given(st.data())
def test_strategies_give_valid_arguments(data):
    shape = data.draw(strategies.shapes())
    parts = data.draw(strategies.broadcastable_shapes(3, shape))
    x = data.draw(strategies.tensors(shape, mg.float32, min_value=1))
    assert np.broadcast_shapes(shape, *parts) == shape == x.shape
    assert (x.dtype, x.requires_grad, x.is_leaf, bool((x >= 1).all())) == (np.float32, True, True, True)
    assert x.numpy()[data.draw(strategies.indices(shape))].dtype == np.float32
    assert x.numpy().sum(data.draw(strategies.axes(x.ndim))).ndim <= x.ndim


@pytest.mark.parametrize(
    "wanted", [lambda x: x.ndim == 0, lambda x: x.size == 0, lambda x: min(x.strides or [0]) < 0]
)
def test_strategies_reach_the_awkward_cases(wanted):
    assert wanted(find(strategies.tensors(), wanted))
