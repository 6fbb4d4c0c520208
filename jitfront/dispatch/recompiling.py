"""Says why a function was compiled again, from the guards of two compilations, and when that is worth a warning."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from jitfront.dispatch.config import JitConfig
from jitfront.dispatch.tiering import Feedback
from jitfront.records import NamedTuple, dataclass
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.sources import NOT_FOUND, Argument, Keys, argument_of

WARN_AT = 5
"""The compilation, for one set of dtypes and ranks, that is worth a warning."""

RECREATED_HINT = (
    "Define and decorate it once and pass what changes as an argument, or use compile_once=True to keep what it first"
    " captured"
)

Change = tuple[EntryGuard, EntryGuard]


class Recompilation(NamedTuple):
    cause: str
    warning: str | None


@dataclass(eq=False)
class _Chain:
    """The compilations for one set of dtypes and ranks."""

    types: dict[Hashable, Hashable] = field(default_factory=dict)
    """Of the arguments and of what they hold, by source. State may come and go, so each need name only some."""
    guards: Sequence[EntryGuard] | None = None
    length: int = 0


class Log:
    """The compilations of one function, in chains."""

    def __init__(self, config: JitConfig) -> None:
        self._config = config
        self._chains: list[_Chain] = []
        self._latest: Sequence[EntryGuard] | None = None
        self.first_function: weakref.ref[Any] | None = None

    def note(
        self, bound: Sequence[Any], guards: Sequence[EntryGuard], feedback: Feedback | None, has_copies: bool
    ) -> Recompilation | None:
        """None for the first compilation. With `has_copies`, another function object need not be the user's doing."""
        chain = self._chain_for(_types(bound, guards))
        before = self._latest if chain.guards is None else chain.guards
        self._latest = chain.guards = guards
        chain.length += 1
        self.first_function = self.first_function or weakref.ref(bound[0])
        if before is None:
            return None
        changed = [] if feedback else changes(before, guards) or changes(before, _gone(before, bound))
        why = feedback.cause if feedback else cause(changed)
        if self.first_function() is not bound[0] and not (has_copies or feedback):
            warning = f"was created again and had to be compiled again, because {why}. {RECREATED_HINT}"
            return Recompilation(why, warning)
        if chain.length < WARN_AT:
            return Recompilation(why, None)
        advice = feedback.hint if feedback else hint(changed, self._config)
        often = f"has been compiled {chain.length} times for the same dtypes and ranks"
        return Recompilation(why, f"{often}, now because {why}. {advice}")

    def _chain_for(self, types: dict[Hashable, Hashable]) -> _Chain:
        fitting = (x for x in self._chains if all(x.types.get(key, own) == own for key, own in types.items()))
        if (chain := next(fitting, None)) is None:
            self._chains.append(chain := _Chain())
        chain.types |= types
        return chain


def _types(bound: Sequence[Any], guards: Sequence[EntryGuard]) -> dict[Hashable, Hashable]:
    """A class counts by its name, so one that is defined anew for each call makes a chain."""
    types: dict[Hashable, Hashable] = {
        place: (x.dtype, x.ndim) if type(x) is np.ndarray else type(x).__qualname__ for place, x in enumerate(bound)
    }
    for kind, source, expected, _ in guards:
        if source is None or isinstance(source, Argument) or not argument_of(source):
            continue
        if kind is Expects.ARRAY:
            types[source] = expected.dtype, len(expected.order)
        elif kind in (Expects.NUMBER, Expects.ODD_ARRAY, Expects.FIRST_ITEM, Expects.CLASS):
            types[source] = expected.name if kind is Expects.CLASS else expected
    return types


def changes(before: Sequence[EntryGuard], after: Sequence[EntryGuard]) -> list[Change]:
    """A symbolic int may change with no compilation."""
    old, new = _by_subject(before), _by_subject(after)
    pairs = ((old[subject], guard) for subject, guard in new.items() if subject in old)
    return [(a, b) for a, b in pairs if a.state != b.state and not (a.kind is b.kind is Expects.SYMBOLIC_INT)]


def _gone(guards: Sequence[EntryGuard], bound: Sequence[Any]) -> list[EntryGuard]:
    """Code for state that is not set up yet may have no guard on it. So look at what the earlier code relied on."""
    held = (guard.source for guard in guards if guard.kind in (Expects.ARRAY, Expects.NUMBER, Expects.CLASS))
    for source in filter(argument_of, filter(None, held)):
        try:
            if source.find(bound) is None:
                return [EntryGuard(Expects.VALUE, source, None)]
        except NOT_FOUND:
            return [EntryGuard(Expects.PRESENCE, source, "absent")]
    return []


def _by_subject(guards: Sequence[EntryGuard]) -> dict[str, EntryGuard]:
    """The last guard on a subject says the most about it, unless it only says that it is there."""
    telling = sorted((guard for guard in guards if guard.state), key=lambda guard: guard.kind is not Expects.PRESENCE)
    last = {guard.subject: guard for guard in telling}
    return {guard.subject: last[guard.subject] for guard in guards if guard.state}


def cause(changed: Sequence[Change]) -> str:
    told = (f"{old.subject} changed from {old.state} to {new.state}" for old, new in changed[:3])
    return " and ".join(told) or "something that it reads has changed"


def hint(changed: Sequence[Change], config: JitConfig) -> str:
    kinds = {new.kind for _, new in changed}
    if Expects.INT in kinds and config.dynamic is False:
        return "Remove dynamic=False, or use mutable() or an input_signature"
    sources = (source for _, new in changed if new.source for source in new.source.chain())
    if Expects.PRESENCE in kinds or any(isinstance(source, Keys) for source in sources):
        return "Give the dict or object all its keys or attributes before the first call"
    if Expects.INT in kinds:
        return "It is needed when compiling (as an axis, say): use fewer values, or a function for each"
    if kinds & {Expects.ARRAY, Expects.MEMORY_ORDER, Expects.EINSUM_PLAN}:
        return "Pass arrays of one layout, for instance through np.ascontiguousarray"
    if any(new.kind is Expects.VALUE and type(new.expected) is bool for _, new in changed):
        return "Wrap flags in mutable() to make them run-time inputs"
    return "Keep it the same between calls, pass a number in its place, or freeze it with compile_once=True"
