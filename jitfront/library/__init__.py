"""Internal: what operators, builtins, `math` and NumPy mean. Importing a module adds to `specialise.registry`.

A program needs few of the modules, so each is imported only when a meaning is being looked for.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator

from jitfront.helpers import EXTENSIONS
from jitfront.library.index import INDEX
from jitfront.specialise import registry

_FIRST = f"{__name__}.language.operators"  # every program needs it, and all that it imports

_loaded: set[str] = set()
_unfinished: set[str] = set()


@functools.cache
def modules() -> list[str]:
    return sorted(module.name for module in pkgutil.walk_packages(__path__, f"{__name__}.") if not module.ispkg)


def _load(module: str) -> None:
    if module not in _loaded:
        _unfinished.add(module)
        importlib.import_module(module)
        _unfinished.discard(module)
        _loaded.add(module)


def finish_loading() -> None:
    """Import again what Ctrl-C cut short. The meanings that it had registered may need what it had not yet defined."""
    for module in sorted(_unfinished):
        _load(module)


def _candidates(name: str) -> Iterator[str]:
    yield from (f"{__name__}.{module}" for module, names in INDEX.items() if f" {name} " in f" {names} ")
    yield from EXTENSIONS
    yield from modules()


def load_until(is_found: Callable[[], bool], name: str = "") -> None:
    """Import modules until `is_found()` or none is left. The name of what is sought only decides their order."""
    _load(_FIRST)
    candidates = _candidates(name)
    while not is_found() and (module := next(candidates, None)):
        _load(module)


def load_all() -> None:
    load_until(lambda: False)


registry.LOADERS.append(load_until)
