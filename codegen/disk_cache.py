"""Machine code and variants on disk, shared by processes. Whatever goes wrong here only costs a recompile."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from jitfront.codegen.interruptions import reraise_from_handler
from jitfront.codegen.system import folders, support
from jitfront.codegen.system.folders import PrivateFolder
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
    return folders.cache_home()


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


def _checksum(shard: PrivateFolder, name: str, payload: bytes) -> bytes:
    return hash_of(shard.secret + name.encode() + payload)


def _shard(digit: str, create: bool = False) -> contextlib.AbstractContextManager[PrivateFolder]:
    """The folder for names that start with `digit`. Raises OSError if there is none."""
    if (root := folder()) is None or support.UNSUPPORTED:
        raise FileNotFoundError("there is no folder for machine code")
    return folders.private_folder(root, digit, create)


def load(name: str) -> bytes | None:
    with _if_possible(), _shard(name[0]) as shard, open(own := f"{name}.code", "rb", opener=shard.open) as file:
        status = os.fstat(file.fileno())
        if not (stat.S_ISREG(status.st_mode) and folders.is_private(status) and status.st_size <= MOST_BYTES):
            return None
        checksum, payload = file.read(HASH_BYTES), file.read()
        if checksum == _checksum(shard, name, payload):
            with _if_possible():
                os.utime(shard.path / own, dir_fd=shard.descriptor)  # the least recently used go first
            return payload
    return None


def store(name: str, payload: bytes) -> None:
    room = MOST_BYTES // SHARDS - _on_disk(HASH_BYTES + len(payload))
    if room < 0:
        return
    with _if_possible(), _shard(name[0], create=True) as shard:
        _trim(shard, room)
        partial, within = f"{name}.{os.urandom(8).hex()}.partial", shard.descriptor
        try:
            with open(partial, "xb", opener=shard.open) as file:
                file.write(_checksum(shard, name, payload) + payload)
            os.replace(shard.path / partial, shard.path / f"{name}.code", src_dir_fd=within, dst_dir_fd=within)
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


def _remove(shard: PrivateFolder, file: str) -> None:
    with _if_possible():
        os.unlink(shard.path / file, dir_fd=shard.descriptor)


def _files(shard: PrivateFolder) -> list[tuple[float, int, str]]:
    """When each was last used, its size and its name."""
    files = []
    for file in filter(_OUR_FILES.fullmatch, shard.names()):
        with _if_possible():  # another process may be trimming too
            status = os.stat(shard.path / file, dir_fd=shard.descriptor, follow_symlinks=False)
            files.append((status.st_mtime, status.st_size, file))
    return files


def _trim(shard: PrivateFolder, room: int) -> None:
    for used, size, file in sorted(_files(shard), reverse=True):
        room -= _on_disk(size)
        if room < 0 or (file.endswith(".partial") and used < time.time() - _ABANDONED_AFTER):
            _remove(shard, file)
