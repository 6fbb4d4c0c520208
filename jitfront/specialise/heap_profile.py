"""What running has shown of the insides of objects: the types in each class's fields, and in the containers at a place.

It keeps no object alive, not even a class. Like every profile it only guides guesses, which the code then tests.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import field, replace
from types import FunctionType, MemberDescriptorType
from typing import Any

from jitfront.ir.fold import peek
from jitfront.records import dataclass
from jitfront.specialise.examples import MAX_TEMPLATES, has_finaliser, has_plain_class, is_instance, template_of
from jitfront.specialise.sources import MAX_TUPLE_DEPTH, MISSING, sample
from jitfront.specialise.stores import ANY_INDEX, ANY_KEY, KEYS, Templates
from jitfront.specialise.templates import distinct
from jitfront.specialise.values import Abstract, Virtual, parts

MAX_SEEN = 2 * MAX_TEMPLATES
"""No template is added to more than so many."""

CONTAINERS = (list, dict, set)
_MAX_DEPTH = 4  # of objects inside one another, in one look
_MAX_POPULATIONS = 4096
_MAX_NAMED = 16  # a dict with no more names for keys is taken for a record, whose entries differ in type


@dataclass(frozen=True)
class Member:
    """The maker of the template for any object of a population, by that one's number."""

    number: int

    def __call__(self) -> Any:
        raise AssertionError("a template is never materialised")


@dataclass(eq=False, repr=False)
class Population:
    """The instances of one class, or the containers that have turned up at one place."""

    cls: Callable[[], type | None]  # a weak reference
    number: int
    depth: int  # how many containers it lies in
    held: dict[Hashable, Templates] = field(default_factory=dict)
    """By a field's name, or by one of the subjects in `stores.py`."""
    visits: int = 0

    @property
    def template(self) -> Virtual:
        return Virtual(Member(self.number), ())


class HeapProfile:
    def __init__(self) -> None:
        self.populations: list[Population] = []
        self._by_place: dict[Hashable, Population] = {}

    def record(self, seen: Templates, example: Any) -> bool:
        """Add an object's template to those seen at one place, with the sizes that have never varied. True if new."""
        return self._record(seen, example, 0, 0)

    def of_class(self, cls: type) -> Population | None:
        found = self._by_place.get(id(cls))
        return found if found and found.cls() is cls else None

    def of_template(self, template: Abstract) -> Population | None:
        maker = template.maker if isinstance(template, Virtual) else None
        return self.populations[maker.number] if isinstance(maker, Member) else None

    def has_links(self) -> bool:
        classes = (x.cls() for x in self.populations if not x.depth)
        return any(map(self.is_linked, filter(None, classes)))

    def is_linked(self, cls: type) -> bool:
        """Whether its instances lead to others of the class, as in a tree, and only to what has a template."""
        first, reached = self.of_class(cls), set[Population]()
        pending = [first] if first else []
        while pending:
            templates = [x for seen in pending.pop().held.values() for x in seen]
            if None in templates:
                return False
            inner = (self.of_template(part) for x in filter(None, templates) for part in parts(x))
            new = set(filter(None, inner)) - reached
            reached |= new
            pending += new
        return first in reached

    def fork(self) -> HeapProfile:
        other = HeapProfile()
        other.populations = [replace(x, held={k: list(seen) for k, seen in x.held.items()}) for x in self.populations]
        other._by_place = {key: other.populations[x.number] for key, x in self._by_place.items()}
        return other

    def facts(self) -> tuple[object, ...]:
        names = ((str(cls.__module__), cls.__qualname__) if (cls := x.cls()) else () for x in self.populations)
        return tuple((name, *x.held.items()) for name, x in zip(names, self.populations))

    def _record(self, seen: Templates, example: Any, depth: int, nesting: int) -> bool:
        if (count := len(seen)) > MAX_SEEN:
            return False
        if (template := self._template(example, (id(seen),), depth, nesting)) not in seen:
            seen[:] = distinct([*seen, template])
        return len(seen) > count

    def _template(self, example: Any, place: tuple[int, ...], depth: int, nesting: int) -> Abstract | None:
        """`depth` counts the objects around it in this look, and `nesting` the containers around its place."""
        if not has_plain_class(example):
            return None
        template = template_of(example, keep_examples=False)
        if isinstance(template, Virtual) and isinstance(example, tuple) and len(place) <= MAX_TUPLE_DEPTH:
            pairs = enumerate(zip(tuple.__iter__(example), template.items))
            return template.with_items(self._template(x, (*place, k), depth, nesting) or old for k, (x, old) in pairs)
        if template is not None or (population := self._population(example, place, nesting)) is None:
            return template
        population.visits += 1
        if depth < _MAX_DEPTH and is_due(population.visits):
            for subject, items in _insides(example):
                is_one_more = type(example) is dict and type(subject) is str and len(population.held) > _MAX_NAMED
                held = population.held.setdefault(ANY_KEY if is_one_more else subject, [])
                for item in _varied(items):
                    self._record(held, item, depth + 1, population.depth)
        elif not population.held:
            population.visits = 0
        return population.template

    def _population(self, example: Any, place: tuple[int, ...], nesting: int) -> Population | None:
        cls = type(example)
        if found := self.of_class(cls):
            return found
        key: Hashable = id(cls)
        if type(cls) is type and cls in CONTAINERS:  # those in a recursive structure share their innermost place
            key = (place if nesting < _MAX_DEPTH else (), cls)
            if found := self._by_place.get(key):
                return found
        elif not is_instance(example) or has_finaliser(example):
            return None
        elif namesake := self._by_place.get(name := (str(cls.__module__), cls.__qualname__)):
            namesake.cls = lambda: None  # a class that is made anew in each call is not worth compiling for
            return None
        if (number := len(self.populations)) == _MAX_POPULATIONS:
            return None
        made = Population(weakref.ref(cls), number, nesting + 1 if type(key) is tuple else 0)
        self.populations.append(made)
        self._by_place[key] = made
        if type(key) is not tuple:
            self._by_place[name] = made
        return made


