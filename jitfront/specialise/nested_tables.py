"""Which nested containers are better as Python's own. That is decided at the end of an attempt, by their uses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from jitfront.ir import ops
from jitfront.ir.graph import Op, Region
from jitfront.specialise import native_tables
from jitfront.specialise.context import Context
from jitfront.specialise.frequencies import UNKNOWN_COUNT, Frequencies
from jitfront.specialise.lattice import list_type
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Choice,
    Const,
    NativeList,
    Scalar,
    Text,
    Virtual,
    class_of,
    is_native_table,
    parts,
)

_MANY = UNKNOWN_COUNT / 4  # as from a loop of unknown length, under two conditions


def escape_unfit(ctx: Context, body: Region, returned: Sequence[Abstract]) -> None:
    """Restart if there are any. `returned` is all that the function's results hold."""
    if not ctx.decisions.tables_made:
        return
    tables, groups = _stored_tables(ctx), _returned_groups(ctx, returned)
    if tables or groups:
        times = Frequencies(ctx, body).of_op
        ctx.escape(
            [*(x for x in tables if _are_many(ctx, x, times)), *(x for x in groups if _is_unread(ctx, x, times))]
        )


def _holds_plain_data(ctx: Context, rows: NativeList) -> bool:
    """Then nothing else has to become an object with it."""
    template = ctx.decisions.list_items.get(rows.site) or NONE
    return all(isinstance(x, Scalar | Const | Text | Choice | Virtual) for x in parts(template))


def _stored_tables(ctx: Context) -> list[NativeList]:
    """The entries of each. A small native table takes more memory than Python's, which is probed nearly as quickly.

    A frozenset is left alone, since only a native one can be a native table's key.
    """
    stored = [part for template in ctx.decisions.list_items.values() if template for part in parts(template)]
    entries = [native_tables.lists_of(x)[0] for x in stored if is_native_table(x) and class_of(x) is not frozenset]
    return [x for x in entries if _holds_plain_data(ctx, x)]


def _returned_groups(ctx: Context, returned: Sequence[Abstract]) -> list[NativeList]:
    """The lists that are values of a returned dict. Making a short one twice takes longer than Python would."""
    tables = filter(is_native_table, ctx.decisions.held_by(returned))
    values = [value for table in tables for value in native_tables.templates(ctx, table)[1:]]
    return [x for x in values if isinstance(x, NativeList) and _holds_plain_data(ctx, x)]


def _total(times: dict[Op, float], among: Iterable[Op]) -> float:
    return sum(times.get(op, 0.0) for op in among)


def _are_many(ctx: Context, entries: NativeList, times: dict[Op, float]) -> bool:
    made = ctx.decisions.tables_made
    return _total(times, (op for op in made if ctx.decisions.list_site(made[op]) == entries.site)) >= _MANY


def _is_unread(ctx: Context, rows: NativeList, times: dict[Op, float]) -> bool:
    """Whether it is appended to more than it is otherwise used. Lists are told apart only by their types."""
    type = list_type(ctx, rows.site)
    uses = [op for op in times if isinstance(op, ops.ListOp | ops.Call) and any(x.type == type for x in op.operands)]
    uses = [op for op in uses if not (isinstance(op, ops.Call) and op.atomic)]  # which take a table's slots
    return 2 * _total(times, (op for op in uses if isinstance(op, ops.ListAppend))) > _total(times, uses)
