"""Takes a profile. While it runs, each variant that is called gives way to an instrumented copy of its machine code.

Dispatch does not notice, so the calls compile, count and fail as they otherwise would.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from jitfront.codegen import interruptions
from jitfront.codegen.diversion import Diversion
from jitfront.codegen.engine import compile_graph
from jitfront.codegen.executable import Executable
from jitfront.codegen.interruptions import LOCK, compilation, may_compile
from jitfront.codegen.llvm.lower.sites import Sites
from jitfront.codegen.runtime.layout import IN_PYTHON
from jitfront.codegen.sampler import Sampler
from jitfront.diagnostics.report import parts
from jitfront.diagnostics.report.findings import Findings
from jitfront.diagnostics.report.timings import Measured, Timings, python_hotspots
from jitfront.dispatch.cache import Cache
from jitfront.dispatch.definition import Definition
from jitfront.dispatch.tiering import Tier
from jitfront.dispatch.variant import Compilation, Variant
from jitfront.ir.graph import Location
from jitfront.specialise.packages import is_standard, package_of
from jitfront.user_code import is_ours

_only_one = threading.Lock()


class _Run(NamedTuple):
    """A compilation that has taken a call."""

    cache: Cache
    compiled: Compilation
    sites: Sites


class _Stack(NamedTuple):
    """Where the user's code was, in one sample of Python."""

    code: CodeType
    line: int
    callers: frozenset[tuple[str, str]]  # the file and name of each function on the stack


