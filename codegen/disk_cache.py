"""Machine code and variants on disk, shared by processes. Whatever goes wrong here only costs a recompile."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from jitfront.codegen import system
from jitfront.codegen.interruptions import reraise_from_handler
from jitfront.hashing import HASH_BYTES, hash_of

MOST_BYTES = 256 << 20
SHARDS = 16
"""Each holds an equal share of MOST_BYTES, so a writer has only a few files to look through."""

_OUR_FILES = re.compile(r"[0-9a-f]{64}\.(code|[0-9a-f]{16}\.partial)")
_ABANDONED_AFTER = 600  # seconds
_BLOCK = 4096


def folder() -> Path | None:
    if chosen := os.environ.get("JITFRONT_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return Path(base, "jitfront") if os.path.isabs(base) else None


def name_for(*contents: str) -> str:
    return hash_of(b"".join(b"%d:%b" % (len(data), data) for data in map(str.encode, contents))).hex()


@contextlib.contextmanager
def _if_possible() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:  # such as the TimeoutError of an alarm
            reraise_from_handler(error)
        error.__traceback__ = None  # in Python 3.13 it closes a cycle, which would keep the call's arguments alive


def _checksum(name: str, payload: bytes) -> bytes:
    return hash_of(name.encode() + payload)


def _is_private(status: os.stat_result) -> bool:
    """We run what we read, so nobody else may have been able to write it."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@contextlib.contextmanager
def _shard(digit: str, create: bool = False) -> Iterator[int]:
    """A descriptor of the private folder for names that start with `digit`. Raises OSError if there is none."""
    root = folder()
    if root is None or system.UNSUPPORTED:
        raise FileNotFoundError("there is no folder for machine code")
    path = root / f"code-{os.geteuid()}-{digit}"
    if create:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not _is_private(os.fstat(descriptor)):
            raise PermissionError(f"{path} is not private")
        yield descriptor
    finally:
        os.close(descriptor)


def load(name: str) -> bytes | None:
    with _if_possible(), _shard(name[0]) as shard:

        def opener(path: str, flags: int) -> int:
            return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=shard)

        with open(f"{name}.code", "rb", opener=opener) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= MOST_BYTES):
                return None
            checksum, payload = file.read(HASH_BYTES), file.read()
            if checksum == _checksum(name, payload):
                with _if_possible():
                    os.utime(file.fileno())  # the least recently used go first
                return payload
    return None


def store(name: str, payload: bytes) -> None:
    room = MOST_BYTES // SHARDS - _on_disk(HASH_BYTES + len(payload))
    if room < 0:
        return
    with _if_possible(), _shard(name[0], create=True) as shard:
        _trim(shard, room)
        partial = f"{name}.{os.urandom(8).hex()}.partial"
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=shard), "wb") as file:
                file.write(_checksum(name, payload) + payload)
            os.replace(partial, f"{name}.code", src_dir_fd=shard, dst_dir_fd=shard)
        finally:
            _remove(shard, partial)


def clear() -> None:
    """Remove all cached code, and nothing else that the folder holds."""
    for number in range(SHARDS):
        with _if_possible(), _shard(f"{number:x}") as shard:
            _trim(shard, 0)


def usage() -> tuple[int, int]:
    """How many files there are, and their bytes."""
    sizes: list[int] = []
    for number in range(SHARDS):
        with _if_possible(), _shard(f"{number:x}") as shard:
            sizes += [size for _, size, _ in _files(shard)]
    return len(sizes), sum(sizes)


def _on_disk(size: int) -> int:
    return (size // _BLOCK + 1) * _BLOCK


def _remove(shard: int, file: str) -> None:
    with _if_possible():
        os.unlink(file, dir_fd=shard)


def _files(shard: int) -> list[tuple[float, int, str]]:
    """When each was last used, its size and its name."""
    files = []
    for file in filter(_OUR_FILES.fullmatch, os.listdir(shard)):
        with _if_possible():  # another process may be trimming too
            status = os.stat(file, dir_fd=shard, follow_symlinks=False)
            files.append((status.st_mtime, status.st_size, file))
    return files


def _trim(shard: int, room: int) -> None:
    for used, size, file in sorted(_files(shard), reverse=True):
        room -= _on_disk(size)
        if room < 0 or (file.endswith(".partial") and used < time.time() - _ABANDONED_AFTER):
            _remove(shard, file)
