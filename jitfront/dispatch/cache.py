"""The cache of a definition's variants: it finds or compiles one for a call that the native entry has missed."""

from __future__ import annotations

import collections
import copy
import importlib
import os
import traceback
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, cast

from jitfront import switches
from jitfront.codegen import startup
from jitfront.codegen.entry import Variants
from jitfront.codegen.interruptions import LOCK, compilation, load_late, may_compile, reraise_from_handler
from jitfront.codegen.system import support
from jitfront.diagnostics.reasons import Reason
from jitfront.dispatch import ephemerons, tiering, unavailable
from jitfront.dispatch.adapters import ADAPTERS
from jitfront.dispatch.config import logger
from jitfront.dispatch.definition import Definition, Settings
from jitfront.dispatch.tiering import ExitCounts, Family, Feedback, InPython, Tier, Types, are_related, types_of
from jitfront.errors import CompileError, SignatureError
from jitfront.ir.outcome import OTHER_FILTERS, PLAIN, UNUSUAL, Miss
from jitfront.ir.types import array_type

if TYPE_CHECKING:
    from jitfront.codegen.executable import Executable
    from jitfront.dispatch.recompiling import Log
    from jitfront.dispatch.variant import Compilation, Variant
    from jitfront.specialise.policy import History

_MOST_OBSERVED = 8  # families. A class that is made anew for each call would start a family each time
_MOST_EXPLAINABLE = 16
_explainable: collections.deque[weakref.ref[Variant]] = collections.deque()


