"""A kernel computes what the same function computes in Python."""

import importlib.util
import itertools
import math
import random

import numpy as np
import pytest

from minigrad._kernels.cpu.runtime.jit import Kernel, inline, subroutine
from minigrad._kernels.cpu.runtime.simd import address, full, load, store, where


def assert_as_python(function, out, *args):
    expected = out.copy()
    function(0, len(out), expected, *args)
    Kernel(function, outputs=1).run(out, *args, count=len(out), cost=0)
    np.testing.assert_array_equal(out, expected)


def test_integer_operators():
    def operators(start, stop, out, pairs):
        for i in range(start, stop):
            a, b = pairs[i, 0], pairs[i][1]
            results = (a // b, a % b, *divmod(b, 3), a / b, -a, ~a, a & b | a ^ 5, a << 3 >> 1, abs(a) ** 2)
            results += (min(a, b, 2), max(a, b), -2 < a <= b, not a, a and b, a or b, int(a > 0) + (b > 0))
            for j in range(out.shape[1]):
                out[i, j] = results[j]

    pairs = np.array(list(itertools.product(range(-7, 8), (-3, -1, 2, 7))))
    assert_as_python(operators, np.zeros((len(pairs), 17)), pairs[::-1])


def test_floats_keep_their_special_values():
    def specials(start, stop, out, x):
        for i in range(start, stop):
            out[i, 0], out[i, 1], out[i, 2] = max(x[i], 1.0), max(1.0, x[i]), min(x[i], 0)
            out[i, 3], out[i, 4], out[i, 5] = math.isnan(x[i]), math.isfinite(x[i]), 1 if x[i] else 2
            out[i, 6], out[i, 7] = math.sqrt(abs(x[i])), math.copysign(1, -x[i])

    assert_as_python(specials, np.zeros((6, 8)), np.array([0.0, -0.0, -2.5, np.inf, -np.inf, np.nan]))


def test_every_kind_of_argument_arrives():
    def collect(start, stop, out, a, b, c, d, e, f, flags):
        out[0], out[1], out[2], out[3], out[4], out[5] = a, b, c, d, e, f
        out[6], out[7], out[8] = flags[1], flags[1:].size, len(flags[:9]) + flags.strides[0]

    numbers = -(1 << 40), 0.1, True, np.float32(0.1), np.uint64((1 << 64) - 1), np.int32(-3)
    assert_as_python(collect, np.zeros(9), *numbers, np.array([False, False, True, False, True])[::2])


@inline
def _first_factor(n, least=2):
    for factor in range(least, n):
        if n % factor == 0:
            return factor, n // factor
    return n, 1


@subroutine
def _count_down(out, at, bounds):
    for k in range(bounds[0], bounds[1], -2):
        out[at] += k


def test_helpers_and_variables_that_widen():
    def loops(start, stop, out):
        for i in range(start, stop):
            total, halved = 0, 0
            for j in range(i):
                halved, total = total, total + j / 2
            out[i] = halved + _first_factor(i)[1] + _first_factor(i, least=3)[0]
            _count_down(out, i, (i, 1))

    assert_as_python(loops, np.zeros(20))


def test_vectors_stop_at_the_end_and_convert():
    def clip(start, stop, out, x, count):
        y = load(address(x, (0,)), count, full(out, 9))
        store(address(out, (0,)), count + 1, where(y < -1, -1, abs(y) * 0.5))

    out, x = np.zeros(8, np.float32), np.array([-3, -1, 5, 100], np.int8)
    Kernel(clip, outputs=1).run(out, x, 3, count=1, cost=0)
    assert out.tolist() == [-1, 0.5, 2.5, 4.5, 0, 0, 0, 0]


def _statements(draw, depth, in_loop):
    def term():
        return draw.choice([*"abci", str(draw.randint(-4, 9))])

    def test():
        return f"({term()} < {term()} {draw.choice(['and', 'or'])} {term()} % 3 != 1)"

    for _ in range(draw.randint(1, 3)):
        kind, counter = draw.randrange(7 if depth else 3), f"k{depth}"
        if kind < 2:
            value = f"({term()} {draw.choice('+-*^')} {term()}) % 23 - 9"
            names = ", ".join(draw.sample("abc", 2))
            yield f"{names} = {value}, {term()} if {test()} else {term()} // 2"
        elif kind == 2:
            yield f"if {test()}:"
            yield "  " + draw.choice(["return a - b"] + ["break", "continue"] * in_loop)
        elif kind < 5:
            for header in f"if {test()}:", "else:":
                yield header
                yield from ("  " + line for line in _statements(draw, depth - 1, in_loop))
        else:
            if kind == 5:
                yield f"for {counter} in range({term()}, {term()}, {draw.choice([1, 2, -1])}):"
            else:
                yield from (f"{counter} = 0", f"while {counter} < 3 and {test()}:", f"  {counter} += 1")
            yield f"  c = (c + {counter}) % 17"
            yield from ("  " + line for line in _statements(draw, depth - 1, True))


@pytest.mark.parametrize("seed", range(20))
def test_drawn_programs(seed, tmp_path):
    draw, path = random.Random(seed), tmp_path / "drawn.py"
    body = [line for _ in range(3) for line in _statements(draw, 3, False)]
    lines = ["def f(i):", "a, b, c = 1, i % 5, -2", *body, "return a + 100 * b + 10000 * c"]
    caller = "def run(start, stop, out):\n  for i in range(start, stop):\n    out[i] = f(i - 8)\n"
    path.write_text("\n  ".join(lines) + "\n" + caller)
    spec = importlib.util.spec_from_file_location("drawn", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    inline(module.f)
    assert_as_python(module.run, np.zeros(24, np.int64))


def _one_path(start, stop, out):
    if start:
        x = 1
    out[0] = x


def _two_types(start, stop, out):
    x = 1
    for _ in range(stop):
        x = (1, 2)
    out[0] = x


def _raises(start, stop, out):
    raise ValueError


def _from_the_end(start, stop, out):
    out[-1] = 0


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (_one_path, NameError, "x is not defined with one type"),
        (_two_types, NameError, "x is not defined with one type"),
        (_raises, SyntaxError, "Raise"),
        (_from_the_end, IndexError, "negative"),
    ],
)
def test_what_cannot_be_translated_names_its_line(function, error, message):
    with pytest.raises(error, match=message) as caught:
        Kernel(function, outputs=1).run(np.zeros(1), count=1, cost=0)
    assert "test_translator.py, line" in caught.value.__notes__[0]
