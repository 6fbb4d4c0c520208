"""A gradient cannot go on in Python, so when Python gives a result of a new type, its call starts again.

Nothing is done twice. The second run gets the recorded results of the user's calls to Python and of random draws.
Writes to objects and arrays are taken back, so that it reads what the first did.
"""

from __future__ import annotations

import collections
import functools
import operator
import random
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from jitfront.codegen import samplers
from jitfront.diagnostics.reasons import Reason
from jitfront.errors import GradientError
from jitfront.frontend.callers import caller_at
from jitfront.ir import ops
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.builder import FALSE, known, reference
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import OBJECT, ArrayType
from jitfront.specialise.context import Context
from jitfront.specialise.handlers import copied_error
from jitfront.specialise.introspection import FrameWithVariables
from jitfront.specialise.type_feedback import TypeFeedback

_earlier: ContextVar[Journal | None] = ContextVar("the run that is being repeated", default=None)
_ABSENT = object()
_CONTAINERS = (list, dict, set, collections.deque)


class CallSite(NamedTuple):
    file: str
    line: int
    is_users: bool
    """Whether the call is the user's own, and not the library's."""

    def refusal(self) -> GradientError:
        return GradientError(Reason.GRADIENT_RESTART(), self.file, self.line)


class _RecordedCall:
    result: Any

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items
        self.copies = [x.copy() if type(x) in _CONTAINERS else x for x in items]
        self.changed_a_container = False

    def finish(self, result: Any) -> None:
        self.result = result
        for now, before in zip(self.items, self.copies):
            if now is not before:
                pairs = (now.values(), before.values()) if type(now) is dict else (now, before)
                self.changed_a_container |= len(now) != len(before) or any(map(operator.is_not, *pairs))


class Journal:
    """Compiled code makes each call as `keep(prepare(site, function, *arguments)())`, which adds no frame."""

    def __init__(self) -> None:
        self._calls: dict[CallSite, collections.deque[_RecordedCall]] = collections.defaultdict(collections.deque)
        self._undoings: list[Callable[[], object]] = []
        self._saved: set[int] = set()  # the arrays among those, which they keep alive
        self._irreversible: CallSite | None = None  # the first write that cannot be taken back
        self._open: _RecordedCall | None = None
        earlier = _earlier.get()
        self._replayed = {} if earlier is None else earlier._calls
        if earlier is not None:
            _earlier.set(None)

    def prepare(self, site: CallSite, *call: Any) -> Callable[[], Any]:
        generator = None if site.is_users else _generator_in(call)
        items = call[2:] if isinstance(call[0], FrameWithVariables) else call  # without the frame's variables
        self._open = _RecordedCall(items) if site.is_users or generator is not None else None
        if self._open is not None:
            self._calls[site].append(self._open)
            before = waiting.popleft() if (waiting := self._replayed.get(site)) else None
            if before and (site.is_users or _generator_in(before.items) is generator):
                if before.changed_a_container or not _are_alike(before.copies, list(items)):
                    raise site.refusal()
                return lambda: before.result
        elif undo := _undoing(*call):
            self._undoings.append(undo)
        elif len(call) > 1 and isinstance(call[1], _CONTAINERS):
            self._irreversible = self._irreversible or site
        return functools.partial(call[0], *call[1:])

    def keep(self, result: Any) -> Any:
        if self._open is not None:
            self._open.finish(result)
        return result

    def save(self, array: np.ndarray[Any, Any]) -> None:
        """It may be about to be written."""
        if id(array) not in self._saved and array.flags.writeable:
            self._saved.add(id(array))
            self._undoings.append(functools.partial(np.copyto, array, array.copy()))

    def start_again(self, call: Callable[[], Any]) -> Any:
        if self._irreversible is not None:
            raise self._irreversible.refusal()
        for undo in reversed(self._undoings):
            undo()
        token = _earlier.set(self)
        try:
            return call()
        finally:
            _earlier.reset(token)


def _generator_in(call: Sequence[Any]) -> object:
    owners = getattr(call[0], "__self__", None), *call[1:3]
    return next((x for x in owners if isinstance(x, np.random.Generator | np.random.RandomState | random.Random)), None)


