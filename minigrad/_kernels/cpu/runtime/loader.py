"""Compiling a module of LLVM's text, or finding it in the cache."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import weakref
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from minigrad._base import dispatch
from minigrad._kernels.cpu.llvm import cache, progress, target
from minigrad._kernels.cpu.runtime import threads, vector_math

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


def load(text: str, *, optimize: bool = False) -> Library:
    """The module `text`, which need not declare what it calls nor define the vector math.

    Without `optimize`, it should be vectorised already, with its invariants out of its loops.
    """
    text = threads.on_large_stack(functools.partial(_completed, text))
    origin = _SOURCE, llvmlite.__version__, llvm.get_process_triple(), target.CPU, optimize
    key = hashlib.sha256(f"{origin}{text}".encode()).hexdigest()[:32]
    with dispatch.loading:
        if (library := _loaded.get(key)) is None:
            library = _loaded[key] = threads.on_large_stack(functools.partial(_load, text, key, optimize))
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
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = target.CPU
    found = llvm.Target.from_triple(llvm.get_process_triple())
    return found.create_target_machine(
        cpu=name,
        features=features,
        opt=2,
        reloc="static"
        if found.name.startswith("x86")
        else "pic"
        if found.name.startswith("ppc")
        else "default",
        codemodel="jitdefault",
        jit=True,
    )


def _load(text: str, key: str, optimize: bool) -> Library:
    if (object_code := cache.load(key)) is None:
        with progress.compiling() if optimize else contextlib.nullcontext():
            object_code = _compile(text, optimize)
        cache.save(key, object_code)
    return Library(object_code)


def _compile(text: str, optimize: bool) -> bytes:
    machine, module = _machine(), llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    if optimize:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    return bytes(machine.emit_object(module))
