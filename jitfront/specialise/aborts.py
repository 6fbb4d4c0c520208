"""The ways in which specialising an operation can end without a value."""

from collections.abc import Hashable


class Unsupported(Exception):
    """It cannot be compiled, so the user's instruction that led here becomes a call to Python."""


class Diverged(Exception):
    """The current region has ended, in a jump, a raise or an exit."""


class Restart(Exception):
    """A decision changed that earlier code depends on, so the function is specialised again.

    If only code that uses its `subjects` does, it is enough to go back to a call that holds all of that.
    """

    def __init__(self, *subjects: Hashable) -> None:
        self.subjects = subjects


class GiveUp(Exception):
    """No part of the function can be compiled safely."""
