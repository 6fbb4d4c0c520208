"""Writes LLVM IR as text: typed values, functions and blocks."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from jitfront.ir.fold import fold_integers
from jitfront.ir.types import F16, LogicalType, ScalarType
from jitfront.records import NamedTuple


class Val(NamedTuple):
    """An LLVM operand. `number` is set for a scalar integer constant."""

    type: str
    text: str
    number: int | None = None

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


class Pair(NamedTuple):
    """A complex number, or a vector of them."""

    real: Val
    imag: Val


class Pieces(tuple[Val, ...]):
    """A record, as the integers that hold its bytes."""


Number = Val | Pair | Pieces
"""An IR scalar in registers. A bool is an i1 here, and an i8 in memory (where any non-zero byte is true)."""


NULL = Val("ptr", "null")

_new_tuple = tuple.__new__


@functools.lru_cache(maxsize=1024)
def integer(number: int, type: str = "i64") -> Val:
    bits = int(type[1:])
    number = number & 1 if bits == 1 else (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
    return Val(type, str(bool(number)).lower() if bits == 1 else str(number), number)


def floating(number: float, type: str = "double") -> Val:
    """`number` must already be rounded to `type`."""
    return Val(type, f"0x{struct.unpack('<Q', struct.pack('<d', number))[0]:016X}")


@functools.cache
def register_type(type: ScalarType) -> str:
    """The LLVM type of a real scalar, or of one part of a complex one."""
    if type.kind in "fc" and not type.is_logical:
        return "float" if type.real.itemsize == 4 else "double"
    return "i1" if type.kind == "b" else f"i{type.itemsize * 8}"


def parts(number: Number) -> tuple[Val, ...]:
    return (number,) if isinstance(number, Val) else tuple(number)


def from_parts(values: Sequence[Val]) -> Number:
    return values[0] if len(values) == 1 else Pair(*values) if len(values) == 2 else Pieces(values)


def number_constant(value: complex, type: ScalarType) -> Number:
    part = register_type(type)
    if isinstance(type, LogicalType):
        bits = int(np.float16(value.real).view(np.int16)) if type is F16 else int(value.real)
        return from_parts([integer(bits, f"i{8 * size}") for _, size in type.pieces])
    if type.kind == "c":
        return Pair(floating(value.real, part), floating(value.imag, part))
    return floating(value.real, part) if type.kind == "f" else integer(int(value.real), part)


class Module:
    def __init__(self) -> None:
        self.texts: dict[str, str] = {}  # of each definition and declaration, by its symbol
        self._shared: dict[str, str] = {}

    def declare(self, symbol: str, text: str) -> None:
        """Add a declaration, global or piece of metadata, unless `symbol` already has one."""
        self.texts.setdefault(symbol, text)

    def symbols(self) -> list[str]:
        """The names that are declared here and defined elsewhere."""
        return [name for name, text in self.texts.items() if text.startswith("declare") or "= external" in text[:200]]

    def table(self, type: str, numbers: Sequence[int]) -> Val:
        """The address of constant integers."""
        items = f"{type} " + f", {type} ".join(map(str, numbers)) if numbers else ""
        text = f"[{len(numbers)} x {type}] [{items}]"
        if text not in self._shared:
            name = self._shared[text] = f"table{len(self._shared)}"
            self.texts[name] = f"@{name} = private unnamed_addr constant {text}"
        return Val("ptr", f"@{self._shared[text]}")

    def define(self, function: LLVMFunction, name: str, private: bool = False) -> None:
        """Add a function under a name of the caller's choice."""
        self.texts[name] = f"define {'internal ' if private else ''}{function.render(name)}"

    def define_private(self, function: LLVMFunction, stem: str) -> str:
        """Add a function, or find an equal one, and return its name."""
        key = function.render("")
        if key not in self._shared:
            name = self._shared[key] = f"{stem}{len(self._shared)}"
            self.texts[name] = f"define internal {key.replace('@', f'@{name}', 1)}"
        return self._shared[key]

    def __str__(self) -> str:
        return "\n".join(self.texts.values()) + "\n"


