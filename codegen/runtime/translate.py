"""Compiles a module of the run-time subset (see `machine.py`) to LLVM text.

It reads bytecode, since an installation may have no source.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

from jitfront.codegen.llvm.emit import LLVMFunction, Module, Val, integer
from jitfront.codegen.runtime.decode import JUMPS, decode
from jitfront.codegen.runtime.machine import INLINED, Intrinsic, Static
from jitfront.codegen.runtime.symbols import (
    PROVIDED,
    is_optimised,
    is_private,
    is_routine,
    is_stateless,
    routine_of,
    symbol,
)
from jitfront.records import NamedTuple

_ARITHMETIC = {"-": "sub", "*": "mul", "//": "sdiv", "%": "srem", "&": "and", "|": "or", "<<": "shl", ">>": "ashr"}
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"}
_MEMORY_BITS = {"word": 64, "int32": 32, "byte": 8}
_ATOMIC_UPDATES = {"atomic_add": "add", "atomic_swap": "xchg"}
_BUILTINS = {name: Intrinsic(name) for name in ("min", "max", "abs", "range")}


def translate_routines(
    names: Sequence[str], standalone: bool = False, pause: Callable[[], None] = lambda: None
) -> Module:
    """Routines by their symbols, with a copy of the private and the stateless ones that they need.

    Optimised routines copy only each other, since LLVM would optimise the rest too. A `standalone` module has a copy of
    all. There the symbol of what is `provided` is a word that holds its address.
    `pause` is called before each routine.
    """
    module, pending, are_optimised = Module(), names, all(map(is_optimised, names))
    while pending:
        for name in pending:
            pause()
            routine, function = routine_of(name), LLVMFunction(module, "i64")
            arguments = [function.parameter("i64") for _ in range(routine.__code__.co_argcount)]
            function.do(f"ret {_Translator(function, routine, standalone).body(arguments)}")
            module.define(function, name, private=name not in names)
        called = filter(is_routine, module.symbols())
        pending = [x for x in called if standalone or _is_copied(x, are_optimised)]
    return module


def _is_copied(name: str, into_optimised: bool) -> bool:
    return is_optimised(name) if into_optimised else is_private(name) or is_stateless(name)


def copy_for_inlining(module: Module, routine: Any, returns: str, arguments: Sequence[Val | int]) -> str:
    """Add a function that LLVM always inlines, and give its name. It takes the arguments that are not ints.

    Its calls of other routines are its slow paths.
    """
    name = ".".join([symbol(routine), returns, *(x.type if isinstance(x, Val) else str(x) for x in arguments)])
    name = "inlined" + name.removeprefix("jf").replace("-", "_")
    if name not in module.texts:
        function = LLVMFunction(module, returns, "nounwind alwaysinline")
        translator = _Translator(function, routine, standalone=False, calls_are_cold=True)
        given = [function.parameter(x.type) if isinstance(x, Val) else integer(x) for x in arguments]
        result = translator.body([translator.convert("ptrtoint", x, "i64") if x.type == "ptr" else x for x in given])
        function.do(
            "ret void" if returns == "void" else f"ret {translator.pointer(result) if returns == 'ptr' else result}"
        )
        module.define(function, name, private=True)
    return name


_decode_inlined = functools.cache(decode)


class _Foreign(NamedTuple):
    """A symbol of C's, or one that is provided."""

    name: str
    returns: str


class _Range(NamedTuple):
    counter: str  # the variable that holds the next index
    stop: Val
    step: int


