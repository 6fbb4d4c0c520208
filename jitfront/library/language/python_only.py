"""Syntax and builtins that are always fallbacks. Their rules only give the reason."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any, NoReturn

from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.frontend import protocol
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.registry import rule
from jitfront.specialise.values import Abstract, Const


def _refuse(why: Diagnostic, *functions: Callable[..., Any]) -> None:
    @rule(*functions, splits=False)
    def refusal(ctx: Context, /, *arguments: Abstract, **keywords: Abstract) -> NoReturn:
        raise Unsupported(why)


_refuse(Reason.CLASS_DEFINITION(call="class"), builtins.__build_class__)
_refuse(Reason.CONSTRUCT("`except*`"), protocol.split_group, protocol.merge_groups)
_refuse(Reason.CONSTRUCT("a `type` statement"), protocol.make_type_alias)
_refuse(Reason.TEXT("a template string"), protocol.build_interpolation, protocol.build_template)
for _function in (eval, exec, breakpoint):
    _refuse(Reason.FRAME(_function.__name__, call=_function.__name__), _function)


@rule(protocol.frame_locals, splits=False)
def frame_locals(ctx: Context, asker: Const, *rest: Abstract) -> NoReturn:
    raise Unsupported(Reason.FRAME(asker.value))
