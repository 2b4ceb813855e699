"""Products through cuBLASLt, against NumPy in float64. Without a GPU, the pretend driver answers for it."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import devices, warn_once
from minigrad._base.dtypes import FLOAT16, FLOAT32, bfloat16
from minigrad._kernels import switches
from minigrad._kernels.cublaslt import api, library, plans, products
from minigrad.nn import functional as F
from tests.emulator.driver import cublaslt
from tests.emulator.driver.linking import Refused
from tests.kernels.cuda.checks import DTYPES, assert_close, normal, upload

pytestmark = [pytest.mark.cuda, pytest.mark.cupy]
HALVES = [FLOAT16, bfloat16()]
VIEWS = (
    lambda x: x,
    lambda x: x.swapaxes(-1, -2),
    lambda x: x.swapaxes(0, 2),
    lambda x: x[:1, :1],
    lambda x: x[0, 0],
    lambda x: x[::-1, :, ::-1],
    lambda x: x.swapaxes(0, 3),
    lambda x: x[:, :1],
    lambda x: np.broadcast_to(x[:, :, :1], x.shape),
)


@pytest.fixture(autouse=True)
def untried(monkeypatch):
    monkeypatch.setattr(switches, "_process", switches.Switches())
    monkeypatch.setattr(products, "_plans", type(products._plans)())
    monkeypatch.setattr(products, "_trusted", functools.cache(products._trusted.__wrapped__))
    monkeypatch.setattr(warn_once, "_warned", set())


@pytest.mark.parametrize("dtype", [bfloat16(), FLOAT32], ids=str)
def test_stacks_in_every_layout(dtype):
    a, b = (normal((3, 3, 3, 3), dtype, seed) for seed in (0, 1))
    pairs = (upload(a), upload(b)), (a.astype(float), b.astype(float))
    for left, right, (rows, depth, columns) in itertools.product(
        VIEWS, VIEWS, [(2, 3, 1), (1, 1, 2), (3, 2, 3)]
    ):
        got, exact = ((left(x)[..., :rows, :depth], right(y)[..., :depth, :columns]) for x, y in pairs)
        assert_close(products.multiply(*got, dtype, 2), 2 * exact[0] @ exact[1], dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_matmul_of_vectors_and_matrices_is_one_launch(driver, dtype):
    for shapes in itertools.product([(5,), (4, 5), (2, 4, 5)], [(5,), (5, 3), (2, 5, 3)]):
        a, b = (normal(shape, dtype, seed) for seed, shape in enumerate(shapes))
        x, y = (mg.tensor(each, device="cuda:1") for each in (a, b))
        x @ y
        with driver.recording() as done:
            z = x @ y
        assert [work.name for work in done] == ["cublasLtMatmul"]
        assert_close(z._array, a.astype(float) @ b.astype(float), dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_layers_bias_is_added_by_the_product(driver, dtype):
    x, weight, biases = normal((4, 5), dtype), normal((3, 5), dtype, 1), normal((3, 3), dtype, 2)
    on_gpu = [mg.tensor(each, device="cuda") for each in (x, weight, biases)]
    F.linear(*on_gpu[:2], on_gpu[2][0])
    for row in (1, 2, 0, 1):  # at other addresses, and not aligned
        with driver.recording() as done:
            y = F.linear(*on_gpu[:2], on_gpu[2][row])
        assert len(done) == 1
        assert_close(y._array, x.astype(float) @ weight.astype(float).T + biases[row].astype(float), dtype)
    strided = F.linear(*on_gpu[:2], on_gpu[2][:, 0])
    assert_close(strided._array, x.astype(float) @ weight.astype(float).T + biases[:, 0].astype(float), dtype)


def test_threads_that_share_a_plan_keep_their_own_biases():
    x, weight = mg.zeros((2, 3), device="cuda"), mg.zeros((4, 3), device="cuda")

    def layers(value):
        bias = mg.full(4, float(value), device="cuda")
        return {item for _ in range(30) for item in F.linear(x, weight, bias).numpy().flat}

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(layers, range(3))) == [{0}, {1}, {2}]


@pytest.mark.parametrize("backend", ["cublaslt", "cublas"])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_16_bit_products_add_up_in_float32(driver, dtype, backend):
    """Either half of the sum loses its ones if it is rounded."""
    assert mg.backends.cuda.preferred_blas_library(backend) == backend
    terms = np.zeros(600)
    terms[[0, 1, -2, -1]] = 4096, 1, 1, -4096
    a, ones = (mg.tensor(np.tile(x, (2, 2, 1)), dtype, device="cuda") for x in (terms, np.ones(600)))
    a @ ones.mT
    with driver.recording() as done:
        results = a @ ones.mT, a[0] @ ones[0].T, a @ ones[0].T, a[0, 0] @ ones[0, 0], F.linear(a, ones[0])
    assert {item for y in results for item in y.numpy().flat} == {2}
    in_cupys = [work.details for work in done if work.name.startswith("cublasGemm")]
    assert bool(in_cupys) == (backend == "cublas") and not any(str(dtype) in each for each in in_cupys)


def test_tf32_is_off_until_it_is_asked_for(driver):
    x, eye = (
        mg.full((8, 8), 1 + 2**-12, mg.float32, device="cuda"),
        mg.eye(8, dtype=mg.float32, device="cuda"),
    )
    for allowed in (False, True, False):
        mg.backends.cuda.matmul.allow_tf32 = allowed
        assert mg.backends.cuda.matmul.allow_tf32 is allowed
        for y in (x @ eye, x[None] @ eye[None], F.linear(x, eye)):
            assert y.max().item() == (1 if allowed else 1 + 2**-12)
        assert (x.astype(float) @ eye.astype(float)).max().item() == 1 + 2**-12


def test_products_go_to_the_current_stream(driver):
    x = mg.ones((2, 2), device="cuda")
    x @ x
    with devices.cupy().cuda.Stream(non_blocking=True) as stream, driver.recording() as done:
        x @ x
    assert [work.stream for work in done] == [stream.ptr]


def _refuse(*_):
    raise Refused(cublaslt.NOT_SUPPORTED)


FAULTS = {
    "did not load": (library, "find", lambda: "it did not load"),
    "supports none": (cublaslt, "_sizes", _refuse),
    "off by [0-9.]+ in a self-test": (cublaslt, "product", lambda a, b, *_: a @ b[..., ::-1]),
    "off by 2 in": (api, "REDUCTION_SCHEME_COMPUTE_TYPE", 7),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_faulty_library_is_set_aside_with_one_warning(driver, monkeypatch, reason):
    monkeypatch.setattr(*FAULTS[reason])
    x = normal((4, 4), bfloat16())
    with pytest.warns(RuntimeWarning, match=f"without cuBLASLt: .*{reason}") as caught:
        results = [products.linear(upload(x), upload(x), upload(x[0])) for _ in range(2)]
    assert len(caught) == 1
    assert_close(results[1], x.astype(float) @ x.astype(float).T + x[0].astype(float), x.dtype)


def test_an_unsupported_layout_does_not_rule_out_the_others(driver, monkeypatch):
    sizes = cublaslt._sizes
    monkeypatch.setattr(
        cublaslt, "_sizes", lambda how, *layouts: (_refuse if how.transb else sizes)(how, *layouts)
    )
    x = mg.tensor([[1.0, 2], [3, 4]], device="cuda")
    x @ x
    with driver.recording() as done, pytest.warns(RuntimeWarning, match="NOT_SUPPORTED"):
        assert [(x @ x).tolist(), (x.T @ x).tolist()] == [[[7, 10], [15, 22]], [[10, 14], [14, 20]]]
    assert [work.name for work in done if work.kind == "library"] == ["cublasLtMatmul", "cublasGemm"]


def test_a_later_failure_leaves_only_those_shapes_to_cupy(driver, monkeypatch):
    x = mg.ones((3, 3), device="cuda")
    x @ x
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="NOT_SUPPORTED"):
        patch.setattr(cublaslt, "_sizes", _refuse)
        assert (x @ x).tolist() == [[3] * 3] * 3
    with driver.recording() as done:
        x @ x, x[:2] @ x
    assert [work.name for work in done if work.kind == "library"] == ["cublasGemm", "cublasLtMatmul"]


def test_descriptors_go_with_their_plans(driver):
    x = mg.ones((3, 3), device="cuda")
    x @ x
    (plan,) = products._plans.values()
    assert type(plan) is plans.Plan
    before = len(cublaslt.descriptors)
    del plan
    products._plans.clear()
    assert len(cublaslt.descriptors) == before - 4
