"""Puts a variant's many guards into a few sentences."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from jitfront.dispatch.recompiling import SYMBOLIC

_ADDRESS = re.compile(r" \(of the class at 0x\w+\)")
_MACHINERY = re.compile(r"\.(__(?!len__|self__)\w+__|py_func)\b.*")  # of a function or a class
_NUMBER = re.compile(r"int|float|complex|bool|(u?int|float|complex)\d+")
_IDENTITY = re.compile(r"an? (module|function|Jitted)|not (redefined|replaced)|the same object|.* at 0x\w+")


def in_words(function: str, guards: Sequence[str], seen: Mapping[str, str]) -> list[str]:
    sentences: dict[str, None] = {}
    unchanged: dict[str, None] = {}
    for guard in guards:
        subject, _, what = _ADDRESS.sub("", guard).partition(" is ")
        if not what:
            if not _is_told_elsewhere(guard, guards):
                sentences[re.sub(r"(.*)\.__len__\(\)", r"len(\1)", guard)] = None
        elif _is_about_identity(subject, what):
            unchanged[_MACHINERY.sub("", subject).removeprefix("global ").removeprefix("the module ")] = None
        elif subject != "its code":
            sentences[f"{subject} is {_in_full(subject, what, seen)}"] = None
    names = [name for name in unchanged if name != function and not any(x.startswith(f"{name}.") for x in unchanged)]
    return [*sentences, f"unchanged: {', '.join(names)}"] if names else list(sentences)


def _is_told_elsewhere(guard: str, guards: Sequence[str]) -> bool:
    name = guard.partition(" == ")[0]
    return bool(re.search(r"\.shape\[\d+\]$|^abs\(|\.__(closure|defaults)__", name)) or f"{name} is int" in guards


def _is_about_identity(subject: str, what: str) -> bool:
    if _MACHINERY.search(subject):
        return not _NUMBER.fullmatch(what) and " array" not in what  # a default may be either
    names_itself = subject.startswith("global ") and re.split(r"[ .]", subject)[-1] == what.rpartition(".")[2]
    return names_itself or what.startswith(("numpy.", "math.")) or bool(_IDENTITY.fullmatch(what))


def _in_full(subject: str, what: str, seen: Mapping[str, str]) -> str:
    if _NUMBER.fullmatch(what):
        value = seen.get(subject, SYMBOLIC)
        return f"the int {value}" if what == "int" and value.lstrip("-").isdecimal() else f"any {what}"
    sizes: list[str] = []
    while " array" in what and (size := seen.get(f"{subject}.shape[{len(sizes)}]")):
        sizes.append("any" if size.endswith(SYMBOLIC) else size)
    return f"{what} of shape ({', '.join(sizes)}{',' * (len(sizes) == 1)})" if sizes else what
