"""Transforms in the default mode: they wait as one op, and whatever their function does means what it did."""

import contextlib
import copy
import random
import threading

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch
from minigrad._base.trees import leaves
from minigrad._compiler.lazy import stretch
from tests.compiler.programs import assert_same
from tests.helpers import leaf

pytestmark = pytest.mark.usefixtures("interpreted")

# Each takes a scalar function of a vector, and gives another.
NESTINGS = {
    "grad": lambda f: lambda x: (mg.grad(f)(x) ** 2).sum(),
    "value_and_grad": lambda f: lambda x: sum(y.sum() for y in mg.value_and_grad(f)(x)),
    "jvp": lambda f: lambda x: sum(mg.jvp(f, (x,), (np.cos(x),))),
    "hvp": lambda f: lambda x: mg.hvp(f, x, x * 2).sum(),
    "jacfwd": lambda f: lambda x: mg.jacfwd(f)(x)[1] * 3,
    "hessian": lambda f: lambda x: np.sin(mg.hessian(f)(x)).sum(),
    "vmap": lambda f: lambda x: mg.vmap(f)(np.stack([x, x * 0.5])).mean(),
}


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def outcome(function, *args):
    try:
        return leaves(function(*args))
    except (TypeError, ValueError, IndexError, RuntimeError, np.linalg.LinAlgError) as error:
        return [type(error)]


def assert_alike(got, expected):
    for a, b in zip(got, expected, strict=True):
        if isinstance(b, mg.Tensor):
            assert_same(a, b, 1e-9)
            assert a.requires_grad == b.requires_grad
        else:
            assert a == (pytest.approx(b) if isinstance(b, float) else b)


def compare(make, calls=4):
    """Run `make(state)`'s function both ways. `state.log` is compared too. Gives the compiled function."""
    runs = []
    for wrap in (lambda function: function, mg.compile):
        mg.manual_seed(0)
        state = type("State", (), {"log": [], "call": 0, "w": leaf([1.0, 0.5, -0.7])})
        function, found = wrap(make(state)), []
        for state.call in range(calls):
            found += outcome(function, mg.tensor([0.3, -0.2, 0.5]) + state.call / 4)
            if getattr(found[-1], "requires_grad", False):
                found += outcome(found[-1].sum().backward)
        runs.append([*found, *(y for x in state.log for y in outcome(lambda x=x: x + 0)), state.w.grad])
    assert_alike(runs[1], runs[0])
    return function


def assert_one_program(compiled):
    report = compiled.explain()
    assert "1 trace" in report and "until the function returns" in report and "eagerly" not in report, report


@pytest.mark.parametrize("inner", NESTINGS)
@pytest.mark.parametrize("outer", ["vmap", *slow("jvp", "hessian")])
def test_nested_transforms_are_one_program(outer, inner):
    def make(state):
        def f(x):
            state.log.append(state.call)
            return np.tanh(x * state.w.detach() + 1).sum() * (x**3).sum()

        return NESTINGS[outer](NESTINGS[inner](f))

    assert_one_program(compare(make, 3))


def doubled(g):
    return g * 2


class Square(mg.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0]


def write(state, x, h):
    out = mg.zeros(3)
    out[1:] = h[:2]
    return out


def write_argument(state, x, h):
    x *= 2
    return h + x


def write_view(state, x, h):
    own = state.w.detach() * 2
    part = own[:2]
    own += h
    return h * part.sum()


def write_outside(state, x, h):
    with mg.no_grad():
        state.w.data[0] += 0.125
    return h * state.w


def caught(state, x, h):
    try:
        return h + mg.ones(4)
    except ValueError:
        return h * 3


def factored(state, x, h):
    try:
        return h * np.linalg.cholesky(np.eye(3) * (x[0] - 0.9)).sum()
    except np.linalg.LinAlgError:
        return h


def in_thread(state, x, h):
    constant, found = state.w.detach() * 2, []
    worker = threading.Thread(target=lambda: found.append(constant.sum().item()))
    worker.start()
    worker.join()
    return h * found[0]


def without_grad(state, x, h):
    with mg.no_grad():
        scale = h * h
    return h * scale


def hooked(state, x, h):
    if h.requires_grad:
        h.register_hook(doubled)
    return h


def counting(state, x, h):
    """Under `vmap` the count is the same for all examples, so Python may read it."""
    scale = state.w.detach() * 2
    (h, count), _ = mg.scan(lambda c, _: ((np.sin(c[0] * x), c[1] + scale), None), (h, scale), length=2)
    return h * count[0].item()


def untraceable(state, x, h):
    scale = state.w.detach() * 2
    return mg.scan(lambda c, _: (c * x * scale[0].item(), None), h, length=2)[0]


