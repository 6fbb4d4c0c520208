"""The CPUs that code is built for. On x86-64 they are the four levels of the ABI, which `support.c` can tell apart."""

from __future__ import annotations

from jitfront.codegen.llvm import backend
from jitfront.codegen.system.host import HOST
from jitfront.records import NamedTuple

_ADDED_FEATURES = (
    "sse2",
    "cx16 sahf popcnt sse3 ssse3 sse4.1 sse4.2",
    "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "avx512f avx512bw avx512cd avx512dq avx512vl",
)
_NAMES = (
    "x86-64 generic nocona core2 penryn bonnell atom k8 opteron athlon64 amdfam10 barcelona btver1",
    "x86-64-v2 nehalem corei7 westmere sandybridge ivybridge silvermont goldmont goldmont-plus tremont btver2 bdver1"
    " bdver2 bdver3",
    "x86-64-v3 haswell broadwell skylake alderlake raptorlake meteorlake arrowlake lunarlake pantherlake gracemont"
    " sierraforest grandridge clearwaterforest knl knm bdver4 znver1 znver2 znver3",
    "x86-64-v4 skylake-avx512 cascadelake cooperlake cannonlake icelake-client icelake-server tigerlake rocketlake"
    " sapphirerapids emeraldrapids graniterapids diamondrapids znver4 znver5",
)


class Cpu(NamedTuple):
    name: str
    features: str
    level: int


def _level(number: int) -> Cpu:
    features = ",".join(f"+{name}" for name in " ".join(_ADDED_FEATURES[:number]).split())
    return Cpu(_NAMES[number - 1].split()[0], features, number)


def choose(name: str | None) -> list[Cpu]:
    """The CPUs to compile for, oldest first. With no name, enough for every machine to run well."""
    if HOST.cpu != "x86_64":
        if name not in (None, "generic", "native"):
            raise ValueError(f"unknown CPU {name!r}: this architecture has only 'generic', which is also 'native'")
        return [Cpu("generic", HOST.least_features, 1)]
    levels = [_level(number) for number in (1, 2, 3, 4)]
    if name is None:
        return [levels[0], *levels[2:]]
    if name == "native":
        at_hand = set(backend.host()[1].split(","))
        return [cpu for cpu in levels if cpu.level == 1 or at_hand.issuperset(cpu.features.split(","))][-1:]
    for cpu, names in zip(levels, _NAMES):
        if name in names.split():
            return [cpu]
    raise ValueError(
        f"unknown CPU {name!r}: use native, {', '.join(cpu.name for cpu in levels)}, or a name like haswell"
    )
