"""The GPU's fused kernels, on the emulator where there is no GPU, and that NVRTC takes their CUDA."""

import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from tests.compiler.building import Built, assert_as_eager, random_tensors
from tests.kernels.cuda.test_real_cupy import has_nvrtc

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_chain_and_its_gradients_are_one_kernel_each(dtype, cuda):
    def chain(x, y):
        gate = np.tanh(x * y + 0.5)
        return np.exp(-((gate * x - y) ** 2)) * gate

    def both(x, y, g):
        result, pull = mg.vjp(chain, x, y)
        return result, pull(g)

    args = random_tensors(*[(5, 33)] * 3, dtype=dtype, device=cuda)
    for function, operands in ((chain, args[:2]), (both, args)):
        built = Built(function, *operands)
        assert built.names == ["fused"]
        assert_as_eager(built, function, *operands, ulps=8)


def test_layouts_broadcasts_blocks_and_sums(cuda):
    """Transposed and sliced, with rows of several blocks, a broadcast gradient, a mask and a mean."""

    @mg.value_and_grad
    def scaled(scale, x, keep):
        return (np.where(keep, x[..., :1100].transpose(1, 2, 0) * scale + 1, -1).mean(axis=(0, 1)) ** 2).sum()

    scale, x, keep = random_tensors((3,), (3, 2, 1105), (1100, 1), device=cuda)
    built = Built(scaled, scale, x, keep > 0)
    assert built.executable.kernels
    assert_as_eager(built, scaled, scale, x, keep < 0)


def test_a_long_chain_reuses_its_kernel_whatever_its_numbers(cuda):
    def chain(x):
        for i in range(120):
            x = x * (1 + (i + 1) / 1000) + 0.25
        return x

    built = Built(chain, x := mg.ones(3, np.float32, device=cuda))
    with dispatch.settings(check=True):
        assert_as_eager(built, chain, x, ulps=0)
    assert built.names == ["fused"] * 5
    assert (
        len({launch.kernel.source for x in built.executable.kernels for launch in x.loop.launches.values()})
        == 1
    )


NVRTC = """
import sys, cupy, numpy as np
from cupy_backends.cuda.libs import nvrtc
from minigrad._compiler.fusion import cuda, symbols
from minigrad._base.dtypes import bfloat16

builder, results = symbols.Builder(), []
keep = builder.input("keep", symbols.BOOL)
for dtype in map(np.dtype, (np.float16, bfloat16(), np.float32, np.float64)):
    x = builder.input(dtype.name, dtype)
    for name in sorted(symbols.FUNCTIONS | symbols.ARITHMETIC | {"power"}):
        x = builder.term(name, dtype, *[x] * getattr(getattr(np, name, None), "nin", 1))
    test = ((x < x) & (x <= x)) | (~(x == x) ^ (x != x)) ^ True
    results += [np.where(keep, x, test.astype(dtype)), test, x.astype(np.float32)]
formula = builder.formula(results)
spans = tuple((True, bool(i % 2), i < 3) for i in range(5))
text = cuda.source(formula, cuda.Nest(3, spans, tuple(i % 2 == 0 for i in range(len(results)))))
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
