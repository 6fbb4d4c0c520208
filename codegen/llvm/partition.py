"""Cuts an LLVM module into pieces, so that each function gets its own effort, and two threads can share the work."""

from __future__ import annotations

import re
from collections.abc import Mapping

from jitfront.codegen.llvm.backend import Effort
from jitfront.codegen.llvm.emit import Module
from jitfront.records import NamedTuple

_LEAST_SIZE = 20_000  # characters; a module costs LLVM as much as a few thousand do
_REFERENCE = re.compile(r"@([\w.]+)")


class Separable(NamedTuple):
    """A function that takes only scalars, and so can be compiled apart from its callers."""

    effort: Effort
    may_inline: bool = False


class Piece(NamedTuple):
    text: str
    effort: Effort


class Partition:
    """Each piece has its own copy of the helpers and tables that it uses. For `quick` code none has any effort."""

    def __init__(self, module: Module, functions: Mapping[str, Separable], quick: bool = False) -> None:
        self._module, self._functions, self.quick = module, functions, quick
        self._references: dict[str, list[str]] = {}
        self._roots: set[str] = set()  # the functions that some piece exports
        self._filling: dict[Effort, _Group] = {}
        self._pieces: list[Piece] = []

    def add_kernel(self, name: str) -> list[Piece]:
        """Place a finished function while the module is still being written. Gives the pieces that are now full."""
        before = len(self._pieces)
        if self.quick or not self._functions[name].may_inline:  # else its callers may want a copy instead
            self._place(name)
        return self._pieces[before:]

    def finish(self, entry: str) -> list[Piece]:
        """All the pieces that `entry` needs, the costliest first."""
        if not self._pieces and sum(map(len, self._module.texts.values())) < _LEAST_SIZE:
            return [Piece(str(self._module), max(map(self._effort, self._functions)))]
        self._place(entry)
        for effort in list(self._filling):
            self._close(effort)
        return sorted(self._pieces, key=lambda piece: -piece.effort.cost * len(piece.text))

    def _effort(self, name: str) -> Effort:
        return Effort.NONE if self.quick else self._functions[name].effort

    def _used_by(self, name: str) -> list[str]:
        if name not in self._references:
            text = self._module.texts[name]
            may_refer = text.startswith("define") or "ptrtoint" in text  # a table may hold a routine's address
            self._references[name] = list(dict.fromkeys(_REFERENCE.findall(text))) if may_refer else []
        return self._references[name]

    def _with_copies(self, root: str) -> dict[str, None]:
        functions, inlines = self._functions, self._effort(root) >= Effort.LOOPS
        found, seen = [root], {root}
        for name in found:  # which grows
            for other in self._used_by(name):
                if other not in seen and (other not in functions or (inlines and functions[other].may_inline)):
                    seen.add(other)
                    found.append(other)
        return dict.fromkeys(found)

    def _place(self, first: str) -> None:
        """Give a piece to this function, and to each that it calls and has no copy of."""
        roots, texts = [first], self._module.texts
        for root in roots:  # which grows
            if root in self._roots:
                continue
            self._roots.add(root)
            own = self._with_copies(root)
            roots += (other for name in own for other in self._used_by(name) if other not in own)
            effort = max(self._effort(name) for name in own if name in self._functions)
            group = self._filling.setdefault(effort, _Group())
            group.size += sum(len(texts[name]) for name in own if name not in group.names)
            group.exported.add(root)
            group.names.update(own)
            if group.size >= _LEAST_SIZE:
                self._close(effort)

    def _close(self, effort: Effort) -> None:
        group, texts = self._filling.pop(effort), self._module.texts
        imported = {other: None for name in group.names for other in self._used_by(name) if other not in group.names}
        lines = [_exported(texts[name]) if name in group.exported else texts[name] for name in group.names]
        lines += (_exported(texts[name].partition(" {\n")[0]).replace("define", "declare", 1) for name in imported)
        lines += (text for name, text in texts.items() if name.startswith("!"))  # metadata
        self._pieces.append(Piece("\n".join([*lines, ""]), effort))


class _Group:
    """What a piece holds so far."""

    def __init__(self) -> None:
        self.size = 0
        self.exported: set[str] = set()
        self.names: dict[str, None] = {}


def _exported(definition: str) -> str:
    return definition.replace("define internal ", "define ", 1)
