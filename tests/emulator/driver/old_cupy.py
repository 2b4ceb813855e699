"""What CuPy 13.6, which is built for CUDA 12, needs besides the driver."""

import ctypes
import functools
import os
from pathlib import Path

from tests.emulator.driver import kernels, linking


def lend_nvrtc():
    """NVRTC 13 and its headers stand in for 12's, which saves installing both."""
    from cuda import pathfinder

    nvrtc = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    os.environ["CUDA_PATH"] = str(Path(pathfinder.find_nvidia_header_directory("cudart")).parent)
    names = linking.exported(nvrtc, "nvrtc")
    linking.LIBRARIES["nvrtc"] = ("libnvrtc.so.12",)
    for name in names:
        linking.define(f"nvrtc{name}", nvrtc[f"nvrtc{name}"])


def compile_on_first_run(cupy):
    """A dry run then compiles nothing, which is what makes a sweep of dtypes quick."""
    compile_now = cupy.cuda.compiler._compile_module_with_cache

    def deferred(source, options=(), *arguments, name_expressions=None, **keywords):
        compiled = functools.partial(
            compile_now,
            source,
            (*options, "--pch"),
            *arguments,
            name_expressions=name_expressions,
            **keywords,
        )
        module = cupy.cuda.function.Module()
        module.load(kernels.deferred_image(functools.cache(compiled)))
        module._set_mapping({name: name for name in name_expressions or ()})
        return module

    cupy.cuda.compiler._compile_module_with_cache = deferred
