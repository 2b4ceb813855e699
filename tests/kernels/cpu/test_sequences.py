"""The fused recurrent layers and attention. Each dtype compiles anew, so these keep to float32 arithmetic."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT16, FLOAT32, bfloat16
from minigrad._kernels.cpu.runtime import threads
from tests.kernels.cpu import harness
from tests.kernels.sequences import GATES, check, check_attention, check_recurrence


@pytest.fixture
def run():
    """Runs a kernel on drawn layouts, and checks that one thread gives the same bits as three."""
    rng = np.random.default_rng(0)

    def run(name, *arrays, **options):
        arrays = [harness.scramble(rng, x) if x is not None and x.ndim and x.size else x for x in arrays]
        result = harness.run(name, *arrays, **options)
        with mock.patch.object(threads, "_chosen", 1):
            np.testing.assert_equal(*(bits(r) for r in (harness.route(name, *arrays, **options)[0], result)))
        return result

    return run


def bits(result):
    return [x if x is None else x.tobytes() for x in (result if isinstance(result, tuple) else (result,))]


@pytest.mark.parametrize("mode", GATES)
def test_recurrence(run, mode):
    check_recurrence(run, mode, FLOAT32, 1, 1, 1, 1)
    check_recurrence(run, mode, FLOAT32, 4, 19, 3, 31, padded=True)
    check_recurrence(run, mode, FLOAT32, 3, 9, 5, 33, reverse=True, padded=True, biased=False)
    check_recurrence(run, mode, FLOAT32, 2, 3, 2, 260, reverse=True)
    check_recurrence(run, mode, FLOAT16, 5, 2, 2, 32)


def test_an_lstm_with_a_projection(run):
    check_recurrence(run, "LSTM", FLOAT32, 4, 19, 2, 35, projected=17, padded=True, reverse=True)
    check_recurrence(run, "LSTM", bfloat16(), 2, 2, 2, 5, projected=1)


def test_tanh_and_its_slope_are_accurate_at_every_size(run):
    x = np.geomspace(1e-30, 40, 999).astype(FLOAT32)
    x = np.concatenate([x, -x, [0, np.inf, -np.inf, np.nan]], dtype=FLOAT32).reshape(1, -1, 1)
    one, state, options = (
        np.ones((1, 1), FLOAT32),
        np.zeros_like(x[0]),
        {"mode": "RNN_TANH", "reverse": False},
    )
    y, _, *saved = run("recurrence", x, state, one, one, None, None, None, None, **options)
    arrays = np.ones_like(x), state, x, one, one, None, None, *saved
    dx = run("recurrence_backward", *arrays, **options, tracked=frozenset("x"))[0]
    np.testing.assert_allclose(y, np.tanh(x.astype(float)), rtol=1e-6)
    np.testing.assert_allclose(dx, np.cosh(x.astype(float)) ** -2, rtol=1e-6)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (31, 33), (70, 5), (3, 1025), (150, 150), (290, 270)])
def test_attention(run, queries, keys, causal):
    sizes, pairs = (queries, keys), {"causal": causal}
    check_attention(run, FLOAT32, (), *sizes, 33, 17, **pairs, allowed=sizes)
    check_attention(
        run, FLOAT32, (2, 2), *sizes, 1, 3, **pairs, bias=(2, 1, 1, keys), dropout=True, shared=(2, 1)
    )


def test_attention_with_other_shapes_and_dtypes(run):
    check_attention(run, FLOAT32, (16,), 135, 140, 2, 2, causal=True)  # several blocks in one span
    check_attention(run, FLOAT32, (1,), 40, 40, 260, 270, causal=True, bias=(), allowed=(40, 1))
    check_attention(run, FLOAT16, (2, 3, 2), 2, 3, 2, 2, bias=(3, 1, 2, 3), allowed=(2, 1, 2, 1, 3))
    check_attention(run, bfloat16(), (2,), 5, 300, 4, 4, dropout=True)


def test_scores_at_the_edge_of_the_range(run):
    q, k = np.full((5, 1), 1e20, FLOAT32), np.full((40, 1), 1e20, FLOAT32)
    bias = np.zeros((5, 40), FLOAT32)
    bias[0, 7], bias[1, 9], bias[2], bias[3, 1:] = np.nan, np.inf, -np.inf, -np.inf
    check(run, "attention_weights", q, k, bias, None, scale=1e-10, causal=False)


def test_a_masked_key_gets_no_gradient_even_from_an_infinite_value(run):
    g, q, k, v = (np.ones((3, 2), FLOAT32) for _ in range(4))
    v[1], options = np.inf, {"scale": 1.0, "causal": False, "gain": 1.0, "bias_tracked": False}
    dq, dk, _ = check(run, "attention_backward", g, q, k, v, None, np.arange(3) != 1, None, **options)
    assert not dq.any()
    assert not dk.any()


def test_empty_operands_are_left_to_the_reference():
    q, k = np.ones((2, 3), FLOAT32), np.ones((0, 3), FLOAT32)
    assert "empty" in harness.refusal("attention", q, k, k, None, None, None, scale=1, causal=False, gain=1)


@pytest.mark.parametrize("batch_first", [False, True])
def test_an_encoder_layer_copies_nothing_to_split_or_join_its_heads(batch_first):
    layer, log = nn.MultiheadAttention(8, 2, batch_first=batch_first), []
    x = mg.ones((3, 5, 8), mg.float32, requires_grad=True)
    with dispatch.settings(kernels=True, any_size=True, check=False, log=log):
        y, _ = layer(x, x, x, need_weights=False)
        (y * y).sum().backward()
    assert y.numpy().flags.c_contiguous
    assert "copied" not in [call.name for call in log]


def test_attention_takes_no_memory_for_all_the_pairs():
    x = mg.ones((2000, 4), mg.float32, requires_grad=True)
    with dispatch.settings(kernels=True, check=False), mock.patch.object(threads, "_chosen", 2):
        F.scaled_dot_product_attention(x[:600], x, x).sum().backward()  # compiles
        tracemalloc.start()
        try:
            F.scaled_dot_product_attention(x, x, x, is_causal=True).sum().backward()
            assert tracemalloc.get_traced_memory()[1] < 2000 * 2000 * 4 / 2
        finally:
            tracemalloc.stop()
