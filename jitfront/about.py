"""The facts about this installation that a report of a fault needs."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import tomllib
from pathlib import Path

import numpy as np

from jitfront.codegen import disk_cache, startup


def version() -> str:
    """That of the checkout, if it runs from one."""
    try:
        project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        if project["name"] == "jitfront":
            return str(project["version"])
    except (OSError, KeyError, ValueError):
        pass
    try:
        return importlib.metadata.version("jitfront")
    except importlib.metadata.PackageNotFoundError:
        return "of an unknown version"


def facts() -> dict[str, str]:
    files, size = disk_cache.usage()
    settings = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith("JITFRONT_")]
    return {
        "jitfront": f"{version()}, in {Path(__file__).parent}",
        "Python": f"{platform.python_version()}, on {platform.platform()}",
        "NumPy": np.__version__,
        **_of_native_code(),
        "disk cache": f"{disk_cache.folder() or 'no folder'}: {files} files, {size / 2**20:.1f} MB",
        "settings": " ".join(settings) or "none",
    }


def _of_native_code() -> dict[str, str]:
    if obstacle := startup.obstacle():
        return {"native code": f"none, since {obstacle}; jitted functions run in Python"}
    import llvmlite.binding

    from jitfront.codegen.llvm import backend
    from jitfront.codegen.system import threads

    cpu, features = backend.host()
    vectors = [name for name in ("sse2", "avx", "avx2", "fma", "avx512f", "neon") if f"+{name}" in features.split(",")]
    return {
        "llvmlite": f"{llvmlite.__version__}, with LLVM {'.'.join(map(str, llvmlite.binding.llvm_version_info))}",
        "CPU": f"{cpu} ({', '.join(vectors)})",
        "threads": str(threads.thread_count()),
    }