def failing(state, x, h):
    state.log.append(h)
    raise ValueError


# What a transformed function may do with its argument `x` and a result `h`.
ACTIONS = {
    "nothing": lambda state, x, h: h,
    "branch": lambda state, x, h: h * 2 if h.sum() > 1 else h,
    "branch on a constant": lambda state, x, h: h * 2 if (state.w * 2).sum() > 1 else h,
    "item": lambda state, x, h: state.log.append(h[0].item()) or h,
    "float": lambda state, x, h: h * float(h[0]),
    "print": lambda state, x, h: state.log.append(len(repr(h.detach() > 9))) or h,
    "keep": lambda state, x, h: state.log.append(h) or h,
    "keep the argument": lambda state, x, h: state.log.append(x) or h,
    "changing number": lambda state, x, h: h * (state.call + 0.5),
    "parameter": lambda state, x, h: h * state.w,
    "array": lambda state, x, h: h * np.arange(3.0) * state.call,
    "draw": lambda state, x, h: h * mg.random.random(3),
    "dropout": lambda state, x, h: F.dropout(h, 0.3),
    "index": lambda state, x, h: h[mg.tensor([2, 0, state.call % 4])],
    "computed index": lambda state, x, h: h * h[h.argmax()],
    "detach": lambda state, x, h: h * h.detach() * x.detach(),
    "copy": lambda state, x, h: h * copy.copy(h) * copy.deepcopy(h.detach()),
    "function": lambda state, x, h: Square.apply(h),
    "cond": lambda state, x, h: mg.cond(h.sum() > 1, np.sin, np.cos, h),
    "scan": lambda state, x, h: mg.scan(lambda c, t: (c * t + x[0], c), h[0], h)[1],
    "while": lambda state, x, h: mg.while_loop(lambda y: y.sum() < 3, lambda y: y * 2 + x * x, abs(h) + 0.25),
    "vjp": lambda state, x, h: mg.vjp(np.sin, h)[1](x)[0],
    "constant": lambda state, x, h: mg.ones(3),
    "in place": lambda state, x, h: h.__iadd__(x),
    **{f.__name__: f for f in (write, write_argument, write_view, write_outside, caught, factored)},
    **{f.__name__: f for f in (in_thread, without_grad, hooked, failing, counting, untraceable)},
}


def program(names, actions, since=0, mode=""):
    def make(state):
        def f(x):
            h = np.sin(x) * 1.5
            for action in actions if state.call >= since else ():
                h = ACTIONS[action](state, x, h)
            return (h * h * x).sum()

        for name in names:
            f = NESTINGS[name](f)

        def function(x):
            with mg.no_grad() if mode == "no_grad" else contextlib.nullcontext():
                y = f(x * 1.25) + 1
            if mode == "backward" and y.requires_grad:
                y.backward()
                return y.detach()
            return y

        return function

    return make


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("name", ["vmap", *slow("jvp", "hvp")])
def test_a_function_may_do_anything(name, action):
    compare(program([name], [action]), 3)


@pytest.mark.parametrize("seed", [*range(6), *slow(*range(6, 100))])
def test_random_nestings(seed):
    rng = random.Random(seed)
    names = rng.choices([name for name in NESTINGS if name != "hessian"], k=rng.randint(1, 3))
    actions = rng.choices(list(ACTIONS), k=rng.randint(1, 2)) + ["parameter"] * rng.randint(0, 1)
    compare(program(names, actions, rng.choice([0, 2]), rng.choice(["", "backward", "no_grad"])))


@pytest.mark.parametrize("action", ["changing number", "parameter", "draw", "dropout", "in place", "scan"])
def test_what_need_not_end_the_wait(action):
    report = compare(program(["grad", "vmap"], [action])).explain()
    assert "1 trace" in report and "3 runs" in report and "eagerly" not in report, report


@pytest.mark.parametrize("action", ["cond", "while"])
def test_control_flow_waits_under_vmap(action):
    assert_one_program(compare(program(["vmap"], [action])))


def test_a_transform_that_gains_nothing_is_left_eager():
    compiled = mg.compile(mg.vmap(np.sin))
    with dispatch.settings(any_size=False):
        for _ in range(10):
            assert_same(compiled(mg.ones(2)), mg.full(2, np.sin(1)), 1e-12)
    assert "5 calls ran eagerly" in compiled.explain()


def test_a_transform_that_unrolls_into_too_many_steps_is_not_compiled(monkeypatch):
    monkeypatch.setattr(stretch, "MOST_STEPS", 3)
    assert "too many steps" in compare(program(["jvp"], [])).explain()


