"""`autograd.Function` behaves as PyTorch's, and `compile` changes no result."""

import gc
import weakref

import numpy as np
import pytest

import minigrad.torch as ours


def define(torch):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.save_for_backward(x, None)
            ctx.scale = scale
            assert not torch.is_grad_enabled()
            return x**3 * scale

        @staticmethod
        def backward(ctx, g):
            x, _ = ctx.saved_tensors
            return g * 3 * x**2 * ctx.scale, None

    class Exp(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x.exp(), x.argmax(), "text", x.sign()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(output[0])
            ctx.mark_non_differentiable(output[3])

        @staticmethod
        def backward(ctx, g, *others):
            return g * ctx.saved_tensors[0]

    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.view_as(x)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, g):
            return g.neg_()

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, g):
            return g * 5

    class Recompute(torch.autograd.Function):
        @staticmethod
        def forward(ctx, function, x):
            ctx.function, ctx.x = function, x
            return function(x)

        @staticmethod
        def backward(ctx, g):
            x = ctx.x.detach().requires_grad_(ctx.x.requires_grad)
            with torch.enable_grad():
                ctx.function(x).backward(g)
            return None, x.grad

    def in_place(x, w):
        y = x * w
        assert Double.apply(y) is y
        return y

    return {
        "options": lambda x, w: Cube.apply(x * w, 2.0),
        "several results": lambda x, w: (ys := Exp.apply(x * w))[0] * ys[3] + ys[1] + len(ys[2]),
        "view": lambda x, w: Reverse.apply(x * w) * w,
        "in place": in_place,
        "reentrant": lambda x, w: Recompute.apply(lambda a: (a * w).sin(), x * 2),
        "second order": lambda x, w: torch.autograd.grad(
            (Cube.apply(x, 2.0) * Exp.apply(x * w)[0]).sum(), x, create_graph=True
        )[0],
    }


def gradients(torch, function):
    x, w = (torch.tensor(values, requires_grad=True) for values in ([0.5, -1.0, 2.0], [1.0, 0.3, -0.2]))
    y = function(x, w)
    (y * torch.tensor([1.0, 2.0, 3.0])).sum().backward()
    return [each.detach().numpy() for each in (y, x.grad, w.grad)]


@pytest.mark.parametrize("case", define(ours))
def test_a_function_gives_pytorchs_gradients(torch, case):
    np.testing.assert_allclose(*(gradients(each, define(each)[case]) for each in (ours, torch)), rtol=1e-5)


def test_a_function_works_under_transforms():
    cube, x = define(ours)["options"], ours.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    slopes = (6 * x**2).tolist()
    assert ours.vmap(ours.func.grad(lambda row: cube(row, 1).sum()))(x).tolist() == slopes
    assert ours.func.jvp(lambda a: cube(a, 1), (x,), (ours.ones(2, 2),))[1].tolist() == slopes
    ours.vmap(lambda row: cube(row, 1))(x).sum().backward()
    assert x.grad.tolist() == slopes


def test_once_differentiable_refuses_a_second_derivative():
    x = ours.ones(3, requires_grad=True)
    (slope,) = ours.autograd.grad(define(ours)["view"](x, x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.sum().backward()


def test_a_result_is_freed_without_the_collector():
    gc.disable()
    try:
        result = weakref.ref(define(ours)["several results"](ours.ones(3, requires_grad=True), 1).native)
        assert result() is None
    finally:
        gc.enable()


@pytest.mark.slow
def test_a_compiled_step_gives_the_eager_gradients():
    w, x = ours.randn(64, 64, requires_grad=True), ours.randn(8, 16, 64)

    def step(x):
        h = (x @ w).view(8, 16, 4, 16).transpose(1, 2).contiguous().clone().softmax(-1)
        loss = h.masked_fill(h > 0.5, 0).log1p().pow(2).mean()
        loss.backward()
        return loss

    compiled, results = ours.compile(step), []
    for function in (step, *[compiled] * 4):
        w.grad = None
        results.append((function(x), w.grad))
    for result in results[1:]:
        ours.testing.assert_close(result, results[0])
