"""All that a report shows, gathered from one compilation."""

from __future__ import annotations

from dataclasses import dataclass

from jitfront.codegen.llvm.vectorised import vectorised_loops
from jitfront.codegen.remarks import Remarks
from jitfront.diagnostics.reasons import Reason
from jitfront.diagnostics.report import guards
from jitfront.diagnostics.report.listing import SKIPPED, Listing, listings, numbered
from jitfront.diagnostics.report.steps import Kernel, Outline, Step
from jitfront.dispatch.compiler import Compilation
from jitfront.dispatch.definition import Definition
from jitfront.specialise.context import Fallback


@dataclass(frozen=True)
class Findings:
    name: str
    mode: str
    notes: list[str]
    listings: list[Listing]
    steps: list[Step]
    kernels: list[Kernel]
    fallbacks: list[Fallback]
    guards: list[str]
    compiles: int
    recompilations: list[str]
    seconds: dict[str, float]

    def headline(self) -> str:
        return f"{counted(len(self.kernels), 'kernel')}, {counted(len(self.fallbacks), 'fallback')}"

    def kernel_rows(self) -> list[tuple[int, Kernel, str]]:
        """Number, kernel and description. An unrolled loop or a helper may repeat one, at other sizes too."""
        groups: dict[object, list[int]] = {}
        for number, x in enumerate(self.kernels, 1):
            groups.setdefault((x.file, x.line, x._summary.split()[0], x.operations, x._how), []).append(number)
        return [
            (first, (kernel := self.kernels[first - 1]), kernel._summary + f"; likewise {numbered(rest)}" * bool(rest))
            for first, *rest in groups.values()
        ]

    def history(self) -> list[str]:
        if not self.compiles:
            return ["none yet, apart from the one for this report"]
        again = [f"again, because {cause}" for cause in self.recompilations]
        return [f"{self.compiles} so far", *again]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def gather(definition: Definition, compiled: Compilation, remarks: Remarks) -> Findings:
    found, mode, graph = compiled.found, definition.settings.mode, remarks.graph
    assert graph is not None
    fallbacks = list(dict.fromkeys(found.fallbacks))
    vectorised = vectorised_loops(remarks, compiled.variant.executable)
    outline = Outline(graph, [*remarks.made, *vectorised], fallbacks, found.guards)
    outline.add_unrolled(found.graph)
    is_plain = graph.body.ops[-1].name == "plain"
    listed = listings(definition.code, found.reached, fallbacks, outline.kernels, outline.steps, is_plain)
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
        outline.steps,
        outline.kernels,
        fallbacks,
        guards.in_words(found.guards),
        definition.compiles,
        list(definition.causes),
        dict(compiled.seconds),
    )
