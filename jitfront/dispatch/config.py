"""The options of `jit`, and the environment variables."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, Literal

Mode = Literal["PSJit", "PIJit"]

logger = logging.getLogger("jitfront")

building = ContextVar("building", default=False)
"""Whether `aot` is running a file. It needs the signatures, which `JITFRONT_DISABLE` would have `jit` drop."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class JitConfig:
    """The options of `jit`. Pass one as `jit_config`, or pass its fields as keywords."""

    fullgraph: bool = False
    """Allow no Python while running: anything else is a `CompileError`."""
    dynamic: bool | None = None
    """Make sizes and ints symbolic as needed (None), from the first call (True) or never (False)."""
    parallel: bool = True
    """Use threads where they pay."""
    fastmath: bool = False
    """Allow reassociation and fused multiply-add."""
    cache: bool = True
    """Keep machine code on disk."""
    recompile_limit: int = 32
    """Compilations per function, after which new variants run in Python."""

    def __post_init__(self) -> None:
        for name in ("fullgraph", "dynamic", "parallel", "fastmath", "cache"):
            value = getattr(self, name)
            if type(value) is not bool and not (name == "dynamic" and value is None):
                allowed = "True, False or None" if name == "dynamic" else "True or False"
                raise TypeError(f"the option {name} must be {allowed}, not {value!r}")
        if type(self.recompile_limit) is not int:
            raise TypeError(f"the option recompile_limit must be an int, not {self.recompile_limit!r}")
        if self.recompile_limit < 1:
            raise ValueError(f"the option recompile_limit must be at least 1, not {self.recompile_limit}")


def configure(jit_config: JitConfig | Mapping[str, Any] | None, options: Mapping[str, Any]) -> JitConfig:
    if isinstance(jit_config, JitConfig):
        jit_config = dataclasses.asdict(jit_config)
    elif jit_config is not None and not isinstance(jit_config, Mapping):
        raise TypeError(f"jit_config must be a JitConfig or a dict, not {type(jit_config).__name__}")
    merged, fields = {**(jit_config or {}), **options}, [field.name for field in dataclasses.fields(JitConfig)]
    for name in merged:
        if name not in fields:
            raise TypeError(f"jit has no option {name!r}; it has {', '.join(fields)}")
    return JitConfig(**merged)


def is_disabled() -> bool:
    setting = os.environ.get("JITFRONT_DISABLE", "").strip().lower()
    return setting not in ("", "0", "false", "no", "off") and not building.get()


def start_logging() -> None:
    if not (level := os.environ.get("JITFRONT_LOG", "").strip().upper()):
        return
    logger.addHandler(logging.StreamHandler())
    try:
        logger.setLevel(int(level) if level.isdecimal() else level)
    except ValueError:
        logger.warning("JITFRONT_LOG=%s is not a logging level such as INFO or DEBUG; it is ignored", level)
