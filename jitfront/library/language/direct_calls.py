"""Calls of CPython's own functions on text, buffers and numbers, which run none of the user's code.

Unlike a fallback, such a call has a result of a known class, and leaves the specialiser all that it knows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, Operand, as_values, reference
from jitfront.ir.graph import Value
from jitfront.ir.text_functions import BUILTINS, UPDATES
from jitfront.ir.types import I64, PYTHON_TYPES
from jitfront.library.language.objects import about_to_raise
from jitfront.specialise import containers, external_writes, stores
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import unless, when
from jitfront.specialise.makers import frozen
from jitfront.specialise.materialise import box
from jitfront.specialise.raising import fail, under_handler
from jitfront.specialise.side_exits import exit_if_possible_unless
from jitfront.specialise.templates import Phi
from jitfront.specialise.texts import text_object
from jitfront.specialise.type_feedback import expect
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Buffer,
    Choice,
    Const,
    External,
    NativeList,
    Object,
    Scalar,
    Text,
    Virtual,
    VirtualContainer,
    as_scalar,
    class_of,
    concrete,
    is_data,
    made_by,
)

_PLAIN_CLASSES = (int, bool, float, complex, type(None), str, bytes, bytearray)
_PLAIN_MAKERS = (protocol.build_tuple, protocol.build_list, frozen, slice, range)


def methods(names: str, *classes: Any) -> list[Any]:
    """The descriptors of these names, in those of the classes that have them."""
    return [vars(cls)[name] for cls in classes for name in names.split() if name in vars(cls)]


def has_objects(ctx: Context) -> bool:
    return has_python(ctx) and ctx.b.kernel is None


def is_message(ctx: Context) -> bool:
    """Whether text is only built where Python comes to need it, so that nothing in it may change before then."""
    return about_to_raise(ctx) or not has_objects(ctx)


def require_objects(ctx: Context) -> None:
    if not has_objects(ctx):
        raise Unsupported(Reason.TEXT("text or a buffer that is not known when compiling"))


def results_of(ctx: Context, kind: type[ops.TextCall], function: str, *arguments: Operand) -> list[Value]:
    """Call one of `ir/text_functions.py`."""
    require_objects(ctx)
    types = (UPDATES if kind is ops.Update else BUILTINS)[function].results
    return ctx.b.emit(kind(as_values(arguments), function), *types).results


def builtin(ctx: Context, function: str, *arguments: Operand) -> Value:
    return results_of(ctx, ops.Builtin, function, *arguments)[0]


def require_plain(ctx: Context, *values: Abstract) -> None:
    """Python can be given a copy of these, and runs none of the user's code to read them."""
    for part in ctx.reachable(values):
        if isinstance(part, NativeList):
            require_plain(ctx, ctx.decisions.list_items[part.site] or NONE)
        elif not _is_plain(part):
            raise Unsupported(Reason.OPERAND(part))


def _is_plain(part: Abstract) -> bool:
    if isinstance(part, Const) and type(part.value) is type:
        return part.value in _PLAIN_CLASSES
    if isinstance(part, VirtualContainer):
        return part.cls is list
    is_atom = class_of(part) in _PLAIN_CLASSES or as_scalar(part) is not None
    return is_atom or isinstance(part, Buffer | Choice) or made_by(part, *_PLAIN_MAKERS)


def call(ctx: Context, function: Any, /, *arguments: Abstract, **keywords: Abstract) -> Value:
    """The result of a function that changes nothing."""
    require_plain(ctx, *arguments, *keywords.values())
    return call_trusting(ctx, function, *arguments, **keywords)


def call_trusting(ctx: Context, function: Any, /, *arguments: Abstract, **keywords: Abstract) -> Value:
    """As `call`, for a function that runs no user's code whatever these arguments hold."""
    return _result(ctx, *_emit_call(ctx, ops.DirectCall, function, *arguments, **keywords))


