"""The pretend driver computes what CUDA's manual says, notices a bad kernel, and counts what it is given."""

import ml_dtypes
import numpy as np
import pytest

from minigrad._base.devices import cupy


def run(body, *arrays, block=1, preamble=""):
    """Launches `body` on arrays named a, b and so on, and gives them back."""
    types = {"float32": "float", "float64": "double", "int32": "int", "int64": "long long"}
    parameters = ", ".join(f"{types[x.dtype.name]}* {name}" for x, name in zip(arrays, "abc", strict=False))
    code = f'{preamble} extern "C" __global__ void k({parameters}) {{ const int i = threadIdx.x; {body} }}'
    given = tuple(map(cupy().asarray, arrays))
    cupy().RawKernel(code, "k")((1,), (block,), given)
    return [x.get() for x in given]


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_widens_and_ties_round_to_even(driver, half):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        normal = ~(np.abs(wide) < 2.0**-126)
        np.testing.assert_array_equal(cupy().asarray(every).astype(np.float32).get()[normal], wide[normal])
        ties = (wide[:-1] / 2 + wide[1:] / 2)[np.abs(wide[:-1]) > 2.0**-120]
        got = cupy().asarray(ties).astype(half).get()
        np.testing.assert_array_equal(got.astype(np.float32), ties.astype(half).astype(np.float32))


def test_rounding_modes_saturation_and_flushed_denormals(driver):
    body = """
        b[0] = __fadd_rd(a[0], a[1]), b[1] = __fadd_ru(a[0], a[1]), b[2] = a[2] * a[2];
        c[0] = a[3], c[1] = -a[3], c[2] = __float2int_rn(a[4]);
    """
    a = np.array([1, 1e-20, 1e-20, 1e20, 2.5], np.float32)
    _, b, c = run(body, a, np.ones(3, np.float32), np.ones(3, np.int32))
    assert b.tolist() == [1, 1 + 2**-23, 0]
    assert c.tolist() == [2**31 - 1, -(2**31), 2]


def test_calls_recursion_and_long_multiplication(driver):
    fibonacci = "__device__ __noinline__ int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); }"
    angles = np.array([1e10, -3e100, 1e300])  # whose reduction is a function of 128-bit products
    a, b = run("a[i] = sin(a[i]), b[i] = f(b[i]);", angles, np.int32([1, 7, 12]), block=3, preamble=fibonacci)
    np.testing.assert_allclose(a, np.sin(angles), 1e-15)
    assert b.tolist() == [1, 13, 144]


def test_barriers_shuffles_votes_and_atomics(driver):
    body = """
        __shared__ int mirrored[64];
        mirrored[63 - i] = a[i];
        __syncthreads();
        a[i] = __shfl_down_sync(~0u, mirrored[i], 1, 16);
        atomicAdd(b + i / 32, __popc(__ballot_sync(~0u, i % 3 == 0 && i < 40)));
    """
    a, b = run(body, np.arange(64, dtype=np.int32), np.zeros(2, np.int32), block=64)
    assert a.tolist() == [63 - i - (i % 16 < 15) for i in range(64)]
    assert b.tolist() == [32 * 11, 32 * 3]


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("a[1LL << 44] = 1;", "outside the device's memory"),
        ("*(float*)((char*)a + 2 * i + 2) = 1;", "misaligned"),
        ("if (i) __syncthreads(); else a[0] = __shfl_sync(3, a[1], 1);", "never reach"),
    ],
)
def test_a_bad_kernel_raises(driver, capfd, body, fault):
    with pytest.raises(cupy().cuda.driver.CUDADriverError):
        run(body, np.zeros(2, np.float32), block=2)
    assert fault in capfd.readouterr().err


def test_work_is_recorded_and_a_dry_run_leaves_it_undone(driver):
    x = cupy().ones((2, 2))
    with driver.recording() as done, driver.dry():
        x += x @ cupy().asarray(np.eye(2))
    assert [work.kind for work in done] == ["upload", "library", "kernel"]
    assert x.tolist() == [[1, 1], [1, 1]]
    with driver.recording() as done:
        assert driver.host_seconds(lambda: x + x) > 0
    assert not done
