import cupy
import numpy as np
import pytest

from minigrad._kernels.cuda import launch, pooling
from tests.kernels.cuda.checks import (
    DTYPES,
    Adaptive,
    Window,
    assert_close,
    check_avg_pool,
    check_max_pool,
    normal,
    upload,
)

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("gpu")]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)

SAME = Window((3, 3), (1, 1), (1, 1), (1, 1))
UNDILATED = {
    "no batch": ((0, 2, 4, 4), SAME),
    "no channels": ((2, 0, 4, 4), SAME),
    "one cell": ((1, 1, 1, 1), SAME),
    "31 by 33": ((1, 1, 31, 33), Window((2, 2), (2, 2), (0, 0), (1, 1), ceil_mode=True)),
    "1025 long": ((1, 1, 1025), Window((2,), (1,), (1,), (1,))),
    "overlapping": ((2, 3, 5, 4), SAME),
    "gaps": ((1, 2, 9, 8), Window((2, 1), (3, 4), (1, 0), (1, 1))),
    "overhang past padding": ((2, 1, 6, 7), Window((3, 4), (2, 3), (1, 1), (1, 1), ceil_mode=True)),
    "three axes": ((1, 2, 4, 5, 3), Window((2, 3, 2), (1, 2, 2), (1, 1, 0), (1, 1, 1), ceil_mode=True)),
    "256 taps": ((1, 1, 17, 16), Window((16, 16), (1, 1), (0, 0), (1, 1))),
    "272 taps": ((1, 2, 18, 17), Window((17, 16), (1, 1), (0, 0), (1, 1))),
}
CASES = UNDILATED | {
    "dilated": ((2, 1, 9, 8), Window((3, 2), (1, 2), (1, 1), (2, 3), ceil_mode=True)),
    "dilated, three axes": ((1, 1, 5, 5, 5), Window((2, 2, 2), (1, 1, 1), (1, 1, 1), (2, 2, 3))),
}


@each_dtype
@pytest.mark.parametrize("case", CASES)
def test_max_pool(case, dtype):
    shape, window = CASES[case]
    check_max_pool(normal(shape, dtype), window)


@each_dtype
@pytest.mark.parametrize("case", UNDILATED)
def test_avg_pool(case, dtype):
    shape, window = UNDILATED[case]
    for options in ({"count_include_pad": True}, {"count_include_pad": False}, {"divisor": -5}):
        check_avg_pool(normal(shape, dtype), window, **options)


@each_dtype
@pytest.mark.parametrize(("size", "counts"), [((301,), (2,)), ((2, 5), (5, 3)), ((3, 5, 4), (2, 2, 3))])
def test_adaptive_windows(size, counts, dtype):
    x, window = normal((1, 2, *size), dtype), Adaptive.over(size, counts)
    check_max_pool(x, window)
    check_avg_pool(x, window)


@each_dtype
def test_strided_inputs(dtype):
    check_max_pool(normal((2, 3, 5, 4), dtype), SAME, strided=True)
    check_avg_pool(normal((2, 3, 5, 4), dtype), SAME, strided=True)


@each_dtype
@pytest.mark.parametrize("values", [[1], [-np.inf], [0, 1, -np.inf], [0, 1, 1, np.inf, np.nan]], ids=str)
def test_ties_infinities_and_nans(values, dtype):
    check_max_pool(np.random.default_rng(0).choice(values, (1, 2, 5, 5)).astype(dtype), SAME)


@pytest.mark.parametrize("side", [16, 17])
def test_the_last_tap_of_a_large_window_can_win(side):
    x = np.arange(side * side, dtype=np.float32).reshape(1, 1, side, side)
    check_max_pool(x, Window((side, side), (1, 1), (0, 0), (1, 1)))


def test_a_window_wholly_in_the_padding():
    check_max_pool(normal((1, 1, 1), np.float32), Window((2,), (1,), (1,), (2,)))


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_sixteen_bit_sums_do_not_stall(dtype):
    check_avg_pool(np.ones((1, 1, 3000), dtype), Window((3000,), (1,), (0,), (1,)))


def test_a_grid_smaller_than_the_work(monkeypatch):
    monkeypatch.setattr(launch, "MAX_BLOCKS", 2)
    x, window = normal((1, 1, 1025), np.float32), Window((2,), (1,), (1,), (1,))
    assert launch.per_item(x.size).blocks * launch.BLOCK < x.size / 2
    check_max_pool(x, window)
    check_avg_pool(x, window)


def test_index_arithmetic_beyond_32_bits():
    probe = """
    extern "C" __global__ void probe(Index i, Index side, Index* out) {
      const Place at = unravel(i, 1, 3, side, side);
      const Axis axis = {i + 1, i, 2, 1, 0, 1};
      out[0] = at.plane, out[1] = at.z, out[2] = at.y, out[3] = at.x, out[4] = ravel(at, 1, 3, side, side);
      out[5] = axis.windows_over(i).begin, out[6] = axis.cells_in(i - 1).end;
    }"""
    i, side, out = 2**45 + 12345, 70001, cupy.empty(7, np.int64)
    cupy.RawKernel(launch.source("pooling.cu") + probe, "probe", launch.OPTIONS)((1,), (1,), (i, side, out))
    assert out.tolist() == [*np.unravel_index(i, (2**20, 3, side, side)), i, i - 1, i + 1]


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("no ")])
def test_against_pytorch(case):
    torch = pytest.importorskip("torch")
    shape, window = CASES[case]
    x = normal(shape, np.float64)
    size, out_size = shape[2:], window.out_size(shape[2:])
    g = normal(shape[:2] + out_size, np.float64, seed=1)
    options = {"kernel": window.kernel, "stride": window.stride, "padding": window.padding}

    def compare(name, y, dx, **extra):
        leaf = torch.tensor(x, requires_grad=True)
        function = getattr(torch.nn.functional, f"{name}{len(size)}d")
        expected = function(leaf, *window[:3], ceil_mode=window.ceil_mode, **extra)
        expected.backward(torch.tensor(g))
        assert_close(y, expected.detach().numpy(), x.dtype)
        assert_close(dx, leaf.grad.numpy(), x.dtype)

    extra = {"dilation": window.dilation}
    y, winners = pooling.max_pool(upload(x), out_size=out_size, **options, **extra)
    compare(
        "max_pool",
        y,
        pooling.max_pool_backward(upload(g), winners, input_size=size, **options, **extra),
        **extra,
    )
    for count_include_pad in (False, True) if case in UNDILATED else ():
        extra = {"count_include_pad": count_include_pad}
        y = pooling.avg_pool(upload(x), out_size=out_size, divisor=None, **options, **extra)
        dx = pooling.avg_pool_backward(upload(g), input_size=size, divisor=None, **options, **extra)
        compare("avg_pool", y, dx, **extra)
