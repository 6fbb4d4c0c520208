"""Routes the calls and side exits of one jitted function through its parts."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from jitfront.codegen.interruptions import LOCK, may_compile
from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.dispatch.config import Mode
from jitfront.dispatch.python_tier.functions import FunctionPart, LoopPart
from jitfront.dispatch.python_tier.parts import CallSite, NewCache, Part, Shared, Stage
from jitfront.dispatch.python_tier.rewriting import LoopUse, Rewritten
from jitfront.dispatch.tiering import NS_PER_STEP, CompileBudget
from jitfront.frontend.cfg import Unreadable
from jitfront.frontend.protocol import HEAP_TYPE_FLAG, initialised
from jitfront.frontend.read import read_cfg
from jitfront.frontend.resume import Frame
from jitfront.frontend.syntax import placed_at
from jitfront.helpers import WRAPPERS
from jitfront.ir.fold import peek
from jitfront.specialise.packages import can_tell_callers, is_standard, package_of, reached_from
from jitfront.specialise.profile import Profile

MAX_OBSERVED_CODE = 20_000
"""Instructions that get probes. Functions that are first called after so many run as they are."""

_OBSERVED_EXITS = 8  # of one variant; later ones resume without probes. After half of these its parts are tried.
_ROOT_OVERHEAD = 1000  # heat, for a call that reaches the tier by way of a miss
_COSTLY_PARTS = 28_000  # work. Below that the whole is worth its wait, since it can keep its containers native
_SMALL_REST = 1 / 16  # of the heat of the native parts


class PythonTier:
    def __init__(
        self, root: FunctionType, mode: Mode, profile: Profile, budget: CompileBudget, new_cache: NewCache
    ) -> None:
        self._root, self._mode = root.__code__, mode
        self._shared = Shared(profile, budget, new_cache, self.resume)
        self._parts: dict[tuple[int, int], tuple[FunctionPart | None, tuple[object, object]]] = {}
        self._observed_code = 0
        self._is_done = False  # whether no more parts are worth compiling

    def parts(self) -> Iterator[Part]:
        for function, _ in list(self._parts.values()):
            if function:
                yield from (function, *function.all_loops.values())

    def _part_for(self, function: FunctionType) -> FunctionPart | None:
        key = id(function.__code__), id(function.__globals__)
        if key not in self._parts:
            if self._observed_code > MAX_OBSERVED_CODE or not may_compile():
                return None
            with LOCK:  # reading may import a front end
                self._parts.setdefault(key, (self._new_part(function), (function.__code__, function.__globals__)))
        return self._parts[key][0]

    def _new_part(self, function: FunctionType) -> FunctionPart | None:
        code = function.__code__
        self._observed_code += 1
        is_foreign = package_of(code.co_filename) not in (None, package_of(self._root.co_filename))
        if is_foreign or is_standard(function.__module__) or code.co_flags & inspect.CO_GENERATOR:
            return None
        if any(map(can_tell_callers, reached_from([function]))):
            return None
        try:
            cfg = read_cfg(code, self._mode, function.__globals__)
        except Unreadable:
            return None
        self._observed_code += sum(len(block.instructions) for block in cfg.blocks)
        return FunctionPart(self._shared, cfg, function.__globals__, self._redirect)

    # Calls of the jitted function

    def observed(self, function: FunctionType) -> FunctionType:
        part = self._part_for(function)
        return part.in_python(function) if part else function

    def refused(self, function: FunctionType) -> Any:
        """What to call for a function that is not compiled whole. Once this gives `function`, it always would.

        One call is observed, in the next its parts are tried, and from then on it is settled.
        """
        if (part := self._part_for(function)) is None:
            return function
        if part.stage is Stage.REFUSED or (part.stage is Stage.OBSERVED and self._is_done):
            part.settle()
        elif part.stage is Stage.OBSERVED and part.entries:
            part.refuse(None)
        is_plain = part.stage is Stage.SETTLED and part.saving_in(None) < _ROOT_OVERHEAD
        return function if is_plain else part.to_call(function)

    def why_not_whole(self) -> Diagnostic | None:
        """After an observed call. Compiling the whole function would compile its native parts a second time."""
        native = [part for part in self.parts() if part.stage is Stage.NATIVE]
        work = sum(part.work for part in native)
        is_hopeless = work > max(self._shared.budget.left, 0) or any(x.is_too_large() for x in self._roots())
        if (is_hopeless or work > _COSTLY_PARTS) and self._is_rest_small(native):
            self._is_done = True
            return Reason.PARTS_SUFFICE()
        return Reason.OVER_BUDGET() if is_hopeless else None

    def _roots(self) -> list[FunctionPart]:
        return [part for part, (code, _) in list(self._parts.values()) if part and code is self._root]

    def _is_rest_small(self, native: list[Part]) -> bool:
        """Code on arrays gains from the sizes that only the whole function knows."""
        clock = self._shared.clock
        is_small = clock.steps + clock.bulk < _SMALL_REST * sum(part.heat for part in native)
        return is_small and not any(part.arrays_seen() for part in native)

    def python_ns(self) -> float:
        """What a call still spends in the interpreter, as far as it was observed."""
        return NS_PER_STEP * max((part.heat / max(part.entries, 1) for part in self._roots()), default=0)

    # Calls in the tier

    def _redirect(self, caller: FunctionPart, line: int, site: CallSite | None, callee: Any) -> Any:
        if site:
            site.calls += 1
        cls = type(callee)
        if cls is MethodType:
            function = self._in_place_of(site, callee.__func__)
            return callee if function is callee.__func__ else MethodType(function, callee.__self__)
        if cls is FunctionType or _is_wrapper(cls):
            return self._in_place_of(site, callee)
        if cls is partial:
            function = self._in_place_of(site, callee.func)
            return callee if function is callee.func else partial(function, *callee.args, **callee.keywords)
        if not cls.__flags__ & HEAP_TYPE_FLAG and cls is not type:
            return callee
        if type(method := peek("class", cls, "__call__", None)) is FunctionType:
            return MethodType(self._in_place_of(site, method), callee)
        if method is _TYPE_CALL and peek("class", callee, "__new__", None) is _OBJECT_NEW:
            own = peek("class", callee, "__init__", None)
            if (init := self._in_place_of(site, own)) is not own:
                stand_in = FunctionType(placed_at(_CONSTRUCT.__code__, caller.cfg.code, line), caller.namespace)
                return partial(stand_in, initialised, _OBJECT_NEW, callee, init)
        return callee

    def _in_place_of(self, site: CallSite | None, callee: Any) -> Any:
        function = getattr(callee, WRAPPERS[type(callee)]) if _is_wrapper(type(callee)) else callee
        # Another jitted function has a tier of its own.
        if type(function) is not FunctionType or (function is not callee and function.__code__ is not self._root):
            return callee
        try:
            if site is None:
                part, _ = self._parts.get((id(function.__code__), id(function.__globals__)), (None, None))
                return part.to_call_unobserved(function) if part else callee
            if (part := self._part_for(function)) is None:
                return callee
            site.callees[part] += 1
            return part.to_call(function)
        except RecursionError:  # the call itself may need less of the stack than we do
            return callee

    # Side exits

    def resume(self, frames: list[Frame], exits: int) -> None:
        """Move the frames of a variant's side exit into this tier. `exits` counts those that taught it nothing."""
        observed = exits <= _OBSERVED_EXITS
        for frame in frames:
            if origin := self._shared.origins.get(frame.cfg.blocks[frame.block]):
                _resume_loop(*origin, frame, observed)
            elif frame.cfg.code is frame.function.__code__ and (part := self._part_for(frame.function)):
                if observed:
                    _start_observing(part, frame.block, is_due=exits == _OBSERVED_EXITS // 2)
                _move(frame, frame.block, part.form(part, observed))


def _resume_loop(loop: LoopPart, number: int | None, frame: Frame, observed: bool) -> None:
    loop.note_exit(frame)
    if number is not None:
        loop.owner.probes.blocks[number].count += observed
        _move(frame, number, loop.owner.form(loop, observed, LoopUse.TO_THE_HEAD))


def _is_wrapper(cls: type) -> bool:
    return type(cls) is type and cls in WRAPPERS  # another metaclass may not let it be hashed


def _start_observing(part: FunctionPart, block: int, is_due: bool) -> None:
    """As if the probes on the way to the block had run."""
    part.probes.blocks[block].count += 1
    around = (loop for loop in part.all_loops.values() if block in loop.region.members)
    for each in (part, *around):
        if each.stage is not Stage.NATIVE:
            each.enter()
            if is_due:
                each.mark_due()


def _move(frame: Frame, number: int, form: Rewritten) -> None:
    frame.block, steps = form.places[number]
    frame.cfg, frame.index = form.cfg, steps[frame.index]


_TYPE_CALL, _OBJECT_NEW = vars(type)["__call__"], vars(object)["__new__"]
# It has one line and needs no globals, so that its frame can stand for the line of the user's call.
_CONSTRUCT: Callable[..., Any] = lambda done, new, cls, init, /, *a, **k: done(x := new(cls), init(x, *a, **k))  # noqa: E731
