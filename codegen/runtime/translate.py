"""Compiles a module of the run-time subset (see `machine.py`) to LLVM text."""

from __future__ import annotations

import ast
import functools
import importlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from jitfront.codegen.emit import Function, Module, Val, integer
from jitfront.codegen.process import LOOP
from jitfront.codegen.runtime.machine import INLINED, Intrinsic, Static

PROVIDED = "jf.provided."

_ARITHMETIC = {
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "sdiv",
    ast.Mod: "srem",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}
_MEMORY_BITS = {"word": 64, "int32": 32, "byte": 8}
_ATOMIC_UPDATES = {"atomic_add": "add", "atomic_swap": "xchg"}


def symbol(function: Any) -> str:
    return f"jf.{function.__module__.rpartition('.')[2]}.{function.__name__}"


def exports(unit: ModuleType) -> list[str]:
    functions = (x for x in vars(unit).values() if isinstance(x, FunctionType) and x.__module__ == unit.__name__)
    return [symbol(function) for function in functions if not function.__name__.startswith("_")]


def unit_of(name: str) -> ModuleType:
    """The module that a routine's symbol belongs to."""
    return importlib.import_module(f"{__package__}.{name.split('.')[1]}")


def has_state(unit: ModuleType) -> bool:
    """Whether it has memory of its own, so that a process must have just one copy of its code."""
    return any(isinstance(value, Static) for value in vars(unit).values())


@functools.cache
def _sources(unit: ModuleType) -> dict[str, str]:
    """Each function's text, on its own lines. Parsing only what is needed saves a fifth of the run-time's cost."""
    source = Path(str(unit.__file__)).read_text(encoding="utf-8")
    found = re.finditer(r"^def (\w+).*\n(?:(?:[ )].*)?\n)*", source, re.MULTILINE)
    return {match[1]: "\n" * source.count("\n", 0, match.start()) + match[0] for match in found}


def _definition(routine: FunctionType) -> ast.FunctionDef:
    (definition,) = ast.parse(_sources(sys.modules[routine.__module__])[routine.__name__]).body
    assert isinstance(definition, ast.FunctionDef)
    return definition


_inlined_definition = functools.cache(_definition)


def _define(module: Module, routine: FunctionType, private: bool, indirect: bool) -> None:
    function, definition = Function(module, "i64"), _definition(routine)
    arguments = [function.parameter("i64") for _ in definition.args.args]
    translator = _Translator(function, sys.modules[routine.__module__], indirect)
    function.do(f"ret {translator.routine(definition, arguments)}")
    module.define(function, symbol(routine), private)


def translate(unit: ModuleType, indirect: bool = False) -> Module:
    """If `indirect`, the symbol of what is `provided` is a word that holds its address, which no linker knows."""
    module = Module()
    for name in _sources(unit):
        routine = getattr(unit, name)
        if not (name.startswith("_") and routine in INLINED):
            _define(module, routine, name.startswith("_"), indirect)
    return module


def is_stateless(name: str) -> bool:
    """Whether the symbol is that of a routine which any module may have a copy of."""
    return name.startswith("jf.") and not name.startswith((PROVIDED, LOOP)) and not has_state(unit_of(name))


def _is_private(name: str) -> bool:
    return name.startswith("jf.") and not name.startswith(LOOP) and name.rpartition(".")[2].startswith("_")


def translate_routines(names: Sequence[str]) -> Module:
    """Routines by their symbols, with private copies of the stateless and private ones that they need."""
    module, pending = Module(), names
    while pending:
        for name in pending:
            _define(module, getattr(unit_of(name), name.rpartition(".")[2]), name not in names, False)
        pending = [name for name in module.symbols() if is_stateless(name) or _is_private(name)]
    return module