class Phi(NamedTuple):
    result: Val
    incoming: dict[str, Val]  # by the block that it comes from

    def __str__(self) -> str:
        pairs = ", ".join([f"[{value.text}, %{source}]" for source, value in self.incoming.items()])
        return f"{self.result.text} = phi {self.result.type} {pairs}"


class LLVMFunction:
    def __init__(self, module: Module, returns: str = "void", attributes: str = "nounwind") -> None:
        self.module = module
        self.returns = returns
        self.attributes = attributes
        self.block = "entry"
        self.environment: Val | None = None
        self.captured: dict[Val, Val] = {}
        self.allocas: dict[str, str] = {}  # their types, by name
        self.blocks: dict[str, list[str]] = {"entry": []}
        self.phis: dict[str, list[Phi]] = {}
        self.labels: list[str] = []  # in the order of their making
        self._parameters: list[str] = []
        self._types: list[str] = []  # of each value, by its number

    def sibling(self, attributes: str) -> LLVMFunction:
        """An empty function that can take over blocks of this one, since the two number their names together."""
        other = LLVMFunction(self.module, attributes=attributes)
        other.labels, other._types = self.labels, self._types
        return other

    def parameter(self, type: str, attributes: str = "") -> Val:
        return self.adopt_parameter(self.fresh(type), attributes)

    def adopt_parameter(self, value: Val, attributes: str) -> Val:
        self._parameters.append(f"{value.type} {attributes} {value.text}")
        return value

    def capture(self, outer: Val) -> Val:
        """Its own copy of a caller's value: a new parameter, or the next word of its `environment` if it has one."""
        if outer.text.startswith("%") and outer not in self.captured:
            if self.environment is None:
                self.captured[outer] = self.parameter(outer.type)
            else:
                block, self.block = self.block, "entry"
                self.captured[outer] = self.load(outer.type, self.environment, 8 * len(self.captured))
                self.block = block
        return self.captured.get(outer, outer)

    def environment_for(self, task: LLVMFunction) -> Val:
        """Store what the task has captured."""
        return self.store_words(self.alloca(f"[{len(task.captured)} x i64]"), task.captured)

    def fresh(self, type: str) -> Val:
        """A name for a value whose instruction is written later."""
        self._types.append(type)
        return Val(type, f"%v{len(self._types)}")

    def named(self, name: str) -> Val:
        return Val(self._types[int(name.removeprefix("%v")) - 1], name)

    @property
    def size(self) -> int:
        """How many values it has defined, which is about as many as it has instructions."""
        return len(self._types)

    def render(self, name: str) -> str:
        lines = [f"{self.returns} @{name}({', '.join(self._parameters)}) {self.attributes} {{"]
        for label, instructions in self.blocks.items():
            if label == "entry":
                instructions = [*(f"{slot} = alloca {type}" for slot, type in self.allocas.items()), *instructions]
            elif label in self.phis:
                instructions = [*map(str, self.phis[label]), *instructions]
            lines.append("\n  ".join([f"{label}:", *instructions]))
        return "\n".join([*lines, "}"])

    # Instructions

    def do(self, text: str) -> None:
        self.blocks[self.block].append(text)

    def value(self, type: str, text: str) -> Val:
        self._types.append(type)
        name = f"%v{len(self._types)}"
        self.blocks[self.block].append(f"{name} = {text}")
        return _new_tuple(Val, (type, name, None))  # a third quicker than `Val(...)`, for each instruction

    def alloca(self, type: str) -> Val:
        slot = self.fresh("ptr")
        self.allocas[slot.text] = type
        return slot

    def buffer(self, size: int, alignment: int = 8) -> Val:
        return self.alloca(f"[{size} x i8], align {alignment}")

    def load(self, type: str, address: Val, offset: int = 0, suffix: str = "") -> Val:
        return self.value(type, f"load {type}, {self.offset(address, offset) if offset else address}{suffix}")

    def store(self, value: Val, address: Val, offset: int = 0, suffix: str = "") -> None:
        self.do(f"store {value}, {self.offset(address, offset) if offset else address}{suffix}")

    def store_words(self, address: Val, words: Iterable[Val]) -> Val:
        for place, word in enumerate(words):
            self.store(word, address, 8 * place)
        return address

    def offset(self, address: Val, size: Val | int) -> Val:
        size = _word(size)
        return address if size.number == 0 else self.value("ptr", f"getelementptr i8, ptr {address.text}, {size}")

    def call(self, returns: str, name: str, *arguments: Val, attributes: str = "nounwind") -> Val:
        """Call an intrinsic or an imported function, declaring it from this use."""
        self.module.declare(name, f"declare {returns} @{name}({', '.join(a.type for a in arguments)}) {attributes}")
        return self.call_defined(returns, name, arguments)

    def give(self, values: Sequence[Val]) -> None:
        """Return any number of values, to `invoke`."""
        self.returns = _packed(value.type for value in values)
        packed = Val(self.returns, "poison")
        for place, value in enumerate(values):
            packed = self.value(packed.type, f"insertvalue {packed}, {value}, {place}")
        self.do(f"ret {packed}" if values else "ret void")

    def invoke(self, name: str, arguments: Sequence[Val], types: Sequence[str] = ()) -> list[Val]:
        """Call a function of this module that gives values of these types."""
        packed = self.call_defined(_packed(types), name, arguments)
        return [self.value(type, f"extractvalue {packed}, {place}") for place, type in enumerate(types)]

    def call_defined(self, returns: str, name: str, arguments: Sequence[Val]) -> Val:
        text = f"call {returns} @{name}({', '.join(map(str, arguments))})"
        if returns != "void":
            return self.value(returns.removeprefix("noalias "), text)
        self.do(text)
        return Val("void", "")

    def select(self, condition: Val, a: Val, b: Val) -> Val:
        return self.value(a.type, f"select {condition}, {a}, {b}")

    # Arithmetic on i64

    def add(self, a: Val | int, b: Val | int) -> Val:
        return self._arithmetic("add", "add", _word(a), _word(b))

    def subtract(self, a: Val | int, b: Val | int) -> Val:
        return self._arithmetic("subtract", "sub", _word(a), _word(b))

    def multiply(self, a: Val | int, b: Val | int) -> Val:
        return self._arithmetic("multiply", "mul", _word(a), _word(b))

    def product(self, factors: Iterable[Val]) -> Val:
        return functools.reduce(self.multiply, factors, integer(1))

    def _arithmetic(self, name: str, opcode: str, a: Val, b: Val) -> Val:
        folded = fold_integers(name, a if a.number is None else a.number, b if b.number is None else b.number)
        return self.value("i64", f"{opcode} {a}, {b.text}") if folded is None else _word(folded)

    def compare(self, predicate: str, a: Val | int, b: Val | int) -> Val:
        return self.value("i1", f"icmp {predicate} {_word(a)}, {_word(b).text}")

    # Control flow

    def new_block(self, stem: str = "b") -> str:
        self.labels.append(label := f"{stem}{len(self.labels)}")
        self.blocks[label] = []
        return label

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Val, if_true: str, if_false: str, unlikely: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if unlikely else ""
        self.do(f"br {condition}, label %{if_true}, label %{if_false}{weights}")

    def divert_if(self, condition: Val, label: str) -> None:
        """An unlikely jump. Writing goes on where the condition has failed."""
        following = self.new_block()
        self.branch(condition, label, following, unlikely=True)
        self.block = following

    def phi(self, label: str, result: Val, incoming: Sequence[tuple[Val, str]]) -> None:
        """Define `result`, from `fresh`, at the start of the block `label`."""
        self.phis.setdefault(label, []).append(Phi(result, {source: value for value, source in incoming}))

    @contextmanager
    def when(self, condition: Val, unlikely: bool = False) -> Iterator[None]:
        then, after = self.new_block("then"), self.new_block("after")
        self.branch(condition, then, after, unlikely)
        self.block = then
        yield
        self.jump(after)
        self.block = after


def _packed(types: Iterable[str]) -> str:
    listed = ", ".join(types)
    return f"{{{listed}}}" if listed else "void"


def _word(value: Val | int) -> Val:
    return integer(value) if isinstance(value, int) else value
