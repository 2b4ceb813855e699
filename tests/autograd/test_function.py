import numpy as np
import pytest

import minigrad as mg
from minigrad._base.devices import is_array
from minigrad.testing import gradcheck, gradgradcheck
from tests.helpers import leaf


def function(forward, backward):
    return type(
        "Custom", (mg.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )


class Cube(mg.Function):
    @staticmethod
    def forward(ctx, x):
        assert is_array(x)
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return 3 * x**2 * g


class ExpAndScaled(mg.Function):
    @staticmethod
    def forward(ctx, x, factor, w, *, shift=0):
        y = np.exp(x)
        ctx.y, ctx.factor, ctx.pair = y, factor, (x, w)
        return y, factor * x * w + shift, x.argmax()

    @staticmethod
    def backward(ctx, gy, gz, _):
        x, w = ctx.pair
        return gy * ctx.y + gz * ctx.factor * w, None, gz * ctx.factor * x


@pytest.mark.parametrize("values", [[0.5, -1.5], 0.7])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: Cube.apply(x) * w,
        lambda x, w: ExpAndScaled.apply(x, 2.5, w, shift=1),
        lambda x, w: ExpAndScaled.apply(x, 2.5, w)[0],
    ],
)
def test_one_rule_serves_both_orders(call, values, device):
    inputs = leaf(values, device), leaf(0.3, device)
    assert gradcheck(call, inputs)
    assert gradgradcheck(call, inputs)


def test_complex_rules_follow_the_conjugate_convention():
    times = function(lambda ctx, z: z * (1 + 2j), lambda ctx, g: g * (1 - 2j))
    assert gradcheck(times.apply, leaf([1 + 1j], dtype=complex))


def test_a_saved_input_may_be_changed_before_backward():
    w = leaf([2.0])
    x = w * 1
    y = Cube.apply(x)
    x += 1
    y.backward()
    assert w.grad.item() == 12
    x, w = leaf([0.0]), np.array([2.0])
    z = ExpAndScaled.apply(x, 1, w)[1]
    w[0] = 9
    z.backward()
    assert x.grad.item() == 2


def test_a_saved_intermediate_has_no_silent_second_derivative():
    def forward(ctx, x):
        ctx.save_for_backward(2 * x)
        return x * x

    x = leaf(3.0)
    y = function(forward, lambda ctx, g: g * ctx.saved_tensors[0]).apply(x)
    (slope,) = mg.autograd.grad(y, x, create_graph=True)
    assert slope.item() == 6
    with pytest.raises(RuntimeError, match="Custom has no second derivative"):
        mg.autograd.grad(slope, x)


def test_results_and_gradients_share_no_memory(device):
    def backward(ctx, g):
        g *= -1
        return g

    x, other = leaf([1.0], device), leaf([1.0], device)
    y = function(lambda ctx, x: x, backward).apply(x)
    y += 1
    (y + other).backward()
    assert (x.item(), x.grad.item(), other.grad.item()) == (1, -1, 1)


def test_forward_cannot_change_its_input():
    with pytest.raises(ValueError, match="read-only"):
        function(lambda ctx, x: x.__iadd__(1), None).apply(leaf([1.0]))


def test_needs_input_grad():
    seen = []
    note = function(lambda ctx, *xs: seen.append(ctx.needs_input_grad) or xs[0], None)
    note.apply(leaf(1.0), mg.ones(1), 2)
    assert seen == [(True, False, False)]


@pytest.mark.parametrize(
    ("backward", "error", "pattern"),
    [
        (lambda ctx, g: (g, g), RuntimeError, "each of the 1 arguments.*got 2"),
        (lambda ctx, g: np.ones(3), RuntimeError, r"Custom.backward.*shape \(2,\).*\(3,\)"),
        (lambda ctx, g: g.sum(), RuntimeError, r"shape \(2,\)"),
        (lambda ctx, g: "g", TypeError, "must be an array"),
    ],
)
def test_bad_gradients_name_the_function(backward, error, pattern):
    with pytest.raises(error, match=pattern):
        function(lambda ctx, x: x + 1, backward).apply(leaf([1.0, 2.0])).sum().backward()


def test_tensors_that_would_get_no_gradient_are_refused():
    for call in (lambda x: Cube.apply([x]), lambda x: Cube.apply(x=x)):
        with pytest.raises(TypeError, match="positional"):
            call(leaf(1.0))


def test_a_reused_workspace_is_harmless():
    workspace = np.empty(1)

    def into_workspace(ctx, x):
        return np.multiply(x, 2, out=workspace)

    double, a, b = function(into_workspace, into_workspace).apply, leaf([1.0]), leaf([10.0])
    (double(a * 1) ** 2 + 10 * double(b)).backward()
    assert (a.grad.item(), b.grad.item()) == (8, 20)


def test_arrays_hidden_in_a_closure_give_no_wrong_gradient():
    def forward(ctx, x):
        ctx.slope = lambda: 2 * x
        return x * x

    square, x = function(forward, lambda ctx, g: g * ctx.slope()).apply, leaf(3.0)
    (slope,) = mg.autograd.grad(square(x), x, create_graph=True)
    assert slope.item() == 6
    with pytest.raises(RuntimeError, match="no second derivative"):
        mg.autograd.grad(slope * x, x)
    hidden = x * [1]
    y = square(hidden)
    hidden += 10
    with pytest.raises(RuntimeError, match="argument 0 of Custom was changed in place"):
        y.backward()


def test_a_float_computed_from_the_input_has_no_silent_second_derivative():
    def times(factor_of):
        def forward(ctx, x):
            ctx.factor, ctx.x = factor_of(x) if factor_of else 2.0, x
            return x * x

        return mg.grad(mg.grad(function(forward, lambda ctx, g: g * ctx.factor * ctx.x).apply))(3.0)

    assert times(None).item() == 2
    with pytest.raises(RuntimeError, match="saved a float"):
        times(float)


@pytest.mark.parametrize(
    "scale", [lambda x, a: x * a, lambda x, a: x * np.asarray(a), lambda x, a: x * float(a)]
)
def test_a_tracked_tensor_that_forward_closes_over_raises_when_its_gradient_is_asked_for(scale):
    a, x = leaf(2.0), leaf(3.0)
    scaled = function(
        lambda ctx, x, *_: scale(x, a), lambda ctx, g, *_: (2 * g, 3 * g)[: len(ctx.needs_input_grad)]
    )
    assert mg.autograd.grad(scaled.apply(x), x)[0] == 2
    for argument in (x, x.detach()):
        with pytest.raises(RuntimeError, match="forward used a tracked tensor"):
            scaled.apply(argument).backward()
    scaled.apply(x, a).backward()
    assert (x.grad, a.grad) == (2, 3)


def test_a_conversion_in_backward_has_no_silent_second_derivative():
    square = function(
        lambda ctx, x: ctx.save_for_backward(x) or x * x, lambda ctx, g: 2 * g * float(*ctx.saved_tensors)
    )
    assert mg.grad(square.apply)(3.0) == 6
    with pytest.raises(RuntimeError, match="no second derivative"):
        mg.grad(mg.grad(square.apply))(3.0)
