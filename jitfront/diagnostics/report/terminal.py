"""A report as plain text."""

from __future__ import annotations

import contextlib
import os
import textwrap
from collections.abc import Iterator

from jitfront.diagnostics.report.findings import Findings
from jitfront.diagnostics.report.listing import PYTHON, Listing

_NARROWEST, _WIDEST = 60, 120
_MOST_ENTRIES = 24


def render(findings: Findings, columns: int) -> str:
    width = max(_NARROWEST, min(columns, _WIDEST))
    rows = _wrapped(f"{findings.name} ({findings.mode}): {findings.headline()}", "", width)
    for note in findings.notes:
        rows += _wrapped(note, "", width)
    for listing in findings.listings:
        rows += ["", *_listing(listing, width)]
    if kernels := findings.kernel_rows():
        rows += ["", "Kernels"]
    for number, kernel, text in kernels:
        place = findings.place(kernel.file, kernel.line)
        rows += _wrapped(f"{number:>3}  {place} [{kernel._how}] {text}", "", width, hanging=5)
    for title, entries in (findings.sections() | {"Time": [_times(findings.seconds)]}).items():
        rows += ["", title, *(row for entry in _abridged(entries) for row in _wrapped(entry, "  ", width))]
    return "\n".join(map(printable, rows))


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


def _listing(listing: Listing, width: int) -> Iterator[str]:
    yield from _wrapped(f"{listing.name}, in {origin(listing)}", "", width)
    digits = len(str(max((line.number for line in listing.lines), default=0))) + 1
    for line in listing.lines:
        gutter = f"{line.number:>{digits}} {line.status.upper() if line.status == PYTHON else line.status:7} | "
        room, margin = width - len(gutter), "| ".rjust(len(gutter))
        text = line.text if len(line.text) <= room else line.text[: room - 3] + "..."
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
