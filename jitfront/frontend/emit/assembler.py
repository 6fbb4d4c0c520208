"""Spells bytecode for the running version of CPython, and makes a code object of it.

The other stages use the instructions of 3.13, with these differences. An argument is the constant, name, operator or
`Label` itself. A call's is its count of arguments with its keywords. And there are some more instructions:

    LABEL (label)
    CALLEE (may_be_method): turns the top value into the two slots that a call expects, one of which may be NULL.
    LOAD_METHOD, LOAD_GLOBAL_CALLEE, LOAD_SUPER_METHOD (name): a load and then CALLEE.
    LOAD_LIST (items): a new list of constants.
    IS_NONE (negated), LIST_TO_TUPLE, UNARY_POSITIVE
    END_FOR: all that FOR_ITER needs where it jumps.
    MAKE_FUNCTION (flags): pops the attributes too, as up to 3.12.
    CONVERT_VALUE (function), FORMAT_SIMPLE (function or None): the latter converts first.
"""

from __future__ import annotations

import dis
import itertools
import operator
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from jitfront.frontend.cfg import Immediate
from jitfront.frontend.versions import BINARY_NAMES, CONVERSION_CODES, VERSION
from jitfront.records import NamedTuple


class Label:
    """A place in the code."""


class LandingPad(NamedTuple):
    """Where an exception goes, and how many values stay on the stack below it."""

    label: Label
    depth: int


Bytecode = tuple[str, Any, int | None, LandingPad | None]
"""An instruction's name, argument and line, and where an exception in it goes."""

Snippet = Sequence[tuple[str, Any]]
"""A few instructions, each with its argument."""

_TABLES: Any = dis
_CACHES: dict[str, int] = (
    _TABLES._inline_cache_entries if VERSION >= (3, 13) else dict(zip(dis.opname, _TABLES._inline_cache_entries))
)
BINARY_OPERATORS = {
    getattr(operator, f"__{'i' * symbol.endswith('=')}{BINARY_NAMES[symbol.removesuffix('=')]}__"): number
    for number, (_, symbol) in enumerate(_TABLES._nb_ops[:26])
}
_SUBSCRIPT = 26
# The outcomes for which each holds, as bits: unordered, less, greater, equal.
COMPARISONS = {operator.lt: 2, operator.le: 10, operator.eq: 8, operator.ne: 7, operator.gt: 4, operator.ge: 12}
_TAKE_A_NAME = {"STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME", "IMPORT_FROM"}
_NULL = ("PUSH_NULL", 0)


