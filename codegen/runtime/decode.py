"""Decodes the bytecode of the run-time subset. `dis` works out much more, and would add 4% to a first call."""

from __future__ import annotations

import dis
import sys
from types import CodeType
from typing import Any, NamedTuple

JUMPS = frozenset(dis.opname[opcode] for opcode in dis.hasjrel)

_IDLE = {"CACHE", "RESUME", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "PRECALL", "PUSH_NULL", "GET_ITER"}
_FLAG_BITS = {  # below the index, in an instruction's argument
    "LOAD_GLOBAL": 1,
    "LOAD_METHOD": 0,
    "LOAD_ATTR": int(sys.version_info >= (3, 12)),
    "COMPARE_OP": {11: 0, 12: 4}.get(sys.version_info.minor, 5),
}
_OPERATORS = [text.removesuffix("=") for _, text in vars(dis)["_nb_ops"]]


class Instruction(NamedTuple):
    offset: int
    name: str
    argument: Any
    """A constant, a name, an operator, the offset to jump to, or a count. For locals, a tuple of one or two names."""


def decode(code: CodeType) -> list[Instruction]:
    """An instruction that does nothing is left out, unless a jump leads to it. Its name is then NOP."""
    data, instructions, targets, prefix = code.co_code, [], set(), 0
    for offset in range(0, len(data), 2):
        if not (opcode := data[offset]):  # an inline cache
            continue
        name, number = dis.opname[opcode], prefix | data[offset + 1]
        prefix = number << 8 if name == "EXTENDED_ARG" else 0
        argument: Any = number
        if name in JUMPS:
            following = next((at for at in range(offset + 2, len(data), 2) if data[at]), len(data))
            targets.add(argument := following + 2 * (-number if "BACKWARD" in name else number))
        elif "_FAST" in name:
            argument = tuple(code.co_varnames[x] for x in (divmod(number, 16) if name.count("FAST") > 1 else [number]))
        elif name in ("LOAD_CONST", "RETURN_CONST"):
            argument = code.co_consts[number]
        elif name in _FLAG_BITS:
            argument = (dis.cmp_op if name == "COMPARE_OP" else code.co_names)[number >> _FLAG_BITS[name]]
        elif name in ("BINARY_OP", "BINARY_SUBSCR"):
            argument = _OPERATORS[number] if name == "BINARY_OP" else "[]"
        instructions.append(Instruction(offset, "NOP" if name in _IDLE else name, argument))
    return [each for each in instructions if each.name != "NOP" or each.offset in targets]
