"""Builds a C library and a Python module. `jitfront.aot` is the way in."""

from pathlib import Path
from typing import NamedTuple


class Built(NamedTuple):
    """The files of a build."""

    library: Path
    header: Path
    module: Path
    stub: Path


class BuiltWithWheel(NamedTuple):
    library: Path
    header: Path
    module: Path
    stub: Path
    wheel: Path


class BuildError(Exception):
    """Names the cause in one short message."""
