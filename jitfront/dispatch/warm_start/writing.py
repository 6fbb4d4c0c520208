"""Writes down a variant that has just been compiled, and its survey. `reading.py` describes the form."""

from __future__ import annotations

import enum
import json
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from jitfront.dispatch.variant import Variant
from jitfront.dispatch.warm_start.fingerprints import (
    constructor_of,
    digest,
    fields_of,
    importable,
    is_atom,
    is_by_value,
    is_our_module,
)
from jitfront.dispatch.warm_start.reading import own_objects
from jitfront.dispatch.warm_start.survey import Question, Topic
from jitfront.frontend.cfg import CFG
from jitfront.frontend.texts import text_of
from jitfront.ir import ops
from jitfront.ir.graph import Constant, Graph
from jitfront.specialise.guards import Identity
from jitfront.specialise.packages import name_of
from jitfront.specialise.policy import History, Policy
from jitfront.specialise.registry import MEANINGS, SUBSCRIPTS
from jitfront.specialise.sources import MISSING, Attribute, Imported, Item, Source, Transient

_SINGLETONS = {id(x) for x in (None, True, False, MISSING)}  # a guard can compare these in any process
_HOMES = ("jitfront.frontend.protocol", "jitfront.specialise.sources")  # of globals that heavier modules import

Row = tuple[Any, ...]


class Unwritable(Exception):
    """The variant relies on something that no other process could find. The message says what."""


class _Table:
    """Numbers data and our own objects. Those with equal rows share a number."""

    def __init__(self) -> None:
        self.rows: list[Any] = []
        self._by_row: dict[Row, int] = {}
        self._by_id: dict[int, tuple[int, Any]] = {}  # with the object, so that its `id` stays taken

    def number(self, value: Any) -> int:
        if (known := self._by_id.get(id(value))) is None:
            if is_atom(value):
                number = self._add((type(value), repr(value) if type(value) is float else value), value)
            else:
                number = self.add(self._row(value))
            known = self._by_id[id(value)] = number, value
        return known[0]

    def add(self, row: Row) -> int:
        return self._add(row, row)

    def _add(self, key: Row, row: Any) -> int:
        if (number := self._by_row.setdefault(key, len(self.rows))) == len(self.rows):
            self.rows.append(row)
        return number

    def _of(self, kind: str, *parts: Any) -> Row:
        return kind, *map(self.number, parts)

    def _row(self, value: Any) -> Row:
        cls = type(value)
        if cls is Transient:
            raise Unwritable(f"it relies on {value}, which only this process has")
        if issubclass(cls, Source):
            return self._of("made", cls, *value.values)
        if data := constructor_of(value):
            return self._of(*data)
        if is_our_module(cls.__module__) and issubclass(cls, enum.Enum):
            return self._of("ours", cls.__module__, f"{cls.__qualname__}.{value._name_}")
        if is_our_module(cls.__module__) and (fields := fields_of(value)) is not None:
            return self._of("made", cls, *fields)
        if callable(value) and (name := importable(value)) and is_our_module(name.module):
            return self._of("ours", name.module, ".".join(name.names))
        return self._other(value)

    def _other(self, value: Any) -> Row:
        for module in (*_HOMES, *sorted(filter(is_our_module, list(sys.modules)))):
            for name, held in list(vars(sys.modules[module]).items()):
                if held is value:
                    return self._of("ours", module, name)
        name = value.co_qualname if type(value) is CodeType else name_of(value)
        raise Unwritable(f"it relies on {name}, a {type(value).__name__} that another process cannot find")


