"""What `explain` returns."""

from __future__ import annotations

import functools
import os
import shutil
from pathlib import Path

from jitfront import files
from jitfront.codegen.remarks import Remarks
from jitfront.diagnostics.report import page, terminal
from jitfront.diagnostics.report.findings import Findings
from jitfront.dispatch.compiler import Compilation
from jitfront.dispatch.definition import Definition
from jitfront.ir.text import to_text


class Report:
    """One compiled variant of a function, explained. Print it, show it in a notebook, or `save` it as a page."""

    def __init__(self, definition: Definition, compiled: Compilation, remarks: Remarks) -> None:
        self._executable = compiled.variant.executable
        self._findings = findings = Findings(definition, compiled, remarks)
        self.fallbacks = findings.fallbacks
        """The places that run in Python, each with `file`, `line`, `reason`, `code` and `hint`."""
        self.side_exits = findings.side_exits
        """Likewise, the places where Python takes over in rare cases."""
        self.kernels = findings.kernels
        self.guards = findings.guards
        """What must hold for a call to use this variant, in words."""
        self.recompilations = findings.recompilations
        """Why the function itself was compiled again, each time."""
        self.seconds = findings.seconds
        """The time of each stage of compiling."""
        self.llvm = compiled.variant.executable.llvm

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
