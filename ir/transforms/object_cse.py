"""CSE and store forwarding for Python's own objects, as a part of the pass in `cse.py`.

What has been read is remembered with the *versions* of all that could change it. Operations come in the order of the
text, and each that may write takes a new version, so what is recalled is both in scope and unchanged. A loop counts as
a write to everything, since other threads have their turn at its head.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from jitfront.ir import ops
from jitfront.ir.builder import Builder, as_value, known
from jitfront.ir.graph import Effect, Op, Value
from jitfront.ir.types import MAX_SIZE, OBJECT, ArrayType, ScalarType

_EVERYTHING, _ITEMS, _LENGTHS, _TABLES = range(4)
_UNCHANGING = (ops.Block, ops.If, ops.Guard, ops.MayFinalise)


class KnownObjects:
    def __init__(self, builder: Builder) -> None:
        self._builder, self._counter = builder, itertools.count(1)
        self._versions: dict[Hashable, int] = {}
        self._numbers: dict[Value, Value] = {}  # what the objects are that were read just after a number was stored

    @contextmanager
    def on_the_way_out(self) -> Iterator[None]:
        """What is written inside does not reach the code that follows."""
        versions = self._versions
        yield
        self._versions = versions

    def _changes(self, *subjects: Hashable) -> None:
        self._versions = self._versions | dict.fromkeys(subjects, next(self._counter))

    def _key(self, subject: Hashable, *question: Hashable) -> Hashable:
        return self._versions.get(_EVERYTHING), self._versions.get(subject), *question

    def _place(self, op: ops.Read | ops.Write) -> Hashable:
        return self._key(_subject(op), op.kind, op.holder, op.key)

    def note(self, op: Op) -> None:
        """For each operation, with its new operands if it is a `Change`, before those in its region."""
        if isinstance(op, ops.Write):
            self._changes(_subject(op), _TABLES)  # an attribute or a global is an entry of a dict too
            self._builder.remember(self._place(op), op.value)
        elif isinstance(op, (ops.Append, ops.Pop, ops.Splice, ops.Swap)):
            self._changes(_ITEMS, _LENGTHS)
        elif op.effect is Effect.WRITES:
            if op.operands[0].type is OBJECT:
                self._changes(_EVERYTHING)
        elif op.effect in (Effect.PYTHON, Effect.CONTROL) and not isinstance(op, _UNCHANGING):
            self._changes(_EVERYTHING)

    def answer(self, op: Op, old: Value) -> Value | None:
        """The result of one of the `QUESTIONS`, which is built unless it is known. None if it cannot be shared."""
        key: Hashable = None
        match op:
            case ops.Read(kind="key" | "value"):
                key = self._key(_TABLES, op.kind, *op.operands)
            case ops.Find():
                key = self._key(_TABLES, op.name, op.is_tuple, *op.operands)
            case ops.Builtin(function="hash") if type(known(op.operands[0])) is str:
                key = op.function, *op.operands
            case ops.Read() if op.is_in_place:
                stored = self._builder.recall(self._place(op))
                if stored is not None and stored.type is OBJECT:
                    return stored
                found = self._shared((self._place(op), op.default), op, old)
                if stored is not None:
                    self._numbers[found] = stored
                return found
            case ops.Matches() if number := self._numbers.get(op.value):
                return as_value(op.python and op.type == str(number.type))
            case ops.Unbox() if (number := self._numbers.get(op.value)) and number.type is old.type:
                return number
            case ops.Matches() if op.python:
                key = op.name, op.value, op.type
            case ops.Unbox() if op.python and isinstance(old.type, ScalarType):
                key = op.name, op.value, old.type
            case ops.Matches():
                key = self._key(None, op.name, op.value, op.type, op.writeable, op.unaligned)
            case ops.Unbox() if isinstance(old.type, ArrayType):
                key = self._key(None, op.name, op.value, old.type, op.writeable)
            case ops.HasType():
                key = self._key(None, op.name, *op.operands)
            case ops.HasOwn():
                key = self._key(known(op.key), op.name, *op.operands)
            case ops.Length():
                return self._shared(self._key(_LENGTHS, op.name, op.value), op, old).within(0, MAX_SIZE)
        return None if key is None else self._shared(key, op, old)

    def _shared(self, key: Hashable, op: Op, old: Value) -> Value:
        if (found := self._builder.recall(key)) is None:
            found = self._builder.remember(key, self._builder.emit(op, old.type).result.within(old.low, old.high))
        return found


QUESTIONS = frozenset((ops.Read, ops.Matches, ops.Unbox, ops.HasType, ops.HasOwn, ops.Length, ops.Find, ops.Builtin))


def _subject(op: ops.Read | ops.Write) -> Hashable:
    """A global is an attribute of its module, so those go by their names alone."""
    return _ITEMS if op.kind == "index" else known(op.key)
