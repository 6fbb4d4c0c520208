"""A gradient cannot go on in Python, so once Python has shown a result of a new type, its call starts again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from jitfront.autograd.errors import GradientError
from jitfront.autograd.journal import Journal, Site
from jitfront.codegen import samplers
from jitfront.frontend.resume import caller_at
from jitfront.ir.builder import FALSE, known, reference
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.structure import body, statements
from jitfront.ir.types import OBJECT
from jitfront.specialise.handlers import copied_error
from jitfront.specialise.type_feedback import TypeFeedback


def learners_of(op: Op) -> list[TypeFeedback]:
    return [learner for x in op.operands if isinstance(learner := known(x), TypeFeedback)]


def keep_journal(region: Region) -> Value:
    """Have each call to Python go through a new `Journal`."""
    journal = Op("pycall", [reference(Journal)], [OBJECT], {"materialisation": ("call", ("value", 0))})
    for op in statements(region):
        if op.name == "gufunc" and op.attributes["name"].startswith(f"{samplers.__name__}:"):
            op.become(Op("invert", [FALSE]))  # it declines, which leaves the draw to Python
        elif op.name == "pycall" and op.attributes["materialisation"][0] == "call":
            site = Site(*(op.location or ("?", 0)), any(_is_caller(known(x)) for x in op.operands))
            added = [journal.result, *map(reference, (site, Journal.prepare, Journal.keep))]
            own, where, prepare, keep = (("value", len(op.operands) + k) for k in range(len(added)))
            call = (
                "call",
                prepare,
                own,
                where,
                *_with_fields_moved(op.attributes["materialisation"], op, len(added))[1:],
            )
            op.operands, op.attributes = (
                [*op.operands, *added],
                {"materialisation": ("call", keep, own, ("call", call))},
            )
    region.ops.insert(0, journal)
    return journal.result


def _is_caller(function: object) -> bool:
    """Whether it stands in for the user's frame."""
    parameters = caller_at(_is_caller.__code__, 1, {}, ()).__code__.co_varnames
    return isinstance(function, FunctionType) and function.__code__.co_varnames == parameters


def _with_fields_moved(materialisation: Any, op: Op, by: int) -> Any:
    """The fields of a list's rows are numbered on from the last operand."""
    if isinstance(materialisation, tuple):
        return tuple(_with_fields_moved(part, op, by) for part in materialisation)
    return (
        materialisation + by
        if isinstance(materialisation, int) and materialisation >= len(op.operands)
        else materialisation
    )


def start_again(region: Region, op: Op, journal: Value, parameters: Sequence[Value], error: GradientError) -> None:
    """The exit still shows the type of what came from Python, and then the call is made anew."""
    holder = next(x for x in (region, *(body(x) for x in statements(region) if x.region)) if x.ops and x.ops[-1] is op)
    again = _Again(learners := learners_of(op), sum(len(x.seen) for x in learners), error)
    materialisation = ("tuple", *op.attributes["materialisation"][2:])
    shown = Op("box", op.operands, [OBJECT], {"materialisation": materialisation}, location=op.location)
    op.operands = [reference(again), shown.result, journal, *parameters]
    op.attributes = {"materialisation": ("call", *(("value", k) for k in range(len(op.operands))))}
    holder.ops.insert(-1, shown)


@dataclass(frozen=True, eq=False)
class _Again:
    learners: Sequence[TypeFeedback]
    forms: int  # how many they had seen when this code was compiled
    error: GradientError

    def __call__(
        self, _shown: object, journal: Journal, wrapper: Any, args: tuple[Any, ...], kwargs: Any = None
    ) -> Any:
        if sum(len(x.seen) for x in self.learners) == self.forms:
            raise copied_error(self.error)
        self.learners[0].on_learning()
        return journal.start_again(lambda: wrapper.compiled(*args, **kwargs or {}))
