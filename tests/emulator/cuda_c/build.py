"""Compiles the runtime and kernels into shared libraries, kept in the user's cache directory."""

import ctypes
import functools
import re
import subprocess
from pathlib import Path

from tests.emulator.compiling import shared_library

HERE = Path(__file__).parent

_COMMON_FLAGS = ["-std=c++17", "-fno-exceptions", "-fno-use-linker-plugin", "-Wl,-z,defs"]
# A fortified longjmp, or a shadow stack, would refuse to jump from one fiber's stack to another's.
_RUNTIME_FLAGS = ["-O2", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
_KERNEL_FLAGS = [
    "-Og",  # keeps every access that the source makes
    "-fno-ipa-reference-addressable",  # even those to a __shared__ variable that is never written
    "-gdwarf-4",  # addr2line names the wrong file with version 5
    "-g1",
    "-fvisibility=hidden",
    "-fno-gnu-unique",  # or two libraries would share their __shared__ variables
    "-fno-strict-aliasing",
    "-Werror=return-type",
    "-fsanitize=thread,alignment,bounds-strict,signed-integer-overflow,integer-divide-by-zero",
    "--param=tsan-instrument-func-entry-exit=0",
    "-nostdlib",  # leaves out the sanitizers' own libraries
    "-nostdinc",
    "-include",
    "emulator_cuda.h",
]


@functools.cache
def runtime():
    """Calls into it keep the GIL, which is what makes launches from several threads take turns."""
    sources = sorted(f"runtime/{file.name}" for file in HERE.glob("runtime/*.cpp"))
    return ctypes.PyDLL(_library("", [*_RUNTIME_FLAGS, *sources]))


def kernel_library(code, name, options):
    """A library with the kernel `name` of `code`, and the symbol in it that describes the kernel."""
    names = _built_with(code, name)
    return _kernels(code, names, options), f"kernel_entry_{names.index(name)}"


def _built_with(code, name):
    """`name`, among the same instantiation of each like template. One build of all costs a third less."""
    function, bracket, arguments = name.partition("<")
    templates = {kernel: header for header, kernel in re.findall(r"(<[^<>]*>)\s*__global__ void (\w+)", code)}
    if function not in templates:
        return (name,)
    return tuple(
        other + bracket + arguments for other in templates if templates[other] == templates[function]
    )


@functools.cache
def _kernels(code, names, options):
    # C++ has no spelling for an array whose address and size come with the launch.
    dynamic = r"extern\s+__shared__\s+(?:__align__\(\d+\)\s+)?([\w<> ]+?)\s+(\w+)\[\];"
    code = re.sub(dynamic, r"\1* const \2 = static_cast<\1*>(emulator::dynamic_shared());", code)
    code = f'#line 1 "kernel.cu"\n{code}\n' + "".join(
        'extern "C" __attribute__((visibility("default"))) '
        f"const emulator::Kernel kernel_entry_{number} = emulator::Entry<{name}>::value;\n"
        for number, name in enumerate(names)
    )
    defines = [option for option in options if option.startswith("-D")]
    inputs = ["-xc++", "-", "-xnone", runtime()._name, "-lm", "-lc"]
    return ctypes.CDLL(_library(code, [*_KERNEL_FLAGS, *defines, "-Iinclude", *inputs]))


def source_line(library, address):
    """`file:line` for a return address in `library`, or None."""
    # dladdr's four results: the file, where it was loaded, the nearest symbol and that symbol's address.
    found = (ctypes.c_size_t * 4)()
    if not address or not ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), found):
        return None
    command = ["addr2line", "--basenames", "--inlines", "-e", library._name, hex(address - found[1] - 1)]
    frames = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    line = re.search(r"\S+\.cuh?:\d+", frames)
    return line and line[0]


def _library(code, arguments):
    return shared_library(code, [*_COMMON_FLAGS, *arguments], HERE)
