"""A survey: the questions that a compilation has asked of a call, and what another call answers to them.

The specialiser is deterministic. So a call that gives the same answers would be compiled to the same variant.
"""

from __future__ import annotations

import abc
import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from types import FunctionType, MethodType
from typing import Any, Literal

import numpy as np

from jitfront.codegen.interruptions import reraise_from_handler
from jitfront.dispatch.warm_start.fingerprints import Fingerprints, digest, is_by_value
from jitfront.helpers import WRAPPERS
from jitfront.ir.text_functions import format_of
from jitfront.ir.types import MAX_SIZE, array_type
from jitfront.ir.words import words_for
from jitfront.mutability import has_dynamic_length, is_marked
from jitfront.specialise.packages import can_tell_callers, is_standard, reached_from
from jitfront.specialise.policy import History
from jitfront.specialise.sources import MAX_TUPLE_DEPTH, MISSING, NOT_FOUND, SAMPLE, Sample, Source

Topic = Literal[
    "object",  # which one is it, or which value?
    "type",  # what is it like, apart from its numbers and sizes?
    "changes",  # for how many compilations has it been changing?
]
Question = tuple[Topic, Source]

_INT_RANGES = (1, 2**31, MAX_SIZE + 1)  # the specialiser treats alike all ints between two of these limits
_MANY_WORDS = 4  # and all ints that have so many words or more
_LONG_TEXT = 256  # it treats alike all strings that are longer
_MOST_TEXTS = 4  # more strings in a sample than this are not guessed at


class Answers:
    """Finding them runs none of the user's code, but for the hooks of abstract base classes."""

    def __init__(
        self, questions: Sequence[Question], bound: Sequence[Any], history: History, fingerprints: Fingerprints
    ) -> None:
        self._fingerprints = fingerprints
        self._objects: dict[int, Any] = {}  # those with an identity, by `id`
        self.history = history.fork()
        """As the compilation would leave it."""
        found = {id(source): _find(source, bound) for source in {id(x): x for _, x in questions}.values()}
        self.values = [found[id(source)] for _, source in questions]
        answers = [self._answer(*question, value) for question, value in zip(questions, self.values)]
        self.digest = digest((answers, self._relations(), self._observers()))

    def _answer(self, topic: Topic, source: Source, value: Any) -> object:
        if value is MISSING:
            return "absent", topic
        if topic == "changes":
            return self.history.times_changed(source, value)
        if topic == "object":
            return self._note(value), self._fingerprints.of(value)
        return self._of_sample(value) if type(source) is Sample else self._type_of(value)

    def _note(self, value: Any) -> bool:
        """Remember an object that has an identity. False for any other value."""
        return not is_by_value(value) and self._objects.setdefault(id(value), value) is value

    def _type_of(self, value: Any, depth: int = 0) -> object:
        """`depth` counts the containers around it that it is seen as part of."""
        cls = type(value)
        marks = is_marked(value) + has_dynamic_length(value)
        if cls is int:
            words = min(words_for(value, value), _MANY_WORDS)
            return words if depth else (marks, words, value < 0, sum(abs(value) >= limit for limit in _INT_RANGES))
        if cls is np.recarray or cls is np.void or cls is np.record:
            return cls.__name__, value.flags.owndata, self._type_of(np.asarray(value))
        if cls is np.ndarray:
            layout, flags = repr(array_type(value, unaligned=True)), value.flags
            return marks, value.dtype.str, value.dtype.char, layout, flags.writeable, flags.aligned
        if cls is np.datetime64 or cls is np.timedelta64:
            return marks, value.dtype.str
        if cls is float or cls is complex or issubclass(cls, np.generic):
            return marks, self._fingerprints.of(cls)
        if cls is str or cls is bytes:
            return cls.__name__, self._fingerprints.of(value) if depth else min(len(value), _LONG_TEXT)
        if cls is bytearray or cls is array or cls is memoryview:
            return cls.__name__, format_of(value)
        if cls is bool and marks:
            return marks
        parts: object = None
        if any(cls is table for table in (dict, set, frozenset, defaultdict, Counter)):
            parts = (
                min(len(value), SAMPLE + 1),
                sorted(self._of_sample(list(itertools.islice(value, SAMPLE)), depth + 1)),
            )
        elif cls is list:
            parts = bool(value)
        elif cls is MethodType:
            parts = [self._type_of(part, depth) for part in (value.__func__, value.__self__)]
        elif cls is slice or cls is range:
            return cls.__name__
        elif issubclass(cls, tuple):
            is_short = tuple.__len__(value) <= SAMPLE and depth <= MAX_TUPLE_DEPTH and marks < 2
            items = tuple.__iter__(value) if is_short else ()
            return marks, self._fingerprints.of(cls), [self._type_of(item, depth + 1) for item in items]
        self._note(value)
        return marks, self._fingerprints.of(value), parts

    def _of_sample(self, items: list[Any], depth: int = 1) -> list[str]:
        """Only the kinds of the items matter. If some are objects their order does too, as sources name them."""
        count, few_texts = len(self._objects), len({x for x in items if type(x) is str}) <= _MOST_TEXTS
        types = [ascii(self._type_of(x, depth)) if few_texts or type(x) is not str else "str" for x in items]
        return types if len(self._objects) > count else list(dict.fromkeys(types))

    def _relations(self) -> object:
        """The specialiser folds `is` and `issubclass`, which no object's own fingerprint can answer for."""
        objects = list(self._objects.values())
        numbers = {key: number for number, key in enumerate(self._objects)}
        classes = [x for x in objects if issubclass(type(x), type)]
        bases = [cls for cls in classes if type(cls) is abc.ABCMeta and not vars(cls).get("_is_protocol")]
        tested = (*classes, bool, int, float, complex, str, tuple, list, dict, np.ndarray)
        related = [*self.values, *map(type, objects), *(base for cls in classes for base in cls.__mro__)]
        homes = [id(x.__globals__) for x in objects if type(x) is FunctionType]
        shared = [numbers.get(id(x)) for x in related], [*map({x: k for k, x in enumerate(homes)}.get, homes)]
        return shared, [issubclass(a, b) for a in tested for b in bases]

    def _observers(self) -> object:
        """The callees that could tell a compiled caller from a plain one, which no guard covers."""
        classes = {id(x): x for value in self._objects.values() for x in _class_of(value).__mro__}.values()
        members = (x for cls in classes if not is_standard(str(cls.__module__)) for x in list(vars(cls).values()))
        reached = list(reached_from(_functions([*self._objects.values(), *members])))
        if not any(map(can_tell_callers, reached)):
            return None
        numbers = {id(x): number for number, x in enumerate(reached)}
        callees = [[numbers.get(id(x.__globals__.get(name))) for name in x.__code__.co_names] for x in reached]
        return [self._fingerprints.of(x) for x in reached], callees


def _find(source: Source, bound: Sequence[Any]) -> Any:
    try:
        return source.find(bound)
    except NOT_FOUND as error:
        reraise_from_handler(error)
        return MISSING


def _class_of(value: Any) -> type:
    return value if issubclass(type(value), type) else type(value)


def _functions(values: Iterable[Any]) -> list[FunctionType]:
    return [x for x in map(unwrapped, values) if type(x) is FunctionType]


def unwrapped(value: Any) -> Any:
    """The function in a method, a property or a wrapper. Anything else stays as it is."""
    cls = type(value)
    if cls in (MethodType, staticmethod, classmethod):
        return unwrapped(value.__func__)
    return value.fget if cls is property else getattr(value, WRAPPERS[cls]) if cls in WRAPPERS else value
