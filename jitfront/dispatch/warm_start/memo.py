"""A memo of `compiler.compile_variant` on disk. A hit imports none of the compiler.

A *key* stands for the function, its options and its history. Under it are the latest *surveys*, each of which lists
what a compilation has looked at. A variant is stored under the key, its survey, and the answers of its call. So a
process takes from the cache just the variant that it would have compiled, and an edit of anything is a miss.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

import numpy as np

from jitfront import switches
from jitfront.codegen import disk_cache, linker, startup
from jitfront.codegen.interruptions import reraise_from_handler
from jitfront.dispatch.config import JitConfig, logger
from jitfront.dispatch.variant import Compilation, Variant
from jitfront.dispatch.warm_start.fingerprints import Fingerprints, digest, is_by_value, is_our_module
from jitfront.dispatch.warm_start.reading import read_survey, read_variant
from jitfront.dispatch.warm_start.survey import Answers, unwrapped
from jitfront.frontend.digests import code_digest
from jitfront.helpers import OVERLOADS
from jitfront.ir.outcome import float_warnings_wanted
from jitfront.signature import specs_in
from jitfront.specialise.guards import Expects
from jitfront.specialise.policy import History, Policy

MOST_SURVEYS = 8
"""How many are kept under one key. Calls that differ only in sizes or values share a survey."""


_source_stamp = functools.cache(startup.source_stamp)


def compile_variant(
    bound: Sequence[Any], config: JitConfig, policy: Policy, history: History, reuse: bool = True
) -> Compilation:
    """Without `reuse` the compiler runs, for a report that needs what it finds."""
    compiled = _memoised(bound, config, policy, history, reuse, speculates=True)
    compiled.variant.compile_again = functools.partial(_again, config, policy, history.fork())
    return compiled


def _again(
    config: JitConfig, policy: Policy, history: History, bound: Sequence[Any], reuse: bool, speculates: bool
) -> Compilation:
    return _memoised(bound, config, policy, history.fork(), reuse, speculates)


def _memoised(
    bound: Sequence[Any], config: JitConfig, policy: Policy, history: History, reuse: bool, speculates: bool
) -> Compilation:
    key, start = None, time.perf_counter()
    with _if_possible(bound[0], "read from"):
        if reuse and switches.warm_start and config.cache and policy.frozen is None:
            key = _key(bound, policy, history, speculates)
        if key and (variant := _load(key, bound, policy, history)):
            return Compilation(variant, None, {"disk cache": time.perf_counter() - start})
    from jitfront.dispatch import compiler

    before, history.asked = history.fork(), []
    compiled = compiler.compile_variant(bound, config, policy, history, speculates)
    if key:
        with _if_possible(bound[0], "written to"):
            _store(key, compiled, bound, policy, before, history)
    return compiled


@contextmanager
def _if_possible(function: FunctionType, done: str) -> Iterator[None]:
    """Whatever goes wrong here costs a compilation and nothing else."""
    try:
        yield
    except Exception as error:
        reraise_from_handler(error)
        logger.debug("%s was not %s the disk cache: %r", function.__qualname__, done, error)
        error.__traceback__ = None  # in Python 3.13 it closes a cycle, which would keep the call's arguments alive


def _load(key: str, bound: Sequence[Any], policy: Policy, history: History) -> Variant | None:
    fingerprints = Fingerprints()
    for survey in _surveys(key):
        answers = Answers(questions := read_survey(survey), bound, history, fingerprints)
        if data := disk_cache.load(_name(key, survey, answers)):
            variant = read_variant(data, questions, answers, len(bound), policy, history)
            if variant.accepts(bound):
                history.first_seen, history.changes = answers.history.first_seen, answers.history.changes
                variant.guards = [
                    x._replace(expected=x.source.find(bound)) if x.kind is Expects.SYMBOLIC_INT and x.source else x
                    for x in variant.guards
                ]
                return variant
    return None


def _store(
    key: str, compiled: Compilation, bound: Sequence[Any], policy: Policy, before: History, history: History
) -> None:
    from jitfront.dispatch.warm_start.writing import Unwritable, Writer

    assert compiled.found is not None
    written = Writer(compiled.variant, compiled.found.graph, bound, policy, history)
    answers = Answers(written.questions, bound, before, Fingerprints())
    for question, value in written.expected.items():
        if answers.values[question] is not value and not _have_one_value(answers.values[question], value):
            raise Unwritable(f"it relies on {written.questions[question][1]}, which cannot be found again")
    if (answers.history.first_seen, answers.history.changes) != (history.first_seen, history.changes):
        raise Unwritable("its arguments changed while it was compiled")
    if startup.source_stamp() != _source_stamp():
        raise Unwritable("jitfront has been edited")
    disk_cache.store(_name(key, written.survey, answers), written.variant)
    if (surveys := _surveys(key))[:1] != [written.survey]:
        latest = [*dict.fromkeys([written.survey, *surveys])][:MOST_SURVEYS]
        disk_cache.store(key, b"\n".join(latest))


def _have_one_value(a: Any, b: Any) -> bool:
    return is_by_value(a) and ascii(Fingerprints().of(a)) == ascii(Fingerprints().of(b))


def _surveys(key: str) -> list[bytes]:
    return (disk_cache.load(key) or b"").splitlines()


def _name(key: str, survey: bytes, answers: Answers) -> str:
    return disk_cache.name_for(key, survey.decode("latin-1"), answers.digest)


def _key(bound: Sequence[Any], policy: Policy, history: History, speculates: bool) -> str | None:
    """Stands for all that shapes a variant, besides what its survey asks. None if that cannot be told."""
    if (stamp := _source_stamp()) is None or _has_foreign_meanings():
        return None
    process = sys.flags.optimize, float_warnings_wanted(), np.get_printoptions()["legacy"], sys.get_int_max_str_digits()
    symbols = [id(size) for entry in policy.specs.values() for spec in specs_in(entry) for size in spec.shape]
    shared = [symbols.index(x) for x in symbols]
    contents = Fingerprints().of_contents((policy, history.facts(), list(OVERLOADS.values())))
    return disk_cache.name_for(
        linker.identity(), stamp, digest((process, contents, shared, speculates, [*map(_sketch, bound)]))
    )


def _has_foreign_meanings() -> bool:
    """Whether the library has been extended from outside jitfront, by code that no guard covers."""
    meanings = getattr(sys.modules.get("jitfront.specialise.registry"), "MEANINGS", {})
    return any(
        type(x.function) is FunctionType and not is_our_module(x.function.__module__) for x in [*meanings.values()]
    )


def _sketch(value: Any, depth: int = 0) -> object:
    """A rough description of an argument, for the key. Else all of one decorator's wrappers would share a key."""
    if type(value := unwrapped(value)) is not FunctionType:
        return (value.dtype.str, value.ndim) if type(value) is np.ndarray else type(value).__qualname__
    captured = []
    for cell in (value.__closure__ or ()) if depth < 3 else ():
        with suppress(ValueError):  # an empty cell
            captured.append(unwrapped(cell.cell_contents))
    optional = len(value.__defaults__ or ()), list(value.__kwdefaults__ or ())
    return code_digest(value.__code__), optional, [_sketch(x, depth + 1) for x in captured if type(x) is FunctionType]
