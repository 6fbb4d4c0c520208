"""What one attempt at specialising tells the next."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable, Set
from dataclasses import field
from types import CodeType
from typing import Any, NoReturn, TypeVar

from jitfront.ir.graph import Graph, Location, Op
from jitfront.ir.types import ListType
from jitfront.records import NamedTuple, dataclass
from jitfront.specialise.aborts import Restart
from jitfront.specialise.provenance import Provenance
from jitfront.specialise.sources import Source
from jitfront.specialise.stores import Groups
from jitfront.specialise.values import Abstract, NativeList, NativeRecord, Site, parts

T = TypeVar("T")


class Iteration(NamedTuple):
    """How much code one unrolled iteration of a loop made, and where it fell back."""

    size: float
    fallbacks: frozenset[Location]


@dataclass(eq=False, repr=False)
class Copies:
    """What the calls of one helper with one signature have shown."""

    sites: set[Site] = field(default_factory=set)
    expected: int = 0  # how many sites there will be
    size: int = 0  # of the latest copy
    versions: set[Hashable] = field(default_factory=set)  # the constants and sizes of each call
    arguments: Abstract | None = None  # a template that covers them all


class Layout(NamedTuple):
    """The fields of the native records of one site, as far as they are known. See `native_records.py`."""

    site: Site
    template: Abstract | None
    fields: dict[str, Abstract]  # the template of each
    places: dict[str, int]  # where the IR values of each begin
    type: ListType  # of those, as if they were a row


class Subroutine(NamedTuple):
    """One of the library's functions, compiled for one signature. See `subroutines.py`."""

    graph: Graph
    result: Abstract  # a template
    written: frozenset[int | None]  # the places of the graph's arguments that it writes to; None for anything else