class Cache:
    """The variants of a definition for one value of `hash_args`, newest first."""

    watcher: ClassVar[Callable[[Cache, tuple[Any, ...]], Compilation] | None] = None
    """While a report is being made, this is called in place of `compile`, so that it sees each result."""
    on_install: ClassVar[Callable[[Cache, list[Variant]], None] | None] = None
    """While a profile is taken, this sees the variants before they go into the native table."""
    every: ClassVar[weakref.WeakValueDictionary[int, Cache]] = weakref.WeakValueDictionary()

    def __init__(self, definition: Definition) -> None:
        self.definition, self.settings = definition, definition.settings
        self.new_family: Callable[[], Family] = partial(_new_family, self.settings)
        self.table = Variants()
        self.has_copies = False  # whether unpickled functions share it, which the user did not create again
        self.clear()
        Cache.every[id(self)] = self

    def clear(self) -> None:
        self.token = os.urandom(16)  # by which other processes know it
        self.families: dict[Types, Family] = {}  # related types share one
        # Variants that are kept out of the native table, so that their calls miss and reach the Python tier.
        self._withheld: weakref.WeakKeyDictionary[Variant, Family] = weakref.WeakKeyDictionary()
        self.log: Log | None = None
        self.frozen: dict[Hashable, Any] | None = {} if self.settings.compile_once else None  # what it has captured
        self._feedback: Feedback | None = None  # that has retired a variant since the last compilation
        self._faulty = False  # whether the compiler has failed, so that all calls run in Python
        self._last_resort: list[Executable] = []  # for the calls past the limit
        self.install([])
        self.table.hits = 0

    def run_new(self, bound: tuple[Any, ...]) -> Any:
        """The result of a call that no variant in the table took, or `InPython`."""
        tried: list[Variant] = []
        is_repeat = False
        most = len(self.variants) + 2  # a new one can miss too, if another thread changes what its guards read
        while len(tried) < most:
            try:
                variant = self._next_variant(bound, tried, is_repeat)
            except (CompileError, SignatureError) as error:
                raise error.with_traceback(None) from error.__cause__  # our frames would tell the user nothing
            if variant is None or variant.assessment.runs == "observed":
                return InPython(variant)
            if (outcome := self._run(variant, bound)) is PLAIN:
                return InPython(variant)
            if not isinstance(outcome, Miss):
                return outcome
            tried.append(variant)
            is_repeat |= outcome == OTHER_FILTERS
        return InPython()

    def in_python(self, bound: tuple[Any, ...], variant: Variant | None) -> Callable[..., Any]:
        """What to call where `run_new` has given `InPython`."""
        function: FunctionType = bound[0]
        if variant is None or (family := self._withheld.get(variant)) is None or not (family.tier or may_compile()):
            return function
        tier, is_observed = family.tier_for(function), variant.assessment.runs == "observed"
        instead: Callable[..., Any] = tier.observed(function) if is_observed else tier.refused(function)
        if family.saves_up(variant.assessment):
            if family.has_saved_enough():
                self._retire(variant, family.history, Feedback.LONG_RUN)
        elif instead is function and not is_observed:
            with LOCK:
                self._withheld.pop(variant, None)
                self.install(self.variants)
        return instead

    def _run(self, variant: Variant, bound: tuple[Any, ...]) -> Any:
        outcome = variant.executable.run(bound)
        if not (isinstance(outcome, Miss) and outcome == UNUSUAL):
            return outcome
        with LOCK:
            if variant.general is None:
                assert variant.compile_again is not None
                if not may_compile():
                    return PLAIN
                try:
                    general = compilation(variant.compile_again)(bound, reuse=True, speculates=False)
                except support.NoNativeCode as obstacle:
                    unavailable.report(bound[0], str(obstacle), self.settings.config)
                    return PLAIN
                variant.general = general.variant.executable
                self.install(self.variants)
        return variant.general.run(bound)

    def _next_variant(self, bound: tuple[Any, ...], tried: Sequence[Variant], is_repeat: bool) -> Variant | None:
        definition, config = self.definition, self.settings.config
        with LOCK:
            ephemerons.take_back()
            if "limit" not in definition.warned:
                for variant in self.variants:
                    if variant not in tried:
                        return variant
            self.check_signature(bound)
            if self._faulty or not (config.fullgraph or self._guards_can_check(bound)):
                return None
            if definition.may_compile_more or is_repeat:
                return self._compile_or_give_up(bound, is_repeat) if may_compile() else None
        if config.fullgraph:
            code = definition.code
            why = Reason.RECOMPILE_LIMIT(code.co_qualname, config.recompile_limit)
            raise CompileError(why, code.co_filename, code.co_firstlineno)
        limit = f"has reached its recompile_limit of {config.recompile_limit} compilations"
        definition.warn_once("limit", f"{limit}, so new variants run in Python")
        needs_misses = self.settings.signature or ADAPTERS or definition.is_part  # those do their work in `on_miss`
        if not needs_misses and may_compile():
            self._stop_missing(len(bound))
        return None

    @compilation
    def _stop_missing(self, parameters: int) -> None:
        """Let the native entry call the plain function itself."""
        from jitfront.dispatch import compiler

        with suppress(support.NoNativeCode):
            self._last_resort = [compiler.always_plain(parameters, self.settings.config)]
            self.install(self.variants)

    def check_signature(self, bound: tuple[Any, ...]) -> None:
        if signature := self.settings.signature:
            signature.check(dict(zip(bound[0].__code__.co_varnames, bound[1:])))

    def _guards_can_check(self, bound: tuple[Any, ...]) -> bool:
        """No guard looks at the sizes of an array that only Python can take, so each such call is checked here."""
        signature, arguments = self.settings.signature, dict(zip(bound[0].__code__.co_varnames, bound[1:]))
        return not signature or all(array_type(array, unaligned=True) for *_, array in signature.arrays_in(arguments))

    def _compile_or_give_up(self, bound: tuple[Any, ...], is_repeat: bool) -> Variant | None:
        try:
            if Cache.watcher and not (is_repeat or self.definition.is_part):
                return Cache.watcher(self, bound).variant
            return self.compile(bound, is_repeat, reuse=True).variant
        except (CompileError, SignatureError, Warning, MemoryError) as error:
            if not self.definition.is_part:
                raise
            reraise_from_handler(error)
            # The user did not ask for a part to be compiled, so it stays in Python without a word.
            self.family_of(bound).give_up(Reason.CONSTRUCT(f"refused with a {type(error).__name__}"))
            return None
        except support.NoNativeCode as obstacle:
            unavailable.report(bound[0], str(obstacle), self.settings.config)
            self._faulty = True
            return None
        except Exception as error:
            reraise_from_handler(error)
            if switches.checking or self.settings.config.fullgraph:
                error.add_note("This is a fault in jitfront. Please report it, with the output of `jitfront info`")
                raise
            logger.debug("the compiler failed", exc_info=True)
            self._faulty = True
            self.definition.warn_once("fault", _fault_message(error), RuntimeWarning)
            return None

    def compilation_for(self, bound: tuple[Any, ...]) -> Compilation | None:
        """The compilation of the variant that would take the call, if it has been kept for reports."""
        takers = (x for x in self.variants if x.accepts(bound))
        return next((variant.compilation for variant in takers), None)

    def scratch_copy(self, bound: tuple[Any, ...]) -> Cache:
        """An empty cache, of another definition, that knows what this one did when it last compiled such a call."""
        other, key = cache_for(Definition(bound[0], self.settings), None), types_of(bound)
        with LOCK:
            other.frozen = copy.copy(self.frozen)
            family = other.families[key] = (self._related_family(key) or self.new_family()).scratch_copy()
            family.history.compilations = max(family.history.compilations - bool(self.variants), 0)
        return other

    @compilation
    def compile(self, bound: tuple[Any, ...], is_repeat: bool = False, reuse: bool = False) -> Compilation:
        """A repeat of a variant, for other warning filters, is not counted. With `reuse` it may come from disk."""
        startup.require_native_code()
        from jitfront.dispatch.warm_start import memo
        from jitfront.specialise.policy import ExitHook, Policy

        self.check_signature(bound)
        settings, family = self.settings, self.family_of(bound)
        if len(set(self.families.values())) > _MOST_OBSERVED:
            family.skip_observing()
        history, dynamic, exits = family.history, settings.config.dynamic, ExitCounts(self.table.hits)

        def learn(why: Feedback) -> None:
            if why is Feedback.EXITS or family.can_replace(variant.assessment):
                self._retire(variant, history, why)
            else:  # code that sometimes exits is better than none
                exits.postponed = why

        def on_exit(reason: str, frames: list[Any]) -> None:
            if reason != Reason.DEEP_RECURSION.code and (family.tier or may_compile()):
                if why := family.after_exit(variant.assessment, exits, self.table.hits, reason, frames):
                    learn(why)

        policy = Policy(
            fullgraph=settings.config.fullgraph,
            mode=settings.mode,
            generalise=dynamic is not False,
            generalise_all=bool(dynamic) or (dynamic is None and history.compilations >= 2),
            on_learning=lambda: learn(Feedback.TYPES),
            config=settings.config,
            specs=settings.signature.specs if settings.signature else {},
            frozen=self.frozen,
            on_exit=ExitHook(on_exit) if family.has_budget else None,
        )
        compiled = memo.compile_variant(bound, settings.config, family.adjust(policy), history, reuse)
        variant = compiled.variant
        variant.is_repeat = is_repeat
        family.note_compilation(variant.assessment)
        if variant.assessment.runs != "native" and family.has_budget and not variant.assessment.needs_identity:
            self._withheld[variant] = family
        if variant.assessment.runs == "observed":
            return compiled
        if compiled.found:
            _keep_for_reports(compiled)
        self._add(variant, history)
        if not is_repeat:
            self._report(bound, compiled)
        return compiled

    def family_of(self, bound: tuple[Any, ...]) -> Family:
        if (types := types_of(bound)) not in self.families:
            self.families.setdefault(types, self._related_family(types) or self.new_family())
        return self.families[types]

    def _related_family(self, types: Types) -> Family | None:
        """The first family whose calls all have types related to these."""
        known = list(self.families.items())
        unrelated = {family for others, family in known if not are_related(types, others)}
        return self.families.get(types) or next((family for _, family in known if family not in unrelated), None)

    def _add(self, variant: Variant, history: History) -> None:
        if variant.classes and not self.has_copies:  # the next copy to be unpickled finds its class again
            ephemerons.watch(self)
        self.install([variant, *self.variants])
        if not variant.is_repeat:
            history.compilations += 1
            self.definition.compiles += 1

    def _report(self, bound: tuple[Any, ...], compiled: Compilation) -> None:
        from jitfront.dispatch.recompiling import Log

        self.log = self.log or Log(self.settings.config)
        feedback, self._feedback = self._feedback, None
        again = self.log.note(bound, compiled.variant.guards, feedback, self.has_copies)
        milliseconds = 1e3 * sum(compiled.seconds.values())
        because = f", because {again.cause}" if again else ""
        logger.info("compiled %s in %.0f ms%s", bound[0].__qualname__, milliseconds, because)
        if again:
            self.definition.causes.append(again.cause)
        if again and again.warning:
            self.definition.warn_once("recompiling", again.warning)

    def install(self, variants: list[Variant]) -> None:
        if Cache.on_install:
            Cache.on_install(self, variants)
        codes = [code for variant in variants if variant not in self._withheld for code in variant.executables]
        self.table.replace([*codes, *self._last_resort])
        self.variants = variants  # last, so that Ctrl-C cannot leave a variant that only a miss would find

    def note_freed(self, count: int) -> None:
        self.definition.freed += count
        if count:
            self._last_resort = []

    def _retire(self, outdated: Variant, history: History, feedback: Feedback) -> None:
        """Drop a variant whose run has given feedback, so that the next call compiles a better one."""
        with LOCK:
            if outdated in self.variants and self.definition.may_compile_more:
                if not outdated.is_repeat:
                    self._feedback = feedback
                    history.compilations -= 1
                self.install([variant for variant in self.variants if variant is not outdated])


