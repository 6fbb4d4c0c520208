"""A report as plain text."""

from __future__ import annotations

import contextlib
import linecache
import os
import textwrap
from collections.abc import Callable, Iterator

from jitfront.diagnostics.report.findings import Findings
from jitfront.diagnostics.report.listing import PYTHON, Listing
from jitfront.diagnostics.report.timings import Timings, duration
from jitfront.ir.graph import Location

_NARROWEST, _WIDEST = 60, 120
_MOST_ENTRIES = 24


def render(findings: Findings, columns: int) -> str:
    width, timings = _width(columns), findings.timings
    rows = _wrapped(f"{findings.name} ({findings.mode}): {findings.headline()}", "", width)
    for note in findings.notes:
        rows += _wrapped(note, "", width)
    if timings:
        rows += ["", *_hottest(timings, findings.place, width)]
    for listing in findings.listings:
        rows += ["", *_listing(listing, timings, width)]
    if kernels := findings.kernel_rows():
        rows += ["", "Kernels"]
    for number, kernel, text in kernels:
        place = findings.place(kernel.file, kernel.line)
        start = f"{number:>3} {_time_column(kernel.seconds) if timings else ''} "
        rows += _wrapped(f"{start}{place} [{kernel._how}] {text}", "", width, hanging=len(start))
    for title, entries in (findings.sections() | {findings.stages_title: [_times(findings.seconds)]}).items():
        rows += ["", title, *(row for entry in _abridged(entries) for row in _wrapped(entry, "  ", width))]
    return "\n".join(map(printable, rows))


def render_whole(script: str, timings: Timings, columns: int) -> str:
    width = _width(columns)
    return "\n".join(map(printable, [*_wrapped(script, "", width), "", *_hottest(timings, file_and_line, width)]))


def file_and_line(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}"


def origin(listing: Listing) -> str:
    path = listing.file
    with contextlib.suppress(OSError):  # the current folder may have been removed
        path = path.removeprefix(os.path.join(os.getcwd(), ""))
    return path if listing.has_source else f"{path} (no source)"


def printable(text: str) -> str:
    """Control characters in the user's text must not drive the terminal."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


def _wrapped(text: str, indent: str, width: int, hanging: int = 2) -> list[str]:
    following = indent + " " * hanging
    return textwrap.wrap(text, width, initial_indent=indent, subsequent_indent=following, break_on_hyphens=False)


def _width(columns: int) -> int:
    return max(_NARROWEST, min(columns, _WIDEST))


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else text[: room - 3] + "..."


def _time_column(seconds: float | None) -> str:
    return f"{duration(seconds) if seconds else '':>8} "


def _hottest(timings: Timings, place: Callable[[str, int], str], width: int) -> Iterator[str]:
    yield from _wrapped(f"Hottest lines, of {timings.headline()}", "", width)
    for note in timings.notes:
        yield from _wrapped(note, "  ", width, hanging=0)
    for line in timings.hottest():
        start, details = f" {_time_column(line.seconds)}{timings.share(line.seconds):4.0%}  ", list(line.details)
        if line.place.file:
            yield _cut(f"{start}{place(*line.place)}  {linecache.getline(*line.place).strip()}".rstrip(), width)
        else:
            yield from _wrapped(start + details.pop(0), "", width, hanging=len(start) + 2)
        for detail in details:
            yield from _wrapped(detail, " " * (len(start) + 2 * bool(line.place.file)), width)


def _listing(listing: Listing, timings: Timings | None, width: int) -> Iterator[str]:
    yield from _wrapped(f"{listing.name}, in {origin(listing)}", "", width)
    digits = len(str(max((line.number for line in listing.lines), default=0))) + 1
    for line in listing.lines:
        time = _time_column(timings.lines.get(Location(listing.file, line.number))) if timings else ""
        gutter = f"{line.number:>{digits}} {time}{line.status.upper() if line.status == PYTHON else line.status:7} | "
        room, margin = width - len(gutter), "| ".rjust(len(gutter))
        text = _cut(line.text, room)
        tags = "; ".join(tag.text for tag in line.tags)
        beside = bool(tags) and len(text) + len(tags) + 4 <= room
        yield (gutter + text + (f"[{tags}]".rjust(room - len(text)) if beside else "")).rstrip()
        below = [f"^ {reason} {hint}" for reason, hint in line.reasons.items()]
        indent = " " * min(len(text) - len(text.lstrip()), room // 3)
        for note in [f"^ [{tags}]", *below] if tags and not beside else below:
            yield from (margin + row for row in _wrapped(note, indent, room))


def _abridged(entries: list[str]) -> list[str]:
    left_out = len(entries) - _MOST_ENTRIES
    return [*entries[: _MOST_ENTRIES - 1], f"... {left_out} more ...", entries[-1]] if left_out > 1 else entries


def _times(seconds: dict[str, float]) -> str:
    stages = ", ".join(f"{stage} {1e3 * time:.1f}" for stage, time in seconds.items())
    return f"{1e3 * sum(seconds.values()):.1f} ms: {stages}"
