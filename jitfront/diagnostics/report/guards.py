"""Puts a variant's many guards into a few sentences."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.sources import Attribute, Callee, ClassAttribute, Source, argument_of, size_of

_FUNCTION_FIELDS = ("__code__", "__closure__", "__defaults__", "__kwdefaults__", "__func__", "fget", "fset", "py_func")


def in_words(guards: Sequence[EntryGuard]) -> list[str]:
    """Those on functions, classes and modules share the last sentence, which lists them."""
    ints = {guard.source: guard for guard in guards if guard.kind in (Expects.INT, Expects.SYMBOLIC_INT)}
    told: set[Source] = set()  # the ints that an earlier sentence has covered
    sentences: list[str] = []
    unchanged: list[Source] = []
    for guard in guards:
        source, kind = guard.source, guard.kind
        if source is None:
            sentences.append(str(guard))
        elif kind is Expects.ARRAY:
            told.update(axes := [size_of(source, axis) for axis in range(len(guard.expected.order))])
            sentences.append(str(guard) + _shape([ints[axis] for axis in axes if axis in ints]))
        elif kind is Expects.NUMBER:
            told.add(source)
            sentences.append(str(ints.get(source, guard)))
        elif code := _code_behind(guard, source):
            unchanged.append(code)
        elif source not in told:
            sentences.append(str(guard))
    holders = {str(base) for source in unchanged for base in source.chain()[:-1]}  # `np.exp` says enough of `np`
    names = dict.fromkeys(_name(source) for source in unchanged if not isinstance(source, Callee))
    holders.update(x.class_name for x in unchanged if isinstance(x, ClassAttribute) and str(x) in names)
    if listed := [name for name in names if name not in holders]:
        sentences.append(f"unchanged: {', '.join(listed)}")
    return list(dict.fromkeys(sentences))


def _shape(sizes: Sequence[EntryGuard]) -> str:
    words = [size.state if size.kind is Expects.INT else "any" for size in sizes]
    return f" of shape ({', '.join(words)}{',' if len(words) == 1 else ''})" if words else ""


def _code_behind(guard: EntryGuard, source: Source) -> Source | None:
    """The function, class or module that the guard is about, if the user would think of it as one."""
    for step in source.chain():
        if isinstance(step, Attribute) and step.name in _FUNCTION_FIELDS:
            return step.base
    is_code = guard.kind is Expects.CLASS and guard.expected.name in ("module", "function", "Jitted")
    is_fixed = guard.kind in (Expects.IDENTITY, Expects.PRESENCE) and argument_of(source) is None
    return source if is_code or is_fixed else None


def _name(source: Source) -> str:
    is_special = isinstance(source, ClassAttribute) and source.name.startswith("__")
    return source.class_name if isinstance(source, ClassAttribute) and is_special else str(source)
