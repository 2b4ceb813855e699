"""Native functions as users meet them, through `mg.compile`."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._compiler.executable import build
from minigrad._graph import Value, trace
from minigrad._graph.interpreter import Diverged
from minigrad._kernels.cpu.runtime import loader
from tests.compiler.native.harness import Both


def chain(x):
    return (np.sin(x) * 2 + x).sum(0) * 3 - 1


def compiled(function, *args):
    found = mg.compile(function, pure=True)
    found(*args), found(*args)
    assert "native function" in found.explain()
    return found


def test_inputs_may_have_any_layout():
    x = np.random.default_rng(0).normal(size=(6, 8))
    both = Both.of(chain, x[:3, :4].T.copy().T)
    unaligned = np.zeros(97, np.uint8)[1:].view(float).reshape(3, 4)
    unaligned[:] = x[:3, :4]
    for other in (x[:3, :4].copy(), x[::-2, ::2], np.broadcast_to(x[0, :4], (3, 4)), unaligned):
        np.testing.assert_allclose(both.run(both.native, [other])[0], chain(other))
    for wrong in (x[:2, :4], x[:3, :4].astype("f")):
        with pytest.raises(Diverged):
            both.run(both.native, [wrong])


@pytest.mark.parametrize(
    "product", [lambda x: x @ x.T, lambda x: np.fft.ifft(x, 2).imag + np.fft.fft(x, 2).real]
)
def test_products_of_one_term(product):
    x = mg.arange(1.0, 4.0)[:, None]
    np.testing.assert_allclose(compiled(lambda x: chain(product(x)), x)(x), chain(product(x)))


def test_a_bad_index_raises_the_eager_error():
    def pick(x, places):
        return chain(x[places])

    x = mg.arange(5.0)
    fast = compiled(pick, x, mg.tensor([0, -5]))
    for bad in (5, -6):
        with pytest.raises(IndexError) as expected:
            pick(x, mg.tensor([0, bad]))
        with pytest.raises(IndexError) as found:
            fast(x, mg.tensor([0, bad]))
        assert str(found.value) == str(expected.value)
    np.testing.assert_allclose(fast(x, mg.tensor([4, 1])), chain(np.array([4.0, 1.0])))


def test_an_index_is_checked_only_where_it_is_used():
    def total(x, i, count):
        inside = mg.cond(i < 5, lambda: x[i], lambda: x[0])
        return mg.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] + x[i]), (count * 0, inside))[
            1
        ]

    x = mg.arange(1.0, 6.0)
    fast = compiled(total, x, mg.tensor(2), mg.tensor(1))
    assert fast(x, mg.tensor(2), mg.tensor(3)) == 12
    assert fast(x, mg.tensor(7), mg.tensor(0)) == 1
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        fast(x, mg.tensor(7), mg.tensor(1))


def test_results_share_memory_as_eager_ones_do():
    def function(x):
        y = mg.exp(x) * 2 + x - 1
        return y, y[1:], x[::2], y + 0, y + 0

    x = mg.arange(4.0)
    fast = compiled(function, x)
    y, tail, even, first, second = (each.numpy() for each in fast(x))
    assert np.shares_memory(y, tail) and np.shares_memory(even, x.numpy())
    assert not np.shares_memory(first, second) and not np.shares_memory(y, fast(x)[0].numpy())


@pytest.mark.parametrize(("dtype", "numbers"), [("float32", (0.1, -2.5)), ("int8", (3, -100))])
def test_a_changing_number_is_promoted_as_a_number(dtype, numbers):
    x = np.arange(4).astype(dtype)
    _, graph = trace(lambda x: (x * numbers[0] + x) * x - x, mg.tensor(x))
    number = Value.number(numbers[0])
    graph.steps[0].args = graph.inputs[0], number
    executable = build([*graph.inputs, number], graph.steps, graph.outputs, {})
    assert [step.name for step in executable.steps] == ["native"]
    for each in numbers:
        np.testing.assert_array_equal(executable([x, each])[0], (x * each + x) * x - x, strict=True)
    for each in (128, 2**70) if dtype == "int8" else ():
        with pytest.raises(OverflowError):
            executable([x, each])


def test_numbers_are_not_in_the_code(monkeypatch):
    texts, real = [], loader.load
    compiled(chain, mg.ones(3))
    monkeypatch.setattr(loader, "load", lambda text: texts.append(text) or real(text))
    for number, length in ((1.25, 3), (7.5, 11)):

        def function(x, number=number, length=length):
            return mg.scan(lambda x, _: (x * number, None), x, length=length)[0]

        np.testing.assert_allclose(compiled(function, mg.ones(3))(mg.ones(3)), number**length)
    assert len(texts) == 2 and texts[0] == texts[1]


def test_threads_share_a_function():
    def settle(x):
        return mg.scan(lambda y, _: (mg.sqrt(y[::-1] + x), None), x, length=2000)[0]

    inputs = [mg.arange(50.0) + i for i in range(4)]
    fast = compiled(settle, inputs[0])
    expected = [fast(x).numpy() for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal([x.numpy() for x in pool.map(fast, inputs * 10)], expected * 10)


def test_ctrl_c_stops_an_endless_loop():
    fast = compiled(lambda x: mg.while_loop(lambda x: x != 0, lambda x: x - 1, x), mg.tensor(3.0))
    timer = threading.Timer(0.05, _thread.interrupt_main)  # which can run only once the GIL is released
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        fast(mg.tensor(0.5))
    timer.join()
    assert fast(mg.tensor(4.0)) == 0


def test_other_ops_split_a_program_and_the_body_of_a_loop():
    def step(x, _):
        return mg.tanh(mg.linalg.eigvalsh(mg.diag(x * 2 + 1) + 0.1) * 3 - x) / 2 + 1, None

    def function(x):
        return chain(mg.scan(step, chain(x), length=3)[0][:, None])

    x = mg.arange(6.0).reshape(2, 3)
    np.testing.assert_allclose(compiled(function, x)(x + 1), function(x + 1))


def test_what_would_not_gain_is_not_compiled():
    short, off = mg.compile(lambda x: x.T + 1, pure=True), mg.compile(chain, pure=True)
    short(mg.ones(3))
    with dispatch.settings(kernels=False):
        off(mg.ones(3))
    assert "native" not in short.explain() + off.explain()


def test_checking_compares_with_the_interpreter(monkeypatch):
    from minigrad._compiler.native import ufuncs

    monkeypatch.setitem(ufuncs._FLOATS, "sin", np.cos)
    with dispatch.settings(check=True), pytest.raises(RuntimeError, match="native code disagrees"):
        compiled(chain, mg.ones(3))
