"""Checks that need the real CuPy package but no GPU. Each yields the problems it finds.

test_real_cupy.py runs them in a fresh process, because in pytest's own the stand-in has the name `cupy`.
"""

import ast
import itertools
import pkgutil
import re
import sys
from pathlib import Path

import cupy

import minigrad._kernels.cuda
from minigrad._kernels.cuda import launch

# What each template parameter in the kernels can be.
TEMPLATE_ARGUMENTS = {
    "Flag": ["bool"],
    "Id": ["Index"],
    "Real": ["float", "double"],
    "T": ["__half", "__nv_bfloat16", "float", "double"],
    "U": ["__half", "__nv_bfloat16", "float", "double"],
    "Winner": ["unsigned char", "int"],
}


def exists(path):
    try:
        pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return False
    return True


def minigrad_names():
    """Every `cupy.name` and `cupy().name` in minigrad exists, whether or not a test reaches it.

    `cupy.cuda.cublas` imports only beside cuBLAS, so that is left to the pretend driver.
    """
    for file in Path(minigrad.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            paths = []
            if isinstance(node, ast.Attribute):
                paths = [re.sub(r"^(devices\.)?cupy\(\)", "cupy", ast.unparse(node))]
            elif isinstance(node, ast.ImportFrom):
                paths = [f"{node.module}.{alias.name}" for alias in node.names]
            for path in paths:
                if re.fullmatch(r"cupyx?(\.\w+)+", path) and path != "cupy.cuda.cublas" and not exists(path):
                    yield f"{file.name}:{node.lineno}: CuPy has no {path}"


def compile_kernels(architecture):
    """Every instantiation of every kernel compiles, in one program per file, and spills no registers."""
    for file in sorted(Path(minigrad._kernels.cuda.__file__).parent.glob("*.cu")):
        instances = []
        for name in re.findall(r"__global__ void (\w+)", file.read_text()):
            choices = (TEMPLATE_ARGUMENTS[t] for t in launch.Kernel(file.name, name).type_names)
            instances += [f"{name}<{', '.join(types)}>" for types in itertools.product(*choices)]
        yield from _compile(file.name, launch.source(file.name), instances, architecture)


def faulty_kernels():
    """`_compile` objects to a spill, a warning and an error, and to nothing else."""
    # Blocks of 1024 threads leave each one 64 registers.
    crowded = """template <int N> __global__ void __launch_bounds__(1024) k(volatile float* x) {
      float held[N];
      _Pragma("unroll") for (int i = 0; i < N; i++) held[i] = x[i];
      _Pragma("unroll") for (int i = 0; i < N; i++) x[i] = held[N - 1 - i];
    }"""
    for code, instance, expected in (
        (crowded, "k<8>", "^$"),
        (crowded, "k<100>", r"spills \d+ bytes"),
        (crowded.replace("held[N];", "held[N], idle;"), "k<8>", "never referenced"),
        (crowded.replace("float held", "real held"), "k<8>", "undefined"),
    ):
        if not re.search(expected, problems := "".join(_compile("k.cu", code, [instance], "sm_80"))):
            yield f"{instance}: expected {expected!r}, got {problems!r}"


def _compile(file, code, instances, architecture):
    """With the options that RawModule would add."""
    from cupy_backends.cuda.libs import nvrtc

    options = [*cupy._core.core.assemble_cupy_compiler_options(launch.OPTIONS), f"-arch={architecture}"]
    options += ["-ftz=true", "--device-as-default-execution-space", "--ptxas-options=--verbose"]
    if nvrtc.getVersion() >= (12, 9):
        options.append("--no-cache")  # where there is a driver, a cached binary would come with no report
    program = nvrtc.createProgram(code, file, [], [])
    for instance in instances:
        nvrtc.addNameExpression(program, instance)
    try:
        nvrtc.compileProgram(program, options)
    except nvrtc.NVRTCError as error:
        yield f"{file}: {error}\n{nvrtc.getProgramLog(program)}"
        return
    log = nvrtc.getProgramLog(program)
    spills = dict(re.findall(r"Function properties for (\w+)\n.* (\d+) bytes spill stores", log))
    names = {nvrtc.getLoweredName(program, instance): instance for instance in instances}
    yield from (f"{file}: ptxas did not report on {names[name]}" for name in names.keys() - spills.keys())
    for name, size in spills.items():
        if int(size):
            yield f"{file}: {names.get(name, name)} spills {size} bytes of registers on {architecture}"
    if warnings := re.sub(r"(?m)^(ptxas info|.* bytes spill loads).*", "", log).strip(" \n\0"):
        yield warnings


if __name__ == "__main__":
    check, *arguments = sys.argv[1:]
    for problem in globals()[check](*arguments):
        print(problem)