def test_gradients_for_each_example_check_every_label():
    model = mg.nn.Sequential(mg.nn.Linear(3, 4), mg.nn.Tanh(), mg.nn.Linear(4, 3)).to(mg.float64)

    def make(state):
        def loss(x, label):
            return F.cross_entropy(model(x[None]), label[None])

        labels = [[0, 1], [2, 1], [1, 1], [0, 7], [2, 0]]
        return lambda x: mg.vmap(mg.grad(loss))(np.stack([x, -x]), mg.tensor(labels[state.call]))

    assert "until the function returns; 3 runs" in compare(make, 5).explain()


def test_results_that_share_memory_still_do():
    def make(state):
        def function(x):
            rows = np.stack([x, x * 2])
            first = mg.vmap(lambda row: row[:2])(rows)
            a, b = mg.vmap(lambda row: [row * 2] * 2)(rows)
            first += 1
            a += 1
            return rows, b

        return function

    compare(make)


@pytest.mark.parametrize("name", ["vmap", "nested", "labels", "jvp", "hvp"])
def test_the_function_writes_through_numpy_to_an_argument_of_its_transform(name):
    def make(state):
        rows, labels = np.ones((2, 3)), np.zeros(2, int)

        def f(x, row=1.0, label=0):
            before = (x * row)[label]
            rows[1] += 1
            labels[1] = (labels[1] + 1) % 3
            return before * (x**2 * row).sum()

        return {
            "vmap": lambda x: mg.vmap(lambda row: f(x, row))(rows),
            "nested": lambda x: mg.vmap(mg.vmap(lambda number: f(x, number)))(rows),
            "labels": lambda x: mg.vmap(lambda label: f(x, 2.0, label))(labels),
            "jvp": lambda x: mg.jvp(f, x, rows[1]),
            "hvp": lambda x: mg.hvp(f, x, rows[1]),
        }[name]

    assert_one_program(compare(make))


def test_aux_without_tensors_comes_back_as_itself():
    def make(state):
        options = {"steps": 3}
        return lambda x: mg.jacrev(lambda y: (y * y, options), has_aux=True)(x)[1] is options

    compare(make)


def test_a_kept_tensor_outlives_an_interrupt():
    def make(state):
        def function(x):
            def f(y):
                state.log.append(x * 3)
                raise KeyboardInterrupt

            with contextlib.suppress(KeyboardInterrupt):
                mg.jvp(f, x, x)
            return x

        return function

    compare(make)


@pytest.mark.parametrize("wrap", [lambda f: f, mg.vmap], ids=["plain", "vmap"])
def test_a_bad_index_gives_the_eager_message(wrap):
    def function(x, i):
        return wrap(lambda i: (x * 2)[i])(i)

    compiled, x, messages = mg.compile(function), mg.ones(3), []
    for _ in range(4):
        compiled(x, mg.tensor([0, 1]))
    for each in (function, compiled):
        with pytest.raises(IndexError) as raised:
            each(x, mg.tensor([0, 3]))
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_arguments_and_results_in_containers():
    def make(state):
        def f(p):
            return {"y": p["a"] * p["b"][0] ** 2}, {"call": state.call % 2, "a": p["a"] + 1, "none": None}

        return lambda x: mg.jacrev(f, has_aux=True)({"a": x, "b": [np.cos(x.numpy())]})

    compare(make, 5)


@pytest.mark.parametrize("hook", [False, True])
def test_a_step_that_differentiates_with_create_graph(hook):
    def make(state):
        def step(points):
            x, unused = points.detach().requires_grad_(), state.w * 2
            u = np.tanh(x * state.w) ** 2
            slope, nothing = mg.autograd.grad(u, [x, unused], mg.ones_like(u), True, allow_unused=True)
            if hook:
                x.register_hook(lambda g: state.log.append(1))
            (curvature,) = mg.autograd.grad(slope.sum(), x, create_graph=True)
            loss = ((curvature + u * slope) ** 2).mean()
            loss.backward()
            return loss.detach(), nothing is None, x.grad

        return step

    report = compare(make).explain()
    assert hook or ("1 trace" in report and "with the gradients, until backward()" in report), report


def test_create_graph_through_a_tensor_from_outside():
    def function(x, h):
        return mg.autograd.grad((h * np.sin(x)).sum(), x, create_graph=True)[0] * 2

    compiled = mg.compile(function)
    for linked in (False, False, True, False, True):
        x = leaf([0.5, 1.0])
        h = x * x if linked else leaf([0.25, 1.0])
        assert_same(compiled(x, h), function(x, h), 1e-12)


def test_the_fourth_derivative_at_the_tip_of_a_cone():
    def make(state):
        function = lambda x: np.cos(abs(x))  # noqa: E731
        for _ in range(4):
            function = mg.grad(function)
        return lambda x: function(x[0] * 0)

    assert "fourth derivative" in compare(make).explain()