class Profiler:
    def __init__(self, file: str) -> None:
        """Code from packages other than that of `file` counts as part of the line that calls it."""
        self._packages = (None, package_of(file))
        self._sampler = Sampler(self._locate)
        self._diversions: dict[Executable, Diversion] = {}
        self._runs: list[_Run] = []
        self._sites = IN_PYTHON + 1
        self._has_other_threads = False

    def run(self, call: Callable[[], Any], prepare: Callable[[], object] = lambda: None) -> Any:
        """What `prepare` has instrumented is ready when the clock starts."""
        if not _only_one.acquire(blocking=False):
            raise RuntimeError("a profile is being taken already, and a process can take only one at a time")
        with contextlib.ExitStack() as undo:
            undo.callback(_only_one.release)
            undo.callback(self._end_diversions)
            undo.enter_context(setting(Cache, watcher=self._compile, on_install=self._divert))
            undo.enter_context(setting(interruptions, around_compiling=self._sampler.paused))
            for reference in Cache.every.valuerefs():
                if (cache := reference()) and cache.variants:
                    _refill(cache)
            prepare()
            return self._sampler.run(call)

    # Instrumenting

    def _compile(self, cache: Cache, bound: tuple[Any, ...]) -> Compilation:
        """A variant that has its call observed is never installed."""
        compiled = cache.compile(bound, reuse=True)
        if compiled.variant.assessment.runs == "observed":
            self._runs.append(_Run(cache, compiled if compiled.found else _again(compiled.variant, bound), Sites(0)))
        return compiled

    def _divert(self, cache: Cache, variants: list[Variant]) -> None:
        for variant in variants:
            for code in variant.executables:
                if code not in self._diversions:
                    choose = functools.partial(self._choose, cache, variant, code is variant.executable)
                    self._diversions[code] = Diversion(code, choose, functools.partial(_refill, cache))

    def _end_diversions(self) -> None:
        with LOCK:
            while self._diversions:
                self._diversions.popitem()[1].end()

    def _choose(
        self, cache: Cache, variant: Variant, speculates: bool, own: Executable, bound: tuple[Any, ...]
    ) -> Executable | None:
        self._has_other_threads |= not self._sampler.is_owner
        return (self._instrument(cache, variant, speculates, bound) or own) if may_compile() else None

    @compilation
    def _instrument(
        self, cache: Cache, variant: Variant, speculates: bool, bound: tuple[Any, ...]
    ) -> Executable | None:
        compiled = (speculates and variant.compilation) or _again(variant, bound, speculates)
        self._runs.append(_Run(cache, compiled, sites := Sites(self._sites)))
        if {variant.assessment.runs, compiled.variant.assessment.runs} != {"native"}:
            return None
        assert compiled.remarks and compiled.remarks.graph
        config, graph = cache.settings.config, compiled.remarks.graph
        code = compile_graph(graph, parallel=config.parallel, fastmath=config.fastmath, cache=False, sites=sites)
        self._sites += len(sites)
        return code if code.check(bound) is None else None  # what has been learnt since may have changed its guards

    def _locate(self, innermost: FrameType) -> _Stack | None:
        found = []
        for frame, line in traceback.walk_stack(innermost):
            if (code := frame.f_code) is Sampler.run.__code__:
                break
            is_own = package_of(code.co_filename) in self._packages and not is_ours(code.co_filename)
            if is_own and line and not is_standard(str(frame.f_globals.get("__name__"))):
                found.append((code, line))
        return _Stack(*found[0], frozenset(_key(code) for code, _ in found)) if found else None

    # Reporting

    def has_seen(self, cache: Cache) -> bool:
        return any(run.cache.definition is cache.definition for run in self._runs)

    def findings_of_call(self, cache: Cache, compile_apart: Callable[[], Compilation]) -> Findings:
        """On the function that was called, with all else that ran."""
        runs, (seconds, stacks) = list(self._runs), self._sampler.shares(self._sites)
        if is_unused := not self.has_seen(cache):
            runs.append(_Run(cache, compile_apart(), Sites(0)))
        findings = self._findings(cache.definition, runs, seconds, stacks)
        assert findings.timings is not None
        self._complete(findings.timings)
        if is_unused:
            findings.notes.insert(0, "No variant took this call, so it ran in Python, whatever the listing says.")
        return findings

    def findings_of_script(self) -> tuple[Timings, list[Findings]]:
        """The whole, and each jitted function with its parts, hottest first."""
        (seconds, stacks), functions = self._sampler.shares(self._sites), list[Findings]()
        for definition in dict.fromkeys(x.cache.definition for x in self._runs if not x.cache.definition.is_part):
            own = [run for run in self._runs if run.cache.definition is definition]
            caches = [cache for tier in _tiers(own) for cache in parts.caches(tier)]
            inside = {x: time for x, time in stacks.items() if x and _key(definition.code) in x.callers}
            runs = own + [run for run in self._runs if run.cache in caches]
            functions.append(self._findings(definition, runs, seconds, inside))
        whole = Timings(python_hotspots(_by_line(stacks)))
        for findings in functions:
            assert findings.timings is not None
            native = (x for x in findings.timings.hotspots if x.kind != "python")
            whole.add(x._replace(text=f"{findings.name}: {x.text}") for x in native)
        self._complete(whole)
        return whole, sorted(functions, key=lambda x: -x.timings.elapsed if x.timings else 0)

    def _findings(
        self, definition: Definition, runs: list[_Run], seconds: list[float], stacks: dict[Any, float]
    ) -> Findings:
        """The definition's compilation that took most time, or else its latest, is the subject."""
        each = [{site: seconds[number] for site, number in run.sites.items()} for run in runs]
        own = [place for place, run in enumerate(runs) if run.cache.definition is definition]
        main = max(reversed(own), key=lambda place: sum(each[place].values()))
        order = [main, *(place for place, run in enumerate(runs) if run.sites and place != main)]
        codes = {Location(x.code.co_filename, x.line): x.code for x in stacks if x}
        originals = {key: code for tier in _tiers(runs) for key, code in parts.originals(tier).items()}
        compilations = [(runs[place].compiled, each[place]) for place in order]
        measured = Measured(compilations, _by_line(stacks), codes, originals)
        return Findings(definition, runs[main].compiled, next(reversed(_tiers([runs[main]])), None), measured)

    def _complete(self, timings: Timings) -> None:
        sampler = self._sampler
        timings.complete(sampler.seconds, sampler.paused_seconds, sampler.samples, sampler.longest_gap)
        if self._has_other_threads:
            timings.notes.append("Other threads called jitted functions too. Only this thread's time is shown.")


@contextlib.contextmanager
def setting(holder: object, **values: object) -> Iterator[None]:
    """Give some attributes other values for a while."""
    with contextlib.ExitStack() as undo:
        for name, value in values.items():
            undo.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, value)
        yield


def _again(variant: Variant, bound: tuple[Any, ...], speculates: bool = True) -> Compilation:
    assert variant.compile_again is not None
    return compilation(variant.compile_again)(bound, reuse=False, speculates=speculates)


def _tiers(runs: list[_Run]) -> list[Tier]:
    return [*dict.fromkeys(family.tier for run in runs for family in run.cache.families.values() if family.tier)]


def _refill(cache: Cache) -> None:
    with LOCK:
        cache.install(cache.variants)


def _key(code: CodeType) -> tuple[str, str]:
    """The forms in which the Python tier runs a function share it."""
    return code.co_filename, code.co_qualname


def _by_line(stacks: dict[Any, float]) -> dict[Location, float]:
    lines: dict[Location, float] = {}
    for stack, seconds in stacks.items():
        if stack:
            place = Location(stack.code.co_filename, stack.line)
            lines[place] = lines.get(place, 0) + seconds
    return lines
