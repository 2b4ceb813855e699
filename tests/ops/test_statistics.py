"""Hard inputs for averages, covariances, quantiles, histograms and the reductions that skip NaN."""

import tracemalloc

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from tests import emulator
from tests.catalogue.samples.statistics import METHODS


@pytest.fixture
def leaf(device):
    return lambda values, dtype=np.float32: mg.tensor(values, dtype, device=device, requires_grad=True)


@pytest.fixture(params=[False, True], ids=["plain", "tracked"])
def data(request, device):
    return lambda values, dtype=np.float32: mg.tensor(
        values, dtype, device=device, requires_grad=request.param
    )


def grad(y, x):
    return mg.autograd.grad(y.sum(), [x])[0].numpy()


@pytest.mark.parametrize(
    "name",
    [
        "nansum",
        "nanprod",
        "nanmean",
        "nanvar",
        "nanstd",
        "nanmax",
        "nanmin",
        "nancumsum",
        "nancumprod",
        "nanmedian",
        "nan_to_num",
    ],
)  # fmt: skip
def test_a_nan_gets_exactly_zero_even_through_the_op_that_made_it(name, leaf):
    x = leaf([1, -1, 4, 9])
    with np.errstate(invalid="ignore"):
        roots = np.sqrt(x)
    found = grad(getattr(np, name)(roots), x)
    assert found[1] == 0
    assert np.isfinite(found).all() and found.any()


@pytest.mark.parametrize("name", ["nanmean", "nanvar", "nanstd", "nanmax", "nanmin", "nanmedian"])
def test_a_slice_of_only_nan_warns_and_spoils_nothing_else(name, leaf, device, recwarn):
    x = leaf([[nan, nan], [1, 3]])
    y = getattr(mg, name)(x, axis=1)
    assert [w.category for w in recwarn] == [RuntimeWarning] * (device == "cpu")
    assert_array_equal(np.isnan(y.numpy()), [True, False])
    found = grad(y, x)
    assert_array_equal(found[0], 0)
    assert np.isfinite(found).all()


def test_nan_to_num_defaults_to_the_largest_float_and_can_write_in_place(data):
    x = data([nan, inf, -inf, 2]).copy()
    largest = np.finfo(np.float32).max
    assert mg.nan_to_num(x, copy=False) is x
    assert_array_equal(x.numpy(), [0, largest, -largest, 2])


