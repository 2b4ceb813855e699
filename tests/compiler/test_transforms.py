"""Transforms and control flow inside compiled functions, and compiled functions inside them."""

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.trees import leaves
from tests.compiler.programs import assert_same
from tests.helpers import leaf

pytestmark = pytest.mark.usefixtures("interpreted")


def smooth(x, w):
    return np.tanh(x * w + 1).sum() * (x**3).sum()


def scanned(x, w):
    last, every = mg.scan(lambda c, t: (np.sin(c * w) + t, (c * c).sum()), x * 2, x[::-1] + 1)
    return last.sum() + every.sum()


def branching(x, w):
    return mg.cond(x.sum() > 2, lambda y: (y * w).sum(), lambda y: np.exp(y).sum(), x * x)


def looping(x, w):
    return mg.while_loop(lambda y: y.sum() < 9, lambda y: y * (1 + w * w), abs(x) + 0.1).sum()


TRANSFORMS = {
    "plain": lambda f: f,
    "value_and_grad": lambda f: mg.value_and_grad(f, (0, 1)),
    "grad with aux": lambda f: mg.grad(lambda x, w: (f(x, w), x * w), has_aux=True),
    "grad of grad": lambda f: mg.grad(lambda x, w: (mg.grad(f)(x, w) ** 2).sum()),
    "vjp": lambda f: lambda x, w: mg.vjp(f, x, w)[1](x[0]),
    "jvp": lambda f: lambda x, w: mg.jvp(f, (x, w), (w, x)),
    "hessian": mg.hessian,
    "vmap": lambda f: lambda x, w: mg.vmap(f, (0, None))(np.stack([x, x * 2]), w),
    "vmap of grad": lambda f: lambda x, w: mg.vmap(mg.grad(f), (0, None))(np.stack([x, x * 2]), w),
}


def check(compiled, function, device="cpu"):
    for i in range(3):
        x, w = mg.tensor([0.3, -0.2, 0.5], device=device) + i / 2, mg.tensor([1.0, 0.5, -0.7], device=device)
        for got, expected in zip(leaves(compiled(x, w)), leaves(function(x, w)), strict=True):
            assert_same(got, expected, 1e-10)
            assert got.requires_grad == expected.requires_grad


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("function", [smooth, scanned, branching, looping])
def test_a_transform_inside(jit, name, function):
    if function is not smooth and name in ("grad of grad", "hessian", "vjp", "grad with aux"):
        function = {scanned: scanned}.get(function, smooth)
    compiled = jit(TRANSFORMS[name](function))
    check(compiled, TRANSFORMS[name](function))
    assert "runs eagerly" not in compiled.explain()


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("function", [smooth, scanned])
def test_a_transform_outside(jit, name, function):
    compiled = jit(function)
    check(compiled, function)
    check(TRANSFORMS[name](compiled), TRANSFORMS[name](function))


@pytest.mark.parametrize("name", ["value_and_grad", "vmap"])
def test_on_a_gpu(jit, cuda, name):
    check(jit(TRANSFORMS[name](scanned)), TRANSFORMS[name](scanned), cuda)


@pytest.mark.parametrize("inner_pure", [False, True])
def test_one_compiled_function_inside_another(jit, inner_pure):
    inner = mg.compile(smooth, pure=inner_pure)
    check(jit(mg.grad(lambda x, w: inner(x * 2, w) * 3)), mg.grad(lambda x, w: smooth(x * 2, w) * 3))


def test_a_gradient_stays_on_the_tape_of_a_captured_parameter(jit):
    w = leaf([1.0, 2.0])
    function = mg.grad(lambda x: smooth(x, w))
    compiled = jit(function)
    for i in range(3):
        x = mg.tensor([0.1, i / 4])
        assert_same(*(mg.autograd.grad(f(x).sum(), w)[0] for f in (compiled, function)), 1e-12)


def test_a_scans_body_runs_once_a_call_at_most(jit, pure):
    def body(carry, t):
        runs.append(None)
        return carry * t, None

    runs, compiled = [], jit(lambda x: mg.scan(body, x, mg.full(50, 1.01))[0] * 2)
    compiled(mg.ones(()))
    runs.clear()
    assert [compiled(mg.tensor(x)).item() for x in (1.0, 2.0)] == pytest.approx([2 * 1.01**50, 4 * 1.01**50])
    assert len(runs) == (0 if pure else 2)


def test_only_the_results_of_a_scan_that_depend_on_the_tape_are_on_it(jit):
    w = leaf([1.0, 2.0])
    compiled = jit(lambda x: mg.scan(lambda c, t: ((c[0] * w, c[1] + t), (c[0], t * 2)), (x[0], x[1]), x))
    for _ in range(3):
        assert [y.requires_grad for y in leaves(compiled(mg.ones((3, 2))))] == [True, False, True, False]


def test_a_scan_draws_in_each_step_from_a_generator_in_an_attribute():
    class Walk:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def step(self, place, _):
            return place + self.rng.normal(), None

    for body in (lambda walk: walk.step, lambda walk: lambda c, _: (c + walk.rng.normal(), None)):
        step = body(Walk())
        compiled = mg.compile(lambda x, step=step: mg.scan(step, x, length=4)[0])
        found = [compiled(mg.zeros(())).item() for _ in range(3)]
        assert found == pytest.approx(np.random.default_rng(0).normal(size=(3, 4)).sum(1))


def test_a_branch_and_a_while_loop_keep_their_side_effects():
    def run(wrap):
        def noting(name):
            return lambda x: log.append(name) or x * 2 + len(log)

        @wrap
        def function(x):
            y = mg.cond(x > 2, noting("high"), noting("low"), x)
            return mg.while_loop(lambda y: y < 30, noting("trip"), y)

        log = []
        return [function(mg.tensor(x)).item() for x in (1.0, 3.0, 0.0, 40.0, -9.0)], log

    assert run(mg.compile) == run(lambda function: function)


def test_ops_that_run_one_at_a_time_are_not_compiled():
    compiled = mg.compile(lambda x: np.tanh(x).tolist())
    with dispatch.settings(any_size=False):
        for _ in range(10):
            assert compiled(mg.ones(2)) == [np.tanh(1)] * 2
    assert "0 traces" in compiled.explain() and "6 calls ran eagerly" in compiled.explain()
    assert "one at a time, since tolist() needs the values" in compiled.explain()


def test_an_error_inside_a_scan_is_raised_at_the_scan():
    def function(x, picks):
        y = x * 2
        try:
            return mg.scan(lambda c, i: (c + y[i], None), y[0], picks)[0]
        except IndexError:
            return y[1]

    compiled = mg.compile(function)
    found = [compiled(mg.arange(3.0), mg.tensor([2, i])).item() for i in (2, 2, 2, 9, 1)]
    assert found == [8, 8, 8, 2, 6] and "runs eagerly" not in compiled.explain()
