"""The recurrent cells, and attention's softmax."""

import functools

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad._base.dtypes import FLOAT16, FLOAT32, bfloat16
from minigrad._kernels.cuda import attention, launch
from tests import emulator
from tests.kernels import sequences
from tests.kernels.cuda import running
from tests.kernels.cuda.checks import DTYPES
from tests.kernels.sequences import GATES, check, check_recurrence

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("gpu")]
check_attention = functools.partial(sequences.check_attention, blocked=True)
HALVES = [FLOAT16, bfloat16()]
dense, strided, misaligned = (functools.partial(running.run, layout=layout) for layout in running.LAYOUTS)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("mode", GATES)
def test_cells(mode, dtype):
    check_recurrence(dense, mode, dtype, 1, 1, 1, 1)
    check_recurrence(dense, mode, dtype, 2, 0, 3, 2)
    check_recurrence(strided, mode, dtype, 3, 4, 2, 31, padded=True)
    check_recurrence(misaligned, mode, dtype, 3, 9, 0, 33, reverse=True, padded=True, biased=False)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_an_lstm_with_a_projection(dtype):
    check_recurrence(strided, "LSTM", dtype, 3, 4, 2, 5, projected=3, padded=True, reverse=True)
    check_recurrence(dense, "LSTM", dtype, 2, 2, 2, 5, projected=1)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_attention(dtype):
    check_attention(dense, dtype, (), 1, 1, 1, 1, bias=(), allowed=())
    check_attention(strided, dtype, (2, 2), 3, 31, 4, 3, bias=(2, 1, 1, 31), allowed=(3, 1), dropout=True)
    check_attention(misaligned, dtype, (2,), 35, 33, 3, 5, causal=True, allowed=(2, 35, 33), shared=(1,))
    check_attention(dense, dtype, (), 2, 1025, 2, 2, bias=(2, 1025))
    check_attention(dense, dtype, (2, 3, 2), 2, 3, 2, 2, bias=(3, 1, 2, 3), allowed=(2, 1, 2, 1, 3))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32], ids=str)
def test_attention_in_several_blocks(monkeypatch, dtype, causal):
    monkeypatch.setattr(attention, "BLOCK_SCORES", 1)
    monkeypatch.setattr(attention, "TILE", 4)
    run = functools.partial(check_attention, dense, dtype, causal=causal, dropout=True)
    run((2, 4), 10, 7, 3, 2, bias=(4, 10, 7), allowed=(2, 1, 1, 7), shared=(2, 2))
    run((3,), 9, 13, 2, 3, bias=(3, 1, 13), allowed=(9, 13), shared=(1,))
    run((), 5, 6, 2, 2, bias=(5, 1))
    run((), 3, 6, 2, 2)


@pytest.mark.parametrize("empty", range(5))
def test_attention_with_an_empty_axis(empty):
    batch, queries, keys, width, value_width = (0 if axis == empty else 2 for axis in range(5))
    shapes = (batch, queries, width), (batch, keys, width), (batch, keys, value_width)
    q, k, v = (mg.ones(shape, FLOAT16, device="cuda", requires_grad=True) for shape in shapes)
    (
        y := F.scaled_dot_product_attention(q, k, v, mg.ones((queries, keys), bool, device="cuda"))
    ).sum().backward()
    np.testing.assert_array_equal(
        y.numpy(), np.full((batch, queries, value_width), keys > 0, FLOAT16), strict=True
    )
    assert (q.grad.shape, k.grad.shape, v.grad.shape) == shapes


def test_attention_drops_what_the_cpu_drops():
    results = []
    for device in "cpu", "cuda":
        mg.manual_seed(0)
        layer = nn.MultiheadAttention(4, 2, dropout=0.5).to(device)
        x = mg.tensor(np.random.default_rng(0).normal(size=(5, 2, 4)), FLOAT32, device=device)
        y, weights = layer(x, x, x)
        (y * y).sum().backward()
        results.append([each.numpy() for each in (y, weights, layer.in_proj_weight.grad)])
    for expected, got in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_a_grid_smaller_than_the_work(monkeypatch):
    monkeypatch.setattr(launch, "MAX_BLOCKS", 2)
    check_recurrence(dense, "GRU", FLOAT32, 2, 1025, 1, 1, padded=True)
    check_attention(dense, FLOAT32, (5,), 205, 3, 1, 1, causal=True)


def test_scores_that_are_not_finite():
    q, k = np.zeros((4, 1), FLOAT32), np.zeros((40, 1), FLOAT32)
    bias = np.zeros((4, 40), FLOAT32)
    bias[0, 7], bias[1, 9], bias[2], bias[3] = np.nan, np.inf, -np.inf, 1e30
    check(dense, "attention_weights", q, k, bias, None, scale=1.0, causal=False)


@pytest.mark.parametrize("dtype", [mg.float32, mg.bfloat16], ids=str)
def test_a_step_never_waits_for_the_gpu(emulated, dtype):
    made = {"device": "cuda", "dtype": dtype}
    lstm, encoder = nn.LSTM(4, 2, bidirectional=True, **made), nn.TransformerEncoderLayer(4, 2, 4, **made)
    x, lengths = mg.ones((3, 2, 4), **made), mg.tensor([3, 1], device="cuda")
    for _ in range(2):  # the first use of a library is checked on the host
        before = emulator.counts["sync"]
        encoder(lstm(x, lengths=lengths)[0], is_causal=True).sum().backward()
    assert emulator.counts["sync"] == before


def test_a_time_step_is_two_launches_each_way(emulated):
    def launches(steps):
        before = emulator.counts["launch"]
        check_recurrence(dense, "LSTM", FLOAT32, steps, 2, 2, 2, padded=True)
        return emulator.counts["launch"] - before

    assert launches(5) - launches(4) == 4
