"""The machine code of fused kernels: values, threads, memory and the cache."""

import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

import minigrad as mg
from minigrad._base import dispatch
from minigrad._compiler.fusion import cpu, symbols
from minigrad._graph import Step, Value
from minigrad._kernels.cpu.runtime import memory
from tests.compiler.building import Built, assert_as_eager, fused_only, random_tensors
from tests.compiler.fusion.programs import LAYERS, F, causal_softmax, layer_norm, pullback, rms_norm
from tests.helpers import run_python

pytestmark = pytest.mark.slow
EDGES = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 1e-40, 3e38, -3e38, np.inf, -np.inf, np.nan]


@pytest.fixture
def threads():
    yield mg.set_num_threads
    mg.set_num_threads(None)


def sources(built):
    return [code.function.source for kernel in built.executable.kernels for code in kernel.compiled.values()]


@pytest.mark.parametrize("layer", LAYERS)
def test_hand_written_layers_and_their_gradients_on_any_number_of_threads(layer, threads):
    args = random_tensors(*LAYERS[layer])
    built = Built(both := pullback(layer), layer(*args), *args)
    args = random_tensors(layer(*args).shape, *LAYERS[layer], seed=1)
    threads(1)
    assert_as_eager(built, both, *args)
    alone = built(*args)
    threads(5)
    for got, expected in zip(built(*args), alone, strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_are_good_to_a_few_ulp_everywhere(dtype, device):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.concatenate([
        2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 500), 2.0 ** rng.uniform(-4, 14, 1500),
        np.log(info.max) + np.linspace(-1, 1, 20), np.arange(1, 50) * np.pi / 2, [0, 1, np.inf, np.nan],
    ])  # fmt: skip
    x = mg.tensor(np.concatenate([sizes, -sizes]), dtype, device=device)
    functions = [getattr(np, name, None) or getattr(special, name) for name in sorted(symbols.FUNCTIONS)]
    built = Built(lambda x: [function(-x) for function in functions], x, builder=fused_only)
    assert built.names == ["fused"]
    for function, got in zip(functions, built(x), strict=True):
        with np.errstate(all="ignore"):
            expected = function(-x.numpy().astype(np.float64)).astype(dtype)
        # The far tail of ndtr is as sensitive as x**2, in SciPy too.
        ulps = 8 if function is not special.ndtr else 2000 if dtype is np.float64 else 200
        np.testing.assert_allclose(
            mg.asarray(got).numpy(), expected, ulps * info.eps, info.tiny, err_msg=function.__name__
        )


def test_arithmetic_has_numpys_bits_and_dtypes_at_the_edges():
    def everything(x, y, n):
        return (
            x + y, x * y - x, x / y, -x, abs(x), np.sqrt(x), x**0.5, x**2, x**-1, np.floor(x),
            np.ceil(x), np.sign(x),
            x < y, x >= y, x != y, np.isfinite(x) & ~np.isnan(y), np.where(x > 0, x, 2), x.astype(float) * y,
            x * n, n / 3, n * n * 100 + 1, (n > 2) ^ (x > 0), (x > 0) * y, np.maximum(n, 2),
        )  # fmt: skip

    x, y = map(np.ascontiguousarray, np.meshgrid(*[np.float32(EDGES)] * 2))
    args = list(map(mg.tensor, (x, y, np.arange(x.size).reshape(x.shape).astype(np.int8))))
    built = Built(everything, *args, builder=fused_only)
    assert built.names == ["fused"]
    with np.errstate(all="ignore"):
        expected = everything(*(x.numpy() for x in args))
    for place, (got, wanted) in enumerate(zip(built(*args), expected, strict=True)):
        np.testing.assert_array_equal(got, wanted, strict=True, err_msg=str(place))
        np.testing.assert_array_equal(np.signbit(got)[got == got], np.signbit(wanted)[got == got], str(place))


