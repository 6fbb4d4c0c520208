"""Says why a function was compiled again, from what the guards of two compilations were made of."""

from __future__ import annotations

from jitfront.dispatch.config import JitConfig

Seen = dict[str, str]

RECREATED_REMEDY = (
    "Define and decorate it once and pass what changes as an argument, or use compile_once=True to keep what it first"
    " captured"
)

SYMBOLIC = " (any)"


def _changed(before: Seen, after: Seen) -> list[str]:
    differing = (name for name in after if name in before and before[name] != after[name].removesuffix(SYMBOLIC))
    return [name for name in differing if not (before[name].endswith(SYMBOLIC) and after[name].endswith(SYMBOLIC))]


def changes(before: Seen, after: Seen) -> str:
    told = [
        f"{name} changed from {before[name].removesuffix(SYMBOLIC)} to {after[name].removesuffix(SYMBOLIC)}"
        for name in _changed(before, after)
    ]
    return " and ".join(told[:3]) or "something that it reads has changed"


def remedy(before: Seen, after: Seen, config: JitConfig) -> str:
    values = [after[name] for name in _changed(before, after)]
    if any(value.lstrip("-").isdecimal() for value in values):
        if config.dynamic is False:
            return "Remove dynamic=False, or use mutable() or an input_signature"
        return "It is needed when compiling (as an axis, say): use fewer values, or a function for each"
    if any(value.endswith("array") or "axis order" in value for value in values):
        return "Pass arrays of one layout, for instance through np.ascontiguousarray"
    if any(value in ("True", "False") for value in values):
        return "Wrap flags in mutable() to make them run-time inputs"
    return "Keep it the same between calls, pass a number in its place, or freeze it with compile_once=True"
