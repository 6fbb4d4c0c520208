"""IR values in registers, and as words in memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from jitfront.codegen.llvm import scalars
from jitfront.codegen.llvm.arithmetic.lanes import vector_type
from jitfront.codegen.llvm.emit import LLVMFunction, Number, Val, register_type
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.schedule.loop_ir import POINTER, VectorType
from jitfront.codegen.schedule.parameters import dense_strides
from jitfront.ir.graph import Value
from jitfront.ir.types import OBJECT, ArrayType, LogicalType, ScalarType, Type
from jitfront.records import NamedTuple


class LoweredArray(NamedTuple):
    data: Val
    sizes: tuple[Val, ...]
    strides: tuple[Val, ...]  # in bytes
    header: Val  # of its buffer
    flags: Val  # layout.ROOT and layout.WRITEABLE

    @property
    def words(self) -> list[Val]:
        """As the run-time takes them."""
        return [self.header, self.data, self.flags, *self.sizes, *self.strides]


Lowered = Number | LoweredArray
"""A list is the address of its header, and an object its own address."""


def make_array(
    function: LLVMFunction,
    type: ArrayType,
    header: Val,
    data: Val,
    flags: Val,
    sizes: Sequence[Val],
    strides: Sequence[Val],
) -> LoweredArray:
    """A dense type ignores `strides`: those that follow from the sizes are more often constants."""
    strides = dense_strides(function.multiply, type, sizes) if type.dense else strides
    return LoweredArray(data, tuple(sizes), tuple(strides), header, flags)


def counted(value: Lowered) -> Val:
    """What is retained and released for an array, list or object."""
    reference = value.header if isinstance(value, LoweredArray) else value
    assert isinstance(reference, Val)
    return reference


# In registers


def register_types(type: Type) -> list[str]:
    if isinstance(type, VectorType):
        return [vector_type(part, type.lanes) for part in register_types(type.element)]
    if isinstance(type, LogicalType):
        return [f"i{8 * size}" for _, size in type.pieces]
    if isinstance(type, ScalarType) and type is not POINTER:
        return [register_type(type)] * (2 if type.kind == "c" else 1)
    if isinstance(type, ArrayType):
        return ["ptr", "ptr", "i64"] + ["i64"] * type.rank * (1 if type.dense else 2)
    return ["ptr"]


def types_of(values: Iterable[Value]) -> list[str]:
    return [part for value in values for part in register_types(value.type)]


def to_registers(value: Lowered, type: Type) -> list[Val]:
    if isinstance(value, LoweredArray):
        return value.words[: len(register_types(type))]  # a dense type passes no strides
    return list(scalars.parts(value))


def from_registers(function: LLVMFunction, registers: Sequence[Val], type: Type) -> Lowered:
    if isinstance(type, ArrayType):
        header, data, flags, *shape = registers
        return make_array(function, type, header, data, flags, shape[: type.rank], shape[type.rank :])
    return scalars.from_parts(registers)


# In memory


def packed_kinds(kinds: Sequence[int]) -> list[int]:
    """A byte for each, as the words of a table."""
    return memoryview(bytes(kinds) + bytes(-len(kinds) % 8)).cast("q").tolist()


def word_kinds(type: Type) -> list[int]:
    """What each of a value's words holds."""
    if isinstance(type, ScalarType):
        return [at.PLAIN_WORD] * ((type.itemsize + 7) // 8)
    if isinstance(type, ArrayType):
        return [at.COUNTED_WORD] + [at.PLAIN_WORD] * (2 + 2 * type.rank)
    return [at.OBJECT_WORD if type == OBJECT else at.COUNTED_WORD]


def byte_size(*types: Type) -> int:
    return 8 * sum(len(word_kinds(type)) for type in types)


def store_value(function: LLVMFunction, address: Val, value: Lowered, type: Type) -> None:
    if isinstance(value, LoweredArray):
        function.store_words(address, value.words)
    elif isinstance(type, ScalarType):
        scalars.store_number(function, address, value, type)
    else:
        function.store(counted(value), address)


def load_value(function: LLVMFunction, address: Val, type: Type) -> Lowered:
    if isinstance(type, ScalarType):
        return scalars.load_number(function, address, type)
    words = [function.load(part, address, 8 * k) for k, part in enumerate(register_types(type))]
    return from_registers(function, words, type)
