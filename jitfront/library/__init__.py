"""Internal: what operators, builtins, `math` and NumPy mean. Importing a module adds to `specialise.registry`.

A program needs few of the modules, so each is imported only when a meaning is being looked for.
"""

import functools
import importlib
import re
from collections.abc import Callable
from pathlib import Path

from jitfront.specialise import registry

_FIRST = "language.operators"  # which every program needs, with all that it imports

_unfinished: set[str] = set()


@functools.cache
def _unloaded() -> dict[str, str]:
    """The source of each module that has not been asked for yet."""
    root = Path(__file__).parent
    files = sorted(file for file in root.rglob("*.py") if file.stem.isidentifier() and file.stem != "__init__")
    return {".".join(file.relative_to(root).with_suffix("").parts): file.read_text(encoding="utf-8") for file in files}


def _load(module: str) -> None:
    _unfinished.add(module)
    importlib.import_module(f"{__name__}.{module}")
    _unfinished.discard(module)
    _unloaded().pop(module, None)


def finish_loading() -> None:
    """Import again what Ctrl-C cut short. The meanings that it had registered may need what it had not yet defined."""
    for module in sorted(_unfinished):
        _load(module)


def _promise(source: str, name: str) -> int:
    """2 if the source seems to register something of this name, 1 if it mentions the name, else 0."""
    best = 0
    for mention in re.finditer(rf"{re.escape(name)}\b", source) if name in source else ():
        before = source[source.rfind("\n", 0, mention.start()) + 1 : mention.start()]
        if before.startswith(("@", "overload", "rule")) and before.endswith((".", "(", " ")):
            return 2
        best = best or not before[-1:].isidentifier()
    return best


def load_until(is_found: Callable[[], bool], name: str = "") -> None:
    """Import modules until `is_found()` or none is left. The name of what is sought only decides their order."""
    _load(_FIRST)
    if is_found():
        return
    sources = _unloaded().copy()
    for module in sorted(sources, key=lambda module: -_promise(sources[module], name)) if name else sources:
        _load(module)
        if is_found():
            return


def load_all() -> None:
    load_until(lambda: False)


registry.LOADERS.append(load_until)
