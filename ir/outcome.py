"""What running a graph gives when it has no result of its own."""

from __future__ import annotations

import enum
import sys
import warnings
from typing import Final

import numpy as np

from jitfront.records import dataclass


@dataclass(frozen=True)
class Miss:
    """The `guard` with this number failed."""

    number: int


UNUSUAL: Final = Miss(2**30)
"""The call is not the usual case that `transforms.speculation` guards for."""


OTHER_FILTERS: Final = Miss(2**30 + 1)
"""The graph fits the call, but was compiled for the other answer of `float_warnings_wanted`."""


def float_warnings_wanted() -> bool:
    """The value of `ops.FloatWarningsWanted` now."""
    if set(np.geterr().values()) == {"ignore"}:
        return False
    if getattr(sys.flags, "context_aware_warnings", False):
        return True  # the filters may then differ from task to task
    for action, message, category, module, line in warnings.filters:
        if issubclass(RuntimeWarning, category):
            if action in ("error", "always", "all"):
                return True
            if message is None and module is None and not line:
                return False
    return False


def special_errors_wanted() -> bool:
    """The value of `ops.SpecialErrorsWanted` now."""
    actions = sys.modules["scipy.special._ufuncs"].geterr()
    return any(action != "ignore" for kind, action in actions.items() if kind != "memory")


class RunPlain(enum.Enum):
    """The graph reached `plain`: the caller runs the plain function."""

    PLAIN = enum.auto()


PLAIN: Final = RunPlain.PLAIN
