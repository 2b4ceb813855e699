import functools

import numpy as np
import pytest

from minigrad._base.dtypes import FLOAT32, FLOAT64, accumulator
from minigrad._kernels.cuda import launch, softmax
from tests.kernels import norms
from tests.kernels.cuda.calling import blended, run
from tests.kernels.cuda.checks import DTYPES

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("gpu")]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_dtype(dtype):
    x = norms.normal((3, 2, 2, 12), dtype)
    for kind in ("batch", "layer"):
        norms.check_norm(run, kind, x)
    norms.check_inference(run, x)
    for axis in (0, 3):
        norms.check_softmax(run, x, axis)


@pytest.mark.parametrize("kind", norms.KINDS)
def test_awkward_shapes_in_both_layouts(kind):
    shapes = [(2, 33, 1, 3), (33, 1, 2, 1), (1, 2, 1, 1025), (2, 2, 4, 31), (2, 1, 2, 1028)]
    for shape, parameters in zip(shapes, ("weight bias", "weight", "bias", "", "weight bias"), strict=True):
        x = norms.normal(shape, FLOAT32) + 1
        norms.check_norm(run, kind, x, parameters=parameters)
        norms.check_norm(run, kind, norms.channels_last(x, kind), parameters=parameters)


@pytest.mark.parametrize("placement", ["misaligned", "strided"])
def test_other_placements(placement):
    placed, x = functools.partial(run, placement=placement), norms.normal((3, 4, 2, 8), FLOAT32)
    for kind in norms.KINDS:
        norms.check_norm(placed, kind, x)
    norms.check_inference(placed, norms.channels_last(x, "batch"), parameters=False)
    norms.check_softmax(placed, x, 3)


def test_a_grid_smaller_than_the_work(monkeypatch):
    monkeypatch.setattr(launch, "MAX_BLOCKS", 1)
    monkeypatch.setattr(softmax, "BUSY", 1)
    x = norms.normal((3, 101, 3), FLOAT32)
    for kind in ("batch", "instance"):
        norms.check_norm(run, kind, x)
    norms.check_softmax(run, x, 0)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("kind", ["batch", "group", "rms"])
def test_hard_values(kind, dtype):
    for x, eps in norms.hard_values((2, 2, 2, 35), dtype):
        norms.check_norm(run, kind, norms.channels_last(x, kind) if kind == "group" else x, eps)
        if kind == "group":
            norms.check_norm(run, kind, x, eps)


@pytest.mark.parametrize("length", [1, 31, 33, 1025, 1028])
def test_softmax(length):
    x = norms.hard_logits(length, FLOAT32)
    norms.check_softmax(run, x, 1)
    norms.check_softmax(run, x.T.copy(), 0)


@pytest.mark.parametrize("dtype", [DTYPES[0], FLOAT32], ids=str)
@pytest.mark.parametrize("share", [None, np.array(0.25)])
def test_running_statistics(dtype, share):
    moments, (mean, var) = norms.normal((3, 2, 33, 1), accumulator(dtype)), norms.normal((2, 33), dtype, 1)
    got = blended(mean, var, moments, share, momentum=0.25 if share is None else 0, count=5)
    norms.assert_close(got[0], 0.75 * norms.exact(mean) + 0.25 * moments[0].mean(0).ravel(), dtype)
    norms.assert_close(got[1], 0.75 * norms.exact(var) + 0.3125 * (moments[2] ** 2).mean(0).ravel(), dtype)
