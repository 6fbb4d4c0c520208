"""Writes a variant down, so that another process can run it without specialising.

It is written as a checksum, a line of JSON, and the machine code. The JSON lists objects, which refer to earlier
ones by their numbers:

    [class, value]                    None, a bool, an int or a string
    [kind, *parts]                    a source, or an immutable value of a kind in `fingerprints.DATA`
    ["found", fingerprint, *sources]  the object that all these sources lead to, which must have this fingerprint
    ["made", maker, *arguments]       what one of our own classes or functions gives
    ["feedback" or "refutation", ...] what reports to the reader's own history when a guess was wrong

A guard compares what it reads with a constant. If that were merely looked up in the same place, the guard would pass
whatever had been edited. So the reader also checks the fingerprint of what it finds.
"""

from __future__ import annotations

import abc
import dataclasses
import enum
import functools
import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from jitfront.codegen import linker
from jitfront.codegen.engine import Executable
from jitfront.dispatch.adapters import ADAPTERS
from jitfront.dispatch.fingerprints import DATA, as_data, fingerprint, importable, is_atom, is_data
from jitfront.dispatch.variant import Variant
from jitfront.frontend.cfg import CFG
from jitfront.frontend.read import read_cfg
from jitfront.helpers import OVERLOADS
from jitfront.specialise import sources
from jitfront.specialise.guards import Identity
from jitfront.specialise.policy import History
from jitfront.specialise.registry import MEANINGS, SUBSCRIPTS, name_of
from jitfront.specialise.side_exits import Refutation
from jitfront.specialise.sources import NOT_FOUND, Attribute, Imported, Item, Provenance, Source, Transient
from jitfront.specialise.type_feedback import TypeFeedback
from jitfront.specialise.values import MISSING

_CHECKSUM_BYTES = 32
_SINGLETONS = {id(x) for x in (None, True, False, MISSING)}  # a guard can compare these in any process


class Unwritable(Exception):
    """The variant relies on something that no other process could find. The message says what."""


class Refused(Exception):
    """The written variant is not for this function, call or process. The message says why."""


def environment(options: object) -> str:
    """Stands for all that shapes a variant, besides its function and its call."""
    overloads = tuple((x.target, x.implementation) for x in OVERLOADS.values())
    return fingerprint((linker.identity(), _own_source(), repr(options), overloads, tuple(ADAPTERS)))