class _Speller:
    """The methods in lower case give the real instructions for those that need more than their name and a number."""

    def __init__(self, documentation: str | None) -> None:
        self.constants: list[Any] = [documentation]
        self.names: dict[str, int] = {}
        self._numbers = {id(documentation): 0}

    def name(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def constant(self, value: Any) -> int:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.constants)
            self.constants.append(value)
        return self._numbers[id(value)]

    def load_const(self, value: Any) -> Snippet:
        if VERSION >= (3, 14) and type(value) is int and 0 <= value < 256:
            return [("LOAD_SMALL_INT", value)]
        try:
            hash(value)
        except TypeError:  # Tracers hash code objects, and with them their constants.
            return [("LOAD_CONST", self.constant(Immediate(value))), *self.load_attr("value")]
        return [("LOAD_CONST", self.constant(value))]

    def load_list(self, items: tuple[Any, ...]) -> Snippet:
        if len(items) < 3:
            return [*(part for item in items for part in self.load_const(item)), ("BUILD_LIST", len(items))]
        return [("BUILD_LIST", 0), *self.load_const(items), ("LIST_EXTEND", 1)]

    def load_fast_check(self, slot: int) -> Snippet:
        return [("LOAD_FAST_CHECK" if VERSION >= (3, 12) else "LOAD_FAST", slot)]

    def load_global(self, name: str) -> Snippet:
        return [("LOAD_GLOBAL", self.name(name) << 1)]

    def load_global_callee(self, name: str) -> Snippet:
        return [("LOAD_GLOBAL", self.name(name) << 1 | 1)]

    def load_attr(self, name: str) -> Snippet:
        return [("LOAD_ATTR", self.name(name) << (VERSION >= (3, 12)))]

    def load_method(self, name: str) -> Snippet:
        return [("LOAD_ATTR", self.name(name) << 1 | 1) if VERSION >= (3, 12) else ("LOAD_METHOD", self.name(name))]

    def load_super_attr(self, name: str) -> Snippet:
        return [("LOAD_SUPER_ATTR", self.name(name) << 2 | 2)]

    def load_super_method(self, name: str) -> Snippet:
        return [("LOAD_SUPER_ATTR", self.name(name) << 2 | 3)]

    def binary_op(self, function: Any) -> Snippet:
        return [("BINARY_OP", BINARY_OPERATORS[function])]

    def binary_subscr(self, _: int) -> Snippet:
        return [("BINARY_OP", _SUBSCRIPT) if VERSION >= (3, 14) else ("BINARY_SUBSCR", 0)]

    def compare_op(self, argument: tuple[Any, bool]) -> Snippet:
        function, to_bool = argument
        number, mask = list(COMPARISONS).index(function), COMPARISONS[function]
        if VERSION >= (3, 13):
            return [("COMPARE_OP", number << 5 | to_bool << 4 | mask)]
        return [("COMPARE_OP", number << 4 | mask if VERSION == (3, 12) else number)]

    def is_none(self, negated: int) -> Snippet:
        return [*self.load_const(None), ("IS_OP", negated)]

    def to_bool(self, _: int) -> Snippet:
        return [("TO_BOOL", 0)] if VERSION >= (3, 13) else [("UNARY_NOT", 0)] * 2

    def unary_positive(self, _: int) -> Snippet:
        return [("CALL_INTRINSIC_1", 5) if VERSION >= (3, 12) else ("UNARY_POSITIVE", 0)]

    def list_to_tuple(self, _: int) -> Snippet:
        return [("CALL_INTRINSIC_1", 6) if VERSION >= (3, 12) else ("LIST_TO_TUPLE", 0)]

    def convert_value(self, function: Any) -> Snippet:
        if VERSION >= (3, 13):
            return [("CONVERT_VALUE", CONVERSION_CODES.index(function))]
        return [*self.load_const(function), ("SWAP", 2), *self.call((0, ()))]

    def format_simple(self, function: Any) -> Snippet:
        if VERSION >= (3, 13):
            return [*(self.convert_value(function) if function else ()), ("FORMAT_SIMPLE", 0)]
        return [("FORMAT_VALUE", CONVERSION_CODES.index(function))]

    def format_with_spec(self, _: int) -> Snippet:
        return [("FORMAT_WITH_SPEC", 0) if VERSION >= (3, 13) else ("FORMAT_VALUE", 4)]

    def callee(self, _: bool) -> Snippet:
        return [_NULL] if VERSION >= (3, 13) else [_NULL, ("SWAP", 2)]

    def call(self, argument: tuple[int, tuple[str, ...]]) -> Snippet:
        count, keywords = argument
        if keywords and VERSION >= (3, 13):
            return [*self.load_const(keywords), ("CALL_KW", count)]
        code = [("KW_NAMES", self.constant(keywords))] if keywords else []
        if VERSION == (3, 11) and count < 256:  # Once specialised it skips a CALL of fixed length. It is optional.
            code.append(("PRECALL", count))
        return [*code, ("CALL", count)]

    def call_function_ex(self, has_keywords: int) -> Snippet:
        if VERSION >= (3, 14):
            return [_NULL] * (not has_keywords) + [("CALL_FUNCTION_EX", 0)]
        return [("CALL_FUNCTION_EX", has_keywords)]

    def make_function(self, flags: int) -> Snippet:
        if VERSION < (3, 13):
            return [("MAKE_FUNCTION", flags)]
        attributes = {8: 8, 4: 16 if VERSION >= (3, 14) else 4, 2: 2, 1: 1}
        return [("MAKE_FUNCTION", 0), *(("SET_FUNCTION_ATTRIBUTE", attributes[f]) for f in attributes if flags & f)]

    def end_for(self, _: int) -> Snippet:
        earlier = {(3, 11): [], (3, 12): ["END_FOR"], (3, 13): ["END_FOR", "POP_TOP"]}
        return [(name, 0) for name in earlier.get(VERSION, ["END_FOR", "POP_ITER"])]

    def return_const(self, value: Any) -> Snippet:
        match self.load_const(value):
            case [("LOAD_CONST", number)] if "RETURN_CONST" in dis.opmap:
                return [("RETURN_CONST", number)]
            case code:
                return [*code, ("RETURN_VALUE", 0)]


_SPELLINGS = {name.upper(): method for name, method in vars(_Speller).items() if callable(method)}
_OPCODES = {name.replace("_FORWARD_IF", "_IF"): number for name, number in dis.opmap.items()}


