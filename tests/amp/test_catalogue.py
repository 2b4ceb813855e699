"""Every row of the catalogue in float16 and bfloat16 against float64, and under autocast."""

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad.opperf._draw import Call, Fixed
from tests.amp.rows import SeededDraw, run
from tests.catalogue.test_rows import ROWS, quiet

HALVES = (np.dtype(np.float16), np.dtype(mg.bfloat16))
# The table in docs/mixed-precision.md: an array's largest error, over its largest magnitude or 1.
TOLERANCE = {
    "float16": {"values": 2e-3, "gradients": 4e-3},
    "bfloat16": {"values": 1.6e-2, "gradients": 3.2e-2},
}
LOW = {
    *("matmul", "dot", "vdot", "inner", "tensordot", "vecdot", "matvec", "vecmat", "einsum", "multi_dot"),
    *("convolve", "correlate", "linear", "rnn", "gru", "lstm", "rnn_cell", "gru_cell", "lstm_cell"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
    *("scaled_dot_product_attention", "sliding_window_attention", "multi_head_attention_forward"),
}
FULL = {
    *("sum", "prod", "mean", "var", "std", "cumsum", "cumprod", "nansum", "average", "logsumexp", "trace"),
    *("exp", "log", "power", "softmax", "log_softmax", "normalize", "cosine_similarity", "kl_div"),
    *("inv", "solve", "det", "pinv", "lstsq", "eigh", "cholesky", "matrix_power", "grid_sample"),
    *("irfft", "irfft2", "irfftn"),
}
FULL_SUFFIXES = ("_loss", "norm", "cross_entropy", "_logits", "_output")
KEPT = {f"{kind}_norm" for kind in ("batch", "instance", "layer", "rms", "group")}
# These rows put their results in a canonical form with products of their own.
MULTIPLIED_BACK = {"qr", "svd"}


def cases(row, half, count):
    """Calls that the op accepts, each with its results and gradients in float64."""
    found = 0
    for seed in range(40):
        call = row.sample(SeededDraw(row, [seed, HALVES.index(half)]))
        try:
            exact = run(row, call, half, [np.float64], "cpu")
        except (ValueError, IndexError, TypeError):  # rows also draw calls that NumPy refuses
            continue
        yield call, exact
        if (found := found + 1) == count:
            return
    raise AssertionError("the row drew too few valid calls")


def assert_near(got, exact, limit):
    for ours, theirs in zip(got, exact, strict=True):
        a, b = (x.numpy().astype(complex if x.dtype.kind == "c" else float) for x in (ours, theirs))
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, 0, limit * np.abs(b[np.isfinite(b)]).max(initial=1))


def short_name(row):
    return row.name.partition(":")[0].rpartition(".")[2]


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_16_bits_keep_their_dtype_and_match_float64(row, device):
    with quiet():
        for half in HALVES:
            for call, (values, gradients) in cases(row, half, 2):
                with dispatch.settings(any_size=True, check=True):
                    got, slopes = run(row, call, half, [half], device)
                single, _ = run(row, call, half, [np.float32], "cpu")
                if row.name == "histogram":  # its counts are for the edges that it gives, which are rounded
                    call = Call(call.args[0], Fixed(got[1].numpy()), **call.kwargs)
                    values, gradients = run(row, call, half, [np.float64], "cpu")
                    slopes = slopes[len(slopes) - len(gradients) :]  # fixed edges leave only the weights'
                for y, narrow, wide in zip(got, single, values, strict=True):
                    follows = (narrow.dtype, wide.dtype) == (np.float32, np.float64)
                    if row.name == "float_power" and half == mg.bfloat16:  # ml_dtypes has its own loop
                        assert y.dtype in (half, np.float64)
                    else:
                        assert y.dtype == (half if follows else narrow.dtype)
                assert all(g.dtype == half and g.device == device for g in slopes)
                assert_near(got, values, TOLERANCE[half.name]["values"])
                assert_near(slopes, gradients, TOLERANCE[half.name]["gradients"])


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_autocast_follows_the_class(row):
    half, name = HALVES[len(row.name) % 2], short_name(row)
    if name in MULTIPLIED_BACK:
        return
    with quiet():
        ((call, exact),) = cases(row, half, 1)
        plain = run(row, call, half, [np.float32], "cpu")
        with mg.amp.autocast("cpu", half):
            double, single, low = (run(row, call, half, [d], "cpu") for d in (np.float64, np.float32, half))
    assert_near(double[0] + double[1], exact[0] + exact[1], 1e-12)
    assert all(g.dtype == np.float32 for g in single[1])
    if name in LOW:
        if name != "inner" and call.kwargs.get("dtype") is None:  # `inner` of a scalar only multiplies
            assert all(y.dtype == half for y in single[0])
        assert_near(single[0], exact[0], TOLERANCE[half.name]["values"])
        assert_near(single[1], exact[1], TOLERANCE[half.name]["gradients"])
    else:  # no product inside a composition has been rounded
        assert [y.dtype for y in single[0]] == [y.dtype for y in plain[0]]
        assert_near(single[0] + single[1], plain[0] + plain[1], 1e-6)
    if name in KEPT:
        assert low[0][0].dtype == half
    elif (name in FULL or name.endswith(FULL_SUFFIXES)) and call.kwargs.get("dtype") is None:
        assert [y.dtype for y in low[0]] == [y.dtype for y in plain[0]]
