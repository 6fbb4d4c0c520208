"""Runs a script as Python would, and explains or profiles the jitted functions that it compiles."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable, Sequence
from typing import Any

from jitfront.diagnostics.report.findings import Findings
from jitfront.diagnostics.report.profiler import Profiler, setting
from jitfront.diagnostics.report.timings import Timings
from jitfront.dispatch.cache import Cache
from jitfront.dispatch.definition import Definition
from jitfront.dispatch.variant import Compilation

Outcome = tuple[Timings | None, list[Findings], BaseException | None]
"""The times of the whole script, a report on each function, and the error that ended the script early, if any."""


def explain_script(path: str, arguments: Sequence[str]) -> Outcome:
    """It reports on the latest variant of each function."""
    latest: dict[Definition, Callable[[], Findings]] = {}

    def watch(cache: Cache, bound: tuple[Any, ...]) -> Compilation:
        compiled, family = cache.compile(bound), cache.family_of(bound)
        if compiled.variant.assessment.runs == "observed":  # there may be no second call, which would compile it
            latest[cache.definition] = lambda: _after_observing(cache, bound)
        else:
            latest[cache.definition] = lambda: Findings(cache.definition, compiled, family.tier)
        return compiled

    with setting(Cache, watcher=watch):
        error = _run(path, arguments)
    return None, [report() for report in list(latest.values())], error


def profile_script(path: str, arguments: Sequence[str]) -> Outcome:
    profiler = Profiler(os.path.abspath(path))
    error = profiler.run(lambda: _run(path, arguments))
    return *profiler.findings_of_script(), error


def _run(path: str, arguments: Sequence[str]) -> BaseException | None:
    folder = os.path.dirname(os.path.realpath(path))
    with setting(sys, argv=[path, *arguments], path=[folder, *sys.path], stdout=sys.stdout, stderr=sys.stderr):
        try:
            runpy.run_path(os.path.abspath(path), run_name="__main__")
        except SystemExit as stop:
            return None if stop.code in (None, 0) else stop
        except BaseException as raised:
            return raised
    return None


def _after_observing(cache: Cache, bound: tuple[Any, ...]) -> Findings:
    return Findings(cache.definition, cache.scratch_copy(bound).compile(bound), cache.family_of(bound).tier)