def is_due(visits: int) -> bool:
    """Twice each time that they double, so that looking inside costs next to nothing."""
    return not visits & ((1 << max(visits.bit_length() - 2, 0)) - 1)


def _varied(items: Iterable[Any]) -> list[Any]:
    """The first and the last of each class."""
    items = list(items)
    firsts, lasts = ({id(type(x)): x for x in each} for each in (reversed(items), items))
    return [*firsts.values(), *(x for key, x in lasts.items() if x is not firsts[key])]


def _insides(example: Any) -> Iterator[tuple[Hashable, Iterable[Any]]]:
    if type(example) is list:
        yield ANY_INDEX, sample(example)
    elif type(example) is dict:
        keys = list(itertools.islice(example, _MAX_NAMED + 1))
        yield KEYS, keys
        if len(keys) <= _MAX_NAMED and all(type(key) is str and key.isidentifier() for key in keys):
            yield from ((key, [value]) for key, value in list(example.items()))
        else:
            yield ANY_KEY, sample(example)
    elif type(example) is set:
        yield KEYS, sample(example)
    else:
        values = ((name, peek("attribute", example, name, MISSING)) for name in field_names(type(example)))
        yield from ((name, [x]) for name, x in values if x is not MISSING and not _is_constant_of(example, name, x))


def _is_constant_of(example: Any, name: str, value: Any) -> bool:
    """An instance that the class holds, such as `Vector.ZERO`, does not make its instances linked."""
    return type(value) in type(example).__mro__ and value is peek("class", type(example), name, MISSING)


def field_names(cls: type) -> list[str]:
    """Those that the class mentions. Asking an instance for its `__dict__` would slow it down for good."""
    members = {name: x for base in reversed(cls.__mro__[:-1]) for name, x in vars(base).items()}
    codes = [x.__code__ for base in cls.__mro__[:-1] for x in vars(base).values() if type(x) is FunctionType]
    fields = members.get("__dataclass_fields__")
    names = dict.fromkeys(
        [*members, *(fields if type(fields) is dict else ()), *(x for c in codes for x in c.co_names)]
    )
    return [x for x in names if type(x) is str and not x.startswith("__") and _is_data(members.get(x))]


def _is_data(member: Any) -> bool:
    return type(member) is MemberDescriptorType or peek("class", type(member), "__get__", None) is None
