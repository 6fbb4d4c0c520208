"""Decodes the bytecode of the run-time subset. `dis` works out much more, and would add 4% to a first call."""

from __future__ import annotations

import dis
import sys
from types import CodeType
from typing import Any

JUMPS = frozenset(dis.opname[opcode] for opcode in dis.hasjrel)

_IDLE = {"RESUME", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "PRECALL", "PUSH_NULL", "GET_ITER"}
_NAMES = ["NOP" if name in _IDLE else name for name in dis.opname]
_FLAG_BITS = {  # below the index, in an instruction's argument
    "LOAD_GLOBAL": 1,
    "LOAD_METHOD": 0,
    "LOAD_ATTR": int(sys.version_info >= (3, 12)),
    "COMPARE_OP": {11: 0, 12: 4}.get(sys.version_info.minor, 5),
}
_OPERATORS = [text.removesuffix("=") for _, text in vars(dis)["_nb_ops"]]


_Step = tuple[int, str, Any]
"""An offset, a name, and an argument: a constant, a name, an operator, the offset to jump to, or a count."""


def decode(code: CodeType) -> list[_Step]:
    """An instruction that does nothing is left out, unless a jump leads to it. Its name is then NOP.

    Every access to a local variable becomes a LOAD_FAST or a STORE_FAST of its own.
    """
    data, targets, prefix = code.co_code, set(), 0
    steps: list[_Step] = []
    offsets = [offset for offset in range(0, len(data), 2) if data[offset]]  # the rest are inline caches
    for offset, following in zip(offsets, [*offsets[1:], len(data)]):
        name, number = _NAMES[data[offset]], prefix | data[offset + 1]
        prefix = number << 8 if data[offset] == dis.EXTENDED_ARG else 0
        argument: Any = number
        if "_FAST" in name:
            if name.count("_FAST") == 2:  # two in one, as STORE_FAST_LOAD_FAST
                first, number = divmod(number, 16)
                steps.append((offset, f"{name.partition('_')[0]}_FAST", code.co_varnames[first]))
                offset, name = offset + 1, name.split("_FAST")[1]
            name, argument = "LOAD_FAST" if "LOAD" in name else "STORE_FAST", code.co_varnames[number]
        elif name in _FLAG_BITS:
            argument = (dis.cmp_op if name == "COMPARE_OP" else code.co_names)[number >> _FLAG_BITS[name]]
        elif name in JUMPS:
            targets.add(argument := following + 2 * (-number if "BACKWARD" in name else number))
        elif name in ("LOAD_CONST", "RETURN_CONST"):
            argument = code.co_consts[number]
        elif name in ("BINARY_OP", "BINARY_SUBSCR"):
            argument = _OPERATORS[number] if name == "BINARY_OP" else "[]"
        steps.append((offset, name, argument))
    return [step for step in steps if step[1] != "NOP" or step[0] in targets]
