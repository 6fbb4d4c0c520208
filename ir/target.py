"""The machine and the options that shape the code. Passes and schedules know nothing else about either."""

from __future__ import annotations

from jitfront.records import NamedTuple

SHARED_FROM = 1 << 19
"""The work, in vector additions on one element, that pays for threads that are awake."""


class Target(NamedTuple):
    """The sizes of the caches are typical ones, not measured, since they decide the order of some sums."""

    parallel: bool = True
    fastmath: bool = False

    vector_bytes: int = 16
    many_registers: bool = False  # enough to hold each value of a loop in two
    fused_multiply_add: bool = False
    masked_access: bool = False  # whether it can load or store only some lanes of a vector
    nontemporal_stores: bool = False  # whether it can store past the caches
    half_conversions: bool = False  # whether it converts between float16 and float32

    cache_line: int = 64  # bytes, as are the next three
    l1_cache: int = 1 << 15
    l2_cache: int = 1 << 19
    last_cache: int = 1 << 26
    prefetched_rows: int = 16  # how many rows the prefetcher follows at once


GENERIC = Target()
"""What holds for any CPU. A graph is optimised for this, since it may be saved and run elsewhere."""


def cpu_target(features: str, parallel: bool = True, fastmath: bool = False) -> Target:
    """`features` are in LLVM's form: "+avx2,-avx512f"."""
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    return GENERIC._replace(
        parallel=parallel,
        fastmath=fastmath,
        vector_bytes=32 if "avx" in present else 16,
        many_registers="avx512f" in present,
        fused_multiply_add="fma" in present or "neon" in present,
        masked_access="avx" in present,
        nontemporal_stores="sse2" in present,
        half_conversions=present >= {"avx", "f16c"} or "neon" in present,
    )
