"""Replaces files so that a failure leaves the earlier ones whole."""

from __future__ import annotations

import errno
import os
import secrets
from collections.abc import Mapping
from pathlib import Path


def replace(contents: Mapping[Path, bytes]) -> None:
    """Write all beside their places, and only then rename them. A process that has an old one mapped keeps it."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            try:
                if path.is_dir():
                    raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
                with open(draft := path.with_name(f".jitfront-{secrets.token_hex(8)}"), "xb") as file:
                    drafts[path] = draft
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise OSError(error.errno, error.strerror or str(error), str(path)) from None
        for path, draft in drafts.items():
            os.replace(draft, path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
