"""Finds the handler for an error, and keeps track of the open `except` blocks and those like `with np.errstate`.

Compiled code does not tell Python that it has entered such a block. The register that the CFG needs in order to leave
the block holds a `Virtual` of an `OpenBlock`, and Python is told only if it takes over.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitfront.frontend import protocol
from jitfront.frontend.cfg import Handler
from jitfront.frontend.except_clauses import exit_method_of
from jitfront.records import dataclass
from jitfront.specialise.context import Context
from jitfront.specialise.makers import caught_error
from jitfront.specialise.state import Heap, Position, Registers
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Choice,
    Const,
    Scalar,
    Virtual,
    VirtualContainer,
    class_of,
    concrete,
    made_by,
    parts,
)

PARKED, PARKED_NAMES = "$frame", "$names"
"""While a frame runs a generator, its registers are parked in a container. These two hold that, and their names."""


@dataclass(frozen=True, eq=False, repr=False)
class ExceptBlock:
    """An `except` clause that is running."""

    depth: int
    error: BaseException

    def enter(self) -> object:
        return protocol.push_exception(self.error)


@dataclass(frozen=True, eq=False, repr=False)
class ManagedBlock:
    """An open `with cls(**settings)`, for a class such as `np.errstate` that only sets a mode until it is left."""

    depth: int
    settings: tuple[tuple[str, str], ...]
    outer: Handler | None  # that of the code around the `with`
    cls: type

    def enter(self) -> Any:
        made = manager(self.settings, self.cls)
        made.__enter__()
        return made.__exit__


OpenBlock = ExceptBlock | ManagedBlock


def manager(settings: Any, cls: type) -> Any:
    return cls(**dict(settings))


def under_manager(settings: Any, cls: type, thunk: Callable[..., Any], *arguments: Any) -> Any:
    with manager(settings, cls):
        return thunk(*arguments)


def copied_error(error: BaseException) -> BaseException:
    """Not `copy.copy`, which follows what other packages register for pickling, and may then lose attributes."""
    reduced: Any = error.__reduce__()
    made: BaseException = reduced[0](*reduced[1])
    made.__setstate__(reduced[2] if len(reduced) > 2 else None)
    return made


def caused_by(error: BaseException | type[BaseException], cause: BaseException | None) -> BaseException:
    try:
        raise error from cause
    except BaseException as raised:
        return raised.with_traceback(None)


def open_blocks(ctx: Context, *kinds: type[OpenBlock]) -> list[Virtual]:
    """The open blocks of these kinds in all frames, outermost first."""
    frames = (position for position in ctx.position.chain() if position.activation.structure.handlers)
    held = [value for position in frames for value in position.registers.values()]
    by_depth = {concrete(part.items[0]): part for part in ctx.reachable(held) if made_by(part, *kinds)}
    return [by_depth[depth] for depth in sorted(by_depth)]


def open_block(ctx: Context, kind: type[OpenBlock], *items: Abstract) -> Virtual:
    around = open_blocks(ctx, ExceptBlock, ManagedBlock)
    return Virtual(kind, (Const(concrete(around[-1].items[0]) + 1 if around else 0), *items))


def being_handled(ctx: Context) -> Abstract:
    """The exception of the innermost `except` block, or None."""
    return blocks[-1].items[1] if (blocks := open_blocks(ctx, ExceptBlock)) else NONE


def find_handler(ctx: Context) -> tuple[Position, Handler] | None:
    """Where an error goes."""
    return next(((at, handler) for at in ctx.position.chain() if (handler := handler_in(at))), None)


def handler_in(position: Position) -> Handler | None:
    """Where an error goes in one frame. It skips the handler of a `ManagedBlock`, which only passes it on."""
    handler, live = position.basic_block.handler, position.activation.structure.live
    while handler is not None:
        block = position.registers.get(exit_method_of(position.activation.cfg, handler), NONE)
        if not made_by(block, ManagedBlock):
            break
        outer: Handler | None = concrete(block.items[2])
        if outer and not live[outer.block][0] - {outer.target} <= live[handler.block][0]:
            break
        handler = outer
    return handler


def unparked(position: Position, heap: Heap) -> Registers:
    """A frame's own registers."""
    if not isinstance(frame := position.registers.get(PARKED), VirtualContainer):
        return position.registers
    return dict(zip(concrete(position.registers[PARKED_NAMES]), heap[frame.number].items))


def as_caught(error: Abstract, places: Abstract, context: Abstract) -> Virtual | None:
    """The exception for a compiled handler, if its class is known and building it can wait until it is needed."""
    if made_by(error, caught_error):
        return error
    unchanging = all(
        isinstance(x, Const | Scalar | Virtual | Choice) or class_of(x) in (str, bytes) for x in parts(error)
    )
    if not unchanging or (cls := error_class(error)) is None:
        return None
    return Virtual(caught_error, (Const(cls), error, places, context))


def error_class(error: Abstract) -> type[BaseException] | None:
    """Its class, if that is known and making the exception has no effect that could show."""
    if made_by(error, caused_by):
        cause = error.items[1]
        valid = cause == NONE or made_by(cause, caught_error) or error_class(cause)
        return error_class(error.items[0]) if valid else None
    if made_by(error, copied_error):
        return type(concrete(error.items[0]))
    if made_by(error, protocol.unbound_error):
        return NameError if concrete(error.items[1]) else UnboundLocalError
    cls = error.maker if isinstance(error, Virtual) else error.value if isinstance(error, Const) else None
    if not isinstance(cls, type) or not issubclass(cls, BaseException):
        return None
    if issubclass(cls, OSError | UnicodeError | SyntaxError | BaseExceptionGroup):  # these look at their arguments
        return None
    # NumPy's errors only store their arguments, but the user's may run any code when they are made, tested or freed.
    users = (base for base in cls.__mro__ if base.__module__.partition(".")[0] not in ("builtins", "numpy"))
    hooks = {"__new__", "__init__", "__bool__", "__len__", "__del__"}
    return cls if all(hooks.isdisjoint(vars(base)) for base in users) else None
