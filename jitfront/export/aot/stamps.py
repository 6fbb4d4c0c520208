"""Tells the files that a build wrote from the user's own."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from jitfront.export.aot import BuildError, wheels

_COMMENTS = {".h": "/* {} */\n", ".pyi": "# {}\n"}
_IN_EVERY_BINARY = b"no thread-local key is left\0"  # from c/support.c. Unlike a checksum, it survives `strip`
_UNSTAMPED_STARTS = {  # as version 0.1 wrote them
    ".h": "/*\n * The functions of lib{}.so, which jitfront built.",
    ".pyi": "import builtins as _builtins\nimport typing as _typing\n\nimport numpy as _numpy\n"
    "from numpy.typing import NDArray as _NDArray\n\nclass SignatureError(",
}


def stamped(path: Path, text: bytes) -> bytes:
    """A header or stub under a first line by which a later build knows that nobody has changed it."""
    stamp = (
        f"Written by jitfront aot, which replaces it only if it is unchanged: {hashlib.sha256(text).hexdigest():.16}"
    )
    return _COMMENTS[path.suffix].format(stamp).encode() + text


def check_replaceable(path: Path) -> None:
    if os.path.exists(path) and not path.is_dir() and not (path.is_file() and _is_ours(path, path.read_bytes())):
        raise BuildError(f"{path} is not as a build left it, and is kept: move it away, or choose another folder")


def _is_ours(path: Path, content: bytes) -> bool:
    if path.suffix == ".whl":
        return wheels.is_as_built(content)
    if path.suffix not in _COMMENTS:
        return content.startswith(b"\x7fELF") and _IN_EVERY_BINARY in content
    earlier = _UNSTAMPED_STARTS[path.suffix].format(path.stem).encode()
    return content == stamped(path, content.partition(b"\n")[2]) or content.startswith(earlier)
