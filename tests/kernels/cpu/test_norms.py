from unittest import mock

import numpy as np
import pytest

from minigrad._kernels.cpu.runtime import threads
from tests.kernels import norms
from tests.kernels.cpu.harness import LAYOUTS, WIDE, lay_out, refusal, route, run

SHAPES = [(3, 2, 5, 7), (2, 33, 1, 31), (9, 1, 3, 1), (1, 3, 2, 1025), (70, 5, 2, 2)]


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("kind", norms.KINDS)
def test_awkward_shapes_in_both_layouts(kind, dtype):
    for shape in SHAPES:
        x = norms.normal(shape, dtype) + 1
        for parameters in ("weight bias", "weight", "bias", ""):
            norms.check_norm(run, kind, lay_out(x, "dense"), parameters=parameters)
            norms.check_norm(run, kind, norms.channels_last(x, kind), parameters=parameters)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(layout):
    x = lay_out(norms.normal((3, 4, 5, 6), np.float32), layout)
    for kind in norms.KINDS:
        norms.check_norm(run, kind, x)
    for axis in range(4):
        norms.check_softmax(run, x, axis)
    norms.check_inference(run, x)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("shape", [(300, 1), (131, 35), (4, 3, 33), (2, 3, 2, 2, 3)])
def test_batch_norm_with_other_ranks(shape, dtype):
    x = norms.normal(shape, dtype)
    for arranged in (x, norms.channels_last(x, "batch")):
        norms.check_norm(run, "batch", arranged)
        norms.check_inference(run, arranged)
        norms.check_inference(run, arranged, parameters=False)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("kind", norms.KINDS)
def test_hard_values(kind, dtype):
    for x, eps in norms.hard_values((3, 2, 5, 35), dtype):
        with np.errstate(invalid="ignore", under="ignore"):
            norms.check_norm(run, kind, x, eps)
            norms.check_norm(run, kind, norms.channels_last(x, kind), eps)


@pytest.mark.parametrize("kind", ["batch", "layer"])
def test_a_large_mean_needs_no_help_from_the_reference(kind):
    x = norms.normal((40, 3, 50), np.float32) + np.float32(1e6)
    with mock.patch("minigrad._kernels.cpu.normalization.norms.dispatch", None):
        norms.check_norm(run, kind, x)
        norms.check_norm(run, kind, norms.channels_last(x, kind))


def test_the_layout_is_kept():
    for kind in ("batch", "instance", "group"):
        x = norms.channels_last(norms.normal((2, 3, 4, 5), np.float32), kind)
        for parameters in ("weight bias", ""):
            assert {y.strides for y in norms.check_norm(run, kind, x, parameters=parameters)} == {x.strides}
    x = norms.channels_last(x, "batch")
    assert norms.check_inference(run, x).strides == norms.check_softmax(run, x, 1).strides == x.strides


@pytest.mark.parametrize("kind", norms.KINDS)
def test_the_thread_count_changes_no_bit(kind):
    def results(x, count):
        found = []

        def keep(name, *arrays, **options):
            found.append(route(name, *arrays, **options)[0])
            return found[-1]

        with mock.patch.multiple(threads, SMALLEST_PIECE=1, _chosen=count):
            norms.check_norm(keep, kind, x)
        return [y.tobytes() for result in found for y in result]

    x = norms.normal((37, 3, 4, 9), np.float32)
    for arranged in (x, norms.channels_last(x, kind)):
        assert results(arranged, 1) == results(arranged, 3)


def test_refusals():
    options = {"eps": 1e-5, "center": True}
    assert "empty" in refusal("standardize", np.ones((0, 3)), None, None, axes=(1,), **options)
    assert "known norm" in refusal("standardize", np.ones((2, 3, 4)), None, None, axes=(1,), **options)
    assert "empty" in refusal("softmax", np.ones((3, 0)), axis=1)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("length", [1, 31, 33, 1025, 5000])
def test_softmax(length, dtype):
    x = norms.hard_logits(length, dtype)
    for rows in (x, norms.normal((35, length), dtype) * 5):
        norms.check_softmax(run, lay_out(rows, "dense"), 1)
        norms.check_softmax(run, lay_out(rows.T, "dense"), 0)


def test_log_softmax_rounded_to_16_bits_still_has_a_gradient_that_sums_to_zero():
    out = np.full((2, 3000), -np.log(3000), np.float16)
    assert abs(run("log_softmax_backward", np.ones_like(out), out, axis=1)).max() < 1e-5