@functools.cache
def _own_source() -> str | None:
    """None if it is not installed as files."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    files = sorted({file for folder in (root, root / "ir", root / "codegen") for file in folder.rglob("*.py")})
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest() if files else None


def write(variant: Variant, options: object) -> bytes:
    """Raises `Unwritable`."""
    if _own_source() is None:
        raise Unwritable("jitfront's own source is not in files, so its version cannot be told")
    numbering = _Numbering(variant.provenance)
    executables = [(len(x.code), [*map(numbering.constant, x.constants)]) for x in variant.executables]
    header = {
        "environment": environment(options),
        "executables": executables,
        "guards": numbering.number(tuple(variant.guards)),
        "assessment": numbering.number(variant.assessment),
        "objects": list(numbering.entries),
        "relations": _relations(numbering.found),
    }
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
    body = b"".join((text, b"\n", *(x.code for x in variant.executables)))
    return hashlib.sha256(body).digest() + body


def read(
    data: bytes, bound: Sequence[Any], options: object, history: History, on_learning: Callable[[], None], cache: bool
) -> Variant:
    """The variant, with its constants found from a call. Raises `Refused`. Its guards have yet to accept the call."""
    checksum, body = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    if checksum != hashlib.sha256(body).digest():
        raise Refused("it is damaged")
    text, _, code = body.partition(b"\n")
    header = json.loads(text)
    if header["environment"] != environment(options):
        raise Refused("it was written for other options, overloads, versions or hardware")
    objects: list[Any] = []
    found, provenance = [], Provenance()
    for entry in header["objects"]:
        match entry:
            case "str", value:
                objects.append(sys.intern(value))
            case "NoneType" | "bool" | "int", value:
                objects.append(value)
            case "feedback", first, _:
                objects.append(TypeFeedback([], on_learning, first))
            case "refutation", assumption:
                objects.append(Refutation(history.refuted, assumption, on_learning))
            case "found", expected, *places:
                objects.append(value := _find([objects[k] for k in places], expected, bound, provenance))
                found.append(value)
            case "made", *call:
                objects.append(provenance.make(*(objects[k] for k in call)))
            case kind, *parts:
                objects.append((DATA.get(kind) or getattr(sources, kind))(*(objects[k] for k in parts)))
    if header["relations"] != _relations(found):
        raise Refused("its objects or classes are related in another way")
    executables = []
    for size, constants in header["executables"]:
        try:
            executables.append(Executable(code[:size], len(bound), [objects[k] for k in constants], cache))
        except ValueError as error:  # from the linker, for a ufunc whose module is not loaded
            raise Refused(str(error)) from None
        code = code[size:]
    usual, *general = executables
    return Variant(
        usual, objects[header["guards"]], provenance, objects[header["assessment"]], general[0] if general else None
    )


def _find(places: list[Source], expected: str, bound: Sequence[Any], provenance: Provenance) -> Any:
    values = []
    for source in places:
        try:
            values.append(provenance.pin(source.find(bound), source))
        except NOT_FOUND:
            raise Refused(f"there is no {source}") from None
        if values[-1] is not values[0] or (len(values) == 1 and fingerprint(values[0]) != expected):
            raise Refused(f"{source} has changed")
    return values[0]


def _relations(found: list[Any]) -> str:
    """The specialiser folds `is` and `issubclass`, which no object's own fingerprint can answer for."""
    places = {id(x): place for place, x in enumerate(found) if not is_data(x)}
    classes = [x for x in found if issubclass(type(x), type)]
    bases = [cls for cls in classes if type(cls) is abc.ABCMeta and not getattr(cls, "_is_protocol", False)]
    tested = (*classes, bool, int, float, complex, str, tuple, list, dict, np.ndarray)
    related = [*found, *map(type, found), *(base for cls in classes for base in cls.__mro__)]
    return fingerprint((*(places.get(id(x)) for x in related), *(issubclass(a, b) for a in tested for b in bases)))


def _cfg(code: CodeType, origin: str, sizes: tuple[int, ...]) -> CFG:
    """A side exit names its place by the numbers of a block and an instruction."""
    cfg = read_cfg(code, "PSJit" if origin == "source" else "PIJit")
    if (cfg.origin, _sizes(cfg)) != (origin, sizes):
        raise Refused(f"the source of {code.co_qualname} is not as it was")
    return cfg


def _sizes(cfg: CFG) -> tuple[int, ...]:
    return tuple(len(block.instructions) for block in cfg.blocks)


