"""What `explain` and `profile` return."""

from __future__ import annotations

import functools
import os
import shutil
from pathlib import Path
from typing import Any

from jitfront import files
from jitfront.diagnostics.report import page, terminal
from jitfront.diagnostics.report.findings import Findings
from jitfront.ir.text import to_text


class Report:
    """One compiled variant of a function, explained. Print it, show it in a notebook, or `save` it as a page."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._executable = findings, findings.executable
        self.fallbacks = findings.fallbacks
        """The places that run in Python, each with `file`, `line`, `reason`, `code` and `hint`."""
        self.side_exits = findings.side_exits
        """Likewise, the places where Python takes over in rare cases."""
        self.kernels = findings.kernels
        self.parts = findings.parts
        """The hot loops and helpers that calls have had compiled by themselves, or that were refused."""
        self.guards = findings.guards
        """What must hold for a call to use this variant, in words."""
        self.recompilations = findings.recompilations
        """Why the function itself was compiled again, each time."""
        self.seconds = findings.seconds
        """The time of each stage of compiling."""
        self.llvm = findings.executable.llvm

    @functools.cached_property
    def ir(self) -> str:
        return to_text(self._findings.graph)

    @functools.cached_property
    def asm(self) -> str:
        return self._executable.assembly()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page that needs no other file, no network and no script."""
        files.replace({Path(path): page.document([self._findings])})

    def __str__(self) -> str:
        return terminal.render(self._findings, shutil.get_terminal_size((120, 0)).columns)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return page.fragment([self._findings])


class Profile(Report):
    """A report on one call, with its times in seconds. Each of its `kernels` and `fallbacks` has `seconds` too."""

    def __init__(self, findings: Findings, result: Any) -> None:
        super().__init__(findings)
        assert findings.timings is not None
        self.result = result
        """What the call returned."""
        self.elapsed = findings.timings.elapsed
        """The time of the call, without `compiling`."""
        self.compiling = findings.timings.compiling
        self.samples = findings.timings.samples
        self.hotspots = findings.timings.hotspots
        """All that took time, hottest first, each with `file`, `line`, `kind`, `text` and `seconds`."""
        self.lines = findings.timings.lines
        """The time of each `(file, line)`, hottest first."""
