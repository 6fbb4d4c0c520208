"""What the function stores into Python objects, and what it has assumed that they hold."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import field
from typing import Any

from jitfront.records import NamedTuple, dataclass
from jitfront.specialise.examples import MAX_TEMPLATES
from jitfront.specialise.sources import Source
from jitfront.specialise.templates import distinct
from jitfront.specialise.values import Abstract

# The subjects of reads and writes, besides names and keys.
ANY_INDEX = ("any index",)
ANY_KEY = ("any key",)
LENGTH = ("length",)
KEYS = ("keys",)


@dataclass(frozen=True)
class Place:
    """A finer subject than `ANY_INDEX`, which only guides guesses. None is for any index that is not constant."""

    number: int | None


Templates = list[Abstract | None]
Slot = tuple[int, Hashable]
"""The `id` of an example, with a name, key or index."""


@dataclass(eq=False, repr=False)
class Group:
    """Objects for which one abstract value may stand, such as the items of a list."""

    examples: list[Any]
    stored: dict[Hashable, Templates] = field(default_factory=dict)
    """The templates of what is stored into any of them, by the subject."""
    keys: object = field(default_factory=object)
    """An example under which the templates of a dict's or set's keys are noted, apart from those of its values."""

    def templates(self, subject: Hashable) -> Templates:
        wider = (ANY_KEY, Place(None)) if type(subject) is Place else (ANY_KEY,)
        subjects = self.stored if subject is ANY_KEY else (subject, *wider)
        return [template for each in subjects for template in self.stored.get(each, ())]

    def add(self, subject: Hashable, templates: Templates) -> None:
        self.stored[subject] = distinct([*self.stored.get(subject, ()), *templates])


class Groups:
    """A points-to analysis by unification, as Steensgaard's. It only guides guesses, which the code then tests."""

    def __init__(self) -> None:
        self._groups: dict[int, Group] = {}
        self.stand_ins: dict[object, Any] = {}
        """An empty object for each class, and for each population of containers in the profile."""
        self.linked: dict[int, bool] = {}
        """What the profile has said of each class, by its `id`."""

    def of(self, example: Any) -> Group:
        return self._groups.get(id(example)) or self._groups.setdefault(id(example), Group([example]))

    def stand_in(self, cls: type) -> Any:
        """The example for any instance of a class that has no finaliser."""
        if cls not in self.stand_ins:
            self.stand_ins[cls] = object.__new__(cls)
        return self.stand_ins[cls]

    def outdates(self, guess: Guess) -> bool:
        """Whether later code stores a type that the read does not expect, but could."""
        stored = self.of(guess.holder).templates(guess.subject)
        wider = distinct([*guess.templates, *stored, *guess.templates])  # the last `External` of a class is kept
        return wider != guess.templates and None not in wider and len(wider) <= MAX_TEMPLATES

    def unify(self, examples: Iterable[Any]) -> None:
        """Put those of one class into one group."""
        firsts: dict[type, Any] = {}
        for example in examples:
            self.merge(firsts.setdefault(type(example), example), example)

    def merge(self, one: Any, other: Any) -> None:
        first, group = self.of(one), self.of(other)
        if first is not group:
            first.examples += group.examples
            self._groups.update((id(x), first) for x in group.examples)
            for subject, templates in group.stored.items():
                first.add(subject, templates)
            if id(group.keys) in self._groups:
                self.merge(first.keys, group.keys)


class EntryRead(NamedTuple):
    holder: Any
    subject: Hashable
    source: Source
    value: Abstract


class Guess(NamedTuple):
    """The templates that a read at run time expects."""

    holder: Any
    subject: Hashable
    templates: Templates
    serial: int


class NewTypes(NamedTuple):
    """In `State.changed`: these have been stored in a group of containers or instances."""

    group: Group
    subject: Hashable
    types: tuple[Hashable, ...]


class KeyChange(NamedTuple):
    """In `State.changed`: something has happened to the keys of one dict or set, or of any dict."""

    what: str
    table: Hashable = None


KEY_ADDED, KEY_REMOVED = KeyChange("added"), KeyChange("removed")


class Assumptions(NamedTuple):
    """What a piece of code takes for granted about Python's objects."""

    unchanged: frozenset[Hashable]
    guesses: dict[Hashable, Guess]


@dataclass(eq=False, repr=False)
class Accesses:
    """What one attempt has read and written, for `anticipation.py`."""

    at_entry: dict[Slot, EntryRead] = field(default_factory=dict)
    guesses: dict[Hashable, Guess] = field(default_factory=dict)
    """By the site of the read, oldest first."""
    unchanged: dict[Hashable, int] = field(default_factory=dict)
    """The subjects that code has taken to be as they were at the entry, each with the serial of the latest time."""
    foreseen: frozenset[Hashable] = frozenset()
    """The names that the function is expected to store to."""
    stored: dict[Slot, list[Abstract]] = field(default_factory=dict)
    tested: set[Slot] = field(default_factory=set)  # perhaps for None
    # The rest hold the `id` of examples.
    measured: set[int] = field(default_factory=set)  # whose length or keys are taken from the entry
    grown: set[int] = field(default_factory=set)
    shrunk: set[int] = field(default_factory=set)  # lists that are changed in any other way than by `append` or a store
    frozen: set[int] = field(default_factory=set)  # from which `compile_once` has frozen something

    def note_guess(self, site: Hashable, guess: Guess) -> None:
        self.guesses.pop(site, None)
        self.guesses[site] = guess