def assemble(code: Sequence[Bytecode], like: CodeType, **fields: Any) -> CodeType:
    """`like` gives the name, the file and all else that is not among the `fields`."""
    first = like.co_consts[0] if like.co_consts else None
    speller = _Speller(first if type(first) is str else None)
    real: list[Bytecode] = []
    for instruction in _with_interrupts_covered(code) if VERSION < (3, 13) else code:
        name, argument, line, pad = instruction
        if name in _SPELLINGS:
            real += [(part, number, line, pad) for part, number in _SPELLINGS[name](speller, argument)]
        else:
            real.append((name, speller.name(argument), line, pad) if name in _TAKE_A_NAME else instruction)
    pieces, places = _encode(real)
    sizes = [len(piece) // 2 for piece in pieces]
    return like.replace(
        co_code=b"".join(pieces),
        co_consts=tuple(speller.constants),
        co_names=tuple(speller.names),
        co_linetable=bytes(_line_table(_runs([line for _, _, line, _ in real], sizes), like.co_firstlineno)),
        co_exceptiontable=bytes(_exception_table(_runs([pad for _, _, _, pad in real], sizes), places)),
        **fields,
    )


def _with_interrupts_covered(code: Sequence[Bytecode]) -> Iterator[Bytecode]:
    """Up to 3.12, an interrupt in a backward jump goes to the handler of the instruction *before* its target."""
    wanted = {label: pad for name, label, _, pad in code if name == "JUMP_BACKWARD"}
    latest = None
    for instruction in code:
        name, label, line, pad = instruction
        if name != "LABEL":
            latest = pad if name != "END_FOR" else False  # which may be no instruction at all
        elif wanted.get(label, latest) != latest:
            yield "NOP", 0, line, (latest := wanted[label])
        yield instruction


def _encode(code: Sequence[Bytecode]) -> tuple[list[bytes], dict[Label, int]]:
    """The bytes of each instruction, and the place of each label in units of two bytes."""
    labels = {label: index for index, (name, label, _, _) in enumerate(code) if name == "LABEL"}
    jumps = [index for index, (name, label, _, _) in enumerate(code) if type(label) is Label and name != "LABEL"]
    pieces = [b"" if name == "LABEL" else _bytes(name, 0 if type(x) is Label else x) for name, x, _, _ in code]
    grown = True
    while grown:  # A jump that needs a longer argument moves others further from their targets.
        starts, grown = [0, *itertools.accumulate(map(len, pieces))], False
        for index in jumps:
            name, label, _, _ = code[index]
            piece = _bytes(name, abs(starts[labels[label]] - starts[index + 1]) // 2)
            grown |= len(piece) > len(pieces[index])
            pieces[index] = piece
    return pieces, {label: starts[index] // 2 for label, index in labels.items()}


def _bytes(name: str, argument: int) -> bytes:
    piece = bytes((_OPCODES[name], argument & 255)) + bytes(2 * _CACHES.get(name, 0))
    while argument := argument >> 8:
        piece = bytes((dis.EXTENDED_ARG, argument & 255)) + piece
    return piece


def _runs(values: Sequence[Any], sizes: Sequence[int]) -> Iterator[tuple[Any, int]]:
    """Each stretch of code with one value, and its size."""
    for value, run in itertools.groupby(filter(operator.itemgetter(1), zip(values, sizes)), operator.itemgetter(0)):
        yield value, sum(map(operator.itemgetter(1), run))


def _line_table(runs: Iterator[tuple[int | None, int]], previous: int) -> Iterator[int]:
    """See InternalDocs/code_objects.md in CPython. With no columns, a traceback underlines nothing."""
    for line, size in runs:
        for left in range(size, 0, -8):
            yield (0xF8 if line is None else 0xE8) | min(left, 8) - 1
            if line is not None:
                step, previous = abs(line - previous) << 1 | (line < previous), line
                while step >= 64:
                    yield step & 63 | 64
                    step >>= 6
                yield step


def _exception_table(runs: Iterator[tuple[LandingPad | None, int]], places: dict[Label, int]) -> Iterator[int]:
    """See InternalDocs/exception_handling.md in CPython."""
    start = 0
    for pad, size in runs:
        mark = 128
        for number in (start, size, places[pad.label], pad.depth << 1) if pad else ():
            for shift in range((max(number, 1).bit_length() - 1) // 6 * 6, -1, -6):
                yield mark | number >> shift & 63 | (64 if shift else 0)
                mark = 0
        start += size
