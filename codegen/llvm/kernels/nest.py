"""Nested loops and branches that let code be added to any enclosing level while an inner one is being written.

The jump into a loop or branch is written last. So a value can be computed on demand and still land in the outermost
level that knows all it depends on.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import field
from typing import Any, TypeVar

from jitfront.codegen.llvm.emit import Function, Val
from jitfront.codegen.llvm.kernels.words import TRUE, Word, Words, word
from jitfront.ir.records import dataclass

T = TypeVar("T")
State = Sequence[Val]
Step = Callable[[Val, State], State]
"""A loop's body: from the index and the carried values to the next carried values."""
Test = Callable[[State], Val]


@dataclass(frozen=True)
class Position:
    """Where the loop over an axis is: at `count` adjacent indices, one per lane."""

    index: Val
    count: int = 1
    last_lane: Val | None = None  # set if the axis may end sooner; the lanes past it repeat it
    unit_strides: bool = False  # whether the strides that are likely to be one element are known to be
    copies: tuple[Val, ...] = ()  # on the jammed axis: the index of each copy of the body


@dataclass(eq=False)
class Level:
    outer: Level | None
    words: Words
    block: str  # where its code goes on, while another level is being written
    bound: dict[Hashable, Position] = field(default_factory=dict)
    made: dict[Hashable, Any] = field(default_factory=dict)

    def chain(self) -> Iterator[Level]:
        level: Level | None = self
        while level is not None:
            yield level
            level = level.outer


class Nest:
    def __init__(self, function: Function, jammed: Hashable = None) -> None:
        self.function = function
        self.jammed, self.copy = jammed, 0  # the axis that is at several indices at once, and which is meant now
        self.level = self.root = Level(None, Words(function), function.block)

    @property
    def words(self) -> Words:
        return self.level.words

    def bind(self, name: Hashable, position: Position) -> None:
        self.level.bound[name] = position

    def position(self, name: Hashable) -> Position | None:
        found = next((level.bound[name] for level in self.level.chain() if name in level.bound), None)
        return Position(found.copies[self.copy]) if found and found.copies else found

    def each_copy(self, count: int, make: Callable[..., State], *states: State) -> State:
        """What `make` gives for each copy's part of the states, joined."""
        if count == 1:
            return make(*states)
        before, joined = self.copy, list[Val]()
        for self.copy in range(count):
            joined += make(*(self.own_part(state, count) for state in states))
        self.copy = before
        return joined

    def own_part(self, state: State, count: int) -> State:
        length, copy = len(state) // count, self.copy % count
        return state[copy * length : (copy + 1) * length]

    def has(self, key: Hashable, needs: Set[Hashable]) -> bool:
        return ((key, self.copy) if self.jammed in needs else key) in self.home(needs).made

    def home(self, needs: Set[Hashable]) -> Level:
        """The innermost level that binds one of `needs`."""
        return next((level for level in self.level.chain() if not needs.isdisjoint(level.bound)), self.root)

    def once(self, key: Hashable, needs: Set[Hashable], make: Callable[[], T], for_all_copies: bool = False) -> T:
        """`make()`, written at the home of `needs` unless it is there already."""
        home, key = self.home(needs), (key, self.copy) if self.jammed in needs and not for_all_copies else key
        if key not in home.made:
            with self._inside(home):
                home.made[key] = make()
        result: T = home.made[key]
        return result

    @contextmanager
    def _inside(self, level: Level) -> Iterator[None]:
        previous = self.level
        previous.block = self.function.block
        self.level, self.function.block = level, level.block
        yield
        level.block = self.function.block
        self.level, self.function.block = previous, previous.block

    def _inner(self, stem: str) -> Level:
        return Level(self.level, Words(self.function, self.words), self.function.new_block(stem))

    def choose(self, condition: Val, if_true: Callable[[], State], if_false: Callable[[], State]) -> State:
        """The values of one arm or the other. The first is the likely one."""
        if condition.number is not None:
            return self._enclosed(if_true if condition.number else if_false)
        function, arms = self.function, []
        after = function.new_block("after")
        for make in (if_true, if_false):
            level = self._inner("arm")
            first = level.block
            with self._inside(level):
                arms.append((first, make(), function.block))
                function.jump(after)
        function.do(
            f'br {condition}, label %{arms[0][0]}, label %{arms[1][0]}, !prof !{{!"branch_weights", i32 9, i32 1}}'
        )
        function.block = after
        results = [function.fresh(value.type) for value in arms[0][1]]
        for place, result in enumerate(results):
            function.phi(after, result, [(values[place], last) for _, values, last in arms])
        return results

    def _enclosed(self, make: Callable[[], State]) -> State:
        level = self._inner("once")
        first = level.block
        with self._inside(level):
            results = make()
        self.function.jump(first)
        self.function.block = level.block
        return results

    def loop(
        self,
        start: Word,
        stop: Word,
        step: Word,
        state: State,
        body: Step,
        may_be_empty: bool,
        goes_on: Test | None = None,
    ) -> State:
        """Count up from `start` while below `stop` (and while a turn's state `goes_on`), and return the last state."""
        start, stop, step = word(start), word(stop), word(step)
        if start.number is not None and stop.number is not None and stop.number - start.number <= (step.number or 0):
            return self.unrolled([start] * (start.number < stop.number), state, body)
        entered = self.words.less(start, stop) if may_be_empty else TRUE
        return self.choose(entered, lambda: self._repeat(start, stop, step, state, body, goes_on), lambda: state)

    def unrolled(self, indices: Iterable[Word], state: State, body: Step) -> State:
        for index in indices:
            state = self._enclosed(lambda: body(word(index), state))  # noqa: B023 (it is called at once)
        return state

    def _repeat(self, start: Val, stop: Val, step: Val, state: State, body: Step, goes_on: Test | None) -> State:
        function, level = self.function, self._inner("loop")
        head, after = level.block, function.new_block("after")
        index, carried = function.fresh("i64"), [function.fresh(value.type) for value in state]
        with self._inside(level):
            results = body(index, carried)
            following = _opaque(function, function.add(index, step))
            more = self.words.all([self.words.less(following, stop), goes_on(results) if goes_on else TRUE])
            function.branch(more, head, after)
        for phi, first, later in zip([index, *carried], [start, *state], [following, *results]):
            function.phi(head, phi, [(first, function.block), (later, level.block)])
        function.jump(head)
        function.block = after
        return results


def _opaque(function: Function, counter: Val) -> Val:
    """The same number, through an empty instruction. LLVM then leaves the loop alone, and compiles it much sooner."""
    return function.value("i64", f'call i64 asm "", "=r,0"({counter}) nounwind willreturn memory(none)')