@pytest.mark.parametrize(("shape", "axis"), [((3_000_001,), 0), ((1_000_003, 3), 0), ((3, 1_000_003), 1)])
def test_long_sums_do_not_drift(shape, axis):
    built = Built(lambda x: (x * x).sum(axis), x := mg.full(shape, 1.1, np.float32))
    assert built.names == ["fused"]
    np.testing.assert_allclose(built(x)[0], float(np.float32(1.1) ** 2) * shape[axis], 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_mean_does_not_overflow_on_the_way(dtype, device):
    x = mg.full((4, 1024), largest := np.finfo(dtype).max, dtype, device=device)
    (found,) = Built(lambda x: (-x).mean(1), x, builder=fused_only)(x)
    assert found.tolist() == [-largest] * 4


def test_a_variance_survives_a_large_mean_and_large_values():
    (x,) = random_tensors((4, 300))
    x = x * np.float32([[1], [1e30], [1e-30], [1]]) + np.float32([[1e6], [0], [0], [0]])
    (found,) = Built(lambda x: x.std(1), x, builder=fused_only)(x)
    np.testing.assert_allclose(found, x.numpy().astype(float).std(1), 2e-7)


def test_rows_too_long_for_the_workspace():
    def normalized(x):
        y = np.exp(x - x.max(1, keepdims=True))
        return y / y.sum(1, keepdims=True)

    built = Built(normalized, x := random_tensors((8, 140_001), dtype=float)[0])
    assert built.names == ["fused"]
    assert_as_eager(built, normalized, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [((3, 401), 300, 259), ((1100,), 20, 256), ((9,), 30_000, 5)]
)
def test_epilogues(rows, depth, columns, dtype, threads):
    def layers(x, w, b, skip):
        hidden = F.linear(x, w, b)
        return hidden, F.gelu(hidden) * b, np.tanh(x @ w.T + b) + skip, x @ -w.T > skip

    args = random_tensors((*rows, depth), (columns, depth), (columns,), (*rows, columns), dtype=dtype)
    args[1] /= math.sqrt(depth)
    built = Built(layers, *args, builder=fused_only)
    assert sum("linear" in x.names or "matmul" in x.names for x in built.executable.kernels) >= 1
    for count in 1, 3:
        threads(count)
        assert_as_eager(built, layers, *args)


def test_results_are_laid_out_as_eager_ones_and_inputs_may_be_laid_out_anyhow():
    def scaled(x):
        return x * 2 + 1, (x * x).sum(1)

    (x,) = random_tensors((6, 10, 12))
    built = Built(scaled, moved := x.transpose(2, 0, 1).copy().transpose(1, 2, 0), builder=fused_only)
    assert [y.strides for y in built(moved)] == [y.strides for y in scaled(moved)]
    unaligned = np.zeros(x.size * 4 + 1, np.uint8)[1:].view(np.float32).reshape(x.shape)
    for other in x, mg.asarray(unaligned), np.broadcast_to(x[0], x.shape), x[::-1], x[:, ::-1], x[..., ::-1]:
        assert_as_eager(built, scaled, other)


def test_an_input_of_another_shape_never_reaches_machine_code():
    built = Built(lambda x: x * 2 + 1, x := mg.ones((8, 8)), builder=fused_only)
    built(x)
    with pytest.raises(RuntimeError, match=r"gave float64\[8, 8\] when it was traced"):
        built(x[:2])


def test_a_weak_input_takes_the_dtype_of_the_array():
    x, rate = Value(tensor := mg.full(40, 1 / 3, np.float32)), Value.number(0.5)
    steps = [Step(mg.multiply, (x, rate), {}, False, frozenset())]
    steps.append(Step(mg.add, (x.like(steps[0]), rate), {}, False, frozenset()))
    executable = fused_only([x, rate], steps, [x.like(steps[1])], {})
    assert len(executable.kernels) == 1
    for number in 0.1, -7.3:
        np.testing.assert_array_equal(
            executable([tensor._array, number])[0], tensor._array * number + number, strict=True
        )


def test_blocks_share_a_kernel_whose_text_has_none_of_their_numbers():
    def blocks(x):
        for scale in 1234.5, 6789.25:
            x = np.sort(np.tanh(x * scale) + 77.5)
        return x

    built = Built(blocks, x := random_tensors((9, 40))[0], builder=fused_only)
    assert_as_eager(built, blocks, x)
    first, second = sources(built)
    assert first == second
    assert "0x" not in first  # which is how LLVM spells a float


def test_a_second_process_compiles_nothing(tmp_path):
    code = f"""
import os, minigrad as mg
from minigrad._kernels.cpu.runtime import loader
from tests.compiler.building import Built
os.environ["MINIGRAD_CACHE_DIR"] = {str(tmp_path)!r}
compile, modules = loader._compile, []
loader._compile = lambda *args: modules.append(args) or compile(*args)
Built(lambda x: x * x + 1, x := mg.ones(1 << 19))(x)
print(bool(modules))
"""
    assert [run_python(code) for _ in range(2)] == ["True", "False"]


def test_the_switches_run_the_steps_or_compare_with_them(monkeypatch):
    built = Built(rms_norm, *(args := random_tensors((9, 40), (40,))), builder=fused_only)
    with dispatch.settings(kernels=False):
        assert_as_eager(built, rms_norm, *args, ulps=0)
    assert not sources(built)
    with dispatch.settings(check=True):
        built(*args)
        monkeypatch.setattr(cpu.Compiled, "__call__", lambda self, arrays: [arrays[0]])
        with pytest.raises(
            RuntimeError, match="a fused kernel disagrees with the reference for multiply, mean"
        ):
            built(*args)


def test_threads_share_an_executable_and_keep_their_results():
    both = pullback(layer_norm)
    calls = [random_tensors((1153, 250), *LAYERS[layer_norm], seed=seed) for seed in range(4)]
    built = Built(both, *calls[0])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda args: built(*args), calls * 5))
    for args, results in zip(calls * 5, found, strict=True):
        np.testing.assert_equal(results, built(*args))


