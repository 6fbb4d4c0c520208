"""The ways in which specialising an operation can end without a value."""

from collections.abc import Hashable

from jitfront.diagnostics.reasons import Diagnostic, Refusal
from jitfront.specialise.naming import noun
from jitfront.specialise.values import Abstract


class _Abort(Refusal):
    def __init__(self, why: Diagnostic) -> None:
        """A field may be an abstract value, which is put into words here."""
        self.why = why._replace(fields=tuple(noun(x) if isinstance(x, Abstract) else x for x in why.fields))


class Unsupported(_Abort):
    """It cannot be compiled, so the user's instruction that led here becomes a call to Python."""


class Diverged(Exception):
    """The current region has ended, in a jump, a raise or an exit."""


class Restart(Exception):
    """A decision changed that earlier code depends on, so the function is specialised again.

    If only code that uses its `subjects` does, it is enough to go back to a call that holds all of that.
    """

    def __init__(self, *subjects: Hashable) -> None:
        self.subjects = subjects


class GiveUp(_Abort):
    """No part of the function can be compiled safely."""


class NeedsProfile(Exception):
    """Only running the call can show something that the code depends on, so it is observed first."""
