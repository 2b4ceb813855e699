"""The generated kernels: their functions, their loops, and that NVRTC takes their CUDA."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.devices import as_device, move, to_host
from minigrad._compiler import symbols
from minigrad._compiler.loops import Loop
from tests.compiler.programs import assert_same
from tests.helpers import leaf
from tests.kernels.cuda.test_real_cupy import has_nvrtc

FUNCTIONS = [getattr(np, name, None) or getattr(special, name) for name in sorted(symbols.FUNCTIONS)]


def every_function(dtype):
    builder = symbols.Builder()
    x = builder.input("x", np.dtype(dtype))
    return builder.formula([function(x) for function in FUNCTIONS])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_are_good_to_a_few_ulp_everywhere(dtype, device):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.concatenate([
        2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 500), 2.0 ** rng.uniform(-4, 14, 1500),
        np.log(info.max) + np.linspace(-1, 1, 20), np.arange(1, 50) * np.pi / 2, [0, 1, np.inf, np.nan],
    ])  # fmt: skip
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    loop = Loop(every_function(dtype), x.shape, (0,), [x.shape] * len(FUNCTIONS), as_device(device))
    for function, got in zip(FUNCTIONS, loop([move(x, as_device(device))]), strict=True):
        with np.errstate(all="ignore"):
            expected = function(x.astype(np.float64)).astype(dtype)
        # The far tail of ndtr is as sensitive as x**2, in SciPy too.
        ulps = 8 if function is not special.ndtr else 2000 if dtype is np.float64 else 200
        np.testing.assert_allclose(
            to_host(got), expected, ulps * info.eps, info.tiny, err_msg=function.__name__
        )


def scaled(x, scale, keep):
    return np.where(keep, x * scale + 1, -x).mean(axis=(0, 1))


def test_layouts_broadcasts_blocks_and_threads(device):
    """Channels-last and sliced, with rows of several blocks, a broadcast gradient, a mask and a mean."""
    rng = np.random.default_rng(0)
    length = 70_001 if device == "cpu" else 1_100
    values = rng.standard_normal((3, 2, length + 5))
    found, compiled = [], mg.compile(scaled)
    for function in (compiled, compiled, scaled):
        base, scale = leaf(values, device, np.float32), leaf([0.5, 2, -1], device, np.float32)
        keep = mg.tensor(values[0, 0, :length, None] > 0, device=device)
        y = function((base * 1)[..., :length].transpose(1, 2, 0), scale, keep)
        (y * y).sum().backward()
        found.append((y, base.grad * length, scale.grad))
    for pair in zip(*found[1:], strict=True):
        assert_same(*pair)
    last = "mean" if device == "cpu" else "where"  # the GPU lays the chain out with the kept axis innermost
    assert f"{last}; forward by kernel 1; backward by kernel 2" in compiled.explain()


def test_a_long_chain_reuses_its_kernels_whatever_its_numbers(cuda):
    def chain(x):
        for i in range(120):
            x = x * (1 + i / 1000) + 0.25
        return x

    compiled, x = mg.compile(chain), mg.ones(3, np.float32, device=cuda)
    compiled(x)
    with dispatch.settings(check=True):
        assert_same(compiled(x), chain(x), 0)
    assert compiled.explain().count("__global__") == 1


def test_a_mean_does_not_overflow_on_the_way(device):
    compiled, x = mg.compile(lambda x: (-x).mean()), mg.full(5000, 3e38, np.float32, device=device)
    assert compiled(x).item() == compiled(x).item() == np.float32(-3e38)
    assert "negative, mean; forward by kernel" in compiled.explain()


NVRTC = """
import sys, cupy, numpy as np
from cupy_backends.cuda.libs import nvrtc
from minigrad._compiler import cuda, symbols
from minigrad._compiler.loops import Nest
from minigrad._base.dtypes import bfloat16

builder, results = symbols.Builder(), []
keep = builder.input("keep", symbols.BOOL)
for dtype in map(np.dtype, (np.float16, bfloat16(), np.float32, np.float64)):
    x = builder.input(dtype.name, dtype)
    for name in sorted(symbols.FUNCTIONS | symbols.ARITHMETIC):
        x = builder.term(name, dtype, *[x] * getattr(getattr(np, name, None), "nin", 1))
    test = ((x < x) & (x <= x)) | (~(x == x) ^ (x != x)) ^ True
    results += [np.where(keep, x, test.astype(dtype)), test, x.astype(np.float32)]
formula = builder.formula(results)
spans = tuple((True, bool(i % 2), i < 3) for i in range(5))
text = cuda.source(formula, Nest(3, spans, tuple(i % 2 == 0 for i in range(len(results)))))
program = nvrtc.createProgram(cuda.with_headers(text), "fused.cu", [], [])
nvrtc.compileProgram(program, [*cupy._core.core.assemble_cupy_compiler_options(cuda.OPTIONS), "-arch=sm_80"])
assert nvrtc.getCUBIN(program)
print(nvrtc.getProgramLog(program).strip(), end="")
"""


def test_nvrtc_compiles_every_kind_of_term_without_a_warning(pytestconfig):
    if not has_nvrtc():
        pytest.skip("needs NVRTC and the CUDA headers: pip install nvidia-cuda-nvrtc nvidia-cuda-runtime")
    done = subprocess.run(
        [sys.executable, "-c", NVRTC], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stdout + done.stderr
