"""What needs a fresh process: other CPUs, the disk cache and lazy imports."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from minigrad._kernels.cpu.llvm.target import REGISTERS, Registers, detect

ROOT = Path(__file__).parents[3]
RELU = """
from unittest import mock
import numpy as np
from minigrad._kernels.cpu.runtime import loader
from minigrad._kernels.cpu.pointwise import relu
loader._compile = mock.Mock(wraps=loader._compile)
assert relu.relu(np.array([-1.0, 2.0])).tolist() == [0, 2]
print("compiled" if loader._compile.called else "cached")
"""
DRAWN_CASES = """
import numpy as np
from tests.kernels.cpu import test_conv, test_cross_entropy, test_pool, test_product
test_product.test_drawn_products(np.float32)
test_conv.test_drawn_winograd_convolutions(seeds=[1, 2])
test_conv.test_drawn_convolutions(np.float32, hard=False)
test_pool.test_drawn_max_pools(np.float32)
test_cross_entropy.test_drawn_losses(np.float32, hard=(-np.inf,))
from minigrad._kernels.cpu.products import product
print(product.VECTOR_BYTES, product.TILE_ROWS)
"""


def start(code, folder=ROOT, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MINIGRAD_")}
    command, pipes = (
        [sys.executable, "-W", "error", "-c", code],
        dict.fromkeys(["stdout", "stderr"], subprocess.PIPE),
    )
    return subprocess.Popen(command, cwd=folder, env=inherited | variables, text=True, **pipes)


def finish(process):
    out, errors = process.communicate()
    assert process.returncode == 0, errors
    return out.strip(), errors


def python(code, folder=ROOT, **variables):
    return finish(start(code, folder, **variables))[0]


@pytest.mark.parametrize(
    ("features", "machine", "registers", "tile"),
    [
        ("+avx,+avx2,+avx512f", "x86_64", (64, 32), (8, 128)),
        ("+avx,+avx2,-avx512f", "x86_64", (32, 16), (6, 64)),
        ("", "AMD64", (16, 16), (6, 32)),
        ("+neon", "aarch64", (16, 32), (6, 64)),
        ("", "arm64", (16, 32), (6, 64)),
    ],
)
def test_tiles_follow_the_target(features, machine, registers, tile):
    found = detect(features, machine)
    assert found == Registers(*registers)
    assert (found.tile_rows, found.vector_bytes) == tile


@pytest.mark.slow
def test_another_vector_width():
    """AVX2 itself where the host has more. Elsewhere the shapes of AVX-512, whose vectors LLVM splits."""
    if REGISTERS.size == 64:
        assert python(DRAWN_CASES, MINIGRAD_CPU="haswell,+avx,+avx2,+fma,-avx512f") == "64 6"
    else:
        wider = "from minigrad._kernels.cpu.llvm import target\ntarget.REGISTERS = target.Registers(64, 32)"
        assert python(wider + DRAWN_CASES) == "128 8"


@pytest.mark.slow
def test_two_processes_compile_at_once(tmp_path):
    both = [start(RELU, MINIGRAD_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert ("compiled", "") in [finish(process) for process in both]
    assert finish(start(RELU, MINIGRAD_CACHE_DIR=str(tmp_path))) == ("cached", "")


@pytest.mark.slow
def test_a_seeded_run_gives_the_same_bits_with_a_cold_cache(tmp_path):
    code = """
import hashlib
import minigrad as mg
from minigrad import nn
mg.manual_seed(0)
layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.Dropout(), nn.Flatten()
model = nn.Sequential(*layers, nn.Linear(16 * 30 * 30, 10))
optimizer, x = mg.optim.Adam(model.parameters()), mg.random.standard_normal((16, 3, 32, 32)).astype("float32")
for _ in range(2):
    nn.functional.cross_entropy(model(x), mg.arange(16) % 10).backward()
    optimizer.step()
print(hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in model.parameters())).hexdigest())
"""
    cold = python(code, MINIGRAD_CACHE_DIR=str(tmp_path))
    assert list(tmp_path.rglob("*.mgo"))
    assert python(code, MINIGRAD_CACHE_DIR=str(tmp_path)) == cold


@pytest.mark.slow
def test_kernels_compile_and_run_on_a_small_stack(tmp_path):
    code = """
import threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, minigrad as mg
from minigrad import nn
from minigrad._base import dispatch

def chain(x):
    for _ in range(15):
        x = np.tanh(x * 0.5 + x)
    return x

attention, lstm = nn.MultiheadAttention(64, 4), nn.LSTM(64, 64)
cases = [
    (nn.Conv2d(64, 64, 3, padding=1), (4, 64, 16, 16), mg.float32),
    (nn.Conv2d(32, 32, 3, groups=32), (4, 32, 32, 32), mg.float32),
    (nn.Linear(256, 256).double(), (256, 256), mg.float64),
    (lambda x: attention(x, x, x)[0], (64, 8, 64), mg.float32),
    (lambda x: lstm(x)[0], (16, 32, 64), mg.float32),
    (mg.compile(chain), (9000,), mg.float64),
]

def gradients():
    for layer, shape, dtype in cases:
        for _ in range(2):
            x = mg.tensor(np.random.default_rng(0).standard_normal(shape), dtype, requires_grad=True)
            (layer(x) ** 2).sum().backward()
        yield x.grad.numpy()

mg.set_num_threads(2)
threading.stack_size(128 << 10)
with ThreadPoolExecutor(2) as pool:
    results = list(pool.map(list, [gradients(), gradients()]))
with dispatch.settings(kernels=False):
    for expected, first, second in zip(gradients(), *results, strict=True):
        for got in first, second:
            np.testing.assert_allclose(got, expected, atol=1e-4 * abs(expected).max())
"""
    python(code, MINIGRAD_CACHE_DIR=str(tmp_path))


def test_a_missing_llvmlite_costs_only_speed():
    code = """
import sys, warnings
sys.modules["llvmlite"] = None
import minigrad as mg
mg.set_num_threads(2)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    x = mg.ones((200, 200), requires_grad=True)
    (x @ x).sum().backward()
print(x.grad.min().item(), len(caught), "slower" in str(caught[0].message))
"""
    assert python(code) == "400.0 1 True"


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.parametrize("midway", ["'llvmlite' in sys.modules", "'platformdirs.api' in sys.modules"])
def test_a_child_forked_while_a_kernel_loads(midway, tmp_path):
    code = f"""
import os, signal, sys, threading, time, warnings
import numpy as np
from tests.kernels.cpu.harness import route
warnings.simplefilter("ignore", DeprecationWarning)
other = threading.Thread(target=route, args=("relu", np.ones(3)))
other.start()
while other.is_alive() and not {midway}:
    time.sleep(0.001)
if (child := os.fork()) == 0:
    signal.alarm(30)
    os._exit(route("relu", np.ones(3))[1].kernel is None)
print(os.waitpid(child, 0)[1])
"""
    assert python(code, MINIGRAD_CACHE_DIR=str(tmp_path)) == "0"


def test_small_tensors_never_import_llvmlite():
    code = """
import sys
import minigrad as mg
from minigrad import nn
mg.set_num_threads(mg.get_num_threads())
mg.ones((300, 300)) @ mg.ones((300, 300))
model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))
x = mg.tensor([[[[0.5] * 6] * 6]], dtype="float32")
nn.functional.cross_entropy(model(x), mg.tensor([1])).backward()
print("llvmlite" in sys.modules)
"""
    assert python(code) == "False"
