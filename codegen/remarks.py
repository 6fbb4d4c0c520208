"""How codegen tells `explain` what it decided."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from jitfront.ir.graph import Graph, Op, Region
from jitfront.records import NamedTuple

LOOP_COMMENT = "; left to LLVM: "


class Remark(NamedTuple):
    op: Op
    lanes: int
    threads: bool


class Remarks:
    def __init__(self) -> None:
        self.graph: Graph | None = None
        self.made: list[Remark] = []
        self.left_to_llvm: list[Region] = []  # the bodies of loops, by the number in their `LOOP_COMMENT`


_listener: ContextVar[Remarks | None] = ContextVar("remarks", default=None)


@contextmanager
def listening() -> Iterator[Remarks]:
    token = _listener.set(remarks := Remarks())
    try:
        yield remarks
    finally:
        _listener.reset(token)


def lowering(graph: Graph) -> None:
    if remarks := _listener.get():
        remarks.graph = graph


def remark(op: Op, *, lanes: int = 1, threads: bool = False) -> None:
    """`op`, a kernel or a loop, takes `lanes` elements a step, and may use threads. Remarks on one op add up."""
    if remarks := _listener.get():
        remarks.made.append(Remark(op, lanes, threads))


@contextmanager
def collected() -> Iterator[list[Remark]]:
    """Gives a list, which afterwards holds the remarks that were made inside."""
    made = remarks.made if (remarks := _listener.get()) else []
    start, found = len(made), list[Remark]()
    yield found
    found += made[start:]


def left_to_llvm(body: Region, write: Callable[[str], None]) -> None:
    """Write a comment that marks the end of an iteration of a loop that LLVM may vectorise."""
    if remarks := _listener.get():
        write(f"{LOOP_COMMENT}{len(remarks.left_to_llvm)}")
        remarks.left_to_llvm.append(body)
