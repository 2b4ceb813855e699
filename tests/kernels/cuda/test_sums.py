"""The kernels for sums and for many copies at once."""

import itertools
import math

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch
from minigrad._kernels.cuda import sums
from tests.kernels.cuda.array_checks import check_copies, check_sum, whole_numbers
from tests.kernels.cuda.checks import DTYPES

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("gpu")]


@pytest.mark.parametrize("channels_last", [False, True])
def test_every_choice_of_axes(channels_last):
    x = whole_numbers((3, 8, 1, 5, 4), np.float32, channels_last)
    for count in range(6):
        for axes in itertools.combinations(range(5), count):
            check_sum(x, axes)


@pytest.mark.parametrize("placement", ["dense", "misaligned", "strided"])
@pytest.mark.parametrize(("shape", "axes"), [((70004,), (0,)), ((1100, 64), (0,)), ((9, 3, 700), (0, 2))])
def test_several_passes(shape, axes, placement):
    check_sum(whole_numbers(shape, np.float32), axes, placement=placement)


@pytest.mark.slow
@pytest.mark.parametrize(("source", "target"), [*itertools.product(DTYPES, DTYPES)], ids=str)
def test_every_pair_of_dtypes(source, target):
    # In 16 bits, a running total of threes would stall long before the end.
    check_sum(np.full((1100, 36), 3, source), (0,), target)
    check_copies([(5,), (2, 3, 4)], source, target, from_last=True)


@pytest.mark.parametrize(
    ("shape", "summed"),
    [
        ((256, 64, 56, 56), (True, False, True, True)),
        ((256, 56, 56, 64), (True, True, True, False)),
        ((16384, 768), (True, False)),
        ((1 << 26, 3), (True, False)),
        ((1 << 33,), (True,)),
    ],
)
def test_a_large_sum_fills_the_gpu_and_keeps_its_running_totals_short(shape, summed):
    passes = sums._plan(shape, summed, True)
    assert passes[0].grid.blocks >= 4 * 132 and len(passes) <= 3
    assert passes[0].results <= math.prod(shape) / 32
    assert all(step.shape[3] <= 128 * step.grid.block_shape[1] for step in passes)


def test_bias_and_broadcast_gradients_use_it(cuda):
    x = mg.ones((600, 4), mg.float32, device=cuda)
    weight, bias, shift = (mg.ones(s, mg.float32, device=cuda, requires_grad=True) for s in ((2, 4), 2, 2))
    y = F.linear(x, weight, bias) + shift
    with dispatch.settings(log=(log := [])):
        y.backward(mg.ones_like(y))
    assert [call.kernel is not None for call in log if call.name == "sum_axes"] == [True, True]
    assert bias.grad.tolist() == shift.grad.tolist() == [600, 600]


@pytest.mark.parametrize("placement", ["dense", "misaligned", "strided"])
@pytest.mark.parametrize(("from_last", "to_last"), [*itertools.product([False, True], repeat=2)])
def test_copies_between_layouts(from_last, to_last, placement):
    shapes = [(7,), (0, 3), (2, 3, 4, 5), (3, 1, 2, 2), (2, 3, 1, 1), (2, 5, 450)]
    check_copies(shapes, np.float32, np.float16, from_last, to_last, placement)


def test_more_copies_than_one_launch_takes():
    check_copies([(n,) for n in range(1, 170)], np.float32, np.float16)
