"""Functions that look at their caller's frame, which neither compiled nor generated code has.

A call of `locals`, `vars`, `dir`, `eval` or `exec` is spelt out, as in `eval(text, globals(), {"x": x})`. Any other
use of such a function makes its caller unreadable.
"""

from __future__ import annotations

import builtins
import inspect
import operator
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.frontend.builder import NONE, UNBOUND, CFGBuilder, Variable
from jitfront.frontend.cfg import CFG, Immediate, Instruction, Operand, Register, Terminator, Unreadable, registers_read
from jitfront.frontend.versions import EVAL_KEYWORDS, FRAME_KEEPS_LOCALS

_LISTERS: dict[str, Any] = {"locals": locals, "vars": vars, "dir": dir}
_EVALUATORS: dict[str, Any] = {"eval": eval, "exec": exec}
_FRAME_GETTERS: dict[str, Any] = {"_getframe": sys._getframe, "currentframe": inspect.currentframe}
_READERS = _LISTERS | _EVALUATORS | _FRAME_GETTERS | {"stack": inspect.stack}
_READER_NAMES = {id(function): name for name, function in _READERS.items()}
_WORD = re.compile(r"[^\W\d]\w*")
_MARKED_WORD = re.compile(r"@([^\W\d]\w*)")  # as pandas names a variable
_TEXT_READERS = {"query": r"@(\w+)", "eval": r"@(\w+)", "evaluate": r"\w+"}
"""Functions of pandas and numexpr, with how their texts name the caller's variables."""

_KEPT_LOCALS = "$locals."
"""The register for the one dict that a frame has before Python 3.13. It is unbound until that is first asked for."""

_PLACE = {("f_lineno",), ("f_globals",), *(("f_code", name) for name in ("co_name", "co_qualname", "co_filename"))}
"""What any frame that stands in for the user's has right."""

Variables = Callable[[], Mapping[str, Variable | None]]
"""Gives the variables that a frame has at this point, in its order. None stands for one that is unbound."""


def emit_call(
    out: CFGBuilder, function: Operand, arguments: Sequence[Operand], keywords: tuple[str, ...], variables: Variables
) -> Register:
    """A call in the user's code. Whether a name such as `eval` is the builtin is tested when the call is made."""
    name = out.names.get(function, "").removeprefix("builtins.")
    count = len(arguments) - len(keywords)
    named = dict(zip(keywords, arguments[count:]))
    namespaces = [*arguments[1:count], *(named.pop(key) for key in EVAL_KEYWORDS if key in named)]
    is_evaluator = name in _EVALUATORS and count > 0 and len(namespaces) <= 2
    if out.is_generator or not (is_evaluator or (name in _LISTERS and not arguments)):
        return out.value("call", function, *arguments, keywords=keywords)

    result, ordinary, after = out.temporary(), out.new_block(), out.new_block()
    for operand, expected in [(function, Immediate(_READERS[name])), *((each, NONE) for each in namespaces)]:
        holds = out.new_block()
        out.branch(out.call(operator.is_, operand, expected), holds, ordinary)
        out.current = holds
    found = _frame_locals(out, name, variables())
    if is_evaluator:
        explicit = arguments[0], out.value("globals"), found, *named.values()
        found = out.value("call", function, *explicit, keywords=tuple(named))
    out.move(result, out.call(sorted, found) if name == "dir" else found)
    out.jump(after)
    out.current = ordinary
    out.move(result, out.value("call", function, *arguments, keywords=keywords))
    out.fall_into(after)
    return result


def _frame_locals(out: CFGBuilder, asker: str, variables: Mapping[str, Variable | None]) -> Register:
    kept = out.value("move", _KEPT_LOCALS) if FRAME_KEEPS_LOCALS else UNBOUND
    values = [out.peek(variable) if variable else UNBOUND for variable in variables.values()]
    found = out.call(protocol.frame_locals, Immediate(asker), kept, Immediate(tuple(variables)), *values)
    if FRAME_KEEPS_LOCALS:
        out.move(_KEPT_LOCALS, found)
    return found


def frame_reader(function: object, count: int) -> str | None:
    """The name of the builtin, if a call of it with so many arguments would see its caller's variables."""
    name = _READER_NAMES.get(id(function))
    return name if (name in _LISTERS and count == 0) or (name in _EVALUATORS and count == 1) else None


