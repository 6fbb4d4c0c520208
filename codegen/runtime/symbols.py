"""The names by which machine code imports the run-time's routines. Linking needs these, but not the translator."""

from __future__ import annotations

import importlib
from types import FunctionType, ModuleType
from typing import Any

from jitfront.codegen.process import LOOP
from jitfront.codegen.runtime.machine import OPTIMISED, Static

PROVIDED = "jf.provided."


def symbol(function: Any) -> str:
    return f"jf.{function.__module__.rpartition('.')[2]}.{function.__name__}"


def unit_of(name: str) -> ModuleType:
    """The module that a routine's symbol belongs to."""
    return importlib.import_module(f"{__package__}.{name.split('.')[1]}")


def routine_of(name: str) -> FunctionType:
    routine: FunctionType = getattr(unit_of(name), name.rpartition(".")[2])
    return routine


def is_optimised(name: str) -> bool:
    return routine_of(name) in OPTIMISED


def is_routine(name: str) -> bool:
    return name.startswith("jf.") and not name.startswith((PROVIDED, LOOP))


def is_stateless(name: str) -> bool:
    """Whether it names a routine that may be copied. A process must have just one copy of a unit with memory."""
    return is_routine(name) and not any(isinstance(value, Static) for value in vars(unit_of(name)).values())


def is_private(name: str) -> bool:
    return is_routine(name) and name.rpartition(".")[2].startswith("_")


def exports_beside(name: str) -> list[str]:
    """The public routines of the same unit."""
    unit = unit_of(name)
    routines = [x for x in vars(unit).values() if isinstance(x, FunctionType) and x.__module__ == unit.__name__]
    return [symbol(routine) for routine in routines if not routine.__name__.startswith("_")]
