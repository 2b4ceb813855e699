"""What the real CuPy package and NVRTC can confirm without a GPU."""

import functools
import subprocess
import sys
from importlib.machinery import PathFinder

import pytest

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.hardware_free,
    pytest.mark.skipif(PathFinder.find_spec("cupy") is None, reason="needs the real CuPy package"),
]


@pytest.fixture
def check(pytestconfig):
    def run(*arguments):
        command = [sys.executable, "-m", "tests.kernels.cuda.real_cupy", *arguments]
        result = subprocess.run(
            command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False
        )
        assert (result.returncode, result.stdout) == (0, ""), result.stdout + result.stderr

    return run


@functools.cache
def has_nvrtc():
    code = (
        "from cuda import pathfinder; pathfinder.load_nvidia_dynamic_lib('nvrtc');"
        "assert pathfinder.find_nvidia_header_directory('cudart')"
    )
    return subprocess.run([sys.executable, "-c", code], capture_output=True, check=False).returncode == 0


def test_cupy_has_every_name_that_minigrad_uses(check):
    check("minigrad_names")


@pytest.fixture
def nvrtc():
    if not has_nvrtc():
        pytest.skip("needs NVRTC and the CUDA headers: pip install nvidia-cuda-nvrtc nvidia-cuda-runtime")


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_kernel_compiles_without_spills(check, nvrtc, architecture):
    check("compile_kernels", architecture)


def test_spills_warnings_and_errors_are_noticed(check, nvrtc):
    check("faulty_kernels")
