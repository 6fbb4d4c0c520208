"""Cuts an LLVM module into pieces, so that each function gets its own effort, and two threads can share the work."""

from __future__ import annotations

import re
from collections.abc import Mapping

from jitfront.codegen.llvm.backend import Effort
from jitfront.codegen.llvm.emit import Module
from jitfront.records import NamedTuple

_LEAST_SIZE = 30_000  # characters; a module costs LLVM as much as a few thousand do
_REFERENCE = re.compile(r"@([\w.]+)")


class Separable(NamedTuple):
    """A function that takes only scalars, and so can be compiled apart from its callers."""

    effort: Effort
    may_inline: bool = False


class Piece(NamedTuple):
    text: str
    effort: Effort


def partition(module: Module, functions: Mapping[str, Separable], entry: str) -> list[Piece]:
    """The pieces that `entry` needs, the costliest first. Each has its own copy of any other function or table."""
    texts = module.texts
    if sum(map(len, texts.values())) < _LEAST_SIZE:
        return [Piece(str(module), max(function.effort for function in functions.values()))]
    references = {
        name: list(dict.fromkeys(_REFERENCE.findall(text))) if text.startswith("define") else []
        for name, text in texts.items()
    }

    def with_copies(root: str) -> dict[str, None]:
        found, inlines = [root], functions[root].effort >= Effort.LOOPS
        seen = {root}
        for name in found:  # which grows
            for other in references[name]:
                if other not in seen and (other not in functions or (inlines and functions[other].may_inline)):
                    seen.add(other)
                    found.append(other)
        return dict.fromkeys(found)

    groups: list[_Group] = []
    filling: dict[Effort, _Group] = {}
    roots, is_root = [entry], {entry}
    for root in roots:  # which grows
        own = with_copies(root)
        for called in (x for name in own for x in references[name] if x not in own and x not in is_root):
            is_root.add(called)
            roots.append(called)
        effort = max(functions[name].effort for name in own if name in functions)
        if effort not in filling or filling[effort].size >= _LEAST_SIZE:
            filling[effort] = _Group(effort)
            groups.append(filling[effort])
        filling[effort].add(root, own, texts)
    metadata = [text for name, text in texts.items() if name.startswith("!")]
    pieces = [Piece("\n".join([*group.lines(texts, references), *metadata, ""]), group.effort) for group in groups]
    return sorted(pieces, key=lambda piece: -piece.effort.cost * len(piece.text))


class _Group:
    def __init__(self, effort: Effort) -> None:
        self.effort, self.size = effort, 0
        self._exported: set[str] = set()
        self._names: dict[str, None] = {}

    def add(self, root: str, names: dict[str, None], texts: Mapping[str, str]) -> None:
        self.size += sum(len(texts[name]) for name in names if name not in self._names)
        self._exported.add(root)
        self._names.update(names)

    def lines(self, texts: Mapping[str, str], references: Mapping[str, list[str]]) -> list[str]:
        imported = {other: None for name in self._names for other in references[name] if other not in self._names}
        own = [_exported(texts[name]) if name in self._exported else texts[name] for name in self._names]
        return own + [_exported(texts[name]).partition(" {\n")[0].replace("define", "declare", 1) for name in imported]


def _exported(definition: str) -> str:
    return definition.replace("define internal ", "define ", 1)