def refuse_frame_readers(cfg: CFG, namespace: Mapping[str, Any]) -> None:
    """Raises `Unreadable` if the function needs its real frame. `namespace` is its globals."""
    names = {*_names_in(cfg.code)}
    for reader in sorted(names & _TEXT_READERS.keys()):
        _refuse_named_comprehension_variables(cfg, reader)
    if not any(name in _READERS or id(namespace.get(name)) in _READER_NAMES for name in names):
        return
    uses: defaultdict[Register | None, list[Instruction | Terminator]] = defaultdict(list)
    for step in (step for block in cfg.blocks for step in block.steps):
        for register in registers_read(step):
            uses[register].append(step)
    for name, load in _loaded_names(cfg, namespace):
        if name not in _READERS or (name in _FRAME_GETTERS and _asks_place(load, uses)):
            continue
        calls = [use for use in uses[load.target] if isinstance(use, Instruction) and use.opcode == "call"]
        is_called_bare = any(call.operands == (load.target,) for call in calls)
        is_harmless = not is_called_bare and (name in ("vars", "dir") or load.opcode == "load_local")
        if not is_harmless and not any(map(_is_test_for_builtin, calls)):
            raise Unreadable(Reason.FRAME(name), load.line)


def _refuse_named_comprehension_variables(cfg: CFG, reader: str) -> None:
    """In `[df.query("x > @t") for t in ts]`, the frame that the callee finds may lack `t`, or have an outer one."""
    steps = [step for block in cfg.blocks for step in block.instructions]
    variables = {step.target[1:].partition(".")[0] for step in steps if step.target and "." in step.target}
    for step in steps:
        match step.operands:
            case (Immediate(builtins.getattr | protocol.load_cell), _, _, *_):
                continue
        texts = (x.value for x in step.operands if isinstance(x, Immediate) and type(x.value) is str)
        if any(not variables.isdisjoint(re.findall(_TEXT_READERS[reader], text)) for text in texts):
            raise Unreadable(Reason.FRAME(reader), step.line)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names + code.co_varnames
    for inner in code.co_consts:  # which the source front end may have inlined
        if type(inner) is CodeType:
            yield from _names_in(inner)


def _loaded_names(cfg: CFG, namespace: Mapping[str, Any]) -> Iterator[tuple[str | None, Instruction]]:
    """A global that exists goes by what it is now. Variables, builtins and members of modules go by their names."""
    names: dict[Operand | None, str] = {}
    for step in (step for block in cfg.blocks for step in block.instructions):
        match step.opcode, step.operands:
            case "load_global" | "load_local", _:
                names[step.target] = step.name
                is_defined = step.opcode == "load_global" and step.name in namespace
                yield _READER_NAMES.get(id(namespace[step.name])) if is_defined else step.name, step
            case "call", (Immediate(protocol.import_name), _, Immediate(module), *_):
                names[step.target] = module
            case "call", (Immediate(builtins.getattr | protocol.import_from), owner, Immediate(str(member))):
                if member in _FRAME_GETTERS or (member in _READERS and names.get(owner) == _READERS[member].__module__):
                    yield member, step


def _is_test_for_builtin(call: Instruction) -> bool:
    match call.operands:
        case (Immediate(operator.is_), _, Immediate(function)):
            return id(function) in _READER_NAMES
    return False


def _asks_place(step: Instruction, uses: Mapping[Register | None, list[Instruction | Terminator]]) -> bool:
    """Whether the function that `step` loads is used as in `sys._getframe().f_code.co_name`, and in no other way."""
    path: tuple[str, ...] | None = None
    while path not in _PLACE:
        match path, uses[step.target]:
            case None, [Instruction("call", operands=(step.target,) | (step.target, Immediate(0))) as use]:
                path = ()
            case tuple(), [Instruction("call", operands=(Immediate(builtins.getattr), _, Immediate(name))) as use]:
                path = (*path, name)
            case _:
                return False
        step = use
    return True


def variables_named(code: CodeType, texts: Iterable[str], has_other_text: bool) -> set[str]:
    """The variables that a callee may look up, if it is given these texts and perhaps others that are not known."""
    named = {word for text in texts for word in _WORD.findall(text)}
    if has_other_text:
        named.update(word for text in code.co_consts if type(text) is str for word in _MARKED_WORD.findall(text))
        if not {"query", "eval", "evaluate", "breakpoint"}.isdisjoint(code.co_names):
            return variables_of(code)
    return named & variables_of(code)


def variables_of(code: CodeType) -> set[str]:
    return {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
