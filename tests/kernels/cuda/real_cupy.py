"""Checks that need the real CuPy package but no GPU. Each yields the problems it finds.

test_real_cupy.py runs them in a fresh process, because in pytest's own the stand-in has the name `cupy`.
"""

import ast
import inspect
import itertools
import pkgutil
import re
import sys
from pathlib import Path

import cupy

import minigrad._kernels.cuda
from minigrad._kernels.cuda import launch
from tests.emulator.standin import ufuncs
from tests.emulator.standin.modules import MODULES

# What each template parameter in the kernels can be.
TEMPLATE_ARGUMENTS = {
    "Flag": ["bool"],
    "Id": ["Index"],
    "Real": ["float", "double"],
    "T": ["__half", "__nv_bfloat16", "float", "double"],
    "U": ["__half", "__nv_bfloat16", "float", "double"],
    "Winner": ["unsigned char", "int"],
}


MISSING = object()


def find(path):
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return MISSING


def exists(path):
    return find(path) is not MISSING


def standin_names():
    """Everything the stand-in has, CuPy has."""
    paths = [f"cupyx.scipy.special.{name}" for name in ufuncs.SPECIAL_NAMES.split()]
    paths += [path for path, _ in _public_objects()]
    paths += [
        f"cupy.ndarray.{name}" for name in dir(MODULES["cupy"].ndarray) if re.fullmatch(r"__\w+__", name)
    ]
    paths.remove("cupy.ndarray.__weakref__")  # Cython has the slot but does not list it
    yield from (f"CuPy has no {path}" for path in paths if not exists(path))


def standin_parameters():
    """Every argument the stand-in takes, CuPy takes: under the same name and in the same position."""
    for path, ours in _public_objects():
        if not inspect.isfunction(ours) or (theirs := _real_parameters(find(path))) is None:
            continue
        positional, keyword_only = _standin_parameters(ours)
        real_positional, real_keyword_only = theirs
        if path.startswith("cupy.ndarray."):  # whatever `self` is called
            positional, real_positional = positional[1:], real_positional[1:]
        if "*" not in positional and positional != real_positional[: len(positional)]:
            yield f"{path} takes {real_positional}, not {positional}"
        if "**" not in real_keyword_only and not set(keyword_only) <= {*real_positional, *real_keyword_only}:
            yield f"{path} does not take all of {keyword_only}"


def _public_objects():
    for module_name, module in MODULES.items():
        for name, value in vars(module).items():
            if name.startswith("_"):
                continue
            yield f"{module_name}.{name}", value
            if inspect.isclass(value) and value.__module__.startswith("tests."):
                members = inspect.getmembers(value)
                yield from ((f"{module_name}.{name}.{k}", v) for k, v in members if not k.startswith("_"))


def _standin_parameters(function):
    if not hasattr(function, "signature"):
        return _parameters(inspect.signature(function))
    _, operands, options, keyword_only = function.signature
    return ["*" if name[0] == "*" else name.strip("[]") for name in operands + options], keyword_only


def _real_parameters(function):
    if inspect.isfunction(function):
        return _parameters(inspect.signature(function))
    # Compiled methods give their signature on the first line of the docstring.
    declared = re.match(r"[\w.]+\((.*?)\)( -> .*)?$", (function.__doc__ or "").partition("\n")[0])
    if declared is None:
        return None
    names = [text.partition("=")[0].partition(":")[0].split()[-1] for text in declared[1].split(",") if text]
    names = ["**" if name.endswith("kwargs") else name for name in names]
    positional = list(itertools.takewhile(lambda name: name[0] != "*", names))
    return [name for name in positional if name != "/"], names[len(positional) :]


def _parameters(signature):
    positional, keyword_only = [], []
    for p in signature.parameters.values():
        if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD):
            keyword_only.append("**" if p.kind == p.VAR_KEYWORD else p.name)
        else:
            positional.append("*" if p.kind == p.VAR_POSITIONAL else p.name)
    return positional, keyword_only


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
