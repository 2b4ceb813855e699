"""Every op in the catalogue under `vmap`, against a loop: alone, around `grad` and inside it."""

import contextlib
import zlib

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad._base import dispatch
from minigrad._core.operands import tensors_in
from minigrad._core.watching import Watcher, watching
from minigrad._graph.batching import BatchingError
from minigrad.opperf._draw import Fixed
from tests.catalogue import rows
from tests.catalogue.drawing import HypothesisDraw
from tests.catalogue.test_rows import quiet
from tests.compiler.programs import assert_same
from tests.compiler.test_catalogue import shuffled
from tests.graph.test_catalogue import may_refuse

ERRORS = TypeError, ValueError, IndexError, RuntimeError, OverflowError
SIZE = 3

# The ops that have no rule, or none for some of their inputs.
LOOPED = {
    *("bincount", "convolve", "histogram", "histogram_bin_edges", "lstsq_residual_count"),
    *("runs", "weighted_ranks"),  # the gradient of a quantile, and a quantile with weights
    *("digitize", "interval_of", "isin", "searchsorted"),  # with a table for each example
    *("cuda.random.random", "cuda.random.standard_normal"),
    *("pad", "unwrap"),  # with a fill value or a period for each
    *("cross_entropy", "softmax_cross_entropy_backward", "label_weights"),  # with class weights for each
}


class Loops(Watcher):
    def __init__(self):
        self.names = set()

    def on_loop(self, proceed, name):
        self.names.add(name)
        return proceed(name)


def arrays_of(call):
    found = []
    call.map(found.append)
    return found


class Case:
    """A call as a function of its arrays, some of which have a batch axis at a random place."""

    def __init__(self, row, draw, device):
        self.row, self.call, self.device = row, row.sample(draw), device
        first = arrays_of(self.call)
        self.tracked = [i for i, x in enumerate(first) if not isinstance(x, Fixed) and x.dtype.kind in "fc"]
        examples = [first, *(arrays_of(shuffled(self.call, draw.rng)) for _ in range(SIZE - 1))]
        columns = [[getattr(x, "values", x) for x in column] for column in zip(*examples, strict=True)]
        always = draw.rng.integers(max(len(columns), 1))
        self.axes = tuple(
            int(draw.rng.integers(-1, column[0].ndim + 1)) if i == always or draw.rng.random() < 0.5 else None
            for i, column in enumerate(columns)
        )
        self.values = [
            column[0] if axis is None else np.stack(column, axis)
            for column, axis in zip(columns, self.axes, strict=True)
        ]

    def tensors(self):
        return [mg.tensor(x, device=self.device) for x in self.values]

    def function(self, *arrays):
        given = iter(arrays)
        results = self.call.map(lambda _: next(given))(self.row.ours)
        return [*tensors_in(results), *arrays]  # the arguments may have been written to

    def vmap(self, function):
        return mg.vmap(function, self.axes, axis_size=SIZE)

    def loop(self, function):
        def looped(*arrays):
            pairs = list(zip(arrays, self.axes, strict=True))
            examples = [[x if a is None else mg.moveaxis(x, a, 0)[i] for x, a in pairs] for i in range(SIZE)]
            return [mg.stack(column) for column in zip(*(function(*x) for x in examples), strict=True)]

        return looped

    def gradient(self, function):
        """The gradient of a weighted sum of the results."""

        def loss(*arrays):
            total = mg.zeros((), device=self.device)
            for y in function(*(x.copy() for x in arrays)):
                if y.dtype.kind in "fc":
                    weights = np.cos(mg.arange(y.size, device=y.device)).reshape(y.shape)
                    total = total + (y * weights * (1 + 2j if y.dtype.kind == "c" else 1)).real.sum().to(
                        self.device
                    )
            return total

        return lambda *arrays: list(mg.grad(loss, self.tracked)(*arrays))

    def tangent(self, function):
        def pushed(*arrays):
            def moving(*tracked):
                given = dict(zip(self.tracked, tracked, strict=True))
                results = function(*(given.get(i, x) for i, x in enumerate(arrays)))
                return [y for y in results if y.dtype.kind in "fc"]

            primals = tuple(arrays[i] for i in self.tracked)
            return mg.jvp(moving, primals, tuple(np.cos(x) for x in primals))[1]

        return pushed

    def composed(self, form, mapping):
        function = lambda *arrays: self.function(*(x.copy() for x in arrays))  # noqa: E731
        transforms = {"vmap": mapping, "grad": self.gradient, "jvp": self.tangent}
        for name in reversed(form.split()):
            function = transforms[name](function)
        return function


def check(row, draw, form, device):
    case = Case(row, draw, device)
    if form != "vmap" and not case.tracked:
        return
    try:
        expected = case.composed(form, case.loop)(*case.tensors())
    except ERRORS:
        with pytest.raises(ERRORS):
            case.composed(form, case.vmap)(*case.tensors())
        return
    with contextlib.suppress(BatchingError) if may_refuse(row.name, case.call) else contextlib.nullcontext():
        with watching(loops := Loops()):
            got = case.composed(form, case.vmap)(*case.tensors())
        for pair in zip(got, expected, strict=True):
            if row.draws or "empty" in row.name:
                assert (pair[0].shape, pair[0].dtype) == (pair[1].shape, pair[1].dtype)
            else:
                assert_same(*pair)
        assert loops.names <= LOOPED


def sweep(row, forms, device="cpu", scenario="plain"):
    @settings(
        max_examples=max(settings().max_examples // 30, 1) + (scenario == "plain"), phases=[Phase.generate]
    )
    @given(st.data())
    def holds(data):
        for form in forms:
            check(row, HypothesisDraw(data, scenario, zlib.crc32((row.name + form).encode())), form, device)

    with quiet():
        holds()


every_row = pytest.mark.parametrize("row", rows(), ids=lambda row: row.name)


@every_row
@pytest.mark.slow
def test_vmap_equals_a_loop(row):
    with dispatch.settings(kernels=False):
        sweep(row, ["vmap", "vmap grad"])


@pytest.mark.slow
@every_row
def test_vmap_composes(row):
    with dispatch.settings(kernels=False):
        sweep(row, ["grad vmap", "vmap jvp"])


@pytest.mark.slow
@every_row
def test_vmap_on_a_gpu(row, cuda):
    sweep(row, ["vmap grad"], "cuda")