def test_a_replacement_gets_the_gradient_of_what_it_replaced(leaf):
    fill = leaf(5)
    assert grad(mg.nan_to_num(leaf([nan, 1, nan]), nan=fill), fill) == 2


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (mg.median, [3, 3], [0.5, 0.5]),
        (mg.median, [2, 1, 2, 2, 7], [1 / 3, 0, 1 / 3, 1 / 3, 0]),
        (mg.median, [1, 1, 5, 9], [0.25, 0.25, 0.5, 0]),
        (mg.median, [1, nan, 5, nan], [0, 0.5, 0, 0.5]),
        (mg.nanmax, [3, nan, 3], [0.5, 0, 0.5]),
        (mg.ptp, [1, 3, 3], [-1, 0.5, 0.5]),
        (lambda x: mg.quantile(x, [0, 1], method="lower"), [4, 4, 4, 4], [0.5] * 4),
        (lambda x: mg.median(np.sqrt(x)), [0, 4, 9], [0, 0.25, 0]),
        (lambda x: mg.quantile(np.sqrt(x), 1.0), [0, 4], [0, 0.25]),
    ],
)
def test_ties_share_and_the_unselected_get_nothing(function, values, expected, leaf):
    x = leaf(values)
    assert_allclose(grad(function(x), x), expected, 1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_quantiles_fall_on_the_same_side_of_each_step_as_numpys(method, device):
    q = np.linspace(0, 1, 41)
    for n in (1, 2, 5, 10, 20):
        x = np.random.default_rng(n).permutation(n) ** 2.0
        got = mg.quantile(mg.tensor(x, device=device), q, method=method)
        assert_allclose(got.numpy(), np.quantile(x, q, method=method), atol=1e-10)


def test_the_slope_in_q_is_one_sided_at_the_ends(leaf):
    q = leaf([0, 1])
    assert_array_equal(grad(mg.quantile(leaf([1, 2, 5]), q), q), [2, 6])


def test_a_weight_of_zero_leaves_an_element_out_of_a_quantile(device):
    x = mg.tensor([1.0, 2, 3, 4], device=device)
    assert mg.quantile(x, [0, 1], method="inverted_cdf", weights=[0, 1, 1, 0]).tolist() == [2, 3]


def test_the_median_of_nothing_is_nan(device, recwarn):
    assert_array_equal(mg.median(mg.ones((2, 0), device=device), axis=1).numpy(), [nan, nan])
    assert len(recwarn) == (device == "cpu")
    assert mg.quantile(mg.ones((0, 3), device=device), [0.5], axis=1).shape == (1, 0)


def test_intermediates_may_leave_the_range(data):
    assert_allclose(mg.median(data([3e38, 3e38])).item(), 3e38, 1e-6)
    assert_allclose(mg.quantile(data([-3e38, 3e38]), 0.75).item(), 1.5e38, 1e-6)
    assert mg.quantile(data([1, 2, inf]), [0.5, 0.75]).tolist() == [2, inf]
    assert_allclose(mg.average(data([3e38, 1e38]), weights=data([3e38, 3e38])).item(), 2e38, 1e-6)
    assert_allclose(mg.average(data([1e-30, 3e-30]), weights=data([1e-30, 1e-30])).item(), 2e-30, 1e-6)
    assert_allclose(mg.nanmean(data([3e38, nan, 3e38])).item(), 3e38, 1e-6)
    assert_allclose(mg.nanstd(data([3e19, nan, -3e19])).item(), 3e19, 1e-6)
    assert_allclose(mg.nanstd(data([3e-25, nan, -3e-25])).item(), 3e-25, 1e-6)
    base = np.array([[1, 2, 4], [1, 3, 2.0]])
    for scale in (1e200, 1e-200):
        assert_allclose(mg.corrcoef(data(base * scale, float)).numpy(), np.corrcoef(base))


def test_narrow_integers_do_not_wrap_in_a_quantile(device):
    assert mg.quantile(mg.tensor([-100, 100], np.int8, device=device), 0.25).item() == -50


def test_a_large_mean_does_not_cancel(data, leaf):
    assert mg.nanvar(data([1e7 + 1, nan, 1e7 + 1, 1e7 + 1])).item() == 0
    assert_allclose(mg.cov(data([1e7 + 1, 1e7 + 2, 1e7 + 4]), dtype=np.float32).item(), 7 / 3, 1e-5)
    weights = leaf([1, 1, 1])
    found = grad(mg.average(leaf([1e7, 1e7 + 1, 1e7 + 3]), weights=weights), weights)
    assert_allclose(found, np.array([-4, -1, 5]) / 9, 1e-5)


@pytest.mark.parametrize("half", [np.float16, mg.bfloat16])
def test_16_bit_sums_do_not_stall(half, data):
    ones = data(np.ones((4096, 2)), half)
    assert mg.nansum(ones, axis=0).tolist() == [4096, 4096]
    assert mg.nanmean(ones, axis=0).tolist() == [1, 1]
    assert [y.tolist() for y in mg.average(ones, 0, ones, True)] == [[1, 1], [4096, 4096]]
    assert mg.histogram(ones, 1, weights=ones)[0].tolist() == [8192]


def test_weights_that_sum_to_zero_raise_on_the_cpu():
    with pytest.raises(ZeroDivisionError, match="average: the weights sum to zero"):
        mg.average([1, 2], weights=[1, -1])


def test_a_huge_weight_stays_in_its_own_bin(data):
    totals, _ = mg.histogram(data([0.5, 1.5, 2.5, 9]), [0, 1, 2, 3], weights=data([1e30, 1, inf, nan]))
    assert_allclose(totals.numpy(), [1e30, 1, inf], 1e-6)


def test_a_range_of_tensors_gets_the_gradient_of_the_edges(leaf):
    limits = leaf([0, 4])
    totals, edges = mg.histogram(leaf([1, 3, 3, 3]), 2, limits, density=True)
    assert (totals.tolist(), edges.tolist()) == ([0.125, 0.375], [0, 2, 4])
    assert_allclose(grad(totals, limits), [0.125, -0.125])


@pytest.mark.parametrize(("function", "copies"), [(mg.histogram, 0.9), (mg.diff, 1.1)])
def test_bytes_are_not_widened_all_at_once(function, copies):
    x = mg.ones(2**22, np.int8)
    tracemalloc.start()
    try:
        function(x)
        assert tracemalloc.get_traced_memory()[1] < copies * x.nbytes
    finally:
        tracemalloc.stop()


def test_a_gpu_is_not_waited_for(cuda, emulated):
    x = mg.tensor([[1.0, nan, 3], [4, 5, 7]], device=cuda, requires_grad=True)
    emulator.counts.clear()
    results = [mg.nanvar(x), mg.nanmax(x), mg.nanquantile(x, [0.3]), mg.average(x, weights=x), mg.corrcoef(x)]
    results += [mg.histogram(x, 3, (0, 9), weights=x)[0], mg.interp(x, x[1], x[1]), mg.logsumexp(x)]
    sum(y.sum() for y in results).backward()
    assert emulator.counts["sync"] == 0


def test_closeness_takes_scalars_and_what_is_no_array(device):
    x = mg.tensor([0.1, inf, nan], np.float32, device=device)
    assert mg.isclose(x, 0.1, 0, 0).tolist() == [True, False, False]
    assert mg.isclose(inf, x, equal_nan=True).tolist() == [False, True, False]
    assert mg.isclose(1, 1 + 1e-9).item() is True
    assert np.array_equal(x, None) is False
