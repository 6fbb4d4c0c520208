"""What a compilation is told (its options, and what earlier ones have learnt), and what it concludes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, Literal

from jitfront.diagnostics.reasons import Diagnostic
from jitfront.records import NamedTuple, dataclass
from jitfront.signature import Entry
from jitfront.specialise.profile import Profile

if TYPE_CHECKING:
    from jitfront.specialise.sources import Source
    from jitfront.specialise.values import Abstract, Site

PRODUCTS_FIT = "products and shifts of ints fit in 64 bits"
"""In `History.refuted` once overflows have proved frequent. Such results are then wide ints."""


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
    profile: Profile = field(default_factory=Profile)
    asked: list[Source] = field(default_factory=list)
    """The sources that the latest compilation has given to `times_changed`."""

    def times_changed(self, source: Source, value: Any) -> int:
        """How many compilations, this one included, have met the value at `source` since it first differed."""
        self.asked.append(source)
        if self.first_seen.setdefault(source, value) != value:
            self.changes.setdefault(source, self.compilations)
        return self.compilations - self.changes[source] + 1 if source in self.changes else 0

    def widen_products(self) -> bool:
        """Have later compilations keep them as wide ints. False if they do so already."""
        is_new = PRODUCTS_FIT not in self.refuted
        self.refuted.add(PRODUCTS_FIT)
        return is_new

    def fork(self) -> History:
        """A copy that `times_changed` changes by itself. What running code reports is still shared."""
        return replace(self, first_seen=dict(self.first_seen), changes=dict(self.changes), asked=[])

    def facts(self) -> tuple[object, ...]:
        """All that a compilation can learn from it, besides the answers of `times_changed`."""
        return self.compilations, bool(self.changes), self.results, self.refuted, self.profile.facts()


class Policy(NamedTuple):
    fullgraph: bool
    mode: Any
    generalise: bool
    """Whether sizes and ints that have changed become symbolic."""
    generalise_all: bool
    """Whether all those of the arguments become symbolic, changed or not."""
    on_learning: Callable[[], None]
    """Called while the code runs, when a new compilation would know better."""
    specs: Mapping[str, Entry] = {}
    frozen: dict[Hashable, Any] | None = None
    """With `compile_once`: what was read from captured objects, by the holder's `id` and the key."""
    config: Any = None
    """The `JitConfig`, for code that is compiled later on this function's behalf."""
    standalone: bool = False
    """Whether the graph will run where no Python can take over: saved, or built ahead of time."""
    keeps_sizes: bool = False
    """Whether the sizes of arrays are exempt from `generalise_all`."""
    may_observe: bool = False
    """Whether to stop at the first thing that only running can show, so that the call is observed instead."""
    traces: bool = False
    """Whether to leave out the paths that observed calls have not taken."""
    budget: int | None = None
    """The most work to spend. With a budget the Python tier stands behind the code, and takes what does not pay."""
    budget_in_all: int = 0
    """The most for specialising and the stages after it together."""
    refusal: Diagnostic | None = None
    """Why the call is to run in Python, if that is decided already. Only its arguments are then guarded."""
    on_exit: ExitHook | None = None


@dataclass(frozen=True, eq=False, repr=False)
class ExitHook:
    """Gets a side exit's reason and frames, outermost first, and may move them to other CFGs before they resume."""

    notify: Callable[[str, list[Any]], None]


class Assessment(NamedTuple):
    """What a compilation has concluded, as plain data."""

    runs: Literal["native", "observed", "python"] = "native"
    work: int = 0
    over_budget: bool = False
    python_ns: float = 0.0
    """An estimate of the interpreter's time for one call."""
    needs_identity: bool = False
    """Whether the code applies `is` or `id` to what compiled code would copy, so that its parts stay in Python too."""
