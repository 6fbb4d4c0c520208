"""The error for what cannot be differentiated."""

from jitfront.errors import CompileError


class GradientError(CompileError, TypeError):
    """A function has no gradient as it is written, or as it is called."""
