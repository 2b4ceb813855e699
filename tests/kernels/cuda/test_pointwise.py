import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT32
from minigrad._kernels.cuda import activations, dropout, launch
from tests import emulator
from tests.kernels.cuda import pointwise_checks as checks
from tests.kernels.cuda.checks import DTYPES, Window, normal, upload

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("gpu")]
SIZES = (0, 1, 31, 33, 1025)
LAYOUTS = ("dense", "strided", "misaligned")
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


@each_dtype
def test_activations_are_right_to_a_few_ulp(dtype):
    checks.check_activations(dtype, 150)


@each_dtype
def test_awkward_sizes(dtype):
    for size in SIZES:
        for layout in LAYOUTS:
            checks.check_relu(size, dtype, layout)
            checks.check_dropout(size, dtype, layout)
            checks.check_embedding([4, 0, 4, 2, 1], 5, size, dtype, 2, layout)
            checks.check_embedding(np.arange(size) % 7, 7, 3, dtype, None, layout)


@each_dtype
def test_whole_packs_move_in_one_access(dtype):
    packs = 67 * dtype.itemsize // 16
    with checks.wide_accesses(5 * packs):
        checks.check_relu(67, dtype)
    with checks.wide_accesses(2 * packs + 67 // 16):
        checks.check_dropout(67, dtype)
    with checks.wide_accesses(2 * 2 * dtype.itemsize):
        checks.check_embedding([1, 0], 2, 16, dtype)


@each_dtype
def test_unfolding(dtype):
    for size in SIZES[1:]:
        checks.check_unfolding((1, 2, size), Window((3,), (2,), (1,), (1,)), dtype)
    for layout in LAYOUTS:
        checks.check_unfolding((2, 3, 7, 6), Window((3, 2), (2, 3), (4, 0), (2, 1)), dtype, layout)
    checks.check_unfolding((2, 1, 4, 3, 5), Window((2, 3, 2), (1, 1, 2), (0, 1, 1), (3, 1, 2)), dtype)
    checks.check_unfolding((0, 2, 4), Window((2,), (1,), (0,), (1,)), dtype)


def test_a_grid_smaller_than_the_work(monkeypatch):
    monkeypatch.setattr(launch, "MAX_BLOCKS", 1)
    checks.check_dropout(9001, FLOAT32)
    checks.check_relu(2051, FLOAT32)
    checks.check_embedding(np.arange(600) % 7, 7, 2, FLOAT32)
    checks.check_unfolding((1, 2, 300), Window((3,), (1,), (1,), (1,)), FLOAT32)


def test_channels_last_is_kept_without_a_copy(emulated):
    host = normal((2, 3, 4, 5), FLOAT32)
    x, kept = (upload(a).transpose(0, 3, 1, 2) for a in (host, host > 0))
    before = emulator.counts.copy()
    results = activations.relu(x), activations.relu_backward(x, x), dropout.masked_scale(x, kept, scale=1)
    assert emulator.counts - before == {"raw_launch": 3, "launch": 3}
    for result in results:
        assert result.strides == x.strides
        np.testing.assert_array_equal(result.get(), np.maximum(x.get(), 0))


def test_layers_reach_the_kernels_and_never_wait(emulated):
    layers = nn.Embedding(9, 6), nn.GELU(), nn.Dropout(), nn.Tanh(), nn.Conv1d(4, 2, 3), nn.Sigmoid()
    model, log = nn.Sequential(*layers).to("cuda"), []
    ids = mg.arange(8, device="cuda").reshape(2, 4)
    before = emulator.counts.copy()
    with dispatch.settings(kernels=True, check=False, log=log):
        model(ids).sum().backward()
    assert not (emulator.counts - before)["sync"]
    wanted = ["embedding", "gelu", "sigmoid"]
    wanted += [f"{name}_backward" for name in (*wanted, "tanh")]
    assert {call.name for call in log if call.kernel} >= {
        *wanted,
        "draw_kept",
        "masked_scale",
        "unfold",
        "fold",
    }


@pytest.mark.parametrize("dtype", [mg.float32, mg.float64], ids=str)
@pytest.mark.parametrize(("name", "law"), [("draw_uniform", "uniform"), ("draw_normal", "norm")])
def test_draws_follow_their_law_and_are_independent(name, law, dtype):
    from scipy import stats

    checks.check_draw(name, 301, dtype)
    first, second = (
        dispatch.references[name](np.empty(0, dtype), shape=(100_000,), seed=np.array(seed))
        for seed in (1, 2)
    )
    assert stats.kstest(first, law).pvalue > 0.01
    assert np.abs(np.corrcoef([first[1:], first[:-1], second[1:]]) - np.eye(3)).max() < 0.012


def test_weighted_means_and_checked_ids():
    for size, dtype in (0, FLOAT32), (1, np.dtype(float)), (700, FLOAT32):
        checks.check_weighted_mean(size, np.dtype(dtype))
    checks.check_flagged_ids()
