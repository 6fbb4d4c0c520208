"""Checks programs in a child process, so that a crash or a hang names its program."""

import ast
import contextlib
import faulthandler
import gc
import itertools
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from generated_objects import choices
from generated_objects.grammar import Writer
from generated_objects.mixed import MIXED
from generated_objects.topics import TOPICS

SHARES = {"instances": 4, "lifetimes": 1, "lists": 3, "queues": 1, "dicts": 3, "sets": 2, "text": 2, "buffers": 1}
SHARES |= {"ints": 1, "dtypes": 1, "mixed": 1, "choices": 1}
_MOST_SECONDS, _MOST_BYTES, _PROGRAMS_PER_CHILD = 30, 8 << 30, 800
_SIZES = [7] * 19 + [14]
"""The most calls and loops in a program. Twice as many take four times as long to compile."""


class Case(NamedTuple):
    source: str
    mode: str = "PSJit"
    dynamic: bool = True
    fullgraph: bool = False
    optimised: bool = True
    """Whether LLVM makes its usual effort, and the graph is verified after each pass. That doubles the time."""
    observing: bool = False

    def text(self):
        """A file that `from_text` reads."""
        return f"# {self[1:]}\n{self.source}"

    @classmethod
    def from_text(cls, text):
        first, _, rest = text.partition("\n")
        return cls(rest, *ast.literal_eval(first[2:])) if first.startswith("# (") else cls(text)


class Outcome(NamedTuple):
    fault: str = ""
    """Its kind, or nothing if the program agrees."""
    details: str = ""
    is_native: bool = False
    """Whether machine code has run a call."""
    fallbacks: tuple[str, ...] = ()
    has_exited: bool = False
    has_raised: bool = False
    seconds: float = 0.0


def source_of(topic, seed):
    if topic == "choices":
        return choices.program(seed)
    writer = Writer(MIXED if topic == "mixed" else TOPICS[topic], seed)
    local_share, most = writer.pick([0, 0.5, 0.5, 1, 1]), writer.pick(_SIZES)
    sources = (writer.program(writer.body(), local_share) for _ in itertools.count())
    return next(source for source in sources if _size(source) <= most)


def _size(source):
    parts = ast.walk(ast.parse(source).body[0])
    return sum(isinstance(x, ast.Call | ast.For | ast.While | ast.comprehension) for x in parts)


def topic_of(seed, topics=()):
    """Each topic meets each of the settings, which the seed chooses by other divisors."""
    topics = topics or [topic for topic, share in SHARES.items() for _ in range(share)]
    return topics[seed * 7919 % 10007 % len(topics)]


def case_of(topic, seed):
    mode = ("PSJit", "PIJit")[seed % 2]
    return Case(source_of(topic, seed), mode, seed % 9 > 0, seed % 13 == 0, seed % 7 == 0, seed % 11 == 0)


def _run(case):
    from generated_objects.oracle import Mismatch, check
    from jitfront import jit, switches
    from jitfront.codegen.llvm.backend import Effort
    from jitfront.codegen.llvm.partition import Partition
    from jitfront.dispatch import compiler
    from jitfront.ir.transforms import optimise
    from jitfront.ir.verify import verify
    from jitfront.specialise.deoptimisation import Resumption

    switches.checking, switches.observing = True, case.observing
    switches.warm_start = switches.cost_model = switches.quick_code = False
    exits, prepare = set(), Resumption._prepare

    def wrap(function, fullgraph):
        return jit(function, mode=case.mode, fullgraph=fullgraph, dynamic=case.dynamic or None, cache=False)

    def note_exit(self, suspended):
        exits.add(self.reason)
        prepare(self, suspended)

    def verified_once(graph, check):
        verify(graph := optimise(graph))
        return graph

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(Resumption, "_prepare", note_exit))
        if not case.optimised:
            patches.enter_context(mock.patch.object(Partition, "_effort", lambda *_: Effort.NONE))
            patches.enter_context(mock.patch.object(compiler, "optimise", verified_once))
        try:
            jitted, has_raised = check(case.source, wrap, counts=True, fullgraph=case.fullgraph)
        except Mismatch as mismatch:
            return Outcome(*mismatch.args)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            return Outcome(f"{type(error).__name__} in {place.name}", traceback.format_exc(-4))
    native = [x for x in jitted._cache.variants if x.assessment.runs == "native"]
    fallbacks = {str(x.why) for variant in native[:1] for x in variant.compilation.found.fallbacks}
    return Outcome("", "", bool(native or exits), tuple(fallbacks), bool(exits), has_raised)


def serve():
    """The child's loop."""
    from jitfront.dispatch.definition import clear_unfrozen

    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    sys.unraisablehook = lambda _: None
    gc.freeze()  # or else the first compilation would move its garbage to the oldest generation
    while requests.peek():
        case, start = pickle.load(requests), time.process_time()
        signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)
        outcome = _run(case)
        clear_unfrozen()
        gc.collect()
        gc.freeze()  # so that a full collection looks only at one program's objects
        pickle.dump(outcome._replace(seconds=time.process_time() - start), answers)
        answers.flush()
    os._exit(0)


class Child:
    """A process that is started again when it has died. Python poisons the memory that it frees there."""

    def __init__(self):
        self.process, self.count = None, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.errors.close()
        self.process, self.count = None, 0

    def _start(self):
        tests = Path(__file__).parents[1]
        variables = {"PYTHONHASHSEED": "0", "PYTHONMALLOC": "debug", "MALLOC_PERTURB_": "165"} | dict(os.environ)
        variables["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"  # cached blocks would hide a small leak
        variables["PYTHONPATH"] = os.pathsep.join([str(tests.parent), str(tests)])
        command = [sys.executable, "-P", "-c", f"import {__name__} as running; running.serve()"]
        self.errors = tempfile.TemporaryFile("w+", errors="replace")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.errors}
        self.process = subprocess.Popen(command, env=variables, **pipes)

    def check(self, case):
        if self.process is None:
            self._start()
        self.count += 1
        try:
            pickle.dump(case, self.process.stdin)
            self.process.stdin.flush()
            outcome = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            status, self.count = self.process.wait(), _PROGRAMS_PER_CHILD
            self.errors.seek(0)
            outcome = Outcome("hang" if status == -signal.SIGPROF else "crash", f"{status} {self.errors.read():.1500}")
        if self.count >= _PROGRAMS_PER_CHILD:
            self.__exit__()
        return outcome