def _undoing(function: Any, target: Any = None, key: Any = None, *_: Any) -> Callable[[], Any] | None:
    """How to take back a call that the library makes, if it is a write of a known kind."""
    if function is list.append:
        return functools.partial(list.pop, target)
    if function is operator.setitem:
        if isinstance(target, list) or key in target:
            return functools.partial(function, target, key, target[key])
        return functools.partial(operator.delitem, target, key)
    if function is setattr or getattr(function, "__name__", None) == "__setattr__":
        try:
            own = getattr(target, "__dict__", None)
            is_slot = own is None or hasattr(type(getattr(type(target), key, None)), "__set__")
            old = object.__getattribute__(target, key) if is_slot or own is None else own.get(key, _ABSENT)
        except (AttributeError, ValueError):  # the latter from an empty cell
            old = _ABSENT
        if old is _ABSENT:
            return functools.partial(object.__delattr__, target, key)
        return functools.partial(function, target, key, old)
    return None


def _are_alike(first: Any, second: Any) -> bool:
    """If not, the first call has changed its argument, or the program has since."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, np.ndarray | np.generic | float | complex):
        return bool(np.array_equal(first, second, equal_nan=np.asarray(first).dtype.kind in "fc"))
    if isinstance(first, dict):
        return _are_alike(list(first.items()), list(second.items()))
    if isinstance(first, tuple | list):
        return len(first) == len(second) and all(map(_are_alike, first, second))
    if isinstance(first, FunctionType):
        return bool(first.__code__ == second.__code__)
    return (first == second) is True


def feedback_of(op: ops.Exit) -> list[TypeFeedback]:
    return [feedback for x in op.values if isinstance(feedback := known(x), TypeFeedback)]


def starts_again(op: ops.Exit) -> bool:
    return isinstance(known(op.values[0]), _Again)


def allow_restarts(
    ctx: Context, region: Region, inputs: Sequence[Value], error_for: Callable[[ops.Exit], GradientError]
) -> None:
    """Have the side exits for new types start the call again."""
    exits = [op for op in statements(region) if isinstance(op, ops.Exit) and feedback_of(op)]
    if exits or any(ctx.history.results.values()):  # it may have to record, or to replay
        written = _written_before(Primal(region, inputs, ()), exits) if exits else []
        journal = _keep_journal(region)
        for array in written:
            _save(region, journal, array)
        for op in exits:
            _start_again(region, op, journal, ctx.entry.region.arguments, error_for(op))


def _written_before(primal: Primal, exits: Sequence[Op]) -> list[Value]:
    """The arrays from Python that may have been written by then."""
    early = {primal.family(x) for write, x in primal.writes if any(primal.control.may_follow(write, y) for y in exits)}
    given = (x for x in primal.variables if x in primal.outside or isinstance(x.op, ops.Unbox))
    return [x for x in given if isinstance(x.type, ArrayType) and primal.family(x) in early]


def _save(region: Region, journal: Value, array: Value) -> None:
    """Show the journal an array as soon as both exist."""
    call = ops.Pycall.of_call(reference(Journal.save), journal, array).giving(OBJECT)
    call.access = ops.READS_ONLY
    regions = (region, *(op.region for op in statements(region) if op.region))
    holder, place = next(((x, x.ops.index(array.op)) for x in regions if array.op in x.ops), (region, 0))
    holder.ops.insert(place + 1, call)


def _keep_journal(region: Region) -> Value:
    """Have each call to Python go through a new `Journal`."""
    journal = ops.Pycall.of_call(reference(Journal)).giving(OBJECT)
    journal.access = ops.JOURNAL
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
    """Whether it stands in for the user's frame. All that `caller_at` makes have the same parameters."""
    if isinstance(function, FrameWithVariables):
        return True
    parameters = caller_at(_is_caller.__code__, 1, {}, ()).__code__.co_varnames
    return isinstance(function, FunctionType) and function.__code__.co_varnames == parameters


def _with_fields_moved(part: Any, operands: int, added: int) -> Any:
    """In a materialisation the fields of a list's rows are numbered after the operands, so new operands move them."""
    if isinstance(part, tuple):
        return tuple(_with_fields_moved(item, operands, added) for item in part)
    return part + added if isinstance(part, int) and part >= operands else part


def _start_again(region: Region, op: ops.Exit, journal: Value, inputs: Sequence[Value], error: GradientError) -> None:
    """Have the side exit record its type feedback, and then call the function anew on its `inputs`."""
    holder = next(x for x in (region, *(x.region for x in statements(region))) if x and x.ops[-1:] == [op])
    again = _Again(feedback := tuple(feedback_of(op)), sum(len(x.seen) for x in feedback), error)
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
