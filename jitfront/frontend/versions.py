"""What differs in reading CPython 3.11 to 3.14. `decode` turns their bytecodes into one instruction set."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import opcode
import operator
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from jitfront.frontend import protocol
from jitfront.records import NamedTuple

VERSION = sys.version_info[:2]

CONVERTS_BEFORE_FORMAT_SPEC = VERSION >= (3, 13)
"""Whether `f"{x!r:{spec}}"` calls `repr` before it evaluates `spec`."""

ANNOTATIONS_ARE_LAZY = VERSION >= (3, 14)

FRAME_KEEPS_LOCALS = VERSION < (3, 13)
"""Whether `locals()` refreshes one dict, to which `exec` can add, and does not make a new one."""

EVAL_KEYWORDS = ("globals", "locals") if VERSION >= (3, 13) else ()

SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE
"""The flags of code that has `yield` or `await`."""

CONVERSIONS: dict[str, Callable[[Any], str]] = {"s": str, "r": repr, "a": ascii}


class StackStep(NamedTuple):
    """An instruction under CPython's name where one fits, or one of these:

    APPLY (function, count): replaces the top `count` values with the result of the function.
    PERFORM (function, *order): pops values and calls the function with them in that order. 0 is the deepest.
    JUMP (offset), JUMP_IF (offset, wanted): the second pops a value and tests its truth.
    FOR_ITER (offset): pops the iterator when it jumps, as in 3.11.
    FILL (function, count, depth): pops `count` values into the container that is then at `depth`.
    CALL (count): ignores a NULL on either side of the function.
    LOAD_GLOBALS: pushes the function's globals.
    """

    name: str
    arguments: tuple[Any, ...] = ()


class Catch(NamedTuple):
    """An entry of the exception table."""

    target: int
    depth: int
    pushes_offset: bool


class Decoded(NamedTuple):
    offset: int
    line: int
    steps: list[StackStep]
    catch: Catch | None


def _step(name: str, *arguments: Any) -> StackStep:
    return StackStep(name, arguments)


def _constant(value: Any) -> StackStep:
    return StackStep("LOAD_CONST", (value,))


def _apply(function: Callable[..., Any], count: int) -> StackStep:
    return StackStep("APPLY", (function, count))


def _null_if(condition: object) -> list[StackStep]:
    return [_NULL] if condition else []


BINARY_NAMES = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow", "@": "matmul",
    "<<": "lshift", ">>": "rshift", "&": "and", "|": "or", "^": "xor",
}  # fmt: skip
COMPARISON_NAMES = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_OPERATORS = {
    **{symbol: getattr(operator, f"__{name}__") for symbol, name in (BINARY_NAMES | COMPARISON_NAMES).items()},
    **{f"{symbol}=": getattr(operator, f"__i{name}__") for symbol, name in BINARY_NAMES.items()},
    "[]": operator.getitem,
}

_NULL, _POP, _NONE = _step("PUSH_NULL"), _step("POP_TOP"), _constant(None)
_EMPTY_SPEC, _GET_ATTRIBUTE = _constant(""), _apply(getattr, 2)
_DUPLICATE, _SWAP = _step("COPY", 1), _step("SWAP", 2)
_OPEN_SLICE, _STORE_ITEM = _apply(slice, 2), _step("PERFORM", operator.setitem, 1, 2, 0)

_FIXED: dict[str, list[StackStep]] = {
    **{name: [] for name in ("NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "NOT_TAKEN", "COPY_FREE_VARS")},
    "END_FOR": [_NULL] if VERSION >= (3, 13) else [],  # From 3.13 a separate instruction pops the iterator.
    "POP_ITER": [_POP],
    "RETURN_GENERATOR": [_NULL],
    "YIELD_VALUE": [_apply(protocol.yield_value, 1)],
    "GET_YIELD_FROM_ITER": [_apply(iter, 1), _step("YIELD_EACH")],
    "END_SEND": [],
    "GET_ITER": [_apply(iter, 1)],
    "UNARY_POSITIVE": [_apply(operator.pos, 1)],
    "INTRINSIC_UNARY_POSITIVE": [_apply(operator.pos, 1)],
    "UNARY_NEGATIVE": [_apply(operator.neg, 1)],
    "UNARY_INVERT": [_apply(operator.invert, 1)],
    "UNARY_NOT": [_apply(operator.not_, 1)],
    "LIST_TO_TUPLE": [_apply(tuple, 1)],
    "INTRINSIC_LIST_TO_TUPLE": [_apply(tuple, 1)],
    "BINARY_SUBSCR": [_apply(operator.getitem, 2)],
    "BINARY_SLICE": [_OPEN_SLICE, _apply(operator.getitem, 2)],
    "STORE_SUBSCR": [_STORE_ITEM],
    "STORE_SLICE": [_OPEN_SLICE, _STORE_ITEM],
    "DELETE_SUBSCR": [_step("PERFORM", operator.delitem, 0, 1)],
    "LOAD_ASSERTION_ERROR": [_constant(AssertionError)],
    "FORMAT_SIMPLE": [_EMPTY_SPEC, _apply(format, 2)],
    "FORMAT_WITH_SPEC": [_apply(format, 2)],
    "PUSH_EXC_INFO": [_DUPLICATE, _apply(protocol.push_exception, 1), _SWAP],
    "CHECK_EXC_MATCH": [_step("COPY", 2), _SWAP, _apply(protocol.exception_matches, 2)],
    "POP_EXCEPT": [_step("PERFORM", protocol.pop_exception, 0)],
    "BEFORE_WITH": [_DUPLICATE, _apply(protocol.exit_method, 1), _SWAP, _apply(protocol.enter_context, 1)],
    "WITH_EXCEPT_START": [_step("WITH_EXCEPT_START", 5 if VERSION >= (3, 14) else 4)],
    "RERAISE": [_step("RERAISE")],
    "CHECK_EG_MATCH": [_apply(protocol.split_group, 2), _step("UNPACK_SEQUENCE", 2), _SWAP],
    "PREP_RERAISE_STAR": [_apply(protocol.merge_groups, 2)],
    "INTRINSIC_PREP_RERAISE_STAR": [_apply(protocol.merge_groups, 2)],
    "GET_LEN": [_DUPLICATE, _apply(len, 1)],
    "MATCH_SEQUENCE": [_DUPLICATE, _apply(protocol.is_sequence, 1)],
    "MATCH_MAPPING": [_DUPLICATE, _apply(protocol.is_mapping, 1)],
    "MATCH_KEYS": [_step("COPY", 2), _step("COPY", 2), _apply(protocol.match_keys, 2)],
    "LOAD_BUILD_CLASS": [_step("LOAD_GLOBAL", "__build_class__")],
    "INTRINSIC_TYPEALIAS": [_step("LOAD_GLOBALS"), _apply(protocol.make_type_alias, 2)],
    "BUILD_TEMPLATE": [_apply(protocol.build_template, 2)],
}

_AFTER_CONSTANT = {"LOAD_CONST": [], "RETURN_CONST": [_step("RETURN_VALUE")], "KW_NAMES": [_step("KW_NAMES")]}

_BUILDERS: dict[str, Callable[..., Any]] = {
    "BUILD_TUPLE": protocol.build_tuple,
    "BUILD_LIST": protocol.build_list,
    "BUILD_SET": protocol.build_set,
    "BUILD_SLICE": slice,
    "BUILD_STRING": protocol.join_strings,
}

_FILLERS: dict[str, tuple[Callable[..., Any], int]] = {
    "LIST_APPEND": (list.append, 1),
    "LIST_EXTEND": (list.extend, 1),
    "SET_ADD": (set.add, 1),
    "SET_UPDATE": (set.update, 1),
    "MAP_ADD": (operator.setitem, 2),
    "DICT_UPDATE": (protocol.merge_mapping, 1),
    "DICT_MERGE": (protocol.merge_keywords, 1),
}

CONVERSION_CODES = (None, *CONVERSIONS.values())


_TABLES = vars(opcode)  # what `dis` names arguments by
_NAME_SHIFTS = {"LOAD_GLOBAL": 1, "LOAD_ATTR": int(VERSION >= (3, 12)), "LOAD_SUPER_ATTR": 2}
_COMPARISON_SHIFT = {(3, 11): 0, (3, 12): 4}.get(VERSION, 5)
_WITH_CONSTANT, _WITH_NAME, _JUMPS = map(frozenset, (dis.hasconst, dis.hasname, dis.hasjrel))


def decode(code: CodeType) -> tuple[list[Decoded], set[int]]:
    """The instructions, and the offsets that they jump to.

    `dis` would take five times as long, and a first call reads dozens of the library's functions.
    """
    raw, catches, decoded, labels = code.co_code, _catches(code), [], set()
    lines = {start: line for start, _, line in code.co_lines() if line}
    offsets = list(itertools.compress(range(0, len(raw), 2), raw[::2]))  # an inline cache has the opcode 0
    line, extension = code.co_firstlineno, 0
    for offset, following in zip(offsets, [*offsets[1:], len(raw)]):
        name, number = dis.opname[operation := raw[offset]], extension | raw[offset + 1]
        extension, line = number << 8 if name == "EXTENDED_ARG" else 0, lines.get(offset, line)
        if operation in _WITH_CONSTANT:
            steps = [_constant(code.co_consts[number]), *_AFTER_CONSTANT[name]]
        elif operation in _JUMPS:
            labels.add(target := following + 2 * (-number if "BACKWARD" in name else number))
            steps = _jump(name, target)
            if name == "SEND" and dis.opname[raw[target + 2 * (VERSION >= (3, 12))]] == "POP_TOP":
                steps = [_POP, _step("JUMP", target)]  # past the loop of a `yield from` whose value is not used
        elif operation in _WITH_NAME:
            steps = _named_steps(name, number & 1, code.co_names[number >> _NAME_SHIFTS.get(name, 0)])
        else:
            steps = _steps(name, number)
        decoded.append(Decoded(offset, line, steps, catches.get(offset)))
    return decoded, labels


def _catches(code: CodeType) -> dict[int, Catch | None]:
    """The handler at each offset, looking through those that the compiler adds for its own purposes."""
    if not code.co_exceptiontable:
        return {}
    table = {
        offset: Catch(entry.target, entry.depth, entry.lasti)
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        for offset in range(entry.start, entry.end, 2)
    }
    names = dict(zip(itertools.count(0, 2), (dis.opname[operation] for operation in code.co_code[::2])))
    # The first restores the variables of an inlined comprehension; the second turns StopIteration into an error.
    artificial = {offset for offset, name in names.items() if name in ("SWAP", "CALL_INTRINSIC_1")}

    def visible(catch: Catch | None) -> Catch | None:
        return visible(table.get(catch.target)) if catch and catch.target in artificial else catch

    # The handler that covers PUSH_EXC_INFO relies on the slot that it has yet to push.
    return {offset: visible(catch) for offset, catch in table.items() if names[offset] != "PUSH_EXC_INFO"}


@functools.lru_cache(1024)
def _named_steps(name: str, low_bit: int, value: str) -> list[StackStep]:
    match name:
        case "LOAD_GLOBAL":
            null = _null_if(low_bit)
            return [_step(name, value), *null] if VERSION >= (3, 13) else [*null, _step(name, value)]
        case "LOAD_ATTR" | "LOAD_METHOD":
            is_method = name == "LOAD_METHOD" or (VERSION >= (3, 12) and low_bit)
            return [_constant(value), _GET_ATTRIBUTE, *_null_if(is_method)]
        case "STORE_ATTR":
            return [_constant(value), _step("PERFORM", setattr, 1, 2, 0)]
        case "DELETE_ATTR":
            return [_constant(value), _step("PERFORM", delattr, 0, 1)]
        case "IMPORT_FROM":
            return [_DUPLICATE, _constant(value), _apply(protocol.import_from, 2)]
        case "LOAD_SUPER_ATTR":
            return [_step("CALL", 1), _constant(value), _GET_ATTRIBUTE, *_null_if(low_bit)]
    return [_step(name, value)]


@functools.cache
def _steps(name: str, number: int) -> list[StackStep]:
    """For an instruction whose argument means the same in any code."""
    if name.startswith("CALL_INTRINSIC"):
        name = _TABLES[f"_intrinsic_{name[-1]}_descs"][number]
    if name in _FIXED:
        return _FIXED[name]
    if name in _BUILDERS:
        return [_apply(_BUILDERS[name], number)]
    if name in _FILLERS:
        return [_step("FILL", *_FILLERS[name], number)]
    match name.replace("_BORROW", ""):
        case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_CLOSURE":
            return [_step("LOAD_FAST", number)]
        case "LOAD_FAST_LOAD_FAST" | "STORE_FAST_LOAD_FAST" | "STORE_FAST_STORE_FAST" as pair:
            first, _, second, _ = pair.split("_")
            return [_step(f"{first}_FAST", number >> 4), _step(f"{second}_FAST", number & 15)]
        case "LOAD_SMALL_INT":
            return [_constant(number)]
        case "LOAD_COMMON_CONSTANT":
            return [_constant((AssertionError, NotImplementedError, tuple, all, any)[number])]
        case "LOAD_SPECIAL" if _TABLES["_special_method_names"][number] == "__exit__":
            return [_apply(protocol.exit_method, 1), _NULL]
        case "LOAD_SPECIAL" if _TABLES["_special_method_names"][number] == "__enter__":
            return [_constant(protocol.enter_context), _SWAP]
        case "BINARY_OP":
            return [_apply(_OPERATORS[_TABLES["_nb_ops"][number][1]], 2)]
        case "COMPARE_OP":
            compare = _apply(_OPERATORS[dis.cmp_op[number >> _COMPARISON_SHIFT]], 2)
            return [compare, _step("TO_BOOL")] if VERSION >= (3, 13) and number & 16 else [compare]
        case "IS_OP":
            return [_apply(operator.is_not if number else operator.is_, 2)]
        case "BUILD_MAP":
            return [_apply(protocol.build_dict, 2 * number)]
        case "MATCH_CLASS":
            return [_constant(number), _apply(protocol.match_class, 4)]
        case "BUILD_INTERPOLATION":
            return [_constant(number), _apply(protocol.build_interpolation, 3 + (number & 1))]
        case "CONVERT_VALUE":
            return [_apply(CONVERSION_CODES[number] or str, 1)]
        case "FORMAT_VALUE":
            steps = [] if number & 4 else [_EMPTY_SPEC]
            if convert := CONVERSION_CODES[number & 3]:
                steps += [_SWAP, _apply(convert, 1), _SWAP]
            return [*steps, _apply(format, 2)]
        case "CALL_KW":
            return [_step("KW_NAMES"), _step("CALL", number)]
        case "CALL_FUNCTION_EX":
            return _null_if(VERSION < (3, 14) and not number & 1) + [_step(name)]
        case "MAKE_FUNCTION":
            attributes = [_step("SET_FUNCTION_ATTRIBUTE", flag) for flag in (8, 4, 2, 1) if number & flag]
            return [_step(name), *attributes]
    has_argument = dis.opmap.get(name, dis.HAVE_ARGUMENT) >= dis.HAVE_ARGUMENT
    return [_step(name, number) if has_argument else _step(name)]


def _jump(name: str, target: int) -> list[StackStep]:
    if "JUMP" not in name:
        return [_step(name, target)]
    if "_IF_" not in name:
        return [_step("JUMP", target)]
    if name.endswith("NONE"):
        test = operator.is_not if name.endswith("NOT_NONE") else operator.is_
        return [_NONE, _apply(test, 2), _step("JUMP_IF", target, True)]
    jump = _step("JUMP_IF", target, "TRUE" in name)
    return [_DUPLICATE, jump, _POP] if name.endswith("OR_POP") else [jump]