class _Translator:
    """LLVM compiles the run-time without optimising, which is five times quicker. So this emits little that is idle."""

    def __init__(self, function: Function, unit: ModuleType, indirect: bool) -> None:
        self.function = function
        self.indirect = indirect
        self.unit = unit
        self.variables: dict[str, Val] = {}  # their addresses
        self.latest: dict[str, tuple[str, Val]] = {}  # what each holds, and in which block that is at hand
        self.loops: list[tuple[str, str]] = []  # where `continue` and `break` go
        self.results: list[tuple[Val, str]] = []
        self.end = ""

    def routine(self, definition: ast.FunctionDef, arguments: list[Val]) -> Val:
        """Write a function's body here, and return its result."""
        function = self.function
        for parameter, argument in zip(definition.args.args, arguments):
            self.assign(parameter.arg, argument)
        *body, last = definition.body[ast.get_docstring(definition, clean=False) is not None :]
        self.statements(body if isinstance(last, ast.Return) else [*body, last])
        result = self.value(last.value) if isinstance(last, ast.Return) and last.value else integer(0)
        if not self.results:
            return result
        self.results.append((result, function.block))
        function.jump(self.end)
        function.block, result = self.end, function.fresh("i64")
        function.phi(self.end, result, self.results)
        return result

    def refuse(self, node: ast.stmt | ast.expr) -> SyntaxError:
        return SyntaxError(f"{self.unit.__name__}, line {node.lineno}: not in the subset: {ast.unparse(node)}")

    # Statements. Each tells whether control goes on after it.

    def statements(self, nodes: list[ast.stmt]) -> bool:
        return all(self.statement(node) for node in nodes)

    def statement(self, node: ast.stmt) -> bool:
        function = self.function
        match node:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self.store(target, self.value(value))
            case ast.AugAssign(target, operator, value):
                self.store(target, self.value(ast.BinOp(target, operator, value)))
            case ast.Expr(value):
                self.value(value)
            case ast.If(test, body, otherwise):
                then, after = function.new_block(), function.new_block()
                other = function.new_block() if otherwise else after
                self.branch(test, then, other)
                self.arm(then, body, after)
                if otherwise:
                    self.arm(other, otherwise, after)
                function.block = after
            case ast.While(test, body, []):
                head = function.new_block()
                function.jump(head)
                self.loop(head, test, body, head)
            case ast.For(ast.Name() as index, ast.Call(ast.Name("range"), bounds), body, []):
                self.count(index, bounds, body)
            case ast.Return(result):
                self.end = self.end or function.new_block()
                self.results.append((self.value(result) if result else integer(0), function.block))
                function.jump(self.end)
                return False
            case ast.Continue() | ast.Break():
                function.jump(self.loops[-1][isinstance(node, ast.Break)])
                return False
            case _:
                raise self.refuse(node)
        return True

    def arm(self, label: str, body: list[ast.stmt], following: str) -> None:
        self.function.block = label
        if self.statements(body):
            self.function.jump(following)

    def loop(self, head: str, test: ast.expr, body: list[ast.stmt], following: str) -> None:
        inside, after = self.function.new_block(), self.function.new_block()
        self.function.block = head
        self.branch(test, inside, after)
        self.loops.append((following, after))
        self.arm(inside, body, following)
        self.loops.pop()
        self.function.block = after

    def count(self, index: ast.Name, bounds: list[ast.expr], body: list[ast.stmt]) -> None:
        start, stop, step, *_ = [ast.Constant(0)] * (len(bounds) == 1) + bounds + [ast.Constant(1)]
        head, following = self.function.new_block(), self.function.new_block()
        self.assign(head, self.value(stop))
        self.store(index, self.value(start))
        self.function.jump(head)
        self.arm(following, [ast.AugAssign(index, ast.Add(), step)], head)
        order = ast.Lt() if ast.literal_eval(step) > 0 else ast.Gt()
        self.loop(head, ast.Compare(index, [order], [ast.Name(head)]), body, following)

    def assign(self, name: str, value: Val) -> None:
        if name not in self.variables:
            self.variables[name] = self.function.alloca("i64")
        self.function.store(value, self.variables[name])
        self.latest[name] = self.function.block, value

    def variable(self, name: str) -> Val:
        if self.latest[name][0] != self.function.block:
            self.latest[name] = self.function.block, self.function.load("i64", self.variables[name])
        return self.latest[name][1]

    def store(self, target: ast.expr, value: Val) -> None:
        if isinstance(target, ast.Name):
            return self.assign(target.id, value)
        type, address = self.place(target)
        self.function.store(value if type == "i64" else self.convert("trunc", value, type), address)

    # Expressions

    def branch(self, test: ast.expr, if_true: str, if_false: str) -> None:
        function = self.function
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self.branch(operand, if_false, if_true)
            case ast.BoolOp(operator, [*leading, last]):
                for operand in leading:
                    undecided = function.new_block()
                    targets = (undecided, if_false) if isinstance(operator, ast.And) else (if_true, undecided)
                    self.branch(operand, *targets)
                    function.block = undecided
                self.branch(last, if_true, if_false)
            case ast.Compare(left, [comparison], [right]):
                holds = function.compare(_COMPARISONS[type(comparison)], self.value(left), self.value(right))
                function.branch(holds, if_true, if_false)
            case _:
                value = self.value(test)
                if value.number is None:
                    function.branch(function.compare("ne", value, 0), if_true, if_false)
                else:
                    function.jump(if_true if value.number else if_false)

    def value(self, node: ast.expr) -> Val:
        function = self.function
        match node:
            case ast.Name(name) if name in self.variables:
                return self.variable(name)
            case ast.Name() | ast.Attribute():
                return self.outer(node)
            case ast.Constant(int() as number):
                return integer(int(number))
            case ast.Constant(str() as text):
                return self.convert("ptrtoint", function.module.table("i8", [*text.encode(), 0]), "i64")
            case ast.BinOp(left, operator, right):
                a, b = self.value(left), self.value(right)
                if isinstance(operator, ast.Add):
                    return function.add(a, b)
                return function.value("i64", f"{_ARITHMETIC[type(operator)]} {a}, {b.text}")
            case ast.UnaryOp(ast.USub(), operand):
                return function.subtract(0, self.value(operand))
            case ast.Compare(left, [comparison], [right]):
                holds = function.compare(_COMPARISONS[type(comparison)], self.value(left), self.value(right))
                return self.convert("zext", holds, "i64")
            case ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return self.value(ast.IfExp(node, ast.Constant(1), ast.Constant(0)))
            case ast.IfExp(test, if_true, if_false):
                result = ast.Name(function.fresh("i64").text)
                arms: list[list[ast.stmt]] = [[ast.Assign([result], arm)] for arm in (if_true, if_false)]
                self.statement(ast.If(test, *arms))
                return self.value(result)
            case ast.Subscript():
                return self.widen(function.load(*self.place(node)))
            case ast.Call(callee, arguments, []):
                return self.call(callee, arguments)
        raise self.refuse(node)

    def resolve(self, node: ast.expr) -> Any:
        """What a global name, or an attribute of one, stands for. A foreign symbol is a string."""
        if isinstance(node, ast.Name):
            return vars(self.unit).get(node.id) if node.id not in ("min", "max", "abs") else Intrinsic(node.id)
        if not isinstance(node, ast.Attribute):
            raise self.refuse(node)
        holder = self.resolve(node.value)
        if isinstance(holder, Intrinsic):
            return PROVIDED + node.attr if holder.name == "provided" else node.attr
        return getattr(holder, node.attr)

    def outer(self, node: ast.expr) -> Val:
        module = self.function.module
        match found := self.resolve(node):
            case int():
                return integer(int(found))
            case Static(words):
                name = ast.unparse(node)
                module.declare(name, f"@{name} = internal global [{words} x i64] zeroinitializer, align 64")
            case str(name):
                module.declare(name, f"@{name} = external global i8")
                if self.is_indirect(name):
                    return self.function.load("i64", Val("ptr", f"@{name}"))
            case FunctionType() if found.__module__ == self.unit.__name__:
                name = symbol(found)
                module.declare(name, f"declare i64 @{name}()")
            case _:
                raise self.refuse(node)
        return Val("i64", f"ptrtoint (ptr @{name} to i64)")

    def is_indirect(self, name: str) -> bool:
        return self.indirect and name.startswith(PROVIDED)

    def place(self, node: ast.expr) -> tuple[str, Val]:
        if not isinstance(node, ast.Subscript):
            raise self.refuse(node)
        type = f"i{_MEMORY_BITS[self.resolve(node.value).name]}"
        if not isinstance(node.slice, ast.Tuple):
            return type, self.pointer(self.value(node.slice))
        base, index = map(self.value, node.slice.elts)
        return type, self.function.value("ptr", f"getelementptr {type}, {self.pointer(base)}, {index}")

    def call(self, callee: ast.expr, nodes: list[ast.expr]) -> Val:
        function, found = self.function, self.resolve(callee)
        arguments = [self.value(node) for node in nodes]
        if isinstance(found, Intrinsic):
            return self.intrinsic(found.name, *arguments)
        if isinstance(found, str) and self.is_indirect(found):
            return self.intrinsic("call", self.outer(callee), *arguments)
        if isinstance(found, str) and isinstance(callee, ast.Attribute):
            returns = "i32" if self.resolve(callee.value).name == "c_int" else "i64"
            # C's prototypes have pointers where ours have words, so LLVM must not reason from the names.
            return self.widen(function.call(returns, found, *arguments, attributes="nounwind nobuiltin"))
        if not isinstance(found, FunctionType) or found.__code__.co_argcount != len(arguments):
            raise self.refuse(callee)
        if found in INLINED:
            home = sys.modules[found.__module__]
            return _Translator(function, home, self.indirect).routine(_inlined_definition(found), arguments)
        return function.call("i64", symbol(found), *arguments)

    def intrinsic(self, name: str, first: Val, *rest: Val) -> Val:
        function = self.function
        match name:
            case "min" | "max":
                return function.select(function.compare("slt" if name == "min" else "sgt", first, *rest), first, *rest)
            case "abs":
                return self.intrinsic("max", first, function.subtract(0, first))
            case "stack":
                return self.convert("ptrtoint", function.alloca(f"[{first.number} x i64]"), "i64")
            case "call":
                return function.value("i64", f"call i64 {self.pointer(first).text}({', '.join(map(str, rest))})")
            case "as_double":
                return self.convert("bitcast", first, "double")
            case "atomic_load":
                return function.value("i64", f"load atomic i64, {self.pointer(first)} seq_cst, align 8")
        return function.value("i64", f"atomicrmw {_ATOMIC_UPDATES[name]} {self.pointer(first)}, {rest[0]} seq_cst")

    def convert(self, instruction: str, value: Val, type: str) -> Val:
        return self.function.value(type, f"{instruction} {value} to {type}")

    def pointer(self, address: Val) -> Val:
        return self.convert("inttoptr", address, "ptr")

    def widen(self, value: Val) -> Val:
        return value if value.type == "i64" else self.convert("sext", value, "i64")
