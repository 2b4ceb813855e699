"""Compiling a module of LLVM's text, or finding it compiled beside the cached kernels."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import weakref
from pathlib import Path
from typing import Any

import llvmlite
import numba
from llvmlite import binding as llvm
from numba.core import compiler_lock

from minigrad._base import dispatch
from minigrad._kernels.cpu.llvm import vector_math
from minigrad._kernels.cpu.runtime import cache, target, threads

MOST_FILES = 4096
_CALL = re.compile(r"call ([^@\n]+) @([\w.]+)\((.*)\)")
_DEFINED = re.compile(r"^(?:define|declare) [^@]*@([\w.]+)", re.MULTILINE)
_TYPE = re.compile(r"(?:^|, )(<\d+ x \w+>|\w+) (?:<[^>]*>|[^,]+)")
_SOURCE = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()


class Library:
    """Machine code, which stays loaded for as long as this object lives."""

    def __init__(self, object_code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


def load(text: str) -> Library:
    """The module `text`, which need not declare what it calls nor define the vector math."""
    text = _completed(text)
    key = hashlib.sha256(text.encode()).hexdigest()
    with dispatch.loading:
        if (library := _loaded.get(key)) is None:
            library = _loaded[key] = threads.on_large_stack(functools.partial(_load, text, key))
    return library


def provide(name: str, address: int) -> None:
    """Let modules call the C function at `address` by `name`."""
    llvm.add_symbol(name, address)


def _completed(text: str) -> str:
    text = "\n".join([text, *map(vector_math.definition, sorted(set(re.findall(r"@(math\.[\w.]+)", text))))])
    defined, declarations = set(_DEFINED.findall(text)), {}
    for result, name, arguments in _CALL.findall(text):
        if name not in defined and name not in declarations:
            declarations[name] = f"declare {result} @{name}({', '.join(_TYPE.findall(arguments))}) nounwind"
    return "\n".join([text, *declarations.values()])


def _machine() -> Any:
    """For the CPU that Numba compiles for, and with its choice of relocations."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features, host_features = target.CPU
    found = llvm.Target.from_triple(llvm.get_process_triple())
    return found.create_target_machine(
        cpu=llvm.get_host_cpu_name() if name is None else name,
        features=host_features if features is None else features,
        opt=2,
        reloc="static"
        if found.name.startswith("x86")
        else "pic"
        if found.name.startswith("ppc")
        else "default",
        codemodel="jitdefault",
        jit=True,
    )


@compiler_lock.global_compiler_lock  # type: ignore[untyped-decorator]
def _load(text: str, key: str) -> Library:
    folder = _folder()
    origin = _SOURCE, llvmlite.__version__, llvm.get_process_triple(), llvm.get_host_cpu_name(), target.CPU
    files = None if folder is None else cache._CheckedFiles(str(folder), key[:32], key)
    object_code = files and files.load(origin)
    if not object_code:
        object_code = _compile(text)
        if folder and files:
            with contextlib.suppress(OSError):  # a full disk costs only a later run's time
                _make_room(folder)
                files.save(origin, object_code)
    return Library(object_code)


def _compile(text: str) -> bytes:
    machine, module = _machine(), llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The text is already vectorised, with its invariants out of its loops, so few passes have work to do.
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def _folder() -> Path | None:
    """Wherever Numba can cache the kernels."""
    return _folder_for(numba.config.CACHE_DIR)


@functools.cache
def _folder_for(setting: str) -> Path | None:
    with contextlib.suppress(RuntimeError, OSError):
        return Path(cache._Cache(cache.enable).cache_path, "compiled")
    return None


def _make_room(folder: Path) -> None:
    """Every shape of every program is a file, so the older half goes when there are too many."""
    folder.mkdir(exist_ok=True)
    if len(names := os.listdir(folder)) >= MOST_FILES:
        for path in sorted((folder / name for name in names), key=os.path.getmtime)[: MOST_FILES // 2]:
            path.unlink(missing_ok=True)
