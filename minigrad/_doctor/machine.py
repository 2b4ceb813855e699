"""Versions and devices. Whatever is missing or broken is described, never raised."""

from __future__ import annotations

import importlib
import os
import platform

import minigrad as mg
from minigrad._base import devices
from minigrad._base.tables import byte_size
from minigrad._kernels.cudnn import library

_PACKAGES = ("numpy", "llvmlite", "scipy", "ml_dtypes", "cupy")


def import_problem(package: str) -> str | None:
    try:
        importlib.import_module(package)
    except Exception as error:  # a broken install can raise anything
        absent = isinstance(error, ModuleNotFoundError) and error.name == package
        return "not installed" if absent else f"did not import: {' '.join(str(error).split())}"
    return None


def versions() -> dict[str, str]:
    found = {"minigrad": mg.__version__, "Python": f"{platform.python_version()} on {platform.platform()}"}
    for package in _PACKAGES:
        found[package] = import_problem(package) or importlib.import_module(package).__version__
    return found | {"cuDNN": _cudnn()}


def _cudnn() -> str:
    status = library.status()
    if status.missing:
        return status.missing
    return f"{status.version}, through {status.binding}" + (
        "" if mg.backends.cudnn.enabled else ", turned off"
    )


def hardware() -> dict[str, str]:
    """Each device by its name, and under "cuda" the reason if there is no GPU."""
    found = {"cpu": f"{platform.machine()}, {os.cpu_count()} cores"}
    try:
        devices.as_device("cuda")
        gpus = devices.available_devices()[1:]
    except Exception as error:
        return found | {"cuda": f"none: {error}"}
    return found | {str(gpu): _gpu(gpu) for gpu in gpus}


def _gpu(gpu: devices.Device) -> str:
    try:
        runtime = devices.cupy().cuda.runtime
        properties, (free, total) = runtime.getDeviceProperties(gpu.index), mg.cuda.mem_get_info(gpu)
        driver, toolkit = (
            f"{v // 1000}.{v % 1000 // 10}" for v in (runtime.driverGetVersion(), runtime.runtimeGetVersion())
        )
    except Exception as error:
        return f"did not answer: {error}"
    return (
        f"{mg.cuda.get_device_name(gpu)}, sm_{properties['major']}{properties['minor']}, "
        f"{byte_size(free)} free of {byte_size(total)}, CUDA {toolkit} on a driver for {driver}"
    )
