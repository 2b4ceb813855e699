"""A function as basic blocks. Instructions stay where they are written, and LLVM does the rest."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from minigrad._base.dtypes import DType
from minigrad._kernels.cpu.language.values import Mismatch, cast, combine, register_for, type_for
from minigrad._kernels.cpu.llvm.code import Code, Register


@dataclass
class Block:
    label: str
    phis: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    end: str = "unreachable"


class Edge(NamedTuple):
    """A block that has yet to be told where it goes next, and the variables at its end."""

    block: Block
    variables: dict[str, Any]


class Blocks(Code):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Block] = []
        self.entry = self.block = self.add_block()

    def emit(self, text: str, dtype: DType | None, lanes: int, *operands: Register) -> Register:
        return self.read(text, dtype, lanes)

    def write(self, *lines: str) -> None:
        self.block.lines += lines

    def define(self, header: str, result: Register | None = None) -> str:
        self.block.end = f"ret {result or 'void'}"
        lines = [line for b in self.blocks for line in (f"{b.label}:", *b.phis, *b.lines, b.end)]
        return "\n".join([f"define {header} {{", *lines, "}"])

    def add_block(self) -> Block:
        self.blocks.append(Block(next(self.names)))
        return self.blocks[-1]

    def allocate(self, element: str, count: int = 1, align: int = 8) -> Register:
        name = f"%{next(self.names)}"
        self.entry.phis.append(f"{name} = alloca [{count} x {element}], align {align}")
        return Register(name)

    def named(self, kind: Any) -> Any:
        """A value of that type, with new names for its registers."""
        return combine(lambda x: x[0]._replace(name=f"%{next(self.names)}"), [kind])

    def branch(self, condition: Register) -> tuple[Block, Block]:
        yes, no = self.add_block(), self.add_block()
        self.block.end = f"br {condition}, label %{yes.label}, label %{no.label}"
        return yes, no

    def phi(self, block: Block, result: Register, values: Sequence[Any], edges: Sequence[Edge]) -> Register:
        """Define `result` at the top of `block` as the value that came with each edge."""
        current, incoming = self.block, []
        for x, edge in zip(values, edges, strict=True):
            self.block = edge.block
            x = x if result.dtype is None else cast(self, x, result.dtype, result.lanes)
            incoming.append(f"[{x.name}, %{edge.block.label}]")
        block.phis.append(f"{result.name} = phi {result.type} {', '.join(incoming)}")
        self.block = current
        return result

    def merge(self, edges: Sequence[Edge]) -> dict[str, Any]:
        """Go on where `edges` meet, with the variables that all have, in types that agree."""
        if len(edges) == 1:
            self.block = edges[0].block
            return edges[0].variables
        block = self.block = self.add_block()

        def meet(values: Sequence[Any]) -> Any:
            if all(x is values[0] for x in values):
                return values[0]
            return self.phi(block, self.named(register_for(values)), values, edges)

        variables = {}
        for name, first in edges[0].variables.items():
            values = [edge.variables[name] for edge in edges if name in edge.variables]
            if len(values) < len(edges):
                continue
            if all(x is first for x in values):
                variables[name] = first
                continue
            with contextlib.suppress(Mismatch):
                type_for(*values)
                variables[name] = combine(meet, values)
        for edge in edges:
            edge.block.end = f"br label %{block.label}"
        return variables
