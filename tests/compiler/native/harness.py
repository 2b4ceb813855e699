"""Running traced steps both natively and in the interpreter, which calls each op's own forward pass."""

from unittest import mock

import numpy as np

import minigrad as mg
from minigrad._compiler import native
from minigrad._compiler.native import stretches
from minigrad._graph import remove_writes, trace
from minigrad._graph.program import Program
from minigrad._ops._shape import _reshape

ERRORS = TypeError, ValueError, IndexError, RuntimeError, OverflowError


def purify(graph):
    remove_writes(graph, everywhere=True)
    for step in graph.steps:
        if step.name == "detach":
            step.function, step.options = _reshape, {"shape": step.results[0].shape}


class Both:
    def __init__(self, graph):
        purify(graph)
        steps, self.captured = graph.live_steps(), [x._array for x in graph.captured.values()]
        self.pure = all(step.pure for step in steps)
        inputs, constants = (
            [*graph.inputs, *graph.captured],
            {x: c._array for x, c in graph.constants.items()},
        )
        if self.pure:
            with mock.patch.object(stretches, "FEWEST_CALLS", 0.1):
                self.steps = native.group(steps, graph.outputs, constants)
            self.native = Program(inputs, self.steps, graph.outputs, constants)
            self.interpreted = Program(inputs, steps, graph.outputs, constants)

    @classmethod
    def of(cls, function, *arrays):
        with np.errstate(all="ignore"):
            _, graph = trace(function, *map(mg.tensor, arrays))
        assert graph.problem is None, graph.problem
        return cls(graph)

    @property
    def left_out(self):
        """The names of the steps, other than views, that are not native."""
        return [x.name for x in self.steps if x.name != "native" and not x.function.view]

    @property
    def declined(self):
        return any(x.function._program is not None for x in self.steps if x.name == "native")

    def run(self, program, arrays):
        with np.errstate(all="ignore"):
            return program([*arrays, *self.captured])

    def check(self, *arrays, ulps=64, each=False, precision=None):
        """The error is relative to the largest result, or with `each` to each element."""
        before = [np.copy(x) for x in arrays]
        try:
            expected = self.run(self.interpreted, arrays)
        except ERRORS as error:
            with np.testing.assert_raises(type(error)) as caught:
                self.run(self.native, arrays)
            assert str(caught.exception) == str(error)
            return None
        found = self.run(self.native, arrays)
        for got, wanted in zip(found, expected, strict=True):
            assert_close(got, wanted, ulps, each, precision)
        np.testing.assert_equal(list(arrays), before)
        return found


def assert_close(got, expected, ulps, each=False, precision=None):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected)
        return
    limits = np.finfo(precision or expected.dtype)
    if each:
        np.testing.assert_allclose(
            got, expected, rtol=ulps * limits.eps, atol=ulps * limits.smallest_subnormal
        )
    else:
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
        np.testing.assert_allclose(got, expected, rtol=0, atol=ulps * limits.eps * scale)


def check(function, *arrays, **options):
    """`function` runs as native code throughout, and gives what the ops do."""
    both = Both.of(function, *arrays)
    found = both.check(*arrays, **options)
    assert not both.left_out and not both.declined, both.left_out
    return found
