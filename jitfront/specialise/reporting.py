"""Puts what does not compile at the user's own line, and in terms of the call that is written there."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.errors import CompileError
from jitfront.frontend import protocol
from jitfront.ir.graph import Location
from jitfront.specialise.context import Context
from jitfront.specialise.naming import is_named, title
from jitfront.specialise.packages import package_of
from jitfront.specialise.values import Abstract, Const
from jitfront.user_code import is_ours

_ABOUT_SURROUNDINGS = (Reason.IN_CALLBACK, Reason.UNDER_HANDLER)  # so their cause is not inside the call


def name_call(why: Diagnostic, operands: Sequence[Abstract]) -> Diagnostic:
    """Name the user's call in a reason that may come from deep in the library. The innermost such call counts."""
    if why.call:
        return why
    function = operands[1] if operands[0] == Const(protocol.call_unpacked) else operands[0]
    call = title(function)
    is_said = "{call}" in why.reason.message or call in why.fields
    if is_named(function) and not is_said and why.reason not in _ABOUT_SURROUNDINGS:
        why = Reason.INSIDE(why, call)
    return why._replace(call=call)


def user_location(ctx: Context) -> Location | None:
    """The innermost line that is not ours. None in a wrapper that Python has called, whose caller is on the stack."""
    return next((at.location for at in ctx.user_positions() if not is_ours(at.location.file)), None)


def locate(ctx: Context, why: Diagnostic) -> tuple[Diagnostic, list[Location]]:
    """The reason, and the user's lines that led to it, innermost first. Lines in other packages are left out."""
    places = [at.location for at in ctx.user_positions()]
    places = [place for place in places if not is_ours(place.file)] or places
    own = (None, package_of(places[-1].file))
    theirs = list(itertools.takewhile(lambda place: package_of(place.file) not in own, places))
    if theirs:
        return Reason.PACKAGE_CODE(package_of(theirs[-1].file)), places[len(theirs) :]
    return why, places


def compile_error(ctx: Context, why: Diagnostic, places: Sequence[Location]) -> CompileError:
    """For code that may not fall back."""
    frame = Reason.STANDALONE if ctx.policy.standalone else Reason.FULLGRAPH
    return CompileError(frame(why), *places[0], places[1:])
