"""Where the time of a profile went, in the user's terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import Context
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

from jitfront.diagnostics.report.steps import GraphStep, numbered
from jitfront.ir.graph import Constant, Location, Op
from jitfront.specialise.packages import name_of
from jitfront.user_code import is_ours

if TYPE_CHECKING:
    from jitfront.codegen.llvm.lower.sites import Site
    from jitfront.dispatch.variant import Compilation

NOWHERE = Location("", 0)

_MOST_LINES, _MOST_ON_A_LINE = 12, 3
_LEAST_SHARE = 0.005
_ROUGH = 0.1  # of the whole, for one sample


class Measured(NamedTuple):
    """What a profile has found for one report."""

    compilations: Sequence[tuple[Compilation, Mapping[Site, float]]]
    """Those that ran, with the seconds of their sites. The first is the report's subject."""
    in_python: Mapping[Location, float]
    codes: Mapping[Location, CodeType]
    """Of the lines in Python."""
    originals: Mapping[tuple[str, str, int], CodeType]
    """As `parts.originals` gives them."""


class Hotspot(NamedTuple):
    """Something that took time. With an empty `file`, it is on no line."""

    file: str
    line: int
    kind: str
    """One of "kernel", "call", "loop", "scalar", "fallback", "python" and "other"."""
    text: str
    seconds: float


class HotLine(NamedTuple):
    place: Location
    seconds: float
    details: list[str]


class Timings:
    def __init__(self, hotspots: Iterable[Hotspot]) -> None:
        self.hotspots: list[Hotspot] = []
        self.lines: dict[Location, float] = {}
        self.elapsed, self.compiling, self.samples = 0.0, 0.0, 0
        self.notes: list[str] = []
        self.add(hotspots)

    def add(self, hotspots: Iterable[Hotspot]) -> None:
        totals: dict[Hotspot, float] = defaultdict(float)
        for x in (*self.hotspots, *hotspots):
            totals[x._replace(seconds=0)] += x.seconds
        merged = (x._replace(seconds=seconds) for x, seconds in totals.items() if seconds > 0)
        self.hotspots = sorted(merged, key=lambda x: -x.seconds)
        self.lines = {line.place: line.seconds for line in self._by_line() if line.place.file}
        self.elapsed = sum(x.seconds for x in self.hotspots)

    def complete(self, elapsed: float, compiling: float, samples: int, longest_gap: float) -> None:
        """For a whole call or script: what no line accounts for is added."""
        rest = (
            "dispatch, and Python that was on no line of yours" if samples else "no sample was taken in so short a time"
        )
        self.add([Hotspot(*NOWHERE, "other", rest, round(elapsed - self.elapsed, 9))])
        self.elapsed, self.compiling, self.samples = elapsed, compiling, samples
        if longest_gap > _ROUGH * elapsed or elapsed < 1e-4:
            self.notes.append(
                "The shares are rough, as the time is short or the machine was busy. A single short call also finds"
                " the caches cold. For a better picture, profile a function or script that repeats it."
            )

    def headline(self) -> str:
        compiling = f", besides {duration(self.compiling)} of compiling" if self.compiling else ""
        samples = f" in {self.samples:,} sample{'s' * (self.samples > 1)}" if self.samples else ""
        return duration(self.elapsed) + samples + compiling

    def share(self, seconds: float) -> float:
        return seconds / self.elapsed if self.elapsed else 0

    def hottest(self) -> list[HotLine]:
        """They add up to the whole, since the last stands for all that are left out."""
        lines = self._by_line()
        count = sum(self.share(line.seconds) >= _LEAST_SHARE for line in lines[:_MOST_LINES])
        if len(rest := lines[count:]) < 2:
            return lines
        return [*lines[:count], HotLine(NOWHERE, sum(x.seconds for x in rest), [f"{len(rest)} more lines"])]

    def _by_line(self) -> list[HotLine]:
        groups: dict[Location, list[Hotspot]] = defaultdict(list)
        for x in self.hotspots:
            groups[Location(x.file, x.line)].append(x)
        lines = (HotLine(place, sum(x.seconds for x in found), _details(found)) for place, found in groups.items())
        return sorted(lines, key=lambda line: -line.seconds)


def _details(hotspots: Sequence[Hotspot]) -> list[str]:
    total = sum(x.seconds for x in hotspots)
    named = [x for x in hotspots[:_MOST_ON_A_LINE] if x.seconds >= total / 50] or hotspots[:1]
    if named[0].seconds >= 0.98 * total:
        return [named[0].text]
    details, rest = [f"{duration(x.seconds)}: {x.text}" for x in named], hotspots[len(named) :]
    return details + ([f"{duration(sum(x.seconds for x in rest))}: {len(rest)} more"] if rest else [])


def duration(seconds: float) -> str:
    """Three digits at most, which is more than samples can tell."""
    unit, size = next((x for x in (("s", 1), ("ms", 1e-3)) if seconds >= 0.9995 * x[1]), ("us", 1e-6))
    number = seconds / size
    return f"{number:.{0 if number >= 99.95 else 1 if number >= 9.995 or unit == 'us' else 2}f} {unit}"


def python_hotspots(lines: Mapping[Location, float]) -> Iterator[Hotspot]:
    return (Hotspot(*place, "python", "in Python", seconds) for place, seconds in lines.items())


def native_hotspots(seconds: Mapping[Site, float], steps: Mapping[Op, GraphStep]) -> Iterator[Hotspot]:
    for site, time in seconds.items():
        place, step = (site.location, steps.get(site)) if isinstance(site, Op) else (site, None)
        is_placed = place is not None and not is_ours(place.file)
        kind, text = ("scalar", "scalar code") if is_placed else ("other", "entering and leaving native code")
        if step:
            kind, text = "fallback" if step.kind == "python" else step.kind, _described(step)
        elif isinstance(site, Op):  # the library's own call, which is no fallback
            callees = (name_of(x.value) for x in site.operands if isinstance(x, Constant) and callable(x.value))
            callee = next((name for name in callees if name != name_of(Context.run)), "a routine")  # which wraps it
            kind, text = "call", f"{callee}, called through Python"
        yield Hotspot(*(place if place and is_placed else NOWHERE), kind, text, time)


def _described(step: GraphStep) -> str:
    if step.kind == "python":
        return f"fallback for {step.detail}"
    text = step.title + (f" [{step.how}]" if step.how else "")
    if step.kind == "call":
        return f"{text}, {step.detail}"
    if step.place and (others := step.places - {step.place}):
        lines = sorted(x.line for x in step.places | {step.place} if x.file == step.place.file)
        elsewhere = " and others" * any(x.file != step.place.file for x in others)
        text += f", {'fusing' if step.kind == 'kernel' else 'with all of'} line{'s' * (len(lines) > 1)}"
        text += f" {numbered(lines)}{elsewhere}"
    return f"{text}: {step.detail}" if step.kind == "kernel" else text