def test_a_call_needs_less_memory_than_eager_and_the_next_needs_none():
    @mg.grad
    def network(weights, x):
        for w in weights:
            x = x + causal_softmax(rms_norm(x, w[0]) @ w) @ w
        return (x * x).sum()

    def peak(function):
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        function(weights, x)
        return tracemalloc.get_traced_memory()[1] - before

    x, *weights = random_tensors((32, 128, 128), *[(128, 128)] * 3)
    built = Built(network, weights, x)
    built(weights, x)
    tracemalloc.start()
    try:
        memory.release()
        eager = peak(network)
        memory.release()
        first, second = peak(built), peak(built)
    finally:
        tracemalloc.stop()
    assert first < eager
    assert second < x.nbytes / 2


@pytest.mark.parametrize(("dtype", "low"), [(np.float64, -710.0), (np.float32, -90.0)])
def test_a_sigmoid_keeps_the_results_below_its_exponentials_range(dtype, low):
    def function(x):
        return F.sigmoid(x + 0), F.silu(x + 0)

    x = mg.full(2**19, low, dtype)
    gate, gated = twice(function, x)
    np.testing.assert_allclose([gate[0].item(), gated[0].item()], np.exp(low) * np.array([1, low]), rtol=1e-5)


def twice(function, x):
    compiled = mg.compile(function, pure=True)
    compiled(x)
    results = compiled(x)
    assert "one kernel" in compiled.explain()
    return results


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_large_logsumexp_with_infinite_and_tiny_terms(axis):
    values = np.random.default_rng(0).normal(size=(600, 500)) * 300
    if axis is not None:
        values[0], values[1, 1], values[2, 2], values[3], values[:, 4] = -np.inf, np.inf, np.nan, -99, -np.inf
        values[3, 3] = 0
    found = twice(lambda x: mg.logsumexp(x, axis), mg.tensor(values))
    np.testing.assert_allclose(found, special.logsumexp(values, axis), rtol=1e-13)
