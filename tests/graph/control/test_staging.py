"""Control flow as one op: under `vmap`, with random numbers, and with bodies that cannot be traced."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad._graph import trace
from minigrad._graph.control import Control, gradients
from tests.graph.control import plain
from tests.graph.control.plain import assert_close


def controls(f, *args):
    _, graph = trace(f, *args)
    assert graph.problem is None
    return [step.function for step in graph.live_steps() if isinstance(step.function, Control)]


def test_each_body_runs_once_and_makes_one_op():
    calls = []

    def f(x):
        x = mg.scan(lambda c, _: calls.append("f") or (mg.sin(c), None), x, length=50)[0]
        x = mg.while_loop(lambda c: calls.append("test") or c < 9, lambda c: calls.append("body") or c + 1, x)
        return mg.cond(x > 0, lambda: calls.append("true") or x, lambda: calls.append("false") or -x)

    first = controls(f, mg.asarray(1.0))
    assert sorted(calls) == ["body", "f", "false", "test", "true"]
    assert [op.name for op in first] == ["scan", "while_loop", "cond"]
    assert controls(f, mg.asarray(2.0)) == first


def test_the_gradient_of_a_scan_stacks_only_its_carry():
    def loss(w):
        return mg.scan(lambda h, _: (mg.tanh(w @ h), None), mg.ones(4), length=100)[0].sum()

    forward, backward = controls(mg.grad(loss), mg.eye(4))
    assert [x.shape for x in forward.results] == [(4,), (100, 4)]
    assert [x.shape for x in backward.results] == [(4, 4), (4,)]


def test_examples_have_their_own_trip_counts(device):
    def collatz(n):
        def step(c):
            return mg.cond(c[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, c[0]), c[1] + 1

        return mg.while_loop(lambda c: c[0] != 1, step, (n, 0))[1]

    assert mg.vmap(collatz)(mg.asarray([1, 2, 3, 6], device=device)).tolist() == [0, 1, 7, 8]


@pytest.mark.parametrize("x", [[-2.0, 0.0, 3.0, 0.5], pytest.param([-1.0, 0.0], marks=pytest.mark.slow)])
def test_a_branch_not_taken_gives_no_nan_and_no_error(x, device):
    table = mg.asarray([1.0, 2.0, 4.0, 8.0], device=device)

    def f(ns, w, x):
        def positive():
            matrix = mg.eye(2, device=device) * x + w * x
            return mg.sqrt(x * w) + mg.linalg.inv(matrix).sum() + table[(4 - 2 / x).astype(int)]

        return ns.cond(x > 0, positive, lambda: mg.log(1e-3 - x) * w)

    def derivatives(ns, w, x):
        def total(w, x):
            return ns.vmap(lambda x: f(ns, w, x))(x).sum()

        each = ns.vmap(lambda x: mg.grad(f, (1, 2))(ns, w, x))(x)
        return mg.value_and_grad(total, (0, 1))(w, x), each, mg.jvp(total, (w, x), (w, x + 1))

    args = mg.asarray(1.5, device=device), mg.asarray(x, device=device)
    assert_close(derivatives(mg, *args), derivatives(plain, *args))


def test_a_trip_past_the_end_gives_no_nan_and_no_error():
    table = mg.arange(1.0, 4.0)

    def f(ns, w, x):
        def step(c):
            return c[0] + 1, c[1] - 1, c[2] * mg.sqrt(c[1] * w) * table[c[0]]

        return ns.while_loop(lambda c: c[1] > 0, step, (0, x, x))[2]

    def derivatives(ns, w, x):
        each = ns.vmap(lambda x: mg.grad(f, (1, 2))(ns, w, x))(x)
        return mg.value_and_grad(lambda w, x: ns.vmap(lambda x: f(ns, w, x))(x).sum(), (0, 1))(w, x), each

    args = mg.asarray(1.5), mg.asarray([-1.0, 1.0, 2.5, 0.0])
    assert_close(derivatives(mg, *args), derivatives(plain, *args))


@pytest.mark.parametrize("x", [[0.0, 2.0], [0.0, 0.0]])
def test_what_only_a_branch_not_taken_uses_may_have_an_infinite_slope(x):
    def f(ns, x):
        root, other = mg.sqrt(x), mg.cbrt(x)
        looped = ns.while_loop(lambda c: c > 1, lambda c: c / other, x)
        return ns.cond(x > 0, lambda: root * x, lambda: 3 * x) + looped

    x = mg.asarray(x)
    expected = plain.vmap(mg.grad(lambda x: f(plain, x)))(x)
    assert_close(mg.vmap(mg.grad(lambda x: f(mg, x)))(x), expected)
    assert_close(mg.grad(lambda x: mg.vmap(lambda x: f(mg, x))(x).sum())(x), expected)
    assert_close(plain.vmap(plain.replayed(mg.grad(lambda x: f(mg, x))))(x), expected)


@pytest.mark.slow
def test_onnx_unrolls_a_scan_and_refuses_a_branch(tmp_path):
    runtime = pytest.importorskip("onnxruntime")

    def f(xs):
        return mg.scan(lambda c, x: (mg.tanh(c + x), c * x), mg.zeros(2, "float32"), xs)[1]

    xs, path = mg.random.random((3, 2), "float32"), str(tmp_path / "scan.onnx")
    mg.onnx.export(f, xs * 0, path)
    session = runtime.InferenceSession(path)
    assert_close(session.run(None, {session.get_inputs()[0].name: xs.numpy()})[0], f(xs), 1e-5)
    with pytest.raises(Exception, match="branches on the values"):
        mg.onnx.export(lambda x: mg.cond(x.sum() > 0, mg.sin, mg.cos, x), xs, path)


def test_a_loop_in_a_branch_not_taken_does_not_run():
    def doublings(x):
        return mg.while_loop(lambda c: c < 8, lambda c: c * 2, x)

    found = mg.vmap(lambda x: mg.cond(x > 0, doublings, mg.negative, x))(mg.asarray([0.0, -1.0, 3.0]))
    assert found.tolist() == [0, 1, 12]


def test_an_error_in_a_branch_that_is_taken_is_raised():
    table = mg.arange(3)
    with pytest.raises(IndexError, match="out of bounds"):
        mg.vmap(lambda i: mg.cond(i > 0, lambda: table[i], lambda: i))(mg.asarray([0, 7]))


def test_carries_become_batched_in_turn_and_others_stay_shared():
    def f(scan, x):
        return scan(lambda c, _: ((c[1], c[2], c[2] + x, c[3] * 2), c[0]), (*mg.ones(4),), length=4)

    x = mg.arange(3.0)
    (*carry, shared), ys = mg.vmap(lambda x: f(mg.scan, x), out_axes=((0, 0, 0, None), 0))(x)
    (*expected, _), expected_ys = plain.vmap(lambda x: f(plain.scan, x))(x)
    assert_close((carry, shared, ys), (expected, 16.0, expected_ys))


@pytest.mark.parametrize("trips", [0, 1, 32, 33, pytest.param(2100, marks=pytest.mark.slow)])
def test_the_gradient_of_a_long_while_loop(trips, monkeypatch):
    monkeypatch.setattr(gradients, "_CHECKPOINT_BYTES", 0)  # for blocks of 32 * 32 trips

    def f(ns, x, w, n):
        return ns.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] + w * mg.cos(c[1])), (0, x))[1]

    args = mg.asarray(0.3), mg.asarray(1e-3), mg.asarray(trips)
    found = plain.replayed(lambda *args: mg.grad(f, (1, 2))(mg, *args))(*args)
    assert_close(found, mg.grad(f, (1, 2))(plain, *args))


def test_a_scan_draws_what_the_eager_loop_does():
    def step(c, _):
        inner = mg.scan(lambda c, _: (c + mg.random.uniform(), None), c, length=2)[0]
        noise = mg.random.normal(size=3) - mg.random.normal(size=3)
        return nn.functional.dropout(inner * noise, 0.3), noise

    f = mg.value_and_grad(lambda x: sum(y.sum() for y in mg.scan(step, x, length=4, reverse=True)))
    traced, x = plain.replayed(f), mg.ones(3)
    traced(x)
    results = []
    for function in (f, traced):
        mg.manual_seed(1)
        results.append((function(x), mg.random.random()))
    assert_close(*results)


def noisy_scan(x):
    return mg.scan(lambda c, _: (c * mg.random.uniform(1, 2), c), x, length=3)[0]


def noisy_while(x):
    return mg.while_loop(lambda c: c < 50, lambda c: c * mg.random.uniform(1, 2), x)


def noisy_cond(x):
    return mg.cond(x > 0, noisy_scan, lambda x: x * mg.random.normal(), x)


def noisy_rate(x):
    return mg.scan(lambda c, _: (c * (mg.random.poisson(c.detach() + 9) + 1), c), x, length=3)[0]


@pytest.mark.parametrize("f", [noisy_scan, noisy_while, noisy_cond, noisy_rate])
def test_each_example_draws_its_own_numbers_and_its_gradient_sees_the_same(f):
    x = mg.ones(6)
    mg.manual_seed(0)
    y, slope = mg.vmap(mg.value_and_grad(f))(x)
    assert len(set(y.tolist())) == 6
    assert_close(slope, y)  # each is linear in x
    y, pullback = mg.vjp(mg.vmap(f), x)
    assert_close(pullback(x)[0], y)
    assert_close(*mg.jvp(mg.vmap(f), x, x))


def test_each_trip_draws_anew_from_the_generator_that_it_names():
    def f(rng, n):
        def step(c):
            c[1][c[0]] = rng.random(2) + rng.random(2)
            return c[0] + 1, c[1]

        return mg.while_loop(lambda c: c[0] < n, step, (0, mg.zeros((4, 2))))[1]

    first, second = (mg.vmap(f, (None, 0))(mg.random.default_rng(5), mg.asarray([4, 3])) for _ in range(2))
    assert len(np.unique(first.numpy())) == 15
    assert_close(first, second)


def test_a_body_that_cannot_be_traced_runs_as_a_loop():
    def f(scan, x):
        written, norm = mg.zeros(3), nn.BatchNorm1d(1).to("float64")
        np.random.seed(0)  # noqa: NPY002
        rng = np.random.default_rng(0)
        x = scan(lambda c, _: (c * rng.normal(), None), x, length=3)[0]
        x = scan(lambda c, i: (c * 2 if i > 0 else c + 1, None), x, mg.arange(3))[0]
        x = scan(lambda c, _: (c + np.random.rand(), None), x, length=3)[0]  # noqa: NPY002
        x = scan(lambda c, r: (c + norm(r).max(), None), x, mg.arange(6.0).reshape(3, 2, 1))[0]
        x = scan(lambda c, _: (mg.add(written, c, out=written).sum(), None), x, length=2)[0]
        return x, written, norm.running_mean

    assert_close(plain.mapped(lambda x: f(mg.scan, x))(mg.asarray(1.0)), f(plain.scan, mg.asarray(1.0)))


def test_a_branch_that_cannot_be_traced_says_why():
    def f(x):
        return mg.cond(x > 0, lambda: x * x.item(), lambda: x)

    for function in (f, lambda x: mg.scan(lambda c, _: (f(c), None), x, length=2)[0]):
        with pytest.raises(TypeError, match=r"cond: .* but it calls .item\(\) \(test_staging.py, line"):
            mg.vmap(function)(mg.ones(2))


@pytest.mark.slow
def test_a_pure_compile_says_why_too():
    with pytest.raises(TypeError, match=r"in cond, it calls .item\(\)"):
        mg.compile(lambda x: mg.cond(x > 0, lambda: x * x.item(), lambda: x), pure=True)(mg.ones(()))


def test_stand_in_values_cannot_be_kept():
    kept, last = [], {}

    def appends(c, _):
        kept.append(c * 2)
        return c, None

    def replaces(c, _):
        last["c"] = c + 1
        return last["c"], None

    with pytest.raises(RuntimeError, match="kept some of them"):
        mg.vmap(lambda x: mg.scan(appends, x, length=2)[0])(mg.ones(2))
    assert mg.vmap(lambda x: mg.scan(replaces, x, length=2)[0] + last["c"])(mg.ones(2)).tolist() == [6, 6]


def test_an_empty_batch():
    def f(x):
        return mg.cond(x > 0, lambda: mg.while_loop(lambda c: c < 3, lambda c: c + 1, x), lambda: x)

    assert mg.vmap(f)(mg.zeros(0)).shape == (0,)


def test_what_passes_through_unchanged_stays_shared_under_vmap():
    def function(w, x):
        _, y, kept = mg.while_loop(
            lambda c: c[0] < x * c[2].size, lambda c: (c[0] + 1, c[1] @ c[2], c[2]), (0, w[0], w)
        )
        return mg.cond(x > 0, lambda y, a: (y * 2, a, w), lambda y, a: (-y, a, w), y, kept)

    w, xs = mg.tensor([[0.5, 1], [-1, 0.25]]), mg.tensor([0.0, 0.5, 1])
    mapped = mg.vmap(function, (None, 0), (0, None, None))
    _, kept, captured = mapped(w, xs)
    assert kept.tolist() == captured.tolist() == w.tolist()
    kept += 1
    assert w[0, 0] == 0.5

    def total(results):
        return sum(np.sin(y).sum() for y in results)

    got = mg.grad(lambda w: total(mg.vmap(function, (None, 0))(w, xs)))(w)
    assert np.allclose(got, mg.grad(lambda w: sum(total(function(w, x)) for x in xs))(w))


def test_a_write_in_the_test_does_not_reach_the_body():
    def goes_on(carry):
        carry[1][0] += 1
        return carry[0] < 2

    def function(x):
        return mg.while_loop(goes_on, lambda carry: (carry[0] + 1, carry[1] + 1), (x, mg.zeros(1)))[1]

    assert function(0.0).tolist() == [2]
    assert mg.vmap(function)(mg.tensor([0.0, 1.0])).tolist() == [[2], [1]]


def squaring(x, reverse=False):
    """Its rows overflow from the fourth step on."""
    return mg.scan(lambda c, t: (np.exp(c * c) + t, c * t), x, np.exp(mg.ones((6, 2)) * x), reverse=reverse)


def keeping(x):
    def step(state, i):
        c, kept = state
        return (np.exp(c * c), np.where(i == 1, c, kept)), None

    return mg.scan(step, (x, x * 0), mg.arange(6))[0][1].sum()


UNUSED_STEPS = {
    "first rows": lambda x: squaring(x)[1][:2].sum(),
    "in reverse": lambda x: squaring(x, True)[1][-2:].sum(),
    "ragged": lambda x: np.where(mg.arange(6)[:, None] < mg.tensor([2, 3]), squaring(x)[1], 0).sum(),
    "last carry": lambda x: mg.scan(lambda c, _: (np.exp(c * c), c), x * 2.5, length=3)[1].sum(),
    "kept by where": keeping,
    "no carry": lambda x: mg.scan(lambda c, t: (c, np.exp(t * t)), None, x * mg.tensor([1, 99]))[1][0],
    "infinite rows": lambda x: mg.scan(lambda c, t: (c * t, c), x[0], np.exp(x * mg.tensor([1, 9999])))[1][1],
}


@pytest.mark.parametrize("name", UNUSED_STEPS)
@pytest.mark.parametrize("transform", [mg.grad, mg.hessian])
def test_a_step_that_nothing_uses_adds_zero_though_it_overflows(name, transform):
    function, x = transform(UNUSED_STEPS[name]), mg.tensor([0.7, 0.6])
    with np.errstate(all="ignore"):
        expected = function(x)
        assert np.isfinite(expected).all()
        assert_close(trace(function, x)[0], expected)
        assert_close(mg.vmap(function)(x[None])[0], expected)


def test_a_zero_gradient_that_meets_a_pole_in_a_scan_stays_nan():
    def function(x):
        return mg.scan(lambda c, p: (c**p, None), x, mg.tensor([0.5, 2.0]))[0]

    assert np.isnan(trace(mg.grad(function), mg.zeros(()))[0])
