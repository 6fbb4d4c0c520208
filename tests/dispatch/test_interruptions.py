"""Ctrl-C, signal handlers, forks and other threads in the middle of compiling."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from native_graphs import ROOT
from new_process import output_of_script

from jitfront import constexpr, jit

FIRST_CALL = """
import gc, os, signal, sys, threading, traceback, warnings
import numpy as np
from jitfront import jit
warnings.simplefilter("ignore", DeprecationWarning)  # Python's advice against forking with threads
signal.signal(signal.SIGINT, signal.default_int_handler)
f, a = jit(lambda a: np.sort(a * 2).sum(), cache=False), np.ones(3)

def at(place, action):
    "Act once, when the first call enters a function of this file and name."
    def watch(frame, event, _):
        if event == "call" and f"{frame.f_code.co_filename}:{frame.f_code.co_name}".endswith(place):
            if all(each.f_code.co_name != "__del__" for each, _ in traceback.walk_stack(frame)):  # which cannot raise
                sys.setprofile(None)
                action()
    sys.setprofile(watch)

def all_works():
    g, results = jit(lambda a: np.sort(a * 3).sum(), fullgraph=True), []
    (thread := threading.Thread(target=lambda: results.append(g(a)), daemon=True)).start()
    thread.join(60)
    return results == [9] and f(a) == f(a) == 6 and f.cache_info().hits > 0 and gc.get_threshold()[0] < 10_000
"""


def test_ctrl_c_again_and_again_in_the_first_call():
    places = [
        "llvm/capi.py:<module>",
        "llvm/capi.py:take_string",
        "llvm/capi.py:call",
        "specialise/interpreter.py:<module>",
        "llvm/backend.py:_symbols",
        "specialise/registry.py:add",
        "numerics/sorting.py:<module>",
        "specialise/registry.py:add",
        "codegen/background.py:keep",
        "codegen/linker.py:_load_support",
        "codegen/entry.py:replace",
    ]
    script = f"""{FIRST_CALL}
for place in {places}:
    at(place, lambda: signal.raise_signal(signal.SIGINT))
    try:
        f(a)
        sys.exit(f"{{place}} was not reached")
    except KeyboardInterrupt:
        pass
print(all_works())"""
    assert output_of_script(script) == "True"


def test_what_a_signal_handler_raises_is_no_fault_of_the_compiler():
    script = f"""{FIRST_CALL}
def time_out(*_):
    raise TimeoutError
signal.signal(signal.SIGALRM, time_out)
f = jit(f.py_func)
for place in ["llvm/capi.py:<module>", "codegen/disk_cache.py:folder", "codegen/engine.py:compile_graph"]:
    at(place, lambda: signal.raise_signal(signal.SIGALRM))
    try:
        print("not reached:", place, f(a))
    except TimeoutError:
        pass
print(all_works())"""
    assert output_of_script(script) == "True"


def test_a_handler_that_keeps_calling_jitted_code_during_the_first_call():
    script = f"""{FIRST_CALL}
g, results = jit(lambda a: (a + 1).max(), fullgraph=True), []
signal.signal(signal.SIGALRM, lambda *_: results.append((g(a), f(a))))
signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
f(a)
signal.setitimer(signal.ITIMER_REAL, 0)
print(len(results) > 5 and set(results) == {{(2, 6)}}, g(a), g.cache_info().compiles > 0, all_works())"""
    assert output_of_script(script) == "True 2.0 True True"


@pytest.mark.parametrize("place", ["llvm/capi.py:<module>", "numerics/sorting.py:<module>"])
def test_a_fork_while_another_thread_makes_the_first_call(place):
    script = f"""{FIRST_CALL}
reached = threading.Event()
(thread := threading.Thread(target=lambda: (at({place!r}, reached.set), f(a)))).start()
reached.wait()
if not (pid := os.fork()):
    signal.alarm(60)
    os._exit(not all_works())
print(os.waitpid(pid, 0)[1])"""
    assert output_of_script(script) == "0"


def test_both_sides_go_on_after_a_fork_inside_llvm():
    script = f"""{FIRST_CALL}
forks = []
at("llvm/backend.py:_call_without_gil", lambda: forks.append(os.fork()))
is_right = f(a) == 6 and all_works()
if not forks[0]:
    os._exit(not is_right)
print(os.waitpid(forks[0], 0)[1], is_right)"""
    assert output_of_script(script) == "0 True"


def test_a_fork_that_the_compiling_thread_waits_for():
    script = f"""{FIRST_CALL}
from jitfront import constexpr
from jitfront.codegen import interruptions
interruptions._FORK_PATIENCE = 0.1

def fork():
    if not (pid := os.fork()):
        signal.alarm(60)
        os._exit(not all_works())
    print(os.waitpid(pid, 0)[1])

@constexpr
def one():
    (thread := threading.Thread(target=fork)).start()
    thread.join()
    return 1

jit(lambda a: a + one(), fullgraph=True)(a)"""
    assert output_of_script(script) == "0"


def test_code_that_runs_while_compiling_may_compile(mode):
    inner = jit(lambda n: n * 2, mode=mode, fullgraph=True)
    twice = constexpr(lambda n: inner(n))
    assert jit(lambda a: a + twice(3), mode=mode, fullgraph=True)(1.0) == 7 and inner.cache_info().compiles == 1


def test_compiling_leaves_the_warning_filters_alone(tmp_path):
    (file := tmp_path / "noisy.py").write_text('def f(a):\n    "\\d"\n    assert (a, 1)\n    return a + 1\n')
    namespace, seen = {}, set()
    with warnings.catch_warnings(action="ignore"):
        exec(compile(file.read_text(), file, "exec"), namespace)
    with warnings.catch_warnings(record=True, action="always") as caught:
        filters, before = warnings.filters, list(warnings.filters)
        sys.setprofile(lambda *_: seen.add(warnings.filters is filters and filters == before))
        try:
            f = jit(namespace["f"], fullgraph=True)
            assert f(np.ones(1)) == 2
        finally:
            sys.setprofile(None)
    assert seen == {True} and not caught


def test_a_warning_of_another_thread_is_not_dropped_while_source_is_parsed():
    script = """
import sys, threading, warnings
from jitfront.frontend.find_source import parse_quietly

def warn():
    try:
        warnings.warn("real", SyntaxWarning)
    except SyntaxWarning:
        print("raised")

def while_parsing(event, arguments):
    if event == "compile":
        (thread := threading.Thread(target=warn)).start()
        thread.join()

sys.addaudithook(while_parsing)
parse_quietly('"\\\\d"')"""
    assert output_of_script(script) == "raised"


@pytest.mark.parametrize("word", ["catch_warnings(", "simplefilter(", "setrecursionlimit(", "getsource("])
def test_the_source_neither_changes_the_whole_process_nor_reads_itself(word):
    files = [file for folder in ("jitfront", "ir", "codegen") for file in Path(ROOT, folder).rglob("*.py")]
    assert [file.name for file in files if word in file.read_text()] == []
