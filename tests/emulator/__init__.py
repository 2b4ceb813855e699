"""Ways to run "cuda" code on a machine with no GPU. docs/gpu.md says what each proves.

`driver` is a pretend driver, under the real CuPy and NVRTC. `standin` needs neither: it has NumPy's functions
on arrays that keep to their device. `cuda_c` runs the source of its RawKernels, checking every access.
"""

import contextlib
import ctypes
import functools
import os
import shutil
import sys
from unittest import SkipTest, mock

from minigrad import backends
from minigrad._base import devices
from minigrad._kernels import switches
from tests.emulator import driver
from tests.emulator.driver.work import counts
from tests.emulator.standin.modules import MODULES

__all__ = ["counts", "emulating", "install", "is_emulated", "is_standin", "missing_tool", "on_driver"]

USE_DRIVER = "MINIGRAD_PRETEND_DRIVER"
_STANDIN_SWITCHES = {"cublaslt": False, "graphs": False}  # only the pretend driver has these


@functools.cache
def install():
    """Make `import cupy` work, on a real GPU if there is one and no other choice was made, and say how."""
    if on_driver():
        driver.install()
        description = f"CuPy {sys.modules['cupy'].__version__} on a pretend driver, on the CPU (no GPU used)"
    elif name := _real_gpu():
        return f"cuda: a real GPU ({name})"
    else:
        for module in [module for module in sys.modules if module.partition(".")[0] in ("cupy", "cupyx")]:
            del sys.modules[module]
        sys.modules.update(MODULES)
        switches.change(**_STANDIN_SWITCHES)
        description = "emulated on the CPU (no GPU found)"
    backends.cudnn.enabled = False  # the real library needs a real device; `cudnn` has a stand-in for it
    return f"cuda: {description}"


def on_driver():
    return os.environ.get(USE_DRIVER) == "1"


def is_standin():
    return sys.modules.get("cupy") is MODULES["cupy"]


def is_emulated():
    return on_driver() or is_standin()


def missing_tool():
    """Why kernels cannot run here, or None if they can."""
    return missing_compiler() if is_emulated() else None


def missing_compiler():
    """Why the emulator cannot build kernels, whether or not there is a real GPU."""
    if sys.platform != "linux" or shutil.which("g++") is None:
        return "running CUDA kernels without a GPU needs Linux and g++"
    return None


@contextlib.contextmanager
def emulating():
    """Use the stand-in for a while, even beside a real GPU: planted faults must not reach hardware."""
    if reason := missing_compiler():
        raise SkipTest(reason)
    before = {name: sys.modules.get(name) for name in MODULES}
    sys.modules.update(MODULES)
    try:
        with backends.cudnn.flags(enabled=False), _own_caches():
            yield MODULES["cupy"]
    finally:
        for name, module in before.items():
            if module is None:
                del sys.modules[name]
            else:
                sys.modules[name] = module


@contextlib.contextmanager
def _own_caches():
    """What minigrad keeps for each GPU must not pass between a real one and a pretend one."""
    from minigrad._compiler.fusion import cuda as fused
    from minigrad._kernels.cuda import constants, launch

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(devices, "_fault_words", {}))
        stack.enter_context(mock.patch.object(constants, "_uploads", type(constants._uploads)()))
        stack.enter_context(mock.patch.object(switches, "_process", switches.Switches(**_STANDIN_SWITCHES)))
        for module, name in (launch, "_compiled"), (fused, "_build"):
            fresh = functools.cache(getattr(module, name).__wrapped__)
            stack.enter_context(mock.patch.object(module, name, fresh))
        yield


def _real_gpu():
    try:
        # Looking for the driver first saves importing CuPy, which takes half a second.
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        import cupy

        return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except (OSError, ImportError, RuntimeError):
        return None
