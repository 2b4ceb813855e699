"""Statements as an LLVM module, whose `run(workspace, constants)` returns 0 once it has finished.

The workspace starts with the work left until the next look for Ctrl-C, and then the arguments' addresses.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from minigrad._compiler.native.kernels import kernel
from minigrad._compiler.native.memory import Buffer, Statement, Workspace, walk
from minigrad._compiler.native.nodes import Block
from minigrad._kernels.cpu.llvm.code import BOOL, ELEMENTS

# What `run` returns if the interpreter has to take over, and if a signal's handler has raised.
DECLINED, INTERRUPTED = 1, 2
# LLVM's time grows faster than a function's length. In a long program even short kernels are called.
LONGEST_FUNCTION, MOST_INLINED_LINES = 200, 20_000
MOST_IN_REGISTERS = 16
WORK_BETWEEN_SIGNALS = 1 << 29

_SIGNALS = f"""define internal i32 @signals(ptr %work) noinline cold nounwind {{
store i64 {WORK_BETWEEN_SIGNALS}, ptr %work
%state = call i32 @PyGILState_Ensure()
%raised = call i32 @PyErr_CheckSignals()
call void @PyGILState_Release(i32 %state)
ret i32 %raised
}}"""


def _length(statement: Statement) -> int:
    return 0 if statement.kind == "exit" else 1 + sum(_length(x) for body in statement.bodies for x in body)


def _split(statements: list[Statement]) -> list[Statement]:
    """Move the runs of a long list into functions of their own. An exit stays with its loop."""
    for statement in statements:
        statement.bodies = [_split(body) for body in statement.bodies]
    if sum(map(_length, statements)) <= LONGEST_FUNCTION:
        return statements
    found: list[Statement] = []
    length = 0
    for statement in statements:
        if statement.kind == "exit":
            found.append(statement)
            continue
        if not found or found[-1].kind == "exit" or length + _length(statement) > LONGEST_FUNCTION:
            found.append(Statement("call", [], set(), []))
            length = 0
        found[-1].detail.append(statement)
        length += _length(statement)
    return found


def _everything(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in walk(statements):
        yield from _everything(statement.detail) if statement.kind == "call" else [statement]


def _work(statements: Sequence[Statement]) -> int:
    """Roughly the instructions, if each loop ran once."""
    return sum(
        8 + (kernel(x.detail).work if x.kind == "kernel" else sum(b.size for b, _ in x.pointers[:1]))
        for x in _everything(statements)
    )


class Module:
    def __init__(self, statements: list[Statement], root: Block, arguments: int) -> None:
        workspace = Workspace(8 + 8 * arguments)
        workspace.place(statements, root)
        self.workspace_bytes = workspace.size
        everything = list(walk(statements))
        self.lasts = any(x.kind == "loop" for x in everything) or _work(statements) > 100_000
        self.kernels = sum(x.kind == "kernel" for x in everything)
        self.uses = Counter(buffer.home for x in everything for buffer, _ in x.pointers)
        straight = [k.lines for x in statements if x.kind == "kernel" and (k := kernel(x.detail)).straight]
        self.definitions: dict[str, str] = {}
        self.budget = MOST_INLINED_LINES
        run = _Function(self, _split(statements), inlines=sum(straight) <= MOST_INLINED_LINES).text
        named = [text.replace("@NAME", name, 1) for text, name in self.definitions.items()]
        self.text = "\n".join([run.replace("internal i32 @NAME", "i32 @run", 1), *named, _SIGNALS])

    def define(self, text: str) -> str:
        return self.definitions.setdefault(text, f"@f{len(self.definitions)}")


class _Function:
    def __init__(self, module: Module, statements: list[Statement], inlines: bool) -> None:
        self.module, self.inlines = module, inlines
        self.lines: list[str] = []
        self.names = map("v{}".format, itertools.count())
        # LLVM moves to registers the small temporaries that only this function uses.
        uses = Counter(buffer.home for x in walk(statements) for buffer, _ in x.pointers)
        self.locals = {
            x: self._value(f"alloca [{x.size} x {'i8' if x.dtype == BOOL else ELEMENTS[x.dtype]}], align 16")
            for x, count in uses.items()
            if x.block and x.size <= MOST_IN_REGISTERS and count == module.uses[x] and inlines
        }
        self._write(statements, None)
        header = "define internal i32 @NAME(ptr noalias %work, ptr noalias %data) noinline nounwind {"
        endings = ["ret i32 0", "declined:", f"ret i32 {DECLINED}", "interrupted:", f"ret i32 {INTERRUPTED}"]
        self.text = "\n".join([header, *self.lines, *endings, "}"])

    def _value(self, instruction: str) -> str:
        self.lines.append(f"%{(name := next(self.names))} = {instruction}")
        return f"%{name}"

    def _address(self, buffer: Buffer, offset: int = 0) -> str:
        buffer, start = buffer.home, offset * buffer.dtype.itemsize
        if buffer in self.locals:
            base = self.locals[buffer]
        elif buffer.argument is not None:
            base = self._value(
                f"load ptr, ptr {self._value(f'getelementptr ptr, ptr %work, i64 {1 + buffer.argument}')}"
            )
        else:
            base, start = "%work" if buffer.block else "%data", start + (buffer.start or 0)
        return self._value(f"getelementptr i8, ptr {base}, i64 {start}") if start else base

    def _flag(self, statement: Statement) -> str:
        return self._value(
            f"icmp ne i8 {self._value(f'load i8, ptr {self._address(*statement.pointers[0])}')}, 0"
        )

    def _go_on_if(self, flag: str, otherwise: str | None) -> None:
        self.lines += f"br i1 {flag}, label %{(label := next(self.names))}, label %{otherwise}", f"{label}:"

    def _write(self, statements: Sequence[Statement], after_loop: str | None) -> None:
        for statement in statements:
            if statement.kind in ("require", "exit"):
                self._go_on_if(self._flag(statement), after_loop if statement.kind == "exit" else "declined")
            else:
                getattr(self, f"_{statement.kind}")(statement)

    def _kernel(self, statement: Statement) -> None:
        found = kernel(statement.detail)
        inline = self.inlines and found.straight and self.module.budget > 0
        self.module.budget -= found.lines * inline
        name = self.module.define(
            found.text.replace("ATTRIBUTES", "alwaysinline" if inline else "noinline", 1)
        )
        pointers = ", ".join([f"ptr {self._address(*pointer)}" for pointer in statement.pointers])
        self.lines.append(f"call void {name}({pointers})")

    def _copy(self, statement: Statement) -> None:
        target, source = (self._address(*pointer) for pointer in statement.pointers)
        nbytes = statement.pointers[0][0].nbytes
        self.lines.append(f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {nbytes}, i1 0)")

    def _call(self, statement: Statement) -> None:
        name = self.module.define(_Function(self.module, statement.detail, self.inlines).text)
        status, label = self._value(f"call i32 {name}(ptr %work, ptr %data)"), next(self.names)
        cases = f"i32 {DECLINED}, label %declined i32 {INTERRUPTED}, label %interrupted"
        self.lines += f"switch i32 {status}, label %{label} [{cases}]", f"{label}:"

    def _loop(self, statement: Statement) -> None:
        top, look, after = itertools.islice(self.names, 3)
        self.lines += f"br label %{top}", f"{top}:"
        inlines, self.inlines = self.inlines, True
        self._write(statement.bodies[0], after)
        self.inlines = inlines
        left = self._value(f"sub i64 {self._value('load i64, ptr %work')}, {_work(statement.bodies[0])}")
        self.lines.append(f"store i64 {left}, ptr %work")
        self.lines += (
            f"br i1 {self._value(f'icmp sgt i64 {left}, 0')}, label %{top}, label %{look}",
            f"{look}:",
        )
        quiet = self._value(f"icmp eq i32 {self._value('call i32 @signals(ptr %work)')}, 0")
        self.lines += f"br i1 {quiet}, label %{top}, label %interrupted", f"{after}:"

    def _branch(self, statement: Statement) -> None:
        otherwise, after = itertools.islice(self.names, 2)
        self._go_on_if(self._flag(statement), otherwise)
        for body, label in zip(statement.bodies, (otherwise, after), strict=True):
            self._write(body, None)
            self.lines += f"br label %{after}", f"{label}:"
