"""Translates a kernel's statements and expressions, computing at once whatever needs only constants.

So an `if` on a constant translates one branch, and a short innermost loop over constants is unrolled.
A variable takes the type that holds all that may reach it. Where there is none, it is no longer defined.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import operator
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from minigrad._kernels.cpu.language import operations
from minigrad._kernels.cpu.language.blocks import Blocks, Edge
from minigrad._kernels.cpu.language.operations import OPERATIONS, Range, truth
from minigrad._kernels.cpu.language.source import syntax
from minigrad._kernels.cpu.language.values import Mismatch, cast, combine, is_constant, type_for
from minigrad._kernels.cpu.llvm.code import INDEX, Register

MOST_UNROLLED = 32
_RESULT = "result of"  # no variable can have this name
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_, ast.BitXor: operator.xor, ast.LShift: operator.lshift, ast.USub: operator.neg,
    ast.RShift: operator.rshift, ast.Invert: operator.invert, ast.Not: operator.not_, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq,
    ast.NotEq: operator.ne, ast.Is: operator.is_, ast.IsNot: operator.is_not,
}  # fmt: skip


class Module(Blocks):
    """A function, and the text of the subroutines that it calls, by their function and types."""

    def __init__(self, subroutines: dict[Any, tuple[str, str]] | None = None) -> None:
        super().__init__()
        self.subroutines = {} if subroutines is None else subroutines

    def text(self, header: str, result: Register | None = None) -> str:
        return "\n".join([self.define(header, result), *(text for _, text in self.subroutines.values())])

    def call(self, function: Any, *args: Any, **keywords: Any) -> Any:
        how = getattr(function, "translation", None)
        if how == "intrinsic":
            return function(self, *args, **keywords)
        if how is None:
            if function in OPERATIONS and not is_constant(args):
                return OPERATIONS[function](self, *args)
            return function(*args, **keywords)
        if keywords or len(args) != function.__code__.co_argcount:
            bound = inspect.signature(function).bind(*args, **keywords)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        return (
            _Frame(self, function, args).run() if how == "inline" else self._call_subroutine(function, args)
        )

    def _call_subroutine(self, function: Any, args: tuple[Any, ...]) -> None:
        kinds = type_for(args)
        if (function, kinds) not in self.subroutines:
            inner = Module(self.subroutines)
            parameters = inner.named(kinds)
            if _Frame(inner, function, parameters).run() is not None:
                raise TypeError(f"the subroutine {function.__name__} cannot return a value")
            name = f"{function.__name__}.{len(self.subroutines)}"
            header = f"internal void @{name}({inner._listed(parameters)}) noinline nounwind"
            self.subroutines[function, kinds] = name, inner.define(header)
        self.write(f"call void @{self.subroutines[function, kinds][0]}({self._listed(args)})")

    def _listed(self, values: tuple[Any, ...]) -> str:
        found: list[Any] = []
        combine(found.extend, [values])
        return ", ".join(
            str(x if isinstance(x, Register) else cast(self, x, type_for(x).dtype)) for x in found
        )


@functools.cache
def _survey(loop: ast.For | ast.While) -> tuple[list[str], bool]:
    """The names that a loop assigns, and whether it is an innermost one with no jumps."""
    nodes = list(ast.walk(loop))[1:]
    names = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    return sorted(names), not any(isinstance(x, (ast.For, ast.While, ast.Break, ast.Continue)) for x in nodes)


class _Frame:
    """One call of a function. A statement says whether the next one is reached."""

    def __init__(self, code: Module, function: Any, args: Sequence[Any]) -> None:
        self.code, self.function = code, function
        self.variables = dict(zip(function.__code__.co_varnames, args, strict=False))
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        closure = dict(zip(function.__code__.co_freevars, cells, strict=True))
        self.outside = ChainMap(closure, function.__globals__, vars(builtins))
        self.returns: list[Edge] = []
        self.breaks: list[Edge] = []
        self.continues: list[Edge] = []

    def run(self) -> Any:
        if self.statements(syntax(self.function).body):
            self.returns.append(Edge(self.code.block, {_RESULT: None}))
        return self.result(self.returns)

    def result(self, edges: list[Edge]) -> Any:
        type_for(*(edge.variables[_RESULT] for edge in edges))
        return self.code.merge(edges)[_RESULT]

    def edge(self) -> Edge:
        return Edge(self.code.block, self.variables)

    def go_on(self, edges: list[Edge]) -> bool:
        if edges:
            self.variables = self.code.merge(edges)
        return bool(edges)

    def statements(self, body: list[ast.stmt]) -> bool:
        for node in body:
            try:
                if not self.statement(node):
                    return False
            except Exception as error:
                error.add_note(f"in {self.function.__code__.co_filename}, line {node.lineno}")
                raise
        return True

    def statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign(targets, value):
                found = self.value(value)
                for target in targets:
                    self.assign(target, found)
            case ast.AnnAssign(target, _, value) if value:
                self.assign(target, self.value(value))
            case ast.AugAssign(target, op, value):
                self.assign(target, self.operate(op, self.value(target), self.value(value)))
            case ast.Expr(value):
                self.value(value)
            case ast.If(test, body, orelse):
                return self.choose(truth(self.code, self.value(test)), body, orelse)
            case ast.For(orelse=[]):
                return self.iterate(node, self.value(node.iter))
            case ast.While(test, _, []):
                return self.loop(node, lambda: truth(self.code, self.value(test)))
            case ast.Return(value):
                found = self.value(value) if value else None
                self.returns.append(Edge(self.code.block, {_RESULT: found}))
                return False
            case ast.Break() | ast.Continue():
                (self.breaks if isinstance(node, ast.Break) else self.continues).append(self.edge())
                return False
            case _:
                raise SyntaxError(f"a kernel cannot have this {type(node).__name__} statement")
        return True

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.variables[name] = value
            case ast.Tuple(targets) if type(value) is tuple:
                for each, x in zip(targets, value, strict=True):
                    self.assign(each, x)
            case ast.Subscript(container, index):
                operations.setitem(self.code, self.value(container), self.value(index), value)
            case _:
                raise SyntaxError(f"a kernel cannot assign that to {ast.unparse(target)}")

    def choose(self, condition: bool | Register, *bodies: list[ast.stmt]) -> bool:
        if isinstance(condition, bool):
            return self.statements(bodies[not condition])
        before, edges = self.variables, []
        for block, body in zip(self.code.branch(condition), bodies, strict=True):
            self.code.block, self.variables = block, dict(before)
            if self.statements(body):
                edges.append(self.edge())
        return self.go_on(edges)

    def iterate(self, node: ast.For, items: Any) -> bool:
        if not isinstance(items, (range, Range)) or (
            isinstance(items, range) and len(items) <= MOST_UNROLLED and _survey(node)[1]
        ):
            if any(isinstance(x, (ast.Break, ast.Continue)) for x in ast.walk(node)):
                raise SyntaxError("a kernel can break or continue only in a loop over a range")
            for item in items:
                self.assign(node.target, item)
                if not self.statements(node.body):
                    return False
            return True
        code, counter = self.code, f"counter of {node.lineno}"
        start, stop, step = (cast(code, x, INDEX) for x in (items.start, items.stop, items.step))
        self.variables[counter] = start

        def test() -> Register:
            """A step that is not a constant must be positive."""
            index = self.variables[counter]
            self.assign(node.target, index)
            self.variables[counter] = code.read(f"add nsw {index}, {step.name}", INDEX)
            return operations.less(code, *((stop, index) if step.name.startswith("-") else (index, stop)))

        reached = self.loop(node, test, counter)
        for name in counter, *(x.id for x in ast.walk(node.target) if isinstance(x, ast.Name)):
            self.variables.pop(name, None)
        return reached

    def loop(self, node: ast.For | ast.While, test: Callable[[], bool | Register], *more: str) -> bool:
        """The body is translated again for as long as it widens a variable that goes round."""
        code, entry, outer = self.code, self.edge(), (self.breaks, self.continues)
        assigned = [*_survey(node)[0], *more]
        kinds = {name: type_for(entry.variables[name]) for name in assigned if name in entry.variables}
        steady = {name: x for name, x in entry.variables.items() if name not in assigned}
        blocks, returns = len(code.blocks), len(self.returns)
        while True:
            head = code.block = code.add_block()
            carried = {name: code.named(kind) for name, kind in kinds.items()}
            self.variables, self.breaks, self.continues = steady | carried, [], []
            if self.choose(test(), node.body, [ast.Break(lineno=node.lineno)]):
                self.continues.append(self.edge())
            edges, widened = [entry, *self.continues], {}
            for name, kind in kinds.items():
                with contextlib.suppress(Mismatch, KeyError):
                    widened[name] = type_for(kind, *(edge.variables[name] for edge in edges))
            if repr(widened) == repr(kinds):
                break
            kinds = widened
            del code.blocks[blocks:], self.returns[returns:]
        for name, x in carried.items():
            values = [x, *(edge.variables[name] for edge in edges)]
            combine(lambda each: code.phi(head, each[0], each[1:], edges), values)
        for edge in edges:
            edge.block.end = f"br label %{head.label}"
        exits, (self.breaks, self.continues) = self.breaks, outer
        return self.go_on(exits)

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        return self.code.call(_OPERATORS[type(op)], *operands)

    def either(self, test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        if isinstance(condition := truth(self.code, test), bool):
            return yes() if condition else no()
        edges = []
        for block, compute in zip(self.code.branch(condition), (yes, no), strict=True):
            self.code.block = block
            found = compute()
            edges.append(Edge(self.code.block, {_RESULT: found}))
        return self.result(edges)

    def values(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        found: list[Any] = []
        for node in nodes:
            found += self.value(node.value) if isinstance(node, ast.Starred) else [self.value(node)]
        return tuple(found)

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Name(name):
                if name in self.function.__code__.co_varnames or name not in self.outside:
                    raise NameError(f"{name} is not defined with one type on every path to here")
                return self.outside[name]
            case ast.Constant(value):
                return value
            case ast.Call(function, args, keywords):
                named = {x.arg or "": self.value(x.value) for x in keywords}
                return self.code.call(self.value(function), *self.values(args), **named)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self.operate(op, self.value(left), self.value(right))
            case ast.Tuple(items):
                return self.values(items)
            case ast.Subscript(container, index):
                return OPERATIONS[operator.getitem](self.code, self.value(container), self.value(index))
            case ast.Attribute(owner, name):
                return operations.attribute(self.code, self.value(owner), name)
            case ast.UnaryOp(op, operand):
                return self.operate(op, self.value(operand))
            case ast.Slice(lower, upper, step):
                return slice(*(x and self.value(x) for x in (lower, upper, step)))
            case ast.IfExp(test, body, orelse):
                return self.either(self.value(test), lambda: self.value(body), lambda: self.value(orelse))
            case ast.BoolOp(op, [first, *rest]):
                found, others = self.value(first), rest[0] if len(rest) == 1 else ast.BoolOp(op, rest)
                order = (lambda: self.value(others)), (lambda: found)
                return self.either(found, *(order if isinstance(op, ast.And) else order[::-1]))
            case ast.Compare(left, [op, *ops], [middle, *rest]):
                pairs: list[ast.expr] = [ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest)]
                return self.value(ast.BoolOp(ast.And(), pairs))
            case ast.GeneratorExp(item, [ast.comprehension(target, items, [])]):
                outer, self.variables, results = self.variables, dict(self.variables), []
                for x in self.value(items):
                    self.assign(target, x)
                    results.append(self.value(item))
                self.variables = outer
                return tuple(results)
        raise SyntaxError(f"a kernel cannot have the expression {ast.unparse(node)}")