def _emit_call(
    ctx: Context, kind: type[ops.TextCall], function: Any, /, *arguments: Abstract, **keywords: Abstract
) -> list[Value]:
    require_objects(ctx)
    objects = [reference(concrete(x)) if is_data(x) else box(ctx, x) for x in (*arguments, *keywords.values())]
    return results_of(ctx, kind, "call", reference(function), reference(tuple(keywords)), *objects)


def change(ctx: Context, function: Any, /, *arguments: Abstract) -> None:
    """Call a function that changes the first buffer among its arguments, unless it raises."""
    require_plain(ctx, *arguments)
    outcome, succeeded = _emit_call(ctx, ops.Update, function, *arguments)
    unless(ctx, succeeded, lambda: _refused(ctx, Object(outcome)))
    note_write(ctx, next(x for x in arguments if isinstance(x, Buffer)))


def _try_resizing(buffer: Any) -> None:
    buffer.append(0)
    buffer.pop()


def resize(ctx: Context, buffer: Value, length: Value) -> None:
    (succeeded,) = results_of(ctx, ops.Update, "resize", buffer, length)
    unless(ctx, succeeded, lambda: _refused(ctx, Virtual(_error_of, (Const(_try_resizing), Object(buffer)))))


def _refused(ctx: Context, error: Abstract) -> NoReturn:
    """Python tries again if it can, as the buffer may be exported to a view that only compiled code still holds."""
    exit_if_possible_unless(ctx, FALSE, Reason.ERROR)
    fail(ctx, error)


def note_write(ctx: Context, buffer: Buffer) -> None:
    """As `Context.side_effect`. A call that gives a `bytearray` or an `array` gives a new one."""
    snapshot, is_made = ctx.state.snapshot, buffer.cls is not memoryview and buffer.value.made_by(ops.DirectCall)
    if not (snapshot and is_made and buffer.value.serial >= snapshot.serial):
        ctx.side_effect()


def _result(ctx: Context, outcome: Value, succeeded: Value) -> Value:
    def failed() -> NoReturn:
        if under_handler(ctx):  # as around `int(word)`. A compiled handler has to know the class of its error.
            with when(ctx, ctx.b.has_type(outcome, ValueError)):
                message, _ = _emit_call(ctx, ops.DirectCall, str, Object(outcome))
                fail(ctx, Virtual(ValueError, (Text(message),)))
        _fail(ctx, Object(outcome))

    unless(ctx, succeeded, failed)
    return outcome


def _fail(ctx: Context, error: Abstract) -> NoReturn:
    """For an error whose class is not known. It is rare, so even `fullgraph` lets Python run its handler."""
    if under_handler(ctx):
        exit_if_possible_unless(ctx, FALSE, Reason.ERROR)
    fail(ctx, error)


def _error_of(function: Callable[..., Any], *arguments: Any) -> Exception:
    try:
        function(*arguments)
    except Exception as error:
        return error.with_traceback(None)
    return MemoryError()  # the only failure that need not come again


def fail_as(ctx: Context, function: Any, *arguments: Abstract) -> NoReturn:
    """Raise what this call does, so that the error has CPython's own words."""
    _fail(ctx, Virtual(_error_of, (Const(function), *arguments)))


# Results


def number(ctx: Context, cls: type, found: Value) -> Scalar:
    """A `bool`, a `float`, or an `int` that is sure to fit."""
    return Scalar(ctx.b.emit(ops.Unbox(found, python=True, writeable=True), PYTHON_TYPES[cls]).result, True)


def any_int(ctx: Context, found: Value) -> Abstract:
    return expect(ctx, (ctx.site, int), found, [Scalar(Phi(I64), True)])


def like(model: Abstract, found: Value) -> Object:
    """A text or buffer of the same class and format."""
    if isinstance(model, Buffer):
        return Buffer(found, cls=model.cls, format=model.format)
    return text_object(class_of(model), found)


def list_like(ctx: Context, model: Abstract, found: Value) -> External:
    """A new list of such texts."""
    made = External(found, ctx.decisions.stand_ins.setdefault(containers.creation_site(ctx), []), None)
    external_writes.note_written(ctx, made, stores.ANY_INDEX, like(model, found))
    return made
