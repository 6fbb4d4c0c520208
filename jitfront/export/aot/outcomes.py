"""How a build ends."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class Built(NamedTuple):
    """The files of a build."""

    library: Path
    header: Path
    module: Path
    stub: Path


class BuildError(Exception):
    """Names the cause in one short message."""
