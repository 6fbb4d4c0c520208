"""What a handler in a CFG does: which exceptions it may act on, and whether it is that of a `with`."""

from __future__ import annotations

import builtins

from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, Branch, Goto, Handler, Immediate, Operand

_BOOKKEEPING = (protocol.push_exception, protocol.pop_exception, protocol.build_tuple)
_OWN_FAULTS = (ArithmeticError, AssertionError, AttributeError, LookupError, StopIteration, TypeError, ValueError)


def is_narrow(cfg: CFG, handler: Handler | None, any_class: bool = False) -> bool:
    """Whether this handler and those around it would only pass on what a signal or a failed allocation raises.

    It follows the path on which no `except` clause matches. With `any_class`, a clause may catch those errors too.
    """
    if handler is None:
        return True
    block = cfg.blocks[handler.block]
    names: dict[Operand | None, str] = {}  # of the classes in the next clause, by register
    for _ in cfg.blocks:
        tested = False
        for step in block.instructions:
            match step.opcode, step.operands:
                case "load_global", _:
                    names[step.target] = step.name
                case "call", (Immediate(function), owner, Immediate(str(name))) if function is getattr:
                    names.pop(owner, None)
                    names[step.target] = name
                case "call", (Immediate(protocol.exception_matches), *_):
                    if not any_class and not all(map(_is_own_fault, names.values())):
                        return False
                    tested = True
                case "call", (Immediate(protocol.reraise), _):
                    return is_narrow(cfg, block.handler, any_class)
                case "call", (Immediate(function), *_) if any(function is known for known in _BOOKKEEPING):
                    pass
                case opcode, _ if opcode != "move":
                    return False
        if tested and isinstance(block.terminator, Branch):
            block, names = cfg.blocks[block.terminator.if_false], {}
        elif isinstance(block.terminator, Goto):
            block = cfg.blocks[block.terminator.block]
        else:
            break
    return False


def _is_own_fault(name: str) -> bool:
    cls = ValueError if name == "LinAlgError" else getattr(builtins, name, None)
    return isinstance(cls, type) and issubclass(cls, _OWN_FAULTS)


def may_catch_memory_error(cfg: CFG, handler: Handler) -> bool:
    """True if the function names such a class, or if the handler never re-raises, as with a bare `except`."""
    if not {"MemoryError", "Exception", "BaseException"}.isdisjoint(cfg.code.co_names):
        return True
    for step in (step for block in cfg.blocks for step in block.instructions):
        match step.operands:
            case (Immediate(protocol.reraise), handler.target):
                return False
    return True


def exit_method_of(cfg: CFG, handler: Handler) -> str:
    """The register with the `__exit__` that the handler starts by calling, if it is that of a `with`."""
    block, has_traceback = cfg.blocks[handler.block], False
    for _ in range(4):
        for instruction in block.instructions:
            match instruction.operands:
                case (Immediate(function), _, Immediate("__traceback__")) if function is getattr:
                    has_traceback = True
                case (str(method), _, _, _) if has_traceback:
                    return method
                case (Immediate(function), _) if function is type or function is protocol.push_exception:
                    pass
                case _ if instruction.opcode != "move":
                    return ""
        if not isinstance(block.terminator, Goto):
            break
        block = cfg.blocks[block.terminator.block]
    return ""
