"""Where the user's cache lies, and how it is kept private. We run what we read there, so nobody else may write it.

Unix shows who owns a file and who may write it. Windows has only lists of rights, which are easy to misread. So there
each checksum includes a secret from the user's own profile, and what anyone else has written counts as damaged.
"""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jitfront.codegen.system.host import MACOS, WINDOWS

_SECRET_BYTES = 32


class PrivateFolder(NamedTuple):
    """Its files are `path / name`, with `dir_fd=descriptor`."""

    path: Path
    descriptor: int | None
    secret: bytes = b""

    def names(self) -> list[str]:
        return os.listdir(self.path if self.descriptor is None else self.descriptor)

    def open(self, name: str, flags: int) -> int:
        """It follows no link, and waits for no pipe."""
        if sys.platform != "win32":
            flags |= os.O_NOFOLLOW | os.O_NONBLOCK
        return os.open(self.path / name, flags, 0o600, dir_fd=self.descriptor)


def cache_home() -> Path | None:
    if not os.path.isabs(home := os.environ.get("LOCALAPPDATA" if WINDOWS else "XDG_CACHE_HOME", "")):
        home = os.path.expanduser("~/AppData/Local" if WINDOWS else "~/Library/Caches" if MACOS else "~/.cache")
    return Path(home, "jitfront") if os.path.isabs(home) else None


def is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@contextlib.contextmanager
def private_folder(root: Path, label: str, create: bool) -> Iterator[PrivateFolder]:
    """This user's folder of that label in `root`. Raises OSError if there is none."""
    if sys.platform == "win32":
        secret = _secret(create)
        yield PrivateFolder(_folder(root, f"code-{secret[:4].hex()}-{label}", create), None, secret)
        return
    path = _folder(root, f"code-{os.geteuid()}-{label}", create)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not is_private(os.fstat(descriptor)):
            raise PermissionError(f"{path} is not private")
        yield PrivateFolder(Path(), descriptor)
    finally:
        os.close(descriptor)


def _folder(root: Path, name: str, create: bool) -> Path:
    if create:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / name).mkdir(mode=0o700, exist_ok=True)
    return root / name


def _secret(create: bool) -> bytes:
    """A damaged one is replaced, which only costs recompiling."""
    if (home := cache_home()) is None:
        raise FileNotFoundError("the user has no profile")
    path = home / "secret"
    with contextlib.suppress(FileNotFoundError):
        if len(secret := path.read_bytes()) == _SECRET_BYTES:
            return secret
    if not create:
        raise FileNotFoundError("nothing has been cached yet")
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.write_bytes(secret := os.urandom(_SECRET_BYTES))
    return secret
