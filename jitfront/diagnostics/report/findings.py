"""All that a report shows, gathered from one compilation."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from jitfront.codegen.llvm.vectorised import vectorised_loops
from jitfront.diagnostics.reasons import BY_CODE, Diagnostic, Reason
from jitfront.diagnostics.report import guards, parts
from jitfront.diagnostics.report.listing import SKIPPED, advice, identity, listings
from jitfront.diagnostics.report.steps import GraphStep, KernelSummary, Overview, numbered
from jitfront.diagnostics.report.timings import Measured, Timings, native_hotspots, python_hotspots
from jitfront.dispatch.definition import Definition
from jitfront.dispatch.tiering import Tier
from jitfront.dispatch.variant import Compilation
from jitfront.ir import ops
from jitfront.specialise.context import Fallback
from jitfront.specialise.program import Specialised


class TimedFallback(Fallback):
    seconds: float
    """The time of all fallbacks on its line, if it is the first of them."""


class Findings:
    def __init__(
        self, definition: Definition, compiled: Compilation, tier: Tier | None, measured: Measured | None = None
    ) -> None:
        """A profile also shows the other compilations that ran, such as those of hot parts."""
        found, remarks, self.executable = compiled.found, compiled.remarks, compiled.variant.executable
        assert found is not None and remarks is not None and remarks.graph is not None
        is_plain = found.assessment.runs != "native"
        self.name, self.mode, self.graph = definition.code.co_qualname, definition.settings.mode, remarks.graph
        self.compiles, self.recompilations = definition.compiles, list(definition.causes)
        self.guards, self.seconds = guards.in_words(found.guards), dict(compiled.seconds)
        self.parts = parts.summaries(tier)
        self.fallbacks: list[Fallback] = []
        self.side_exits: list[Fallback] = []
        self.kernels: list[KernelSummary] = []
        self.steps: list[GraphStep] = []
        if is_plain and not found.fallbacks and found.assessment.runs != "observed":
            code, why = definition.code, Reason.WHOLE_FUNCTION(Reason.UNPROFITABLE())
            self.fallbacks.append(Fallback(code.co_filename, code.co_firstlineno, why))
        self.timings = Timings(python_hotspots(measured.in_python)) if measured else None
        reached, native = dict(measured.codes) if measured and is_plain else {}, parts.native_lines(tier)
        for each, seconds in measured.compilations if measured else [(compiled, None)]:
            assert each.found is not None
            self._add(each, seconds, is_subject=each is compiled)
            reached = reached | each.found.reached
            native |= set(each.found.reached if seconds else ())
        if measured and self.timings:
            reached = {place: measured.originals.get(identity(code), code) for place, code in reached.items()}
            self.fallbacks = list(_timed(self.fallbacks, self.timings))
        self.listings = listings(definition.code, reached, self.fallbacks, self.kernels, self.steps, is_plain, native)
        self.stages_title = "Compiling" if measured else "Time"
        self.notes = list(self._notes(found, is_plain))

    def _add(self, compiled: Compilation, seconds: Mapping[Any, float] | None, is_subject: bool) -> None:
        found, remarks = compiled.found, compiled.remarks
        assert found is not None and remarks is not None and remarks.graph is not None
        graph = remarks.graph
        self.fallbacks = list(dict.fromkeys([*self.fallbacks, *found.fallbacks]))
        exits = (op for each in graph.with_callees() for op in each.body.walk() if isinstance(op, ops.Exit))
        listed = (Fallback(*op.location, BY_CODE[op.reason]()) for op in exits if op.location and op.reason)
        self.side_exits = list(dict.fromkeys([*self.side_exits, *listed]))
        made = [*remarks.made, *vectorised_loops(remarks, compiled.variant.executable)]
        overview = Overview(graph, made, self.fallbacks, found.guards, self.kernels, seconds)
        overview.add_unrolled(found.graph)
        apart = GraphStep("function", f"{graph.name}, compiled apart", inner=overview.steps)
        self.steps += overview.steps if is_subject else [apart]
        if self.timings and seconds:
            self.timings.add(native_hotspots(seconds, overview.timed))

    def _notes(self, found: Specialised, is_plain: bool) -> Iterator[str]:
        if found.assessment.runs == "observed":
            yield (
                "This call ran in Python, with probes that show the compiler its types and slow it down."
                " Profile a later call to see the usual speed."
            )
        elif found.assessment.over_budget:
            yield "Compiling the whole function would pass the budget, so its outer code runs in Python."
        elif is_plain and all(x.why.reason is not Reason.WHOLE_FUNCTION for x in found.fallbacks):
            yield (
                "The function runs in Python: compiled, it would be no faster than the interpreter, since it has too"
                " little native work to pay for its fallbacks and its work on Python's objects."
            )
        if is_plain:
            yield "Its hot loops and helpers are compiled by themselves as calls reach them, where that pays."
        if self.mode == "PSJit" and found.read_from_bytecode:
            yield f"Some code was read from bytecode, not from source: {', '.join(sorted(found.read_from_bytecode))}."
        if found.learning and any(fallback.code == Reason.PYTHON_OBJECT.code for fallback in self.fallbacks):
            yield 'A "Python object" here may become native, once a call has shown its type.'
        if any(line.status == SKIPPED for listing in self.listings for line in listing.lines):
            is_traced = any(x.code == Reason.UNTRACED.code for x in self.side_exits)
            cause = f"{'no call has taken it, or ' if is_traced else ''}native code cannot reach it in this variant"
            yield f'A line marked "{SKIPPED}" was not compiled, since {cause}.'

    def headline(self) -> str:
        return f"{counted(len(self.kernels), 'kernel')}, {counted(len(self.fallbacks), 'fallback')}"

    def kernel_rows(self) -> list[tuple[int, KernelSummary, str]]:
        """Number, kernel and description. An unrolled loop or a helper may repeat one, at other sizes too."""
        groups: dict[object, list[int]] = {}
        for number, x in enumerate(self.kernels, 1):
            groups.setdefault((x.file, x.line, x._summary.split()[0], x.operations, x._how), []).append(number)
        rows = []
        for first, *rest in groups.values():
            kernel = self.kernels[first - 1]
            if self.timings:
                kernel = replace(kernel, seconds=sum(self.kernels[x - 1].seconds or 0 for x in (first, *rest)))
            rows.append((first, kernel, f"{kernel._summary}; likewise {numbered(rest)}" if rest else kernel._summary))
        return rows

    def place(self, file: str, line: int) -> str:
        return f"line {line}" if file == self.listings[0].file else f"{os.path.basename(file)}:{line}"

    def sections(self) -> dict[str, list[str]]:
        """The lists of sentences that end a report, by title."""
        places: dict[Diagnostic, list[str]] = {}
        for file, line, why in self.side_exits:
            places.setdefault(why, []).append(self.place(file, line))
        exits = [f"{', '.join(at)}: in case of {why}. {advice(why)}" for why, at in places.items()]
        history = [f"{self.compiles} so far", *(f"again, because {cause}" for cause in self.recompilations)]
        none_yet = ["none yet, apart from the one for this report"]
        outcomes = [f"{self.place(x.file, x.line)}: {x.name} {x.outcome}" for x in self.parts]
        sections = {"Hot parts": outcomes, "Guards": self.guards, "Side exits": exits}
        sections["Compilations"] = history if self.compiles else none_yet
        return {title: entries for title, entries in sections.items() if entries}


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _timed(fallbacks: list[Fallback], timings: Timings) -> Iterator[Fallback]:
    """A fallback's line may also have run in Python as a whole, and that time is the fallback's too."""
    left: dict[tuple[str, int], float] = defaultdict(float)
    for x in timings.hotspots:
        left[x.file, x.line] += x.seconds if x.kind in ("fallback", "python") else 0
    for fallback in (TimedFallback(*x) for x in fallbacks):
        fallback.seconds = left.pop((fallback.file, fallback.line), 0.0)
        yield fallback
