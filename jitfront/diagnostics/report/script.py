"""Runs a script as Python would, and explains the jitted functions that it compiles."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from jitfront.diagnostics.report.findings import Findings
from jitfront.dispatch.cache import Cache
from jitfront.dispatch.definition import Definition
from jitfront.dispatch.variant import Compilation


def run_script(path: str, arguments: Sequence[str]) -> tuple[list[Findings], BaseException | None]:
    """Gives a report on the latest variant of each function, and the error that ended the script early, if any."""
    latest: dict[Definition, Callable[[], Findings]] = {}

    def watch(cache: Cache, bound: tuple[Any, ...]) -> Compilation:
        compiled, family = cache.compile(bound), cache.family_of(bound)
        if compiled.variant.assessment.runs == "observed":  # there may be no second call, which would compile it
            latest[cache.definition] = lambda: _after_observing(cache, bound)
        else:
            latest[cache.definition] = lambda: Findings(cache.definition, compiled, family.tier)
        return compiled

    error: BaseException | None = None
    with ExitStack() as undo:
        for holder, name, value in (
            (Cache, "watcher", watch),
            (sys, "argv", [path, *arguments]),
            (sys, "path", [os.path.dirname(os.path.realpath(path)), *sys.path]),
            (sys, "stdout", sys.stdout),
            (sys, "stderr", sys.stderr),
        ):
            undo.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, value)
        try:
            runpy.run_path(os.path.abspath(path), run_name="__main__")
        except SystemExit as stop:
            error = None if stop.code in (None, 0) else stop
        except BaseException as raised:
            error = raised
    return [report() for report in list(latest.values())], error


def _after_observing(cache: Cache, bound: tuple[Any, ...]) -> Findings:
    return Findings(cache.definition, cache.scratch_copy(bound).compile(bound), cache.family_of(bound).tier)
