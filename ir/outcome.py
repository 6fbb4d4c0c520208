"""What running a graph gives when it has no result of its own."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Final


@dataclass(frozen=True)
class Miss:
    """The `guard` with this number failed."""

    number: int


UNUSUAL: Final = Miss(2**30)
"""The call is not the usual case that `transforms.speculation` guards for."""


OTHER_FILTERS: Final = Miss(2**30 + 1)
"""The graph fits the call, but was compiled for the other answer of `float_warnings_wanted`."""


class RunPlain(enum.Enum):
    """The graph reached `plain`: the caller runs the plain function."""

    PLAIN = enum.auto()


PLAIN: Final = RunPlain.PLAIN
