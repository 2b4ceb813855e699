import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._kernels.cpu.llvm import target
from minigrad._kernels.registry.products import SMALLEST_STREAMED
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
    assert [call.kernel for call in log] == ["minigrad._kernels.cpu.products.product:product"] * 3


def test_refusals():
    x = np.ones((3, 4, 4), np.float32)
    assert "vector" in refusal("product", x[0], x[0, 0])
    assert "vector" in refusal("product", x[0, :1], x[0])
    assert "dtypes" in refusal("product", x, x.astype(np.int8))
    assert "empty" in refusal("product", x[:0], x[0])
    for other in x[:2], x[:, :3]:
        with pytest.raises(ValueError):
            run("product", x, other)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", WIDE)
def test_drawn_skinny_products(dtype):
    for seed in range(80):
        rng = np.random.default_rng(seed)
        rows, columns = rng.permutation([rng.choice([1, 1, 2, 3, 6, 7, 13]), rng.choice([3, 40, 300, 2100])])
        depth = -(-SMALLEST_STREAMED // max(rows, columns)) if 1 in (rows, columns) else rng.integers(1, 600)
        batch = (2, 1, 3)[: rng.integers(4)] if depth < 600 else ()
        a, b = normal(rng, (*batch, rows, depth), dtype), normal(rng, (*batch, columns, depth), dtype).mT
        if not batch and seed % 2:
            a, b = a[0] if rows == 1 else a, b[:, 0] if columns == 1 else b
        assert_close(run("product", a, b), a.astype(float) @ b.astype(float), dtype)


def test_a_write_to_the_weights_is_seen_at_once():
    weight = np.ones((300, 300), np.float32)
    for rows in 1, 40:
        for value in 2, 3:
            weight[7, 9] = value
            assert run("product", np.ones((rows, 300), np.float32), weight.T)[0, 7] == 299 + value


def test_cache_sizes_come_from_the_system(tmp_path):
    assert target.caches(str(tmp_path)) == target.Caches()
    caches = [
        ("Data", 1, "48K", "0,101"),
        ("Instruction", 1, "32K", "101"),
        ("Unified", 2, "2048K", "1,00000001"),
    ]
    for index, values in enumerate(caches):
        (folder := tmp_path / "cache" / f"index{index}").mkdir(parents=True)
        for name, value in zip(("type", "level", "size", "shared_cpu_map"), values, strict=True):
            (folder / name).write_text(f"{value}\n")
    assert target.caches(str(tmp_path)) == (48 << 10, 1 << 20)
    (folder / "size").write_text("0K\n")
    assert target.caches(str(tmp_path)) == (48 << 10, target.Caches().second)


@pytest.mark.parametrize(("rows", "threaded"), [(32, False), (64, True)])
def test_small_operands_reach_the_kernel_if_blas_would_wake_its_threads(rows, threaded):
    x, weight, log = mg.ones((rows, 120), mg.float32), mg.ones((84, 120), mg.float32), []
    with dispatch.settings(log=log, any_size=False):
        np.testing.assert_array_equal(mg.nn.functional.linear(x, weight).numpy(), 120)
    assert any(call.kernel for call in log) == threaded


@pytest.mark.parametrize(
    ("cores", "expected"),
    [
        (["fp asimd asimddp svebf16 bf16"] * 2, "+neon +dotprod +bf16"),
        (["fp asimd asimddp bf16", "fp asimd asimddp svebf16"], "+neon +dotprod"),
        (["fp asimd"], "+neon"),
        ([], "+neon"),
    ],
)
def test_an_arm_instruction_is_used_if_every_core_lists_it(cores, expected, tmp_path):
    (file := tmp_path / "cpuinfo").write_text("".join(f"processor\t: 0\nFeatures\t: {x}\n" for x in cores))
    assert target.arm_features(str(file)) == expected.split()