def cache_for(definition: Definition, key: Hashable) -> Cache:
    """`key` stands for the value of `hash_args`."""
    return cast(Cache, definition.caches.get(key) or definition.caches.setdefault(key, Cache(definition)))


def _keep_for_reports(compiled: Compilation) -> None:
    """A graph takes much more memory than its machine code, so only the latest are kept."""
    compiled.variant.compilation = compiled
    _explainable.append(weakref.ref(compiled.variant))
    if len(_explainable) > _MOST_EXPLAINABLE and (oldest := _explainable.popleft()()):
        oldest.compilation = None


def _new_family(settings: Settings) -> Family:
    """`compile_once` has no Python tier, which would read the current values and not the frozen ones."""
    if settings.config.fullgraph or settings.compile_once:
        return Family(None)
    return Family(tiering.CompileBudget(tiering.BUDGET), partial(_new_tier, settings))


def _new_tier(settings: Settings, family: Family, function: FunctionType) -> Tier:
    load_late(partial(importlib.import_module, "jitfront.dispatch.python_tier.tier"))
    from jitfront.dispatch.python_tier.tier import PythonTier

    new_cache = partial(_cache_of_part, replace(settings, signature=None))
    return PythonTier(function, settings.mode, family.history.profile, family.budget, new_cache)


def _cache_of_part(settings: Settings, function: FunctionType, new_family: Callable[[], Family]) -> Cache:
    cache = cache_for(Definition(function, settings), None)
    cache.new_family = new_family
    cache.definition.is_part = True
    return cache


def _fault_message(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"runs in Python, since the compiler failed with {error!r:.200} at {os.path.basename(place.filename)}:"
        f"{place.lineno}. This is a fault in jitfront. Please report it with the function, the output of"
        " `jitfront info`, and the traceback that JITFRONT_LOG=DEBUG shows"
    )
