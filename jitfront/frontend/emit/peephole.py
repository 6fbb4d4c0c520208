"""Merges neighbouring instructions as CPython's compiler does, into the forms that its interpreter specialises."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from jitfront.frontend.emit.assembler import Bytecode, Label, Snippet
from jitfront.frontend.versions import VERSION

_OPPOSITE = {"POP_JUMP_IF_TRUE": "POP_JUMP_IF_FALSE", "POP_JUMP_IF_NONE": "POP_JUMP_IF_NOT_NONE"}
_OPPOSITE |= {second: first for first, second in _OPPOSITE.items()}
_OR_POP = {"POP_JUMP_IF_TRUE": "JUMP_IF_TRUE_OR_POP", "POP_JUMP_IF_FALSE": "JUMP_IF_FALSE_OR_POP"}
_AS_CALLEE = {"LOAD_ATTR": "LOAD_METHOD", "LOAD_SUPER_ATTR": "LOAD_SUPER_METHOD"}
_SLICED = {"BINARY_SUBSCR": "BINARY_SLICE", "STORE_SUBSCR": "STORE_SLICE"}
_PAIRS: dict[tuple[str, ...], str] = {
    **dict.fromkeys(itertools.product(("LOAD_FAST", "LOAD_FAST_BORROW"), repeat=2), "LOAD_FAST_LOAD_FAST"),
    **dict.fromkeys(itertools.product(("STORE_FAST",), ("LOAD_FAST", "LOAD_FAST_BORROW")), "STORE_FAST_LOAD_FAST"),
    ("LOAD_FAST_BORROW", "LOAD_FAST_BORROW"): "LOAD_FAST_BORROW_LOAD_FAST_BORROW",
    ("STORE_FAST", "STORE_FAST"): "STORE_FAST_STORE_FAST",
}
_MAY_MERGE = {
    *_OPPOSITE, *_SLICED, "TO_BOOL", "UNARY_NOT", "CALLEE", "CALL_FUNCTION_EX", "FORMAT_WITH_SPEC", "FORMAT_SIMPLE",
    "CONTAINS_OP", "IS_OP", "RETURN_VALUE", "GET_ITER", "POP_TOP",
}  # fmt: skip
_LATER_FAILS = {*_SLICED, "CALL_FUNCTION_EX", "FORMAT_WITH_SPEC", "CONTAINS_OP", "RETURN_VALUE"}
_MAY_FOLD = {"BINARY_OP", "UNARY_NEGATIVE", "UNARY_INVERT", "BUILD_LIST", "BUILD_SLICE"}
_LARGEST_FOLDED = 128  # bits


def optimise(code: Sequence[Bytecode]) -> list[Bytecode]:
    out: list[Bytecode] = []
    for instruction in _without_idle_jumps(code):
        _append(out, instruction)
    return _with_superinstructions(out) if VERSION >= (3, 13) else out


def _without_idle_jumps(code: Sequence[Bytecode]) -> list[Bytecode]:
    """Also drops the labels that nothing refers to, since no instructions merge across a label."""
    kept, here, used = [], set(), set()
    for instruction in reversed(code):
        name, argument, _, pad = instruction
        if name == "LABEL":
            here.add(argument)
        elif name == "JUMP_FORWARD" and argument in here:
            continue
        else:
            here.clear()
            if type(argument) is Label:
                used.add(argument)
            if pad:
                used.add(pad.label)
        kept.append(instruction)
    return [instruction for instruction in reversed(kept) if instruction[0] != "LABEL" or instruction[1] in used]


def _append(out: list[Bytecode], instruction: Bytecode) -> None:
    name, argument, line, pad = instruction
    if name == "LABEL":
        match out[-2:]:
            case [(test, skipped, *place), ("JUMP_FORWARD", target, _, _)] if test in _OPPOSITE and skipped is argument:
                out[-2:] = [(_OPPOSITE[test], target, *place)]  # type: ignore[list-item]
    elif name == "POP_TOP" and VERSION == (3, 11) and out[-1][0] in _OR_POP and out[-2][:2] == ("COPY", 1):
        out[-2:] = [(_OR_POP[out[-1][0]], *out[-1][1:])]
        return
    elif name in _MAY_FOLD:
        instruction = _folded(out, instruction)
    elif name in _MAY_MERGE and out[-1][3] == pad and (merged := _merged(*out[-1][:2], name, argument)) is not None:
        earlier_line = out.pop()[2]
        for part in merged:  # It takes the line of the one that can fail.
            _append(out, (*part, line if name in _LATER_FAILS else earlier_line, pad))
        return
    out.append(instruction)


def _merged(first: str, x: Any, second: str, y: Any) -> Snippet | None:
    match first, second:
        case "COMPARE_OP", "TO_BOOL" if VERSION >= (3, 13):
            return [(first, (x[0], True))]
        case "IS_OP" | "IS_NONE" | "CONTAINS_OP" | "UNARY_NOT" | "TO_BOOL", "TO_BOOL":
            return [(first, x)]
        case "IS_OP" | "CONTAINS_OP", "UNARY_NOT":
            return [(first, 1 - x)]
        case "TO_BOOL", "UNARY_NOT" | "POP_JUMP_IF_TRUE" | "POP_JUMP_IF_FALSE" if VERSION < (3, 13):
            return [(second, y)]
        case "UNARY_NOT", "POP_JUMP_IF_TRUE" | "POP_JUMP_IF_FALSE":
            return [(_OPPOSITE[second], y)]
        case "LOAD_CONST", "IS_OP" if x is None:
            return [("IS_NONE", y)]
        case "IS_NONE", "POP_JUMP_IF_TRUE" | "POP_JUMP_IF_FALSE":
            return [("POP_JUMP_IF_NONE" if (second == "POP_JUMP_IF_TRUE") != x else "POP_JUMP_IF_NOT_NONE", y)]
        case "LOAD_GLOBAL", "CALLEE":
            return [("LOAD_GLOBAL_CALLEE", x)]
        case "LOAD_ATTR" | "LOAD_SUPER_ATTR", "CALLEE" if y:
            return [(_AS_CALLEE[first], x)]
        case "LOAD_FAST" | "LOAD_DEREF" | "LOAD_CONST", "CALLEE" if VERSION < (3, 13):
            return [("PUSH_NULL", 0), (first, x)]
        case "BUILD_MAP", "CALL_FUNCTION_EX" if x == 0 and y:
            return [(second, 0)]
        case "BUILD_SLICE", "BINARY_SUBSCR" | "STORE_SUBSCR" if x == 2 and VERSION >= (3, 12):
            return [(_SLICED[second], 0)]
        case "LOAD_CONST", "FORMAT_WITH_SPEC" if type(x) is str and not x:
            return [("FORMAT_SIMPLE", None)]
        case "CONVERT_VALUE", "FORMAT_SIMPLE" if y is None:
            return [(second, x)]
        case "LOAD_LIST" | "BUILD_LIST", "CONTAINS_OP" | "GET_ITER":
            return [("LOAD_CONST" if first == "LOAD_LIST" else "BUILD_TUPLE", x), (second, y)]
        case "LOAD_FAST" | "LOAD_CONST", "POP_TOP":
            return []
        case "LOAD_CONST", "RETURN_VALUE":
            return [("RETURN_CONST", x)]
    return None


def _folded(out: list[Bytecode], instruction: Bytecode) -> Bytecode:
    """Takes constant operands off the end of `out`, if the result is a constant too."""
    name, argument, line, pad = instruction
    count = 2 if name == "BINARY_OP" else argument if name.startswith("BUILD") else 1
    if not count or any(load[0] != "LOAD_CONST" or load[3] != pad for load in out[-count:]):
        return instruction
    values = [load[1] for load in out[-count:]]
    if name == "BUILD_LIST":
        instruction = "LOAD_LIST", tuple(values), line, pad
    elif name == "BUILD_SLICE":
        instruction = ("LOAD_CONST", slice(*values), line, pad) if VERSION >= (3, 14) else instruction
    elif all(type(x) is float or (type(x) is int and x.bit_length() <= _LARGEST_FOLDED) for x in values):
        function = argument or (operator.neg if name == "UNARY_NEGATIVE" else operator.invert)
        may_explode = function in (operator.pow, operator.lshift, operator.ipow, operator.ilshift)
        if not may_explode or values[1] <= _LARGEST_FOLDED:
            with contextlib.suppress(ArithmeticError, TypeError, ValueError):
                instruction = "LOAD_CONST", function(*values), line, pad
    if instruction[0] != name:
        del out[-count:]
    return instruction


def _with_superinstructions(code: list[Bytecode]) -> list[Bytecode]:
    """Before 3.13 the interpreter makes them itself."""
    out = code[:1]
    for instruction in code[1:]:
        (first, x, line, pad), (second, y) = out[-1], instruction[:2]
        if (first, second) in _PAIRS and x < 16 and y < 16 and instruction[2:] == (line, pad):
            out[-1] = _PAIRS[first, second], x << 4 | y, line, pad
        else:
            out.append(instruction)
    return out