@dataclass(eq=False, repr=False)
class Decisions:
    """What earlier attempts at one compilation found out. It grows until `take_back`, so they reach a fixpoint."""

    list_items: dict[Site, Abstract | None] = field(default_factory=dict)
    """Lists that exist at run time, with the template of their items (None before any is seen).

    It also has the layout of each kind of native record, which is much like a list of one row.
    """
    record_sites: set[Site] = field(default_factory=set)
    """Where instances are made that cannot stay virtual."""
    merged_lists: dict[Site, Site] = field(default_factory=dict)
    """Lists that must be laid out like another."""
    list_copies: dict[Hashable, dict[Site, None]] = field(default_factory=dict)
    """For each place in the source that makes a list, the sites of its inlined and unrolled copies."""
    list_loops: dict[Site, set[Hashable]] = field(default_factory=dict)
    """The short loops that made a list's length, or a dict's keys, vary. Unrolling those may make it constant."""
    open_lists: dict[Site, ListType] = field(default_factory=dict)
    """Lists that are expected to grow, each with a type that its first item will fill in."""
    filled_lists: list[tuple[ListType, Abstract]] = field(default_factory=list)
    """The open types that have been filled in, each with the template of its first item."""
    tables_made: dict[Op, Site] = field(default_factory=dict)
    """The operations that have made the entries of native dicts and sets."""
    escaped: set[Site] = field(default_factory=set)
    """Containers that have to be real Python objects."""
    stand_ins: dict[Site, Any] = field(default_factory=dict)
    """For each of those, an empty container that serves as its `External.example`."""
    groups: Groups = field(default_factory=Groups)
    """The templates of what is stored into Python objects."""
    volatile: set[tuple[int, Hashable]] = field(default_factory=set)
    """What the next call will find changed, by the `id` of the holder's example and the subject."""
    varying: set[Source] = field(default_factory=set)
    """The ints and sizes that the next call will find changed."""
    traced: set[tuple[CodeType, int]] = field(default_factory=set)
    """The blocks whose branch was a run-time one before `anticipation.py` widened anything. Only those are traced."""
    fixed: set[Hashable] = field(default_factory=set)
    """Loops to unroll, sources to keep constant, each `Verdict` with its subject, and other facts that need no data."""
    declared: set[Source] = field(default_factory=set)
    """What `mutable` has marked."""
    constexpr_results: dict[Hashable, Any] = field(default_factory=dict)
    loop_heads: dict[Site, dict[Hashable, tuple[Abstract, Abstract]]] = field(default_factory=dict)
    """For each variable, what it held before a loop, and its template at the loop's head."""
    varying_parameters: dict[Hashable, dict[int, Abstract]] = field(default_factory=dict)
    """For a recursion, by the signature of its first call: the numbers and arrays that have been widened, by place."""
    copies: dict[Hashable, Copies] = field(default_factory=dict)
    subroutines: dict[Hashable, Subroutine] = field(default_factory=dict)
    kept_arrays: set[tuple[Site, str]] = field(default_factory=set)
    """Variables that a loop assigns, but only with the array that they hold already."""
    exposed: dict[CodeType, frozenset[str]] = field(default_factory=dict)
    """The variables of each function that something which it calls may read from its frame."""
    lent: set[Location | None] = field(default_factory=set)
    """The lines that make arrays of which Python has the address, or a weak reference."""
    run_body: Callable[..., Abstract] | None = None
    """Set by a rule that has to transform the whole function: `run_body(ctx, activation, parameters)` is its result."""
    interceptor: Callable[[], Any] | None = None
    """Set by a rule that has to see every call: it makes the `Interceptor` of each attempt."""
    provenance: Provenance = field(default_factory=Provenance)
    """What all the attempts have looked at, since those that were given up have shaped the last."""

    too_large: dict[Hashable, Iteration | None] = field(default_factory=dict)
    """The loops and values that are left to run time only because of their size, or because they may change."""
    needed_in_full: set[Hashable] = field(default_factory=set)
    """Those that must be known when compiling, however large they are."""

    def leave_to_run_time(self, subject: Hashable, iteration: Iteration | None = None) -> bool:
        """False if an earlier attempt has shown that it must be known when compiling, however large it is."""
        if subject not in self.needed_in_full:
            self.too_large[subject] = iteration
        return subject in self.too_large

    def take_back(self, *subjects: Hashable) -> NoReturn:
        """Restart with these known in full, and without all that was decided for their sake."""
        self.needed_in_full.update(subjects)
        self.start_afresh()

    def start_afresh(self) -> NoReturn:
        kept = {name: vars(self)[name] for name in ("constexpr_results", "needed_in_full", "interceptor")}
        vars(self).update(vars(Decisions(**kept)))
        raise Restart

    def held_by(self, values: Iterable[Abstract]) -> list[Abstract]:
        """The values, and the parts of the templates of all native lists and records that they may lead to."""
        found, entered = list(values), set()
        for part in found:  # which grows
            if isinstance(part, NativeList | NativeRecord) and part.site not in entered:
                entered.add(part.site)
                found += parts(template) if (template := self.list_items.get(part.site)) else ()
        return found

    def forget_templates_with(self, sites: Set[Site]) -> list[Site]:
        """Gives the sites whose templates led to native lists or records from these."""
        holders = [
            site
            for site, template in self.list_items.items()
            if template and any(getattr(part, "site", None) in sites for part in self.held_by(parts(template)))
        ]
        self.list_items.update(dict.fromkeys(holders))
        return holders

    def is_outdated(self, layout: Layout) -> bool:
        return layout.template is not self.list_items.get(layout.site)

    def list_site(self, site: Site) -> Site:
        while site in self.merged_lists:
            site = self.merged_lists[site]
        return site


class Verdict(enum.Enum):
    """A decision about how to compile, which holds for all later attempts."""

    OUTLINE = enum.auto()  # the first three are about recursive code, and a later one overrules an earlier
    INLINE = enum.auto()
    RECURSE_IN_PYTHON = enum.auto()
    HANDLE_IN_PYTHON = enum.auto()
    KEEP_CONSTANTS = enum.auto()  # a helper is only called if its constants stay so


def insist_on(decided: set[T], wanted: Set[T]) -> None:
    """Restart with these decisions added, unless they have all been made."""
    if not wanted <= decided:
        decided |= wanted
        raise Restart
