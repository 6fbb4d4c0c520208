"""Reads a survey or a variant that `writing.py` has written. It imports none of the compiler.

Each is JSON with a table of objects, whose rows refer to earlier ones by their numbers:

    value                       None, a bool, a number or a string
    [kind, *parts]              an immutable value of a kind in `fingerprints.CONSTRUCTORS`
    ["ours", module, name]      a class, function or other global of jitfront's
    ["made", maker, *arguments] what one of those gives
    ["answer", question]        the object that the call has given for a question of the survey, by its number
    ["address", question]       the `id` of that
    ["own", name]               one of `own_objects`, as the reading process has it
    ["feedback", site]          the reader's list of what has been seen there
    ["cfg", code, ...]          a function's CFG
    ["deferred", callable]      what is seldom called, and so need not be built or imported yet
"""

from __future__ import annotations

import functools
import json
import operator
import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from jitfront.codegen.executable import Executable
from jitfront.codegen.interruptions import load_late
from jitfront.dispatch.variant import Variant
from jitfront.dispatch.warm_start.fingerprints import CONSTRUCTORS, digest, is_our_module
from jitfront.dispatch.warm_start.survey import Answers, Question
from jitfront.frontend import texts
from jitfront.specialise.policy import History, Policy
from jitfront.specialise.provenance import Provenance
from jitfront.specialise.sources import Imported

_UNBUILT = object()


class Unusable(Exception):
    """The written variant is not for this call after all. The message says why."""


def own_objects(policy: Policy, history: History) -> dict[str, Any]:
    """The objects in the policy and the history, by name. Compiled code may hold one, so as to report to it."""
    return {name: x for name, x in (policy._asdict() | vars(history)).items() if not isinstance(x, int | str | None)}


def read_survey(data: bytes) -> list[Question]:
    document = json.loads(data)
    table = _LazyTable(document["objects"])
    return [(topic, table[source]) for topic, source in document["questions"]]


def read_variant(
    data: bytes, questions: Sequence[Question], answers: Answers, parameters: int, policy: Policy, history: History
) -> Variant:
    """Raises `Unusable`. Its guards have yet to accept the call."""
    text, _, code = data.partition(b"\n")
    document, provenance = json.loads(text), Provenance()
    table = _LazyTable(document["objects"], own_objects(policy, history))
    for (topic, source), value in zip(questions, answers.values):
        if topic == "object":
            provenance.pin(value, source)
    for number, row in enumerate(document["objects"]):  # now, so that the table holds nothing else of the call
        match row:
            case "answer", question:
                table.built[number] = answers.values[question]
            case "address", question:
                table.built[number] = id(answers.values[question])
            case "cfg", function_code, namespace, text_digest if table[text_digest]:
                _keep_source(table[function_code], table[namespace], table[text_digest])
    executable = Executable(code, parameters, [table[k] for k in document["constants"]], cache=True)
    return Variant(executable, table[document["guards"]], provenance, table[document["assessment"]])


def _keep_source(code: CodeType, namespace: dict[str, Any], expected: tuple[str, str]) -> None:
    """A side exit names its place by numbers, which depend on whether the CFG was read from the source."""
    origin, text_digest = expected
    if digest(texts.text_of(code, namespace)) == text_digest:
        return texts.keep_text(code, namespace)
    from jitfront.frontend.read import read_cfg  # the rest of its file has been edited

    if read_cfg(code, "PSJit", namespace).origin != origin:
        raise Unusable(f"the source of {code.co_qualname} has come or gone")


class _LazyTable:
    """Builds each object when it is first asked for."""

    def __init__(self, rows: list[Any], own: dict[str, Any] | None = None) -> None:
        self._rows, self._own = rows, own or {}
        self.built = [sys.intern(x) if type(x) is str else _UNBUILT if type(x) is list else x for x in rows]

    def __getitem__(self, number: int) -> Any:
        if self.built[number] is _UNBUILT:
            self.built[number] = self._build(*self._rows[number])
        return self.built[number]

    def _build(self, kind: str, *numbers: int) -> Any:
        if kind == "deferred":
            how, home, *_ = self._rows[numbers[0]]
            is_at_hand = how == "ours" and self[home] in sys.modules
            return self[numbers[0]] if is_at_hand else _Deferred(functools.partial(self.__getitem__, *numbers))
        first, *rest = parts = [self[number] for number in numbers] or [None]
        match kind:
            case "made":
                return first(*rest)
            case "ours" if is_our_module(first):
                return Imported(first, tuple(rest[0].split("."))).find()
            case "own":
                return self._own[first]
            case "feedback":
                return self._own["results"].setdefault(first, [])
            case "cfg":
                from jitfront.frontend.read import read_cfg

                return read_cfg(first, "PSJit" if rest[1] else "PIJit", rest[0])
        return CONSTRUCTORS[kind](*parts[: len(numbers)])


class _Deferred:
    """Stands for a callable that is built at its first call."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build = build

    @functools.cached_property
    def target(self) -> Any:
        return load_late(self._build)

    __call__ = property(operator.attrgetter("target"))  # a method would add a frame to tracebacks
