"""Puts our functions where CuPy expects NVIDIA's.

Each library that the wheel links to is replaced by an empty one of the same name, and the wheel's own copy of
the CUDA runtime stays. The first bytes of a function in either are then overwritten, in this process's
memory, with a jump to ours.
"""

import contextlib
import ctypes
import functools
import importlib.machinery
import inspect
import mmap
import re
import subprocess
import sys
import traceback
from pathlib import Path

from tests.emulator.compiling import shared_library

# By the prefix of their functions, longest first: a library's name under CUDA 12 and under CUDA 13.
LIBRARIES = {
    "cublasLt": ("libcublasLt.so.12", "libcublasLt.so.13"),
    "cublas": ("libcublas.so.12", "libcublas.so.13"),
    "cusolver": ("libcusolver.so.11", "libcusolver.so.12"),
    "cusparse": ("libcusparse.so.12", "libcusparse.so.12"),
    "cufft": ("libcufft.so.11", "libcufft.so.12"),
    "curand": ("libcurand.so.10", "libcurand.so.10"),
    "nvJitLink": ("libnvJitLink.so.12", "libnvJitLink.so.13"),
    "cu(?=[A-Z])": ("libcuda.so.1", "libcuda.so.1"),
}
_RUNTIME = "cupy_backends.cuda.api.runtime"
_FAILED = 1  # an error in every one of the libraries

_ours = {}  # by name, as ctypes functions
_theirs = {}  # by name, as addresses
_working = set()  # the names that `muted` silences
is_muted = False


class Refused(Exception):
    """Makes an entry point return the status that it carries."""


@functools.cache
def native():
    """Calls into it keep the GIL, which makes kernels from several threads take turns."""
    folder = Path(__file__).parent / "native"
    flags = ["-std=c++17", "-O2", "-frounding-math", "-fno-strict-aliasing", "-ffp-contract=off"]
    sources = sorted(file.name for file in folder.glob("*.cpp"))
    return ctypes.PyDLL(shared_library("", [*flags, *sources], folder), ctypes.RTLD_GLOBAL)


def entry(*names, works=False, returns=ctypes.c_int):
    """Makes a function, annotated with ctypes types, the C function of its own name or of `names`.

    It returns None for success. `works` says that all it does is submit work.
    """

    def register(function):
        def call(*arguments):
            try:
                return function(*arguments) or 0
            except Refused as refusal:
                return refusal.args[0]
            except Exception:  # which ctypes would turn into success
                traceback.print_exc()
                return _FAILED

        types = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
        for name in names or [function.__name__]:
            define(name, ctypes.CFUNCTYPE(returns, *types)(call))
            if works:
                _working.add(name)
        return function

    return register


def define(name, function):
    """`function` is a ctypes function, or the name of one in native/runtime.cpp."""
    _ours[name] = function
    if name in _theirs:
        _redirect(name, function)


@contextlib.contextmanager
def muted():
    """Entry points that submit work return at once, so that Python's time there is not counted as CuPy's."""
    global is_muted
    names, is_muted = _working & _theirs.keys(), True
    try:
        for name in names:
            _redirect(name, "succeed")
        yield
    finally:
        is_muted = False
        for name in names:
            _redirect(name, _ours[name])


def _address(function):
    return ctypes.cast(native()[function] if isinstance(function, str) else function, ctypes.c_void_p).value


def _redirect(name, function):
    start = _theirs[name]
    page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
    size = mmap.PAGESIZE * (1 + (start % mmap.PAGESIZE + 13 > mmap.PAGESIZE))
    if ctypes.CDLL(None).mprotect(page, size, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
        raise OSError(f"cannot write to the code of {name}")
    jump = b"\x49\xbb" + _address(function).to_bytes(8, "little") + b"\x41\xff\xe3"  # mov r11, ...; jmp r11
    ctypes.memmove(start, jump, len(jump))


def _found(addresses):
    _theirs.update(addresses)
    for name in addresses.keys() & _ours.keys():
        _redirect(name, _ours[name])


def _symbols(*arguments):
    return subprocess.run(["nm", *arguments], capture_output=True, text=True, check=True).stdout


def exported(library, prefix):
    """The names in a library that start with `prefix`, without it."""
    return re.findall(rf" T {prefix}(\w+)", _symbols("-D", library._name))


def link(site, cuda_version):
    """Call this before importing the CuPy that is installed in `site`."""
    for name in exported(native(), "pretend_"):
        _ours.setdefault(name, f"pretend_{name}")
    wanted = _ours.keys() | set(re.findall(r" U (\w+)", _symbols("-D", *site.glob("cupy*/**/*.so"))))
    for prefix, sonames in LIBRARIES.items():
        names = sorted(name for name in wanted if re.match(prefix, name))
        wanted -= set(names)
        library = _empty_library(sonames[cuda_version - 12], names)
        _found({name: _address(library[name]) for name in names})
    sys.meta_path.insert(0, _RuntimeFinder)


def _empty_library(soname, names):
    code = "int unimplemented(const char*);\n"
    code += "".join(f'int {name}() {{ return unimplemented("{name}"); }}\n' for name in names)
    flags = ["-xc", "-", f"-Wl,-soname,{soname}", "-Wl,--default-symver"]
    return ctypes.CDLL(shared_library(code, flags), ctypes.RTLD_GLOBAL)


class _RuntimeLoader(importlib.machinery.ExtensionFileLoader):
    """Redirects the runtime after its module is in memory, and before that module makes its first call."""

    def create_module(self, spec):
        module = super().create_module(spec)
        offsets = {name: int(at, 16) for at, name in re.findall(r"(\w+) [tT] (\w+)\n", _symbols(spec.origin))}
        base = _address(ctypes.CDLL(spec.origin).PyInit_runtime) - offsets["PyInit_runtime"]
        _found({name: base + offset for name, offset in offsets.items() if name.startswith("cuda")})
        return module


class _RuntimeFinder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != _RUNTIME:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        spec.loader = _RuntimeLoader(name, spec.origin)
        return spec
