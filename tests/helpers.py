"""Small conveniences that many test files share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg

ROOT = Path(__file__).parent.parent
# For sweeps of the whole catalogue: both devices, with the second among the slow tests.
slow_on_the_emulator = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.slow])]
)


def leaf(values, device="cpu", dtype=np.float64):
    return mg.tensor(values, dtype, device=device, requires_grad=True)


def gradient(function, *values, device="cpu", dtype=np.float32):
    """The gradient of `function`'s summed result: an array, or a list of them for several inputs."""
    leaves = [leaf(x, device, dtype) for x in values]
    with np.errstate(all="ignore"):
        total = function(*leaves).sum()
    found = [g.numpy() for g in mg.autograd.grad(total, leaves)]
    return found if len(found) > 1 else found[0]


def assert_close(got, expected, rtol=1e-6, atol=0.0):
    with mg.no_grad():
        got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape
    np.testing.assert_allclose(got.astype(np.result_type(expected, float)), expected, rtol, atol)


def run_python(code, env=None, cwd=ROOT):
    """What `code` prints in a fresh interpreter."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
