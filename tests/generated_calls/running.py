"""Compiles generated calls, and runs them beside NumPy."""

import collections
import functools
import random
import traceback
from unittest import mock

import numpy as np

from generated_calls.comparing import difference, observing, outcome
from generated_calls.tables import make_call
from jitfront import CompileError, jit
from jitfront.dispatch import compiler
from jitfront.ir.evaluate import evaluate
from jitfront.ir.outcome import Miss
from jitfront.ir.transforms import optimise
from jitfront.specialise import deoptimisation
from jitfront.specialise.policy import History, Policy

RUNS = 5  # sets of data for each compilation


class Missed(BaseException):
    """The guards refuse this data."""


def _evaluated(function, inputs, mode, symbolic, optimised):
    """Compiles without LLVM, which is most of the cost."""
    policy = Policy(True, mode, symbolic, symbolic, lambda: None)
    graph = compiler._specialise((function, *inputs), policy, History()).graph
    graph = optimise(graph, check=True) if optimised else graph

    def run(*inputs):
        if isinstance(result := evaluate(graph, function, *inputs), Miss):
            raise Missed
        return result

    return run


def _native(function, inputs, mode, symbolic):
    jitted = jit(function, mode=mode, fullgraph=True, dynamic=symbolic or None, cache=False)
    if isinstance(error := outcome(jitted, inputs).error, CompileError):
        raise error

    def run(*inputs):
        try:
            return jitted(*inputs)
        except CompileError:
            raise Missed from None

    return run


def check(name, rows, number, native=False, family=None):
    """Compile one call. Gives a count of how its runs ended, and a report if one of them differed from NumPy."""
    seed, counts = f"{name} {number}", collections.Counter()
    choices, mode = random.Random(seed), ("PSJit", "PIJit")[number % 2]
    symbolic, optimised = choices.random() < 0.6, choices.random() < 0.3
    make = functools.partial(make_call, rows, seed, symbolic=symbolic, family=family)
    try:
        call, run = make(0), 0
    except (TypeError, ValueError, IndexError, OverflowError):
        if family is None:
            raise
        return collections.Counter(["has no such arguments"]), None
    function, source = call.function(), call.source
    try:
        with observing() as caught:
            arguments = function, call.inputs, mode, symbolic
            compiled = _native(*arguments) if native else _evaluated(*arguments, optimised)
        assert not caught, f"compiling gave the warning {caught[0]}"
        for run in range(RUNS):
            if found := _compare(source, function, compiled, make, run, counts):
                break
    except CompileError:
        return collections.Counter(["fell back"]), None
    except Exception:
        found = f"fault: {traceback.format_exc(-3)}"
    if found is None:
        return counts, None
    traits = " ".join(filter(None, (family, "symbolic" * symbolic, "native" * native)))
    shown = "".join(f"    x{place} = {_shown(x)}\n" for place, x in enumerate(make(run).inputs))
    return counts, f"{name} {number} {traits} run {run}: {found}\n{source}{shown}"


def _compare(source, function, compiled, make, run, counts):
    if (call := make(run)).source != source:
        return None
    want = outcome(function, call.inputs)
    try:
        with mock.patch.object(deoptimisation, "resume", wraps=deoptimisation.resume) as resume:
            got = outcome(compiled, make(run).inputs)
    except Missed:
        return None if run else "fault: the guards refuse the call that they were made for"
    if "too large for compiled code" in str(got.error):  # `fullgraph` forbids the side exit
        return None
    counts["side exit" if resume.called else "raised" if got.error else "returned"] += 1
    if want.error and got.error and type(want.error) is not type(got.error):
        mended = make(run, mended=True)
        if repr(mended) != repr(make(run)) and outcome(mended.function(), mended.inputs).error:
            return None  # the call has two faults, and either may be reported
    return difference(want, got, call.options)


def _shown(value):
    if not isinstance(value, np.ndarray):
        return repr(value)
    strides = [stride // value.itemsize for stride in value.strides]
    form = f"{value.dtype}{list(value.shape)}, strides {strides}{', read-only' * (not value.flags.writeable)}"
    return f"{form}: {value.ravel()[:12].tolist()!s:.150}"
