"""What a compilation is told: its options, and what earlier compilations of the function have learnt."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitfront.signature import Spec
from jitfront.specialise.sources import Source
from jitfront.specialise.values import Abstract, Site


@dataclass(eq=False, repr=False)
class History:
    """What earlier compilations of a function saw, for one set of argument types."""

    compilations: int = 0
    first_seen: dict[Source, Any] = field(default_factory=dict)
    changes: dict[Source, int] = field(default_factory=dict)
    results: dict[Site, list[Abstract | None]] = field(default_factory=dict)
    """The templates of objects that came back from Python. None stands for one that native code cannot take."""

    refuted: set[str] = field(default_factory=set)
    """What compiled code took for granted, and a run has shown to be false."""

    def times_changed(self, source: Source, value: Any) -> int:
        """How many compilations, this one included, have met the value at `source` since it first differed."""
        if self.first_seen.setdefault(source, value) != value:
            self.changes.setdefault(source, self.compilations)
        return self.compilations - self.changes[source] + 1 if source in self.changes else 0


class Policy(NamedTuple):
    fullgraph: bool
    mode: Any
    generalise: bool
    """Whether sizes and ints that have changed become symbolic."""
    generalise_all: bool
    """Whether all those of the arguments become symbolic, changed or not."""
    on_learning: Callable[[], None]
    """Called while the code runs, when a new compilation would know better."""
    specs: Mapping[str, Spec | type] = {}
    frozen: dict[Hashable, Any] | None = None
    """With `compile_once`: what was read from captured objects, by the holder's `id` and the key."""
    config: Any = None
    """The `JitConfig`, for code that is compiled later on this function's behalf."""
    standalone: bool = False
    """Whether the graph will run where no Python can take over: saved, or built ahead of time."""
