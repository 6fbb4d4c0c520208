"""All that a report shows, gathered from one compilation."""

from __future__ import annotations

import os
from dataclasses import dataclass

from jitfront.codegen.llvm.vectorised import vectorised_loops
from jitfront.codegen.remarks import Remarks
from jitfront.diagnostics.reasons import BY_CODE, Diagnostic, Reason
from jitfront.diagnostics.report import guards
from jitfront.diagnostics.report.listing import SKIPPED, Listing, advice, listings, numbered
from jitfront.diagnostics.report.steps import GraphStep, KernelSummary, Overview
from jitfront.dispatch.compiler import Compilation
from jitfront.dispatch.definition import Definition
from jitfront.ir import ops
from jitfront.specialise.context import Fallback


@dataclass(frozen=True)
class Findings:
    name: str
    mode: str
    notes: list[str]
    listings: list[Listing]
    steps: list[GraphStep]
    kernels: list[KernelSummary]
    fallbacks: list[Fallback]
    side_exits: list[Fallback]
    guards: list[str]
    compiles: int
    recompilations: list[str]
    seconds: dict[str, float]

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
        sections = {"Guards": self.guards, "Side exits": exits, "Compilations": history if self.compiles else none_yet}
        return {title: entries for title, entries in sections.items() if entries}


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def gather(definition: Definition, compiled: Compilation, remarks: Remarks) -> Findings:
    found, mode, graph = compiled.found, definition.settings.mode, remarks.graph
    assert graph is not None
    fallbacks = list(dict.fromkeys(found.fallbacks))
    vectorised = vectorised_loops(remarks, compiled.variant.executable)
    overview = Overview(graph, [*remarks.made, *vectorised], fallbacks, found.guards)
    overview.add_unrolled(found.graph)
    is_plain = isinstance(graph.body.ops[-1], ops.Plain)
    exits = (op for each in graph.with_callees() for op in each.body.walk() if isinstance(op, ops.Exit))
    side_exits = dict.fromkeys(
        Fallback(*op.location, BY_CODE[op.reason]()) for op in exits if op.location and op.reason
    )
    listed = listings(definition.code, found.reached, fallbacks, overview.kernels, overview.steps, is_plain)
    notes = []
    if is_plain and not any(fallback.why.reason is Reason.WHOLE_FUNCTION for fallback in fallbacks):
        notes.append("The whole function runs in Python, since it has too little native work to pay for its fallbacks.")
    if mode == "PSJit" and found.read_from_bytecode:
        notes.append(
            f"Some code was read from bytecode, not from source: {', '.join(sorted(found.read_from_bytecode))}."
        )
    if found.learning and any(fallback.code == Reason.PYTHON_OBJECT.code for fallback in fallbacks):
        notes.append('A "Python object" here may become native, once a call has shown its type.')
    if any(line.status == SKIPPED for listing in listed for line in listing.lines):
        notes.append(f'A line marked "{SKIPPED}" was not compiled, since native code cannot reach it in this variant.')
    return Findings(
        definition.code.co_qualname,
        mode,
        notes,
        listed,
        overview.steps,
        overview.kernels,
        fallbacks,
        list(side_exits),
        guards.in_words(found.guards),
        definition.compiles,
        list(definition.causes),
        dict(compiled.seconds),
    )
