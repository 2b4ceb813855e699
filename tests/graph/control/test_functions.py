"""What `scan`, `cond` and `while_loop` mean, eagerly and as one op."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from tests.graph.control import plain
from tests.graph.control.plain import assert_close


@pytest.fixture(
    params=[
        *(pytest.param(how, id=how.__name__) for how in (plain.eager, plain.replayed, plain.mapped)),
        *(pytest.param(how, id=how.__name__, marks=pytest.mark.slow) for how in (plain.compiled, plain.pure)),
    ]
)
def how(request):
    return request.param


def values(*shape, seed=0, **options):
    return mg.asarray(np.random.default_rng(seed).uniform(0.5, 1.5, shape), **options)


@dataclasses.dataclass(frozen=True)
class State:
    position: mg.Tensor
    parts: dict
    name: str = "state"


class Pair(NamedTuple):
    low: mg.Tensor
    high: mg.Tensor


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_is_a_cumulative_sum(how, reverse, device):
    xs = values(5, 2, device=device)
    total, ys = how(lambda xs: mg.scan(lambda c, x: (c + x, c + x), xs[0] * 0, xs, reverse=reverse))(xs)
    order = -1 if reverse else 1
    assert_close((total, ys), (xs.sum(0), xs[::order].cumsum(0)[::order]))
    assert ys.device == xs.device


def test_trees(how):
    def step(state, x):
        low, high = state.parts["pair"]
        parts = {"none": None, "pair": Pair(low * x["a"], high + x["b"][0])}
        return State(state.position + low, parts), [state.position, None, {"h": high}]

    init = State(values(2), {"none": None, "pair": Pair(values(2, seed=1), values())})
    xs = {"a": values(4, 2, seed=2), "b": (values(4, seed=3), None)}
    assert_close(how(lambda *args: mg.scan(step, *args))(init, xs), plain.scan(step, init, xs))


def test_keys_match_in_any_order(how):
    def f(x):
        _, y = mg.scan(lambda c, _: ({"b": c["b"] * 2, "a": c["a"] + 1}, c), {"a": x, "b": x}, length=3)
        return y, mg.cond(x < 0, lambda: {"a": x, "b": [x]}, lambda: {"b": (3 * x,), "a": 2 * x})["a"]

    assert_close(how(f)(mg.asarray(1.0)), ({"a": np.array([1.0, 2, 3]), "b": np.array([1.0, 2, 4])}, 2.0))


def test_numpy_arrays_and_nothing_to_carry(how):
    def f(x):
        return mg.scan(lambda _, row: (None, row * x + np.ones(2)), None, np.arange(6.0).reshape(3, 2))

    assert_close(how(f)(mg.asarray(2.0)), (None, np.arange(6.0).reshape(3, 2) * 2 + 1))


@pytest.mark.parametrize("init", [0, 0.0])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64"])
def test_a_number_takes_the_dtype_of_the_body(how, init, dtype):
    xs = mg.asarray([0.5, 1, 2], getattr(mg, dtype))
    total, ys = how(lambda xs: mg.scan(lambda c, x: (c + x, c), init, xs))(xs)
    assert total.dtype == ys.dtype == xs.dtype
    assert (total.item(), ys.tolist()) == (3.5, [0, 0.5, 1.5])


def test_counters_and_times_do_not_widen_the_state(how, device):
    def step(carry):
        i, t, y, done = carry
        y = mg.cond(i > 1, lambda: y * i + mg.sin(t), lambda: y + table[i])
        return i + 1, t + 0.25, y, ~done & (i == 3)

    y, table = (values(n, dtype="float32", device=device) for n in (2, 5))
    i, t, found, done = how(lambda y: mg.while_loop(lambda c: ~c[3], step, (0, 0.0, y, False)))(y)
    expected = ((y + table[0] + table[1]) * 2 + float(np.sin(0.5))) * 3 + float(np.sin(0.75))
    assert_close((i, t, found, done), (4, 1.0, expected, True), 1e-6)


def test_numbers_from_a_body_or_a_branch(how):
    def f(x):
        reset = mg.scan(lambda c, _: (1, c), x, length=2)
        return reset, mg.cond(x > 0, lambda: 0, lambda: x), mg.cond(x > 0, lambda v: v * x, lambda v: v, 2.0)

    one = np.float32(1)
    zero = 0 if how in (plain.eager, plain.compiled) else 0 * one  # only a trace sees the other branch
    assert_close(how(f)(mg.asarray(3 * one)), ((one, np.array([3 * one, one])), zero, 6 * one))


def test_no_steps(how):
    def f(x, xs):
        loop = mg.while_loop(lambda c: c[0].sum() < 0, lambda c: (c[0] / 0, c[1] + x[0]), (x, 1))
        return mg.scan(lambda c, row: (c + mg.linalg.inv(row)[0, 0], row[x.argmax() + 7]), 2, xs), loop

    x, one = values(2, dtype="float32"), np.float32(1)
    count = 1 if how in (plain.eager, plain.compiled) else one  # only a trace sees the body
    assert_close(how(f)(x, mg.zeros((0, 2, 2), "float32")), ((2 * one, np.zeros((0, 2), "f")), (x, count)))


def test_a_body_may_write_to_what_it_is_given(how):
    def step(carry, x):
        i, buffer, total = carry
        x *= 2
        total += x
        buffer[i] = total
        buffer.T[1, ::2] *= 1.5
        scratch = mg.zeros(3)
        scratch[np.array([0, 0, 2])] = mg.stack([x[0], x[1], total[0]])
        scratch[scratch > 4] = x[0]
        return (i + 1, buffer, total), (total, scratch)

    def copying(carry, x):
        return step((carry[0], carry[1].copy(), carry[2].copy()), x.copy())

    def loss(scan, step, total, xs):
        (_, buffer, _), (ys, scratch) = scan(step, (0, mg.zeros((4, 2)), total), xs)
        return sum(mg.sin(x).sum() for x in (buffer, ys, scratch))

    total, xs = values(2), values(4, 2, seed=1)
    expected = mg.value_and_grad(loss, (2, 3))(plain.scan, copying, total, xs)
    assert_close(
        how(lambda *args: mg.value_and_grad(loss, (2, 3))(mg.scan, step, *args))(total, xs), expected
    )
    change = how(lambda *args: mg.jvp(lambda *a: loss(mg.scan, step, *a), args, args)[1])(total, xs)
    assert_close(change, (expected[1][0] * total).sum() + (expected[1][1] * xs).sum())
    assert_close((total, xs), (values(2), values(4, 2, seed=1)))


def test_results_are_fresh(how):
    def f(x):
        a, b = mg.scan(lambda c, _: ((x, x), None), (x, x), length=2)[0]
        c = mg.while_loop(lambda c: c[0] < 0, lambda c: c, x)
        d = mg.cond(x[0] > 0, lambda: x, lambda: -x)
        for i, y in enumerate((a, c, d), 1):
            y += i
        return a, b, c, d

    x = values(2)
    assert_close(how(f)(x), (values(2) + 1, values(2), values(2) + 2, values(2) + 3))
    assert_close(x, values(2))


def test_a_state_at_rest_has_no_tangent_to_meet_an_infinite_slope(how):
    def fall(ns, gravity):
        def step(state):
            x, v = state
            return x + 0.1 * v, v + 0.1 * (gravity - v * mg.sqrt(v * v) - x**0.5)

        rest = mg.zeros(()), mg.zeros(())
        return ns.scan(lambda c, _: (step(c), c), rest, length=4), ns.while_loop(
            lambda c: c[0] < 0.3, step, rest
        )

    def change(ns, gravity):
        return mg.jvp(lambda g: fall(ns, g), gravity, gravity)

    assert_close(how(lambda g: change(mg, g))(mg.asarray(9.8)), change(plain, mg.asarray(9.8)))


def test_detach_and_no_grad_stop_gradients(how):
    def step(c, x):
        with mg.no_grad():
            scale = mg.cos(c)
        return c * x * scale + c.detach() ** 2, None

    def derivatives(scan, c, xs):
        f = mg.grad(lambda c: scan(step, c, xs)[0] ** 2)
        return f(c), mg.grad(f)(c), mg.jvp(f, c, c)[1]

    args = values(), values(3, seed=1)
    assert_close(how(lambda *args: derivatives(mg.scan, *args))(*args), derivatives(plain.scan, *args))


@pytest.mark.parametrize("stage", [plain.eager, plain.mapped])
def test_modules_get_their_gradients(stage):
    mg.manual_seed(0)
    model = nn.ModuleList([nn.GRUCell(3, 4), nn.LayerNorm(4), nn.Linear(4, 5)]).to("float64")

    def step(h, x):
        h = model[1](model[0](x[0], h))
        return h, nn.functional.cross_entropy(model[2](h), x[1])

    def gradients(scan, stage):
        xs = values(3, 2, 3), mg.asarray([[0, 4], [1, 2], [3, 3]])
        loss = stage(lambda xs: scan(step, mg.zeros((2, 4)), xs)[1].sum())(xs)
        return loss, mg.autograd.grad(loss, model.parameters())

    assert_close(gradients(mg.scan, stage), gradients(plain.scan, plain.eager))


class Doubled(mg.Function):
    """A power, with twice its gradient, to show whose rule ran."""

    @staticmethod
    def forward(ctx, x, power):
        ctx.save_for_backward(x)
        ctx.power = power
        return x**power

    @staticmethod
    def backward(ctx, g):
        return 2 * ctx.power * ctx.saved_tensors[0] ** (ctx.power - 1) * g, None


def with_indexed_write(x):
    def f(v):
        y = mg.zeros(2)
        y[v.argmax()] = v[0] ** 2
        y[[1, 0]] = [y[0] * v[1], y[1] + v[0]]
        return (y**3).sum()

    return mg.grad(f)(x)


@pytest.mark.parametrize(
    "body",
    [lambda x: Doubled.apply(x, 3), lambda x: mg.checkpoint(lambda v: mg.sin(v) * v, x), with_indexed_write],
    ids=["Function", "checkpoint", "gradient through a write"],
)
def test_other_tools_in_a_body(body):
    def derivatives(ns, x):
        def f(x):
            return ns.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 0.3, mg.cos(body(c[1]))), (x[0], x))[1]

        return mg.grad(lambda x: f(x).sum())(x), mg.jvp(f, x, x)

    x = mg.asarray([[0.6, 0.3], [0.8, 0.9], [1.2, 0.1]])
    assert_close(mg.vmap(lambda x: derivatives(mg, x))(x), plain.vmap(lambda x: derivatives(plain, x))(x))


def test_a_function_in_a_body_has_second_derivatives_and_no_hidden_inputs():
    def curvature(scan, x):
        return mg.grad(mg.grad(lambda x: scan(lambda c, _: (Doubled.apply(c, 2), None), x, length=2)[0]))(x)

    assert_close(plain.mapped(lambda x: curvature(mg.scan, x))(values()), curvature(plain.scan, values()))

    def hiding(x):
        class Scaled(mg.Function):
            forward = staticmethod(lambda ctx, y: y * x.numpy())

        return mg.cond(x > 0, Scaled.apply, mg.negative, x)

    with pytest.raises(TypeError, match=r"Scaled uses a float64\[\] that is not one of its arguments"):
        mg.vmap(hiding)(values(2))


def test_complex_gradients(how):
    def loss(ns, z, w):
        z = ns.scan(lambda c, x: (mg.sin(c) * w + x * c.conj(), None), z, values(3))[0]
        return abs(ns.while_loop(lambda c: abs(c) < 9, lambda c: c * w + 1, z)) + z.imag

    args = mg.asarray(0.3 + 0.4j), mg.asarray(1.5 - 0.2j)
    assert_close(how(lambda *a: mg.grad(loss, (1, 2))(mg, *a))(*args), mg.grad(loss, (1, 2))(plain, *args))


def test_autocast_reaches_the_body():
    w = values(3, 3, dtype="float32")

    def f(x):
        with mg.amp.autocast("cpu", dtype=mg.bfloat16):
            return mg.scan(lambda c, _: ((c @ w).astype("float32"), c @ w), x, length=2)[1]

    x = values(2, 3, dtype="float32")
    assert plain.mapped(f)(x).dtype == mg.bfloat16
    assert_close(plain.mapped(f)(x).astype("float32"), f(x).astype("float32"), 1e-2)


def test_eager_cond_runs_one_branch(capsys):
    log, state, x = [], {}, mg.ones(2)
    outside = mg.zeros(2)
    before = mg.random.get_state()

    def stores():
        state["x"] = x
        return x

    def fails():
        raise KeyError

    others = [
        lambda: log.append(1) or x,
        lambda: print("ran") or x,
        lambda: mg.add(outside, 1, out=outside),
        lambda: mg.random.normal(size=2),
        lambda: x[mg.asarray([5, 6])] / 0,
        stores,
        fails,
        print,
    ]
    for other in others:
        assert mg.cond(True, lambda: x * 2, other).tolist() == [2, 2]
    assert (log, state, outside.tolist(), capsys.readouterr().out) == ([], {}, [0, 0], "")
    assert mg.random.get_state() == before


def test_recursion():
    def factorial(n):
        return mg.cond(n > 1, lambda: n * factorial(n - 1), lambda: mg.ones_like(n))

    assert factorial(mg.asarray(5)).item() == 120
    assert mg.vmap(lambda x: x * factorial(mg.asarray(4)))(mg.arange(2)).tolist() == [0, 24]


def pair(x):
    return {"a": x, "b": (x, x)}


@pytest.mark.parametrize("stage", [plain.eager, plain.mapped])
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: mg.scan(lambda c, _: ({"a": x, "b": (x, x[:1])}, None), pair(x), length=2),
            TypeError,
            r"scan: .* carry\['b'\]\[1\] goes in as float64\[2\] and comes out as float64\[1\]",
        ),
        (
            lambda x: mg.scan(lambda c, _: ({"a": x, "b": (x,)}, None), pair(x), length=2),
            TypeError,
            r"carry\['b'\] must be a tuple of 2, got a tuple of 1",
        ),
        (
            lambda x: mg.scan(lambda c, _: ((x, x), x), (x, None), length=2),
            TypeError,
            r"carry\[1\] must be None",
        ),
        (
            lambda x: mg.scan(lambda c, _: ((x, None), x), (x, x), length=2),
            TypeError,
            r"carry\[1\] .* got None",
        ),
        (lambda x: mg.scan(lambda c, _: (c + x, x), 0.0, length=2), TypeError, "goes in as a Python float"),
        (
            lambda x: mg.while_loop(
                lambda c: x[0] > 0, lambda c: State(c.position / 2, {}), State(x.astype(int), {})
            ),
            TypeError,
            r"while_loop: .* carry.position goes in as int64\[2\] and comes out as float64\[2\]",
        ),
        (
            lambda x: mg.scan(lambda c, _: (c, c), x, {"a": x, "b": mg.ones(3)}),
            ValueError,
            r"xs\['a'\] has 2 rows and xs\['b'\] has 3",
        ),
        (lambda x: mg.scan(lambda c, _: (c, c), x, x, 3), ValueError, "length is 3 and xs has 2 rows"),
        (lambda x: mg.scan(lambda c, _: (c, c), x, [1.0, 2.0]), ValueError, r"xs\[0\] has no axis"),
        (lambda x: mg.scan(lambda c, _: (c, c), x), ValueError, "pass length"),
        (lambda x: mg.scan(lambda c, _: (c, c), x, length=-1), ValueError, "at least 0"),
        (lambda x: mg.scan(lambda c, _: (c, c), x, length=2.0), TypeError, "must be an integer"),
        (lambda x: mg.scan(lambda c, _: c, x, x), TypeError, r"must return a pair \(carry, y\)"),
        (lambda x: mg.scan(lambda c, _: (c, c), (x, "a"), x), TypeError, r"carry\[1\] must be a tensor"),
        (lambda x: mg.cond(x > 0, pair, pair, x), TypeError, r"pred must be one boolean, got bool\[2\]"),
        (lambda x: mg.cond(True, x, x), TypeError, "true_fn must be a function"),
        (lambda x: mg.while_loop(lambda c: c < 9, mg.exp, x), TypeError, "cond_fn must return one boolean"),
        (lambda x: mg.cond(x[0] > 0, lambda: x + mg.ones(3), lambda: x), ValueError, "must broadcast"),
    ],
)
def test_errors(stage, call, error, message):
    with pytest.raises(error, match=message):
        stage(call)(values(2))


def test_traced_branches_must_match():
    with pytest.raises(
        TypeError, match=r"result\['b'\]\[1\] is float64\[2\] in true_fn and bool\[2\] in false"
    ):
        plain.mapped(lambda x: mg.cond(x[0] > 0, pair, lambda x: {"a": x, "b": (x, x > 0)}, x))(values(2))
    with pytest.raises(TypeError, match="result must be a dict with"):
        plain.mapped(lambda x: mg.cond(x[0] < 0, pair, lambda x: {"a": x}, x))(values(2))


def test_eagerly_a_function_that_is_not_reached_is_not_called():
    count = np.zeros(())
    assert mg.cond(True, lambda: 1, lambda: np.add(count, 1, out=count)).item() == 1
    assert mg.while_loop(lambda c: c < 0, lambda c: c + np.add(count, 1, out=count), 2.0).item() == 2
    assert count == 0


def test_eager_ys_must_match():
    with pytest.raises(TypeError, match=r"y\[0\] is float64\[1\] in one step and float64\[2\] in another"):
        mg.scan(lambda c, n: (c, [mg.ones(int(n))]), None, mg.asarray([1, 2]))
