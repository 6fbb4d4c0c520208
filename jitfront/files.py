"""Writes files for the user, so that a failure leaves the earlier ones whole."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path


def replace(contents: Mapping[Path, bytes]) -> None:
    """Write all beside their places, and only then rename them. A process that has an old one mapped keeps it.

    As with `open`, a link is followed, a file keeps its permissions and owner, a read-only one is refused, and a pipe
    or device is written to.
    """
    drafts: dict[Path, tuple[Path, Path]] = {}
    try:
        for path, content in contents.items():
            with _naming(path):
                old = _status(path)
                if old is None or stat.S_ISREG(old.st_mode):
                    place = Path(os.path.realpath(path))
                    drafts[path] = place.with_name(f".jitfront-{os.urandom(8).hex()}"), place
                    _write_draft(drafts[path][0], content, old)
        for path, content in contents.items():
            if path not in drafts:
                with _naming(path):
                    path.write_bytes(content)
        for path, (draft, place) in drafts.items():
            with _naming(path):
                os.replace(draft, place)
    finally:
        for draft, _ in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """An error names the user's path, not a draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _status(path: Path) -> os.stat_result | None:
    """None for a new file. Raises if what is there may not be written."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode) or not os.access(path, os.W_OK):
        code = errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.EACCES
        raise OSError(code, os.strerror(code))
    return status


def _write_draft(draft: Path, content: bytes, old: os.stat_result | None) -> None:
    mode = 0o600 if old else 0o666  # so that a private file's contents are never open to others
    with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
        file.write(content)
        file.flush()
        if old and hasattr(os, "fchown"):  # on Windows a file takes its rights from its folder
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError):  # only root may give a file away
                    os.fchown(file.fileno(), *owner)
            with contextlib.suppress(PermissionError):  # some file systems have no modes
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        os.fsync(file.fileno())
