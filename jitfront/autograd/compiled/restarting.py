"""A gradient cannot go on in Python, so once Python has shown a result of a new type, its call starts again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from jitfront.autograd.journal import CallSite, Journal
from jitfront.codegen import samplers
from jitfront.errors import GradientError
from jitfront.frontend.resume import caller_at
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, known, reference
from jitfront.ir.graph import Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import OBJECT
from jitfront.specialise.handlers import copied_error
from jitfront.specialise.type_feedback import TypeFeedback


def feedback_of(op: ops.Exit) -> list[TypeFeedback]:
    return [feedback for x in op.values if isinstance(feedback := known(x), TypeFeedback)]


def keep_journal(region: Region) -> Value:
    """Have each call to Python go through a new `Journal`."""
    journal = ops.Pycall.of_call(reference(Journal)).giving(OBJECT)
    for op in statements(region):
        if isinstance(op, ops.Gufunc) and op.ufunc.startswith(f"{samplers.__name__}:"):
            op.become(ops.Elementwise("invert", [FALSE]))  # True says that it declined, so Python makes the draw
        elif isinstance(op, ops.Pycall) and op.materialisation[0] == "call":
            site = CallSite(*(op.location or ("?", 0)), any(_is_caller(known(x)) for x in op.values))
            added = [journal.result, *map(reference, (site, Journal.prepare, Journal.keep))]
            own, where, prepare, keep = (("value", len(op.values) + k) for k in range(len(added)))
            _, *call = _with_fields_moved(op.materialisation, len(op.values), len(added))
            op.materialisation = "call", keep, own, ("call", ("call", prepare, own, where, *call))
            op.values = [*op.values, *added]
    region.ops.insert(0, journal)
    return journal.result


def _is_caller(function: object) -> bool:
    """Whether `caller_at` made it, to stand in for the user's frame. All that it makes have the same parameters."""
    parameters = caller_at(_is_caller.__code__, 1, {}, ()).__code__.co_varnames
    return isinstance(function, FunctionType) and function.__code__.co_varnames == parameters


def _with_fields_moved(part: Any, operands: int, added: int) -> Any:
    """In a materialisation the fields of a list's rows are numbered after the operands, so new operands move them."""
    if isinstance(part, tuple):
        return tuple(_with_fields_moved(item, operands, added) for item in part)
    return part + added if isinstance(part, int) and part >= operands else part


def start_again(region: Region, op: ops.Exit, journal: Value, inputs: Sequence[Value], error: GradientError) -> None:
    """Have the side exit record its type feedback, and then call the function anew on its `inputs`."""
    holder = next(x for x in (region, *(x.region for x in statements(region))) if x and x.ops[-1:] == [op])
    again = _Again(feedback := feedback_of(op), sum(len(x.seen) for x in feedback), error)
    _, _resume, *arguments = op.materialisation  # building the arguments is what records the feedback
    recorded = ops.Box(op.values, ("tuple", *arguments)).giving(OBJECT)
    recorded.location = op.location
    op.become(ops.Exit.of_call(reference(again), recorded.result, journal, *inputs))
    holder.ops.insert(-1, recorded)


@dataclass(frozen=True, eq=False)
class _Again:
    feedback: Sequence[TypeFeedback]
    types_seen: int  # when this code was compiled
    error: GradientError

    def __call__(self, _recorded: object, journal: Journal, wrapper: Any, args: Any, kwargs: Any = None) -> Any:
        if sum(len(x.seen) for x in self.feedback) == self.types_seen:
            raise copied_error(self.error)  # another compilation would exit here too
        self.feedback[0].on_learning()
        return journal.start_again(lambda: wrapper.compiled(*args, **(kwargs or {})))
