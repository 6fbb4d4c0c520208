"""What outlasts one attempt at specialising."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import field
from types import CodeType
from typing import Any

from jitfront.ir.graph import Location
from jitfront.ir.records import dataclass
from jitfront.signature import Spec
from jitfront.specialise.registry import Proxy
from jitfront.specialise.values import Abstract, Path, Site


@dataclass
class Decisions:
    """What earlier attempts at one compilation found out. It only grows, so the attempts end."""

    list_items: dict[Site, Abstract | None] = field(default_factory=dict)
    """Lists that exist at run time, with the form of their items (None before any is seen)."""
    merged_lists: dict[Site, Site] = field(default_factory=dict)
    """Lists that must be laid out like another."""
    list_loops: dict[Site, set[Hashable]] = field(default_factory=dict)
    """The short loops that made a list's length vary."""
    escaped: set[Site] = field(default_factory=set)
    """Containers that have to be real Python objects."""
    stand_ins: dict[Site, Any] = field(default_factory=dict)
    """An empty example for each of them."""
    written: dict[tuple[int, Hashable], list[Abstract | None]] = field(default_factory=dict)
    """The forms of what is stored into Python objects, by the `id` of the example and the key."""
    fixed: set[Hashable] = field(default_factory=set)
    """Loops to unroll and paths to keep constant, since something needs their values now."""
    declared: set[Path] = field(default_factory=set)
    """What `mutable` has marked."""
    constexpr_results: dict[Hashable, Any] = field(default_factory=dict)
    seen: dict[str, str] = field(default_factory=dict)
    """What the guards were made from, in words, for saying later what changed."""
    loop_forms: dict[tuple[Site, str], Abstract] = field(default_factory=dict)
    """Numbers known to change type in a loop, so that an outer loop's next try need not find that again."""
    kept_arrays: set[tuple[Site, str]] = field(default_factory=set)
    """Variables that a loop assigns, but only with the array that they hold already."""
    exposed: dict[CodeType, frozenset[str]] = field(default_factory=dict)
    """The variables of each function that something which it calls may read from its frame."""
    lent: set[Location | None] = field(default_factory=set)
    """Where arrays are made that Python knows of without holding them."""
    proxy: Proxy | None = None
    """How to compile the function, if it has met a tensor."""

    def list_site(self, site: Site) -> Site:
        while site in self.merged_lists:
            site = self.merged_lists[site]
        return site


@dataclass
class History:
    """What earlier compilations of a function saw, for one set of argument types."""

    compilations: int = 0
    first_seen: dict[Path, Any] = field(default_factory=dict)
    changes: dict[Path, int] = field(default_factory=dict)
    results: dict[Site, list[Abstract | None]] = field(default_factory=dict)
    """The forms of objects that came back from Python. None stands for one that native code cannot take."""

    refuted: set[str] = field(default_factory=set)
    """What compiled code took for granted, and a run has shown to be false."""

    def times_changed(self, path: Path, value: Any) -> int:
        """How many compilations, this one included, have met the value at `path` since it first differed."""
        if self.first_seen.setdefault(path, value) != value:
            self.changes.setdefault(path, self.compilations)
        return self.compilations - self.changes[path] + 1 if path in self.changes else 0


@dataclass(frozen=True)
class Policy:
    fullgraph: bool
    mode: Any
    generalise: bool
    """Whether sizes and ints that have changed become symbolic."""
    generalise_all: bool
    """Whether all of the arguments' do."""
    on_learning: Callable[[], None]
    """Called while the code runs, when a new compilation would know better."""
    specs: Mapping[str, Spec | type] = field(default_factory=dict)
    frozen: dict[Hashable, Any] | None = None
    """With `compile_once`: what was read from captured objects, by the holder's `id` and the key."""
    config: Any = None
    """The `JitConfig`, for code that is compiled later on this function's behalf."""
    standalone: bool = False
    """Whether the graph will run where no Python can take over: saved, or built ahead of time."""
