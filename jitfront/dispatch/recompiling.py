"""Says why a function was compiled again, from the guards of two compilations."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.dispatch.config import JitConfig
from jitfront.specialise.guards import EntryGuard, Expects

RECREATED_HINT = (
    "Define and decorate it once and pass what changes as an argument, or use compile_once=True to keep what it first"
    " captured"
)

Change = tuple[EntryGuard, EntryGuard]


def changes(before: Sequence[EntryGuard], after: Sequence[EntryGuard]) -> list[Change]:
    """The last guard on a subject says the most about it. A symbolic int may change with no compilation."""
    old, new = ({guard.subject: guard for guard in guards if guard.state} for guards in (before, after))
    pairs = ((old[subject], guard) for subject, guard in new.items() if subject in old)
    return [(a, b) for a, b in pairs if a.state != b.state and not (a.kind is b.kind is Expects.SYMBOLIC_INT)]


def cause(changed: Sequence[Change]) -> str:
    told = (f"{old.subject} changed from {old.state} to {new.state}" for old, new in changed[:3])
    return " and ".join(told) or "something that it reads has changed"


def hint(changed: Sequence[Change], config: JitConfig) -> str:
    kinds = {new.kind for _, new in changed}
    if Expects.INT in kinds and config.dynamic is False:
        return "Remove dynamic=False, or use mutable() or an input_signature"
    if Expects.INT in kinds:
        return "It is needed when compiling (as an axis, say): use fewer values, or a function for each"
    if kinds & {Expects.ARRAY, Expects.MEMORY_ORDER, Expects.EINSUM_PLAN}:
        return "Pass arrays of one layout, for instance through np.ascontiguousarray"
    if any(new.kind is Expects.VALUE and type(new.expected) is bool for _, new in changed):
        return "Wrap flags in mutable() to make them run-time inputs"
    return "Keep it the same between calls, pass a number in its place, or freeze it with compile_once=True"
