from dataclasses import field, replace

import pytest

from jitfront.ir.records import dataclass


@dataclass(frozen=True)
class Point:
    x: int
    note: str = field(default="", compare=False)


@dataclass(frozen=True)
class Other:
    x: int


def test_frozen_records_compare_and_hash_by_their_fields():
    assert {Point(1, "a"), Point(1, "b"), Point(2), Other(1)} == {Point(1), Point(2), Other(1)}
    assert Point(1) != Other(1)
    assert repr(replace(Point(1, "a"), x=3)) == "Point(x=3, note='a')"


def test_other_records_hash_as_dataclasses_do():
    @dataclass
    class Mutable:
        x: int

    @dataclass(eq=False)
    class Unique:
        x: int

    assert Mutable(1) == Mutable(1)
    assert len({Unique(1), Unique(1)}) == 2
    with pytest.raises(TypeError, match="unhashable"):
        hash(Mutable(1))
