"""Shorthands for writing loops over 64-bit integers, which also serve as addresses."""

from __future__ import annotations

from collections.abc import Callable

from minigrad._kernels.cpu.llvm.code import INDEX, Code, Register, literal
from minigrad._kernels.cpu.llvm.scalars import compute


class Integers(Code):
    def do(self, ufunc: str, a: Register | int, b: Register | int) -> Register:
        operands = [literal(x) if isinstance(x, int) else x for x in (a, b)]
        return compute(self, ufunc, INDEX, *operands)

    def ahead(self, start: Register, count: Register | int, step: Register | int) -> Register:
        return self.do("add", start, self.do("multiply", count, step))

    def pointer(self, address: Register) -> Register:
        return self.emit(f"inttoptr {address} to ptr", None, 1, address)

    def get(self, array: Register, place: Register | int) -> Register:
        return self.load(self.advance(array, INDEX, place), INDEX, changes=True)

    def put(self, array: Register, place: Register | int, x: Register) -> None:
        self.store(self.advance(array, INDEX, place), x)

    def variable(self, x: Register) -> Register:
        self.store(place := self.read(f"alloca {x.type}", None), x)
        return place

    def span(
        self, start: Register | int, stop: Register, step: int, body: Callable[[Register], object]
    ) -> None:
        """A loop over a range that may be empty."""

        def run(i: Register, _: object) -> None:
            body(i)

        self.when(self.do("less", start, stop), lambda: self.loop(start, stop, step, run))
