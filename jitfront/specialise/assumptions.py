"""Tells whether code stays right, and as good, once more has been stored than it was specialised for.

A loop or a called function learns what it changes only by being specialised. Most of that it has never taken from the
entry, so it need not be specialised again.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable

from jitfront.frontend.cfg import Immediate
from jitfront.ir.graph import next_serial
from jitfront.specialise.context import Context
from jitfront.specialise.state import EVERYTHING
from jitfront.specialise.stores import ANY_INDEX, ANY_KEY, LENGTH, Assumptions, KeyChange, NewTypes


def any_changed(ctx: Context, *subjects: Hashable) -> bool:
    """Code must ask here, and not `State.changed`, about a name, `ANY_INDEX`, `ANY_KEY`, `LENGTH` or a `KeyChange`."""
    if ctx.state.changed.isdisjoint(subjects):
        ctx.accesses.unchanged.update(dict.fromkeys(subjects, next_serial()))
        return False
    return True


def expect_no_store(ctx: Context, subject: Hashable) -> None:
    """The code here tests that a slot holds what it did at the entry, which fails once it has been stored to."""
    ctx.accesses.unchanged[NewTypes, subject] = next_serial()


def is_about_to_change(ctx: Context, name: Hashable) -> bool:
    """Whether the function here, which a loop repeats, is known to assign an attribute of this name.

    Taking that from the entry would only have the loop specialised again.
    """
    position, profile = ctx.position, ctx.history.profile
    if position.activation.library or ctx.transforms or ctx.policy.standalone or ctx.decisions.run_body:
        return False
    if not any(label.repeats for at in position.chain() for label in at.activation.open_loops.values()):
        return False
    sure = (
        block for block in position.activation.cfg.blocks if block is position.basic_block or profile.has_run(block)
    )
    names = (x.operands[2] for block in sure for x in block.instructions if x.calls(setattr))
    return any(isinstance(x, Immediate) and x.value == name for x in names)


def made_since(ctx: Context, serial: int) -> Assumptions:
    subjects = frozenset(subject for subject, latest in ctx.accesses.unchanged.items() if latest >= serial)
    guesses = itertools.takewhile(lambda x: x[1].serial >= serial, reversed(ctx.accesses.guesses.items()))
    return Assumptions(subjects, dict(guesses))


def renew(ctx: Context, assumptions: Assumptions) -> None:
    """The code here makes them too, by calling a function that does."""
    serial = next_serial()
    ctx.accesses.unchanged.update(dict.fromkeys(assumptions.unchanged, serial))
    for site, guess in assumptions.guesses.items():
        ctx.accesses.note_guess(site, guess._replace(serial=serial))


def survive(ctx: Context, assumptions: Assumptions, changes: Iterable[Hashable]) -> bool:
    """`changes` are further entries of `State.changed`."""
    has_new_types = False
    for change in changes:
        if type(change) is NewTypes:
            has_new_types = True
            if (NewTypes, change.subject) in assumptions.unchanged:
                return False
        elif change in assumptions.unchanged or not _is_asked_here(change):
            return False
    return not (has_new_types and any(map(ctx.decisions.groups.outdates, assumptions.guesses.values())))


def _is_asked_here(change: Hashable) -> bool:
    return change != EVERYTHING if type(change) in (str, KeyChange) else change in (ANY_INDEX, ANY_KEY, LENGTH)
