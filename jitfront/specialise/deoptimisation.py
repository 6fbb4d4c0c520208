"""Deoptimisation, the run-time half of a side exit: it rebuilds Python's frames from a snapshot, and resumes them."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from dataclasses import field
from typing import Any

from jitfront.frontend.cfg import CFG
from jitfront.frontend.read import Form, read_cfg
from jitfront.frontend.resume import Frame, continuation_of, resume, resume_stacks
from jitfront.records import NamedTuple, dataclass
from jitfront.specialise.handlers import OpenBlock
from jitfront.specialise.policy import ExitHook


@dataclass(eq=False, repr=False)
class Suspended:
    """The outlined calls that have exited so far. Each caller adds its own frames, and the outermost resumes all."""

    thrown: BaseException | None
    reason: str
    stacks: list[list[Frame]] = field(default_factory=list)  # innermost first
    shared: Sequence[object] = ()  # the containers that the latest was given by its caller

    def take_thrown(self) -> BaseException | None:
        thrown, self.thrown = self.thrown, None
        return thrown


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.suspended: list[Suspended] = []  # a stack, since a finaliser may run other compiled code


_thread = _PerThread()


def take_suspended() -> Suspended:
    return _thread.suspended.pop()


def shared_container(suspended: Suspended, number: int) -> object:
    return suspended.shared[number]


def give_up(*_feedback: None) -> None:
    """For an outlined call with no snapshot of its own. Its caller exits too, and Python makes the call again."""


class Place(NamedTuple):
    """Where a frame goes on, and the registers that it is given."""

    cfg: CFG | Form  # or how to read its function's
    block: int
    step: int
    names: tuple[str, ...]
    consumer: str | None = None  # as in `Frame`

    def frame(self, function: Any, *registers: Any) -> Frame:
        cfg = read_cfg(function.__code__, self.cfg) if isinstance(self.cfg, str) else self.cfg
        return Frame(function, cfg, self.block, self.step, dict(zip(self.names, registers)), self.consumer)


@dataclass(frozen=True, repr=False)
class StartedGenerator:
    """The maker for a generator that is suspended at a `yield`. It takes the function, and then the registers."""

    place: Place

    def __call__(self, *values: Any) -> Any:
        return resume([self.place.frame(*values)])


@dataclass(frozen=True, eq=False, repr=False)
class Resumption:
    """Called with the values of each frame: its function, then its registers."""

    places: tuple[Place, ...]
    reason: str
    hook: ExitHook | None

    def __call__(
        self,
        values: Sequence[list[Any]],
        thrown: list[BaseException] | None,
        inner: Suspended | None,
        shared: Sequence[object] | None,
        *_feedback: None,
    ) -> Any:
        """`shared` is None unless the graph was called by another."""
        frames = [place.frame(*held) for place, held in zip(self.places, values)]
        for held in values:  # so that the resumed code can release its objects
            held.clear()
        suspended = inner or Suspended(thrown.pop() if thrown else None, self.reason)
        suspended.stacks.append(frames)
        if shared is not None:
            suspended.shared = shared
            return _thread.suspended.append(suspended)
        try:
            self._prepare(suspended)
        except BaseException as error:  # such as Ctrl-C, for which the user's handlers and `finally` must run
            error.__context__ = error.__context__ if suspended.thrown is None else suspended.thrown
            suspended.thrown = error
        for stack in reversed(suspended.stacks):
            _enter_blocks(stack)
        if inner is None:
            return resume(frames, suspended.take_thrown())
        return resume_stacks(suspended.stacks, suspended.take_thrown())

    def _prepare(self, suspended: Suspended) -> None:
        """All that may take long."""
        frames = [frame for stack in reversed(suspended.stacks) for frame in stack]
        if self.hook:
            self.hook.notify(suspended.reason, frames)
        for frame, callee in itertools.pairwise(frames):
            continuation_of(frame, not callee.consumer)
        continuation_of(frames[-1], suspended.thrown is not None)


def _enter_blocks(frames: Sequence[Frame]) -> None:
    """Tell Python of the `except` and `np.errstate` blocks that are open, outermost first."""
    for frame in frames:
        blocks: dict[str, Any] = {name: x for name, x in frame.registers.items() if issubclass(type(x), OpenBlock)}
        by_depth = {block.depth: block for block in blocks.values()}
        entered = {depth: by_depth[depth].enter() for depth in sorted(by_depth)}
        frame.registers.update((name, entered[block.depth]) for name, block in blocks.items())
