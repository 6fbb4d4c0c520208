"""Makes everything hot at once, so that small programs go through all the stages of the Python tier."""

from contextlib import ExitStack, contextmanager
from unittest import mock

from jitfront import switches
from jitfront.diagnostics.reasons import Reason
from jitfront.dispatch import tiering
from jitfront.dispatch.python_tier import functions, parts

STRESSES = ("whole", "native parts", "python parts")
"""What compiles: the function, once it has been observed; only its parts; only some of its innermost parts."""


@contextmanager
def stressed(stress, hot=12):
    adjust, promote = tiering.Family.adjust, parts.Part.promote

    def refusing(family, policy):
        is_root = type(family) is tiering.Family and family.has_budget
        return adjust(family, policy)._replace(refusal=Reason.OVER_BUDGET()) if is_root else adjust(family, policy)

    def only_innermost(part):
        return part.refuse(Reason.UNPROFITABLE()) if part.loops or part.line % 2 else promote(part)

    changes = [
        (switches, "observing", True),
        (switches, "cost_model", False),
        (parts, "HOT", hot),
        (parts, "WORTH_COMPILING", 4 * hot),
        (functions.FunctionPart, "OVERHEAD", 0),
        (functions.LoopPart, "OVERHEAD", 0),
    ]
    if stress != "whole":
        changes.append((tiering.Family, "adjust", refusing))
    if stress == "python parts":
        changes.append((parts.Part, "promote", only_innermost))
    with ExitStack() as patches:
        for change in changes:
            patches.enter_context(mock.patch.object(*change))
        yield


def parts_of(jitted):
    return [
        part for family in dict.fromkeys(jitted._cache.families.values()) if family.tier for part in family.tier.parts()
    ]


def native_parts(jitted):
    """The name and the line, counted from the function's first, of each part that has machine code."""
    first = jitted.py_func.__code__.co_firstlineno
    compiled = (x for x in parts_of(jitted) if x.cache and any(v.assessment.runs == "native" for v in x.cache.variants))
    return [(x.name.rpartition(".")[2], x.line - first) for x in compiled]
