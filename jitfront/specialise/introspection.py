"""Callees that can tell a compiled caller from a plain one: by its variables, or by counts of references."""

from __future__ import annotations

from collections.abc import Sequence
from types import BuiltinFunctionType, CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.frontend.frames import frame_reader, variables_named, variables_of
from jitfront.frontend.syntax import placed_at
from jitfront.ir.fold import peek
from jitfront.records import dataclass
from jitfront.specialise.aborts import GiveUp, Restart
from jitfront.specialise.class_attributes import class_attribute
from jitfront.specialise.context import Context
from jitfront.specialise.packages import may_resize, reached_from, reads_frames
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.state import Registers
from jitfront.specialise.values import Abstract, Array, Const, Object, Virtual, example_of, made_by, parts

_SYNTAX = ("_operator", "builtins", protocol.__name__)  # the modules of the functions that syntax calls
_CALL = compile("function(*positional, **named)", "", "eval")


def refuse_observers(ctx: Context, operands: Sequence[Abstract], keywords: Sequence[str]) -> None:
    """Compiled code holds other references than Python does, and `ndarray.resize` counts them."""
    function, *arguments = operands
    is_bound = made_by(function, getattr) and function.items[1] == Const("resize")
    if function == Const(np.ndarray.resize) or (is_bound and any(isinstance(x, Array) for x in parts(function))):
        if dict(zip(reversed(keywords), reversed(arguments))).get("refcheck") != Const(False):
            raise GiveUp(Reason.RESIZE("ndarray.resize"))
    elif function == Const(getattr) and isinstance(arguments[0], Object) and arguments[1] == Const("resize"):
        exit_unless(ctx, ctx.b.invert(ctx.b.has_type(arguments[0].value, np.ndarray)), Reason.NEW_TYPE)
    if (reader := frame_reader(example_of(function), len(arguments))) is not None:  # it came under another name
        raise GiveUp(Reason.FRAME(reader))
    for callee in reached_from(_callees(function, arguments)):
        if reads_frames(callee):
            raise GiveUp(Reason.FRAME(callee.__name__))
        if may_resize(callee):
            raise GiveUp(Reason.RESIZE(callee.__name__))


def _callees(function: Abstract, arguments: Sequence[Abstract]) -> list[object]:
    """What a call may run first: its function, those that it is given, and the method behind a piece of syntax."""
    examples = [example_of(part) for x in (function, *arguments) for part in parts(x)]
    callee, owner = example_of(function), type(example_of(arguments[0])) if arguments else object
    if callee is getattr and isinstance(name := example_of(arguments[1]), str):
        method = class_attribute(owner, name)
        examples.append(method.fget if isinstance(method, property) else class_attribute(owner, "__getattr__"))
    elif type(callee) is BuiltinFunctionType:
        examples.append(class_attribute(owner, f"__{callee.__name__}__"))
    elif issubclass(type(callee), type):
        examples += (class_attribute(callee, name) for name in ("__init__", "__post_init__"))
    return [*examples, class_attribute(type(callee), "__call__")]


def variables_for(ctx: Context, operands: Sequence[Abstract]) -> Registers:
    """The variables that a call's text may name, as in `df.query("x > @limit")`, for the callee to find in a frame."""
    function, activation = operands[0], ctx.position.activation
    is_syntax = isinstance(function, Const) and getattr(function.value, "__module__", "") in _SYNTAX
    if is_syntax and function not in (Const(protocol.call_unpacked), Const(breakpoint)):
        return {}
    code, given = activation.code, ctx.reachable(operands[1:])
    texts = [x.value for x in given if isinstance(x, Const) and type(x.value) is str]
    has_other_text = any(isinstance(x, Object) or made_by(x, protocol.join_strings, str.format) for x in given)
    named = variables_of(code) if function == Const(breakpoint) else variables_named(code, texts, has_other_text)
    if not named <= (exposed := ctx.decisions.exposed.get(code, frozenset())):
        ctx.decisions.exposed[code] = exposed | named
        raise Restart(code)
    variables = {name: ctx.state.registers[name] for name in sorted(named) if name in ctx.state.registers}
    for name in sorted(named.intersection(code.co_freevars)):
        variables[name] = Virtual(_free_cell, (activation.function, Const(code.co_freevars.index(name))))
    return variables


def _free_cell(function: FunctionType, place: int) -> CellType:
    return (function.__closure__ or ())[place]


@dataclass(frozen=True, eq=False, repr=False)
class FrameWithVariables:
    """Makes a call from a frame that stands for a line of the user's function, and has some of its variables."""

    code: CodeType
    line: int
    namespace: dict[str, Any]
    keywords: tuple[str, ...]

    def __call__(self, variables: dict[str, Any], function: Any, *arguments: Any) -> Any:
        code, count = self.code, len(arguments) - len(self.keywords)
        for name in variables.keys() & {*code.co_cellvars, *code.co_freevars}:
            if type(cell := variables[name]) is CellType:
                variables[name] = peek("attribute", cell, "cell_contents", protocol.UNBOUND)
        positional, named = arguments[:count], dict(zip(self.keywords, arguments[count:]))
        if function is protocol.call_unpacked:  # whose own frame would come in between
            function, positional, named = arguments
        own = {"$function": function, "$positional": positional, "$named": named}
        placed = placed_at(_CALL.replace(co_names=tuple(own)), code, self.line)
        bound = {name: value for name, value in variables.items() if value is not protocol.UNBOUND}
        return eval(placed, self.namespace, bound | own)
