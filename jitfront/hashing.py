"""The hash that names and checks what is in the disk cache."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hashlib import blake2b
else:
    try:
        from _blake2 import blake2b  # importing `hashlib` loads OpenSSL, which is a tenth of a warm start
    except ImportError:
        from hashlib import blake2b

HASH_BYTES = 32


def hash_of(data: bytes) -> bytes:
    return blake2b(data, digest_size=HASH_BYTES).digest()
