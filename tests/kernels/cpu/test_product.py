import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from tests.kernels.cpu.harness import WIDE, assert_close, normal, refusal, run, sprinkle


@pytest.mark.parametrize("dtype", WIDE)
def test_drawn_products(dtype):
    for seed in range(80):
        rng = np.random.default_rng(seed)
        rows, depth, columns = rng.permutation([*rng.integers(2, 70, 2), rng.choice([2, 64, 257, 1100])])
        batch = rng.integers(1, 4, rng.integers(3))
        stacks = [np.where(rng.random(len(batch)) < 0.3, 1, batch)[rng.integers(2) :] for _ in range(2)]
        a, b = normal(rng, (*stacks[0], rows, depth), dtype), normal(rng, (*stacks[1], depth, columns), dtype)
        if seed % 4 == 0:
            a, b = (sprinkle(rng, x, share=1 / x.size) for x in (a, b))
        with np.errstate(all="ignore"):
            expected = np.einsum("...ik,...kj->...ij", a, b, dtype=np.float64)
        assert_close(run("product", a, b), expected, dtype)


def test_only_a_models_products_leave_blas():
    x, log = np.ones((128, 128), np.float32), []
    with dispatch.settings(kernels=True, log=log):
        mg.matmul(x, x)
        assert not log
        with mg.no_grad():
            mg.matmul(x, x)
        (mg.tensor(x, requires_grad=True) @ x).backward(mg.tensor(x))
    assert [call.kernel for call in log] == ["minigrad._kernels.cpu.products.product:matmul"] * 3


def test_refusals():
    x = np.ones((3, 4, 4), np.float32)
    assert "vector" in refusal("product", x, x[0, 0])
    assert "vector" in refusal("product", x[:, :1], x)
    assert "dtypes" in refusal("product", x, x.astype(np.int8))
    assert "empty" in refusal("product", x[:0], x[0])
    for other in x[:2], x[:, :3]:
        with pytest.raises(ValueError):
            run("product", x, other)
