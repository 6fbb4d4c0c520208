"""Our `NamedTuple` and `dataclass` against the standard ones."""

import copy
import dataclasses
import itertools
import pickle
import typing

import pytest

from jitfront import records


class Ours(records.NamedTuple):
    """A point."""

    x: int
    cls: str = "near"

    def doubled(self):
        return self._replace(x=2 * self.x)


class Theirs(typing.NamedTuple):
    """A point."""

    x: int
    cls: str = "near"

    def doubled(self):
        return self._replace(x=2 * self.x)


def matched(cls):
    match cls(1):
        case cls(x, name):
            return x, name


@pytest.mark.parametrize(
    "use",
    [
        lambda cls: (cls(1), cls(1, "far"), cls(cls="far", x=2), cls(3).doubled()),
        lambda cls: (cls(1).x, cls(1).cls, cls(1)._asdict(), cls._fields, cls.__doc__, type(cls), cls.__bases__),
        lambda cls: (cls(1) == (1, "near"), hash(cls(1)), hasattr(cls(1), "__dict__")),
        lambda cls: (copy.deepcopy(cls([1])), pickle.loads(pickle.dumps(cls(1)))),
        matched,
    ],
)
def test_it_behaves_as_the_standard_one(use):
    assert repr(use(Ours)) == repr(use(Theirs)).replace("Theirs", "Ours")


@pytest.mark.parametrize("misuse", [Ours, lambda: Ours(1, 2, 3), lambda: Ours(1, y=2), lambda: Ours(1)._replace(y=2)])
def test_wrong_fields_are_refused(misuse):
    with pytest.raises(TypeError):
        misuse()


def outcomes(dataclass, options):
    @dataclass(**options)
    class Record:
        x: int
        note: str = dataclasses.field(default="", compare=False)
        items: tuple = dataclasses.field(default_factory=tuple, repr=False)
        late: int = dataclasses.field(init=False, default_factory=int, compare=False)

    uses = [
        lambda: [dataclasses.astuple(x) for x in (Record(1), Record(1, "a", (2,)), Record(items=(2,), x=1))],
        lambda: dataclasses.astuple(dataclasses.replace(copy.copy(Record(1, "a")), x=2)),
        lambda: [Record(1) == x for x in (Record(1), Record(1, "a"), Record(2), Record(1, "", (2,)), (1, ()))],
        lambda: len({Record(1), Record(1, "a"), Record(2)}),
        lambda: repr(Record(1, "a")).partition(" at 0x")[0],
        lambda: (Record.__match_args__, hasattr(Record(1), "__dict__")),
        lambda: setattr(Record(1), "x", 2),
        lambda: delattr(Record(1), "x"),
        lambda: Record(),
        lambda: Record(1, late=2),
    ]
    for use in uses:
        try:
            yield use()
        except (TypeError, AttributeError) as error:
            yield type(error)


@pytest.mark.parametrize("kind", [{}, {"frozen": True}, {"slots": True}])
def test_a_dataclass_behaves_as_the_standard_one(kind):
    for choices in itertools.product([False, True], repeat=3):
        options = kind | dict(zip(("eq", "repr", "unsafe_hash"), choices))
        assert list(outcomes(records.dataclass, options)) == list(outcomes(dataclasses.dataclass, options))