class _Numbering:
    """Numbers objects. Those with equal entries share a number."""

    def __init__(self, provenance: Provenance) -> None:
        self.made, self.pinned = provenance.made, {k: x for k, x in provenance.pinned.items() if k not in _SINGLETONS}
        self.entries: dict[tuple[Any, ...], int] = {}
        self.found: list[Any] = []
        self._numbers: dict[int, tuple[int, Any]] = {}  # by `id`, with the object so that this stays taken
        for value, _ in self.pinned.values():  # even if it is no constant, since code may be folded from it
            self.constant(value)

    def constant(self, value: Any) -> int:
        """A guard may compare even a number or a string by identity, so one that was pinned is found, not built."""
        if type(value) is TypeFeedback:
            return self._add(value, ("feedback", value.first, len(self.entries)))  # the number keeps sites apart
        if type(value) is Refutation:
            return self._add(value, ("refutation", value.assumption))
        if id(value) in self.pinned and is_data(value):
            return self._add(value, self._found(value, self.pinned[id(value)][1][:1]))
        return self.number(value)

    def number(self, value: Any) -> int:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = self._add(value, self._entry(value)), value
        return self._numbers[id(value)][0]

    def _add(self, value: Any, entry: tuple[Any, ...]) -> int:
        if entry[0] == "found" and entry not in self.entries:
            self.found.append(value)
        return self.entries.setdefault(entry, len(self.entries))

    def _entry(self, value: Any) -> tuple[Any, ...]:
        cls = type(value)
        if is_atom(value):
            return cls.__name__, value
        if cls in (Transient, Imported):  # whose objects need no call to be found
            try:
                value.find(())
            except NOT_FOUND:
                raise Unwritable(f"it relies on {value}, which only this process has") from None
        if data := as_data(value):
            return data[0], *map(self.number, data[1:])
        if issubclass(cls, Source):
            return cls.__name__, *map(self.number, value.values)
        if id(value) in self.made:
            return self._made(*self.made[id(value)][1:])
        if id(value) in self.pinned:
            return self._found(value, self.pinned[id(value)][1])
        if cls is CFG:
            return self._made(_cfg, (value.code, value.origin, _sizes(value)))
        if cls is Identity:
            return self._made(cls, (value.name,))
        if _is_ours(cls.__module__) and id(value) not in self._own_names:
            if dataclasses.is_dataclass(cls):
                return self._made(cls, [getattr(value, field.name) for field in dataclasses.fields(cls)])
            if issubclass(cls, tuple):
                return self._made(cls, value)
        return self._found(value, [self._locate(value)])

    def _made(self, maker: Any, arguments: Sequence[Any]) -> tuple[Any, ...]:
        return "made", *map(self.number, (maker, *arguments))

    def _found(self, value: Any, places: Sequence[Source]) -> tuple[Any, ...]:
        if (id(value) in MEANINGS or id(value) in SUBSCRIPTS) and not importable(value):
            raise Unwritable(f"it relies on the meaning of {name_of(value)}, which has no name to tell it by")
        return "found", fingerprint(value), *dict.fromkeys(map(self.number, places))

    def _locate(self, value: Any) -> Source:
        """A source for an object that the specialiser has not pinned."""
        cls, pinned = type(value), self.pinned
        if imported := importable(value):
            return imported
        if id(value) in self._own_names:
            return Imported(*self._own_names[id(value)])
        if issubclass(cls, enum.Enum) and value._name_ in cls._member_map_:
            owner = pinned[id(cls)][1][0] if id(cls) in pinned else self._locate(cls)
            return Item(Attribute(owner, "_member_map_"), value._name_)
        if cls is dict and getattr(sys.modules.get(module := str(value.get("__name__"))), "__dict__", ()) is value:
            return Attribute(Imported(module, ()), "__dict__")
        for outer, places in pinned.values():
            if cls is CodeType and (source := _within(outer, places[0], value)):
                return source
        name = value.co_qualname if cls is CodeType else name_of(value)
        raise Unwritable(f"it relies on {name}, a {cls.__name__} that cannot be found from the function or by import")

    @functools.cached_property
    def _own_names(self) -> dict[int, tuple[str, tuple[str]]]:
        """The globals of our own modules, by the `id` of their objects."""
        modules = [(name, vars(module)) for name, module in sorted(sys.modules.copy().items()) if _is_ours(name)]
        return {id(x): (module, (name,)) for module, names in modules for name, x in list(names.items())}


def _is_ours(module: str) -> bool:
    return str(module).startswith("jitfront.")


def _within(outer: Any, source: Source, wanted: CodeType) -> Source | None:
    """Searches the constants of a code object that is at `source`, and theirs."""
    if outer is wanted:
        return source
    inner = enumerate(outer.co_consts if type(outer) is CodeType else ())
    return next(filter(None, (_within(x, Item(Attribute(source, "co_consts"), k), wanted) for k, x in inner)), None)
