"""A pretend CUDA driver, on which the unmodified CuPy wheel and the real NVRTC run without a GPU.

Device memory is host memory. Kernels, CuPy's and ours, are compiled by NVRTC and interpreted. NumPy and SciPy
answer for NVIDIA's libraries. It needs Linux on x86-64, and g++.
"""

import contextlib
import ctypes
import importlib.util
import os
import time
import warnings
from pathlib import Path
from unittest import mock

from tests.emulator.compiling import cache
from tests.emulator.driver import (  # noqa: F401
    cublas,
    cublaslt,
    cufft,
    cusolver,
    graphs,
    kernels,
    linking,
    old_cupy,
    precompiled,
    runtime,
    work,
)
from tests.emulator.driver.work import recording

__all__ = ["dry", "host_seconds", "install", "recording"]

# minigrad's checks of a library on first use, which a dry run would fail, and what each returns for a pass.
FIRST_USE_CHECKS = {
    "minigrad._kernels.cudnn.guarded._self_test_failure": None,
    "minigrad._kernels.cublaslt.products._trusted": True,
    "minigrad._compiler.cuda.replayed._agree": True,
}


def install():
    """Makes `import cupy` work. Nothing may have imported it before."""
    site = Path(importlib.util.find_spec("cupy").origin).parents[1]
    os.environ.update(
        CUPY_CACHE_DIR=str(cache() / "ptx"),
        CUPY_COMPILE_WITH_PTX="1",
        CUPY_NVRTC_USE_PCH="1",
        CUPY_ACCELERATORS="",  # CUB's device-wide routines are machine code
    )
    is_old = any(site.glob("cupy_cuda12x-13.*"))
    if is_old:
        old_cupy.lend_nvrtc()
    linking.link(site, 12 if is_old else 13)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*multiple CuPy packages")  # they are in separate folders
        import cupy

    if is_old:
        old_cupy.compile_on_first_run(cupy)
    precompiled.replace_in(cupy)
    # CuPy's key for a kernel has the path to its headers, which would give each checkout its own cache.
    digest = cupy.cuda.compiler._hash_hexdigest
    cupy.cuda.compiler._hash_hexdigest = lambda key: digest(key.replace(bytes(site), b""))


@contextlib.contextmanager
def dry():
    """Kernels are compiled, and they and library calls are counted, but not run. Results are meaningless."""
    flag = ctypes.c_bool.in_dll(linking.native(), "dry")
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(work, "skipped", {"kernel", "library", "graph"}))
        for name, passed in FIRST_USE_CHECKS.items():
            stack.enter_context(mock.patch(name, lambda *_, passed=passed, **__: passed))
        stack.callback(setattr, flag, "value", flag.value)
        flag.value = True
        yield


def host_seconds(step, repeats=25):
    """The least processor time that `step` takes when every launch, copy and library call returns at once.

    A real driver adds a few microseconds to each. `step` must have run before, and is left with garbage.
    """
    times = []
    with dry(), linking.muted():
        for _ in range(repeats):
            start = time.thread_time()
            step()
            times.append(time.thread_time() - start)
    return min(times)
