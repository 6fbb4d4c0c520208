"""Tells `float(tensor)` from a conversion that nobody asked for, as in `math.sin(tensor)` or `array[0] = tensor`.

Both reach `__float__`, so the difference is only in the instruction that is running.
"""

from __future__ import annotations

import dis
import functools
from types import BuiltinFunctionType, CodeType, FrameType

HARMLESS = frozenset("float complex mod isfinite isinf isnan isclose floor ceil".split())
"""These functions ask for a Python number, format it, or give something that has no gradient anyway."""
_FORMATTING = frozenset(("%", "%="))


def is_deliberate(frame: FrameType | None) -> bool:
    if frame is None:
        return True
    names = _names_in_use(frame.f_code, frame.f_lasti)
    if not names.isdisjoint(HARMLESS | _FORMATTING):
        return True
    held = (frame.f_locals.get(name, frame.f_globals.get(name)) for name in names)  # as after `import ... as`
    return any(isinstance(x, type | BuiltinFunctionType) and x.__name__ in HARMLESS for x in held)


@functools.lru_cache(maxsize=256)
def _names_in_use(code: CodeType, offset: int) -> frozenset[str]:
    """The instruction's operator, or the names of the function that it calls or maps."""
    instructions = list(dis.get_instructions(code))
    running = [x for x in instructions if x.offset <= offset][-1]
    if running.argrepr in _FORMATTING:
        return frozenset([running.argrepr])
    start, end = whole = _span(running)
    inside = [x for x in instructions if start <= _span(x)[0] and _span(x)[1] <= end]
    called = {_span(x)[0] for x in inside if x.opname.startswith("CALL") and _span(x) != whole}
    maps = any(x.argval == "map" for x in inside)  # any other `float` among the arguments is a dtype
    used = (x for x in inside if _span(x)[0] not in called and (maps or _span(x)[0] == start))
    loaded = [x.argval for x in used if "LOAD" in x.opname and "CONST" not in x.opname]
    before = instructions[instructions.index(inside[0]) - 1]
    if inside[0].opname == "PUSH_NULL" and "LOAD_FAST" in before.opname and isinstance(before.argval, tuple):
        loaded.append(before.argval[1])  # two variables in one instruction have the position of the first
    return frozenset(name for x in loaded for name in (x if isinstance(x, tuple) else [x]) if isinstance(name, str))


def _span(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, last_line, column, last_column = (x or 0 for x in instruction.positions or dis.Positions())
    return (line, column), (last_line, last_column)
