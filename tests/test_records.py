"""Our `NamedTuple` against the standard one."""

import copy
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
