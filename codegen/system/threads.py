"""How many threads this process may use, and what else differs about threads and forks."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import math
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from jitfront.codegen.runtime.layout import MOST_THREADS

_SHARE = "OMP_NUM_THREADS"


def _share_before_any_cluster() -> str:
    """Dask passes settings to the workers that it starts by writing them into its client's environment for good."""
    share = os.environ.get(_SHARE, "")
    if not (share == "1" and "distributed.nanny" in sys.modules and "MALLOC_TRIM_THRESHOLD_" in os.environ):
        return share
    try:
        at_start = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return share
    return share if f"{_SHARE}={share}" in at_start else ""


_importer, _share_at_import = os.getpid(), _share_before_any_cluster()


def _share_of_cores() -> str:
    """Dask and joblib tell a worker its share, sometimes after it has started. Other processes keep what they had."""
    processes = sys.modules.get("multiprocessing.process")
    is_worker = os.getpid() != _importer or (processes and processes.parent_process())
    return os.environ.get(_SHARE, "") if is_worker else _share_at_import


def thread_count() -> int:
    if setting := os.environ.get("JITFRONT_NUM_THREADS", "").strip():
        if setting.isdecimal() and int(setting) > 0:
            return min(int(setting), MOST_THREADS)
        warnings.warn(f"JITFRONT_NUM_THREADS={setting!r} is not a positive integer, and is ignored", stacklevel=1)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (share := _share_of_cores().partition(",")[0].strip()).isdecimal() and int(share):  # a list is for nested levels
        cpus = min(cpus, int(share))
    return min(cpus, MOST_THREADS, *cpu_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")))


def cpu_quotas(membership: Path, mount: Path) -> list[int]:
    """The CPUs that each control group around this process allows, rounded up, under cgroup v2 or v1."""

    def read(path: Path) -> str:
        try:
            return path.read_text(errors="replace")
        except OSError:
            return ""

    quotas = []
    for line in read(membership).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        inner = Path(group.lstrip("/"))
        for folder in (inner, *inner.parents):
            match " ".join(read(mount / controllers / folder / file) for file in files).split():
                case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
                    quotas.append(max(math.ceil(int(quota) / int(period)), 1))
    return quotas


def around_forks(before: Callable[[], object], in_parent: Callable[[], object], in_child: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def block_signals() -> None:
    """In this thread. On Windows a signal interrupts no thread, but gets a new one."""
    if sys.platform != "win32":
        _signal.pthread_sigmask(_signal.SIG_BLOCK, range(1, 32))


def is_still_running(native_id: int) -> bool:
    """For a thread that Python is done with. Only Linux tells."""
    return os.path.exists(f"/proc/self/task/{native_id}")