class Writer(_Table):
    """`survey` and `variant` are the two documents, and `questions` is what the first holds."""

    def __init__(self, variant: Variant, graph: Graph, bound: Sequence[Any], policy: Policy, history: History) -> None:
        """Raises `Unwritable`."""
        super().__init__()
        self._provenance = provenance = variant.provenance
        self._bound, self._mode = bound, policy.mode
        self._own = {id(x): name for name, x in own_objects(policy, history).items() if not is_by_value(x)}
        self._sites = {id(seen): site for site, seen in history.results.items()}
        self._sources, self._asked = _Table(), dict[tuple[Topic, int], int]()
        self.questions: list[Question] = []
        self.expected: dict[int, Any] = {}
        """What the answers to some of the questions have to be."""
        for value, places in provenance.pinned.values():  # even if it is no constant, since code may be folded from it
            for source in places:
                self._ask_for(value, source)
        others: dict[Topic, list[Source]]
        others = {"object": provenance.valued, "type": provenance.seen, "changes": history.asked}
        for topic, sources in others.items():
            for source in sources:
                self._ask(topic, source)
        rare = _seldom_called(graph)
        constants = [self._constant(x, id(x) in rare) for x in variant.executable.constants]
        parts = {"guards": self.number(tuple(variant.guards)), "assessment": self.number(variant.assessment)}
        self.variant = _json(objects=self.rows, constants=constants, **parts) + b"\n" + variant.executable.code
        self.survey = _json(objects=self._sources.rows, questions=list(self._asked))

    def _ask(self, topic: Topic, source: Source) -> int:
        number = self._asked.setdefault((topic, self._sources.number(source)), len(self._asked))
        if number == len(self.questions):
            self.questions.append((topic, source))
        return number

    def _ask_for(self, value: Any, source: Source) -> Row:
        if (id(value) in MEANINGS or id(value) in SUBSCRIPTS) and not importable(value):
            raise Unwritable(f"it relies on the meaning of {name_of(value)}, which has no name to tell it by")
        self.expected[question := self._ask("object", source)] = value
        return "answer", question

    def _constant(self, value: Any, is_rare: bool) -> int:
        """A guard may compare even a number or a string by identity, so one that was pinned is found, not built."""
        if id(value) in self._provenance.pinned and id(value) not in _SINGLETONS:
            return self.add(self._ask_for(value, self._locate(value)))
        number = self.number(value)
        is_costly = is_rare and self.rows[number][0] in ("ours", "made")
        return self.add(("deferred", number)) if is_costly else number

    def _row(self, value: Any) -> Row:
        provenance = self._provenance
        if id(value) in self._own:
            return self._of("own", self._own[id(value)])
        if id(value) in self._sites:
            return self._of("feedback", self._sites[id(value)])
        if id(value) in provenance.made:
            _, maker, arguments = provenance.made[id(value)]
            return self._of("made", maker, *arguments)
        if type(value) is frozenset and (source := self._in_code(value)):  # a copy might be in another order
            return self._ask_for(value, source)
        if id(value) in provenance.pinned and id(value) not in _SINGLETONS and not is_by_value(value):
            return self._ask_for(value, self._locate(value))
        if type(value) is Identity and value.address is not None:
            return *self._of("made", Identity, value.name), self._address(value.address)
        return self._cfg(value) if type(value) is CFG else super()._row(value)

    def _address(self, address: int) -> int:
        pinned, places = self._provenance.pinned, self._provenance.places
        if address in pinned:
            return self.add(("address", self._ask("object", pinned[address][1][0])))
        return self.add(("address", self._ask("type", places[address]))) if address in places else self.number(None)

    def _cfg(self, cfg: CFG) -> Row:
        if self._mode != "PSJit":
            return self._of("cfg", cfg.code, None, None)
        place = next(x for x in self._locate(cfg.code).chain() if isinstance(x, Attribute) and x.name == "__code__")
        namespace = (source := Attribute(place.base, "__globals__")).find(self._bound)
        text = self.number((cfg.origin, digest(text_of(cfg.code, namespace))))
        return "cfg", self.number(cfg.code), self.add(self._ask_for(namespace, source)), text

    def _other(self, value: Any) -> Row:
        source = None if is_our_module(type(value).__module__) else self._search(value)
        return self._ask_for(value, source) if source else super()._other(value)

    def _locate(self, value: Any) -> Source:
        if (source := self._search(value)) is None:
            raise Unwritable(f"it relies on {name_of(value)}, which cannot be found from the call or by import")
        return source

    def _search(self, value: Any) -> Source | None:
        cls, provenance = type(value), self._provenance
        if id(value) in provenance.pinned:
            return provenance.pinned[id(value)][1][0]
        if source := provenance.places.get(id(value)) or importable(value):
            return source
        if issubclass(cls, enum.Enum) and value._name_ in cls._member_map_:
            return Item(Attribute(self._locate(cls), "_member_map_"), value._name_)
        if cls is dict and getattr(sys.modules.get(module := str(value.get("__name__"))), "__dict__", ()) is value:
            return Attribute(Imported(module, ()), "__dict__")
        return self._in_code(value)

    def _in_code(self, value: Any) -> Source | None:
        found = (_within(outer, places[0], value) for outer, places in self._provenance.pinned.values())
        return next(filter(None, found), None)


def _within(outer: Any, source: Source, wanted: object) -> Source | None:
    """Searches the constants of a code object that is at `source`, and theirs."""
    if outer is wanted:
        return source
    inner = enumerate(outer.co_consts if type(outer) is CodeType else ())
    return next(filter(None, (_within(x, Item(Attribute(source, "co_consts"), k), wanted) for k, x in inner)), None)


def _seldom_called(graph: Graph) -> set[int]:
    """The `id` of each constant that is only called, on paths that most runs may never take."""
    called, others = set[int](), set[int]()
    pending = [(each.body, False) for each in graph.with_callees()]
    while pending:
        region, is_conditional = pending.pop()
        for op in region.ops:
            if op.region is not None:
                pending.append((op.region, is_conditional or isinstance(op, ops.If)))
            if not isinstance(op, ops.Materialise):
                others.update(id(x.value) for x in op.operands if type(x) is Constant)
                continue
            is_rare = isinstance(op, ops.Failure | ops.Outdated)
            for place, is_called in _uses(op.materialisation):
                if place < len(op.values) and isinstance(operand := op.values[place], Constant):
                    is_seldom = is_rare or (is_conditional and _is_our_function(operand.value))
                    (called if is_called and is_seldom else others).add(id(operand.value))
    return called - others


def _uses(materialisation: ops.Materialisation, is_called: bool = False) -> Iterator[tuple[int, bool]]:
    kind, *items = materialisation
    if kind == "value":
        yield items[0], is_called
    for place, item in enumerate(items):
        if isinstance(item, tuple):
            yield from _uses(item, kind == "call" and place == 0)


def _is_our_function(value: Any) -> bool:
    """False for the stand-in for a user's frame, through which a fallback may call in every iteration."""
    return type(value) is FunctionType and is_our_module(value.__module__)


def _json(**document: object) -> bytes:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