class _Translator:
    """Runs bytecode over a stack of LLVM values, and of modules, routines and the like, which exist only now.

    The stack leaves out the NULL that Python keeps beside a callee. LLVM compiles the run-time without optimising,
    which is five times quicker, so this emits little that is idle.
    """

    def __init__(
        self, function: LLVMFunction, routine: FunctionType, standalone: bool, calls_are_cold: bool = False
    ) -> None:
        self.function, self.routine, self.standalone = function, routine, standalone
        self.calls_are_cold = calls_are_cold
        self.stack: list[Any] = []
        self.assigned_once: set[str] = set()
        self.registers: dict[str, Val] = {}  # the values of those variables, which need no memory
        self.variables: dict[str, Val] = {}  # the addresses of the others
        self.latest: dict[str, tuple[str, Val]] = {}  # what each holds, and in which block that is at hand
        self.labels: dict[int, str] = {}  # by the offset of an instruction
        self.edges: dict[int, list[tuple[list[Any], str]]] = {}  # the stack and block of each jump to an offset
        self.results: list[tuple[Val, str]] = []  # with their blocks, which are not ended yet
        self.is_reached = True

    def body(self, arguments: list[Val]) -> Val:
        """Write the routine's body here, and return its result."""
        instructions = (_decode_inlined if self.routine in INLINED else decode)(self.routine.__code__)
        parameters = self.routine.__code__.co_varnames[: len(arguments)]
        stores = Counter([*parameters, *(variable for _, name, variable in instructions if name == "STORE_FAST")])
        self.assigned_once = {name for name, count in stores.items() if count == 1}
        for name, argument in zip(parameters, arguments):
            self.assign(name, argument)
        heads = {target for offset, name, target in instructions if name in JUMPS and target <= offset}
        for offset, name, argument in instructions:
            if offset in self.edges or (self.is_reached and offset in heads):
                self.enter(offset)
            if self.is_reached and name != "NOP":
                self.run(name, argument)
        function = self.function
        if len(self.results) == 1:
            result, function.block = self.results[0]
            return result
        end, result = function.new_block(), function.fresh("i64")
        for _, block in self.results:
            function.block = block
            function.jump(end)
        function.block = end
        function.phi(end, result, self.results)
        return result

    def refuse(self, what: object) -> SyntaxError:
        return SyntaxError(f"{symbol(self.routine)}: not in the subset: {what}")

    def run(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "LOAD_FAST":
                stack.append(self.variable(argument))
            case "STORE_FAST":
                self.assign(argument, self.word(stack.pop()))
            case _ if name in JUMPS:
                self.transfer(name, argument)
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                stack.append(self.known(argument))
            case "LOAD_GLOBAL":
                stack.append(self.known(self.routine.__globals__.get(argument, _BUILTINS.get(argument, ...)), argument))
            case "LOAD_ATTR" | "LOAD_METHOD":
                stack.append(self.attribute(stack.pop(), argument))
            case "BINARY_OP" | "BINARY_SUBSCR":
                stack.append(self.binary(argument, *self.take(2)))
            case "COMPARE_OP":
                stack.append(self.compare(_COMPARISONS[argument], *map(self.word, self.take(2))))
            case "UNARY_NEGATIVE":
                stack.append(self.function.subtract(0, self.word(stack.pop())))
            case "UNARY_NOT":
                stack.append(self.compare("eq", self.word(stack.pop()), integer(0)))
            case "TO_BOOL":
                stack.append(self.truth(stack.pop()))
            case "STORE_SUBSCR":
                value, (type, address) = self.word(stack[-3]), self.place(*self.take(3)[1:])
                self.function.store(value if type == "i64" else self.convert("trunc", value, type), address)
            case "BUILD_TUPLE":
                stack.append(self.take(argument))
            case "CALL":
                callee, *arguments = self.take(argument + 1)
                stack.append(self.call(callee, [self.word(each) for each in arguments]))
            case "COPY":
                stack.append(stack[-argument])
            case "SWAP":
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case "POP_TOP" | "POP_ITER" | "END_FOR":
                self.take(2 if name == "END_FOR" and sys.version_info < (3, 13) else 1)
            case "RETURN_VALUE" | "RETURN_CONST":
                result = self.word(stack.pop() if name == "RETURN_VALUE" else self.known(argument))
                self.results.append((result, self.function.block))
                self.is_reached = False
            case _:
                raise self.refuse(name)

    def take(self, count: int) -> list[Any]:
        start = len(self.stack) - count
        taken, self.stack[start:] = self.stack[start:], []
        return taken

    # Control flow

    def edge(self, offset: int, stack: list[Any]) -> str:
        """The label for a jump from the current block."""
        widened = [self.word(x) if isinstance(x, Val) else x for x in stack]
        self.edges.setdefault(offset, []).append((widened, self.function.block))
        return self.labels.get(offset) or self.labels.setdefault(offset, self.function.new_block())

    def enter(self, offset: int) -> None:
        """Jumps backwards need no phi, since between two statements the stack holds only ranges."""
        function = self.function
        if self.is_reached:
            function.jump(self.edge(offset, self.stack))
        stacks, sources = zip(*self.edges[offset])
        function.block, self.is_reached, self.stack = self.labels[offset], True, []
        for options in zip(*stacks):
            if options.count(options[0]) == len(options):
                self.stack.append(options[0])
            else:
                self.stack.append(merged := function.fresh("i64"))
                function.phi(function.block, merged, list(zip(map(self.word, options), sources)))

    def transfer(self, name: str, target: int) -> None:
        function, stack = self.function, self.stack
        if name == "FOR_ITER":
            counter, stop, step = stack[-1]
            index = self.variable(counter)
            ended = function.compare("sge" if step > 0 else "sle", index, stop)
            self.branch(ended, True, target, [*stack, None] if sys.version_info >= (3, 12) else stack[:-1])
            self.assign(counter, function.add(index, step))
            stack.append(index)
        elif "_TRUE" in name or "_FALSE" in name:
            kept = stack.copy() if name.endswith("_OR_POP") else stack[:-1]
            self.branch(self.truth(stack.pop()), "_TRUE" in name, target, kept)
        elif name.startswith("JUMP_") and "_IF_" not in name:
            self.jump(target, stack)
        else:
            raise self.refuse(name)

    def jump(self, target: int, stack: list[Any]) -> None:
        self.function.jump(self.edge(target, stack))
        self.is_reached = False

    def branch(self, condition: Val, when: bool, target: int, stack: list[Any]) -> None:
        """Go to `target` with that stack if the condition is `when`."""
        if condition.number is None:
            following, taken = self.function.new_block(), self.edge(target, stack)
            self.function.branch(condition, *((taken, following) if when else (following, taken)))
            self.function.block = following
        elif bool(condition.number) == when:
            self.jump(target, stack)

    # Values

    def assign(self, name: str, value: Val) -> None:
        if name in self.assigned_once:
            self.registers[name] = value
        else:
            self.function.store(value, self.address_of(name))
            self.latest[name] = self.function.block, value

    def variable(self, name: str) -> Val:
        if name in self.assigned_once:
            return self.registers[name]
        if name not in self.latest or self.latest[name][0] != self.function.block:
            self.latest[name] = self.function.block, self.function.load("i64", self.address_of(name))
        return self.latest[name][1]

    def address_of(self, name: str) -> Val:
        return self.variables.get(name) or self.variables.setdefault(name, self.function.alloca("i64"))

    def known(self, found: Any, name: str = "") -> Any:
        """What a constant or a global stands for."""
        if isinstance(found, (ModuleType, Intrinsic, FunctionType)):
            return found
        match found:
            case int() | None:
                return integer(int(found or 0))
            case str(text):
                return _address(self.function.module.table("i8", [*text.encode(), 0]).text)
            case Static(words):
                name, memory = f"@{self.routine.__module__}.{name}", f"[{words} x i64] zeroinitializer, align 64"
                self.function.module.declare(name, f"{name} = internal global {memory}")
                return _address(name)
        raise self.refuse(name or repr(found))

    def attribute(self, holder: Any, name: str) -> Any:
        if isinstance(holder, Intrinsic):
            prefix = PROVIDED if holder.name == "provided" else ""
            return _Foreign(prefix + name, "i32" if holder.name == "c_int" else "i64")
        return self.known(getattr(holder, name), name)

    def word(self, item: Any) -> Val:
        if isinstance(item, Val):
            is_wide = item.type in ("i64", "double")
            return item if is_wide else self.convert("zext" if item.type == "i1" else "sext", item, "i64")
        module = self.function.module
        match item:
            case _Foreign(name):
                module.declare(name, f"@{name} = external global i8")
                if self.is_indirect(name):
                    return self.function.load("i64", Val("ptr", f"@{name}"))
                return _address(f"@{name}")
            case FunctionType() if item.__module__ == self.routine.__module__:
                module.declare(symbol(item), f"declare i64 @{symbol(item)}()")
                return _address(f"@{symbol(item)}")
        raise self.refuse(item)

    def truth(self, item: Any) -> Val:
        if isinstance(item, Val) and item.type == "i1":
            return item
        value = self.word(item)
        return self.function.compare("ne", value, 0) if value.number is None else integer(value.number != 0, "i1")

    def compare(self, predicate: str, a: Val, b: Val) -> Val:
        if a.number is None or b.number is None:
            return self.function.compare(predicate, a, b)
        return integer(getattr(operator, predicate.removeprefix("s"))(a.number, b.number))

    def binary(self, sign: str, left: Any, right: Any) -> Val:
        function = self.function
        if sign == "[]":
            return self.word(function.load(*self.place(left, right)))
        a, b = self.word(left), self.word(right)
        if sign == "+":
            return function.add(a, b)
        if sign not in _ARITHMETIC:
            raise self.refuse(sign)
        return function.value("i64", f"{_ARITHMETIC[sign]} {a}, {b.text}")

    def is_indirect(self, name: str) -> bool:
        return self.standalone and name.startswith(PROVIDED)

    def place(self, memory: Intrinsic, where: Any) -> tuple[str, Val]:
        type = f"i{_MEMORY_BITS[memory.name]}"
        if not isinstance(where, list):
            return type, self.pointer(self.word(where))
        base, index = map(self.word, where)
        return type, self.function.value("ptr", f"getelementptr {type}, {self.pointer(base)}, {index}")

    def call(self, callee: Any, arguments: list[Val]) -> Val | _Range:
        function = self.function
        match callee:
            case Intrinsic("range"):
                bounds = [integer(0), *arguments] if len(arguments) == 1 else arguments
                start, stop, step = bounds if len(bounds) == 3 else (*bounds, integer(1))
                if not step.number:
                    raise self.refuse("a step that is not constant")
                self.assign(counter := function.fresh("i64").text, start)
                return _Range(counter, stop, step.number)
            case Intrinsic(name):
                return self.intrinsic(name, *arguments)
            case _Foreign(name) if self.is_indirect(name):
                return self.intrinsic("call", self.word(callee), *arguments)
            case _Foreign(name, returns):
                # C's prototypes have pointers where ours have words, so LLVM must not reason from the names.
                return self.word(function.call(returns, name, *arguments, attributes="nounwind nobuiltin"))
            case FunctionType() if callee.__code__.co_argcount == len(arguments):
                if callee in INLINED:
                    return _Translator(function, callee, self.standalone, self.calls_are_cold).body(arguments)
                result = function.call("i64", symbol(callee), *arguments)
                if self.calls_are_cold:
                    function.blocks[function.block][-1] += " cold"
                return result
        raise self.refuse(callee)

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
        if not address.text.startswith("%"):
            return Val("ptr", f"inttoptr ({address} to ptr)")
        return self.convert("inttoptr", address, "ptr")


def _address(name: str) -> Val:
    return Val("i64", f"ptrtoint (ptr {name} to i64)")
