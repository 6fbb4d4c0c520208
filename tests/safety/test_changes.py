"""Compiled code sees what other threads, signal handlers and finalisers change, and callees see its variables."""

import ctypes
import gc
import sys
import threading
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from observe import outcome
from oracle import agree

from jitfront import explain, jit, lazy_inline

ENDLESS = 10**13
stop_now = 0


class Cancelled(Exception):
    pass


class Job:
    halted = False

    def __init__(self):
        self.result, self.state, self.count, self.inbox, self.limit = None, "running", 0, [], np.inf
        self.settings, self.flag, self.steps = {"stop": False}, np.zeros(1, bool), np.zeros(1)
        self.board, self.action = np.zeros(10_000), abs

    def end(self):
        global stop_now
        self.result, self.state, self.count, self.limit, self.flag[0], stop_now = 1, "done", 1, -1.0, True, 1
        self.inbox.append(0)
        self.board[5], self.action, self.settings["extra"] = 1, None, 1
        self.settings["stop"] = Job.halted = True

    @property
    def is_running(self):
        return self.state == "running"

    def check(self):
        if self.count:
            raise Cancelled

    def ticks(self):
        while self.result is None:
            yield 1


def waits_until(condition):
    namespace = {}
    exec(f"def wait(job):\n    while not ({condition}):\n        job.steps[0] += 1", globals(), namespace)
    return namespace["wait"]


def breaks_out(job):
    for _ in range(ENDLESS):
        done = job.count > 0
        job.steps[0] += 1
        if done:
            break


def is_cancelled(job):
    for _ in range(ENDLESS):
        job.steps[0] += 1
        job.check()


def raises_a_line_later(job):
    for _ in range(ENDLESS):
        cancelled = job.count
        job.steps[0] += 1
        if cancelled:
            raise Cancelled


def in_an_inner_loop(job):
    for _ in range(2):
        for _ in range(ENDLESS):
            job.steps[0] += 1
            if job.inbox:
                return


def over_a_generator(job):
    for tick in job.ticks():
        job.steps[0] += tick


def in_recursion(job, depth=80):
    if job.result:
        return
    job.steps[0] += 1
    if depth:
        in_recursion(job, depth - 1)
        in_recursion(job, depth - 1)


def clears_the_flag_first(job):
    flag, steps = job.flag, job.steps
    steps[0] = 1
    flag[0] = False
    while not flag[0]:
        pass


def divides_by_its_flag(job):
    for _ in range(ENDLESS):
        job.steps[0] += 1 // (1 - job.count)


@lazy_inline
def is_over(job, x):
    return x * job.count > 0


def asks_a_called_helper(job):
    for _ in range(ENDLESS * (job.steps[0] == 0)):
        job.steps[0] += 1
        if is_over(job, 2.0):
            raise Cancelled


CONDITIONS = """job.result is not None; not job.is_running; job.count; job.inbox; job.settings['stop']; stop_now
job.steps[0] > job.limit; job.flag[0]; Job.halted; job.halted; job.action is None; 'extra' in job.settings
np.sin(job.board).max() > 0""".replace("\n", "; ").split("; ")
LOOPS = [breaks_out, is_cancelled, in_an_inner_loop, over_a_generator, in_recursion, clears_the_flag_first]
LOOPS += [raises_a_line_later, divides_by_its_flag, asks_a_called_helper]


@pytest.mark.parametrize("loop", [*CONDITIONS, *LOOPS])
def test_a_loop_ends_when_another_thread_sets_its_flag(mode, loop, monkeypatch):
    monkeypatch.setitem(globals(), "stop_now", 0)
    monkeypatch.setattr(Job, "halted", False)
    function = waits_until(loop) if isinstance(loop, str) else loop
    jitted, job, ended = jit(function, mode=mode, fullgraph=loop is not over_a_generator), Job(), []

    def work():
        try:
            ended.append(jitted(job))
        except (Cancelled, ZeroDivisionError):
            ended.append(None)

    (thread := threading.Thread(target=work, daemon=True)).start()
    while thread.is_alive() and not job.steps[0]:
        time.sleep(0.01)
    time.sleep(0.02)
    job.end()
    thread.join(60)
    assert ended == [None] and jitted.cache_info().compiles


MOST = 50


def test_a_loop_that_reads_a_global_limit_keeps_its_threads(mode):
    def function(out):
        for i in range(len(out)):
            x, count = 0.5 + i, 0
            while count < MOST:
                x, count = x * 0.999 + 1, count + 1
            out[i] = x

    agree(function, (np.zeros(20_000),), modes=[mode])
    jitted = jit(function, mode=mode)
    jitted(np.zeros(20_000))
    assert "run_iterations" in jitted._cache.variants[0].executable.llvm


def gathered(a, index):
    return a[index].sum()


def scattered(a, index):
    a[index] = 1


def counted(a, index):
    np.add.at(a, index + 0, 1)


@pytest.mark.parametrize("function", [gathered, scattered, counted, lambda a, index: np.take(a, index.clip(0))])
def test_an_index_that_changes_after_its_check_stays_in_bounds(mode, function):
    jitted, index, done = jit(function, mode=mode, fullgraph=True), np.zeros(1_000_000, np.int64), threading.Event()
    jitted(np.ones(100), index)

    def change():
        while not done.wait(0.0001):
            index[-5] = (1 << 40) - index[-5]

    (thread := threading.Thread(target=change)).start()
    try:
        for _ in range(100):
            try:
                jitted(np.ones(100), index)
            except IndexError:
                pass
    finally:
        done.set()
        thread.join()
    index[-5] = 1 << 40
    with pytest.raises(IndexError):
        jitted(np.ones(100), index)


live = 0


class Handle:
    def __init__(self):
        global live
        live += 1

    def __del__(self):
        global live
        live -= 1


class Plain:
    pass


def watched():
    """An object with no `__del__`, whose weak reference has a callback."""
    weakref.finalize(target := Plain(), lambda handle: None, Handle())
    return target


def overwrite_item(box):
    box.items[0] = None


def clear_list(box):
    box.items.clear()


def delete_item(box):
    del box.items[0]


def overwrite_entry(box):
    box.table["key"] = 0


def delete_entry(box):
    del box.table["key"]


def overwrite_attribute(box):
    box.field = 0


def in_a_loop(box):
    for place in range(len(box.items)):
        box.items[place] = live


def through_a_variable(box):
    held = box.field
    box.field = None
    before = live
    del held
    box.items[0] = before


DROPS = [overwrite_item, clear_list, delete_item, overwrite_entry, delete_entry, overwrite_attribute, in_a_loop]


@pytest.mark.parametrize(
    ("drop", "make"),
    [
        *((drop, Handle) for drop in (*DROPS, through_a_variable)),
        (overwrite_attribute, watched),
        (overwrite_attribute, lambda: [(1, {"deep": Handle()})]),
    ],
)
@pytest.mark.parametrize("fullgraph", [False, True])
def test_code_after_an_object_is_freed_sees_what_its_finaliser_did(mode, drop, make, fullgraph):
    def function(a, box):
        before = live
        drop(box)
        return (a * (live - before)).sum()

    def run(function):
        box = SimpleNamespace(items=[make(), make()], table={"key": make()}, field=make())
        return function(np.ones(3), box), [x for x in box.items if isinstance(x, int)]

    jitted = jit(function, mode=mode, fullgraph=fullgraph)
    jitted.cache_clear()
    assert [run(jitted) for _ in range(3)] == [run(function)] * 3
    assert jitted.cache_info().compiles


def test_a_loop_over_a_generator_sees_what_a_finaliser_did(mode):
    def function(items):
        before, seen = live, 0
        for place in (k for k in range(len(items))):
            items[place] = None
            seen += live - before
        return seen

    assert jit(function, mode=mode)([Handle(), Handle()]) == function([Handle(), Handle()]) == -3


def test_a_finaliser_may_resize_an_array_that_is_in_use(mode):
    class Shrinker:
        def __init__(self, array):
            self.array = array

        def __del__(self):
            self.array.resize(2, refcheck=False)

    def by_a_write(a, box):
        box[0] = None
        return a.sum()

    def by_a_variable(a, box):
        held = Shrinker(a)
        a += 1
        del held
        return a.sum()

    for function in (by_a_write, by_a_variable):
        for run in (function, *[jit(function, mode=mode)] * 3):
            a = np.ones(1_000_000)
            assert run(a, [Shrinker(a)]) == 2 + 2 * (function is by_a_variable)


def test_writes_that_free_plain_objects_stay_native(mode):
    @jit(mode=mode, fullgraph=True)
    def function(state, n):
        for step in range(n):
            state.old, state.new = state.new, (state.new[0] + 1, step)

    state = SimpleNamespace(old=[Plain(), "text"], new=(np.zeros(3), 0))
    frames = []
    function(SimpleNamespace(**vars(state)), 10)
    sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_name) if event == "call" else None)
    try:
        function(state, 10)
    finally:
        sys.setprofile(None)
    assert "function" not in frames and state.new[0][0] == 10


def look_up(name):
    return sys._getframe(1).f_locals[name]


limit = 100.0


def test_a_callee_sees_the_variables_that_its_text_names():
    pd = pytest.importorskip("pandas")
    shift = 1.0

    def function(table, a, text):
        limit = a.mean()  # noqa: F841
        wanted = [1.0, 3.0]  # noqa: F841
        counts = [len(table.query("x > @limit")), len(table.query(f"x > @limit + {a[0]}")), len(table.query(text))]
        counts.append(len(table.query(*["x < @limit + 2"], **{"inplace": False})))
        for step in range(2):  # noqa: B007
            counts.append(table.eval("x * @step + @shift").sum() * shift)
        return counts, (a * 2).sum()

    table = pd.DataFrame({"x": [1.0, 2, 3]})
    texts = ["x in @wanted", "x > @limit", "x < @limit", "x >= @limit", "x == @limit", "x != @limit"]
    for mode in ("PSJit", "PIJit"):
        jitted = jit(function, mode=mode)
        for text in texts:
            assert jitted(table, np.ones(3), text) == function(table, np.ones(3), text)
        assert explain(jitted, table, np.ones(3), texts[0]).kernels


def test_a_helper_sees_its_callers_variables():
    def function(a):
        total = a.sum()  # noqa: F841
        return a * look_up("tot" + "AL".lower())

    agree(function, (np.ones(3),), fullgraph=False)


def test_resize_counts_the_references_that_python_would(mode):
    class Log:
        def __init__(self):
            self.data = np.zeros(2)

        def grow(self):
            sys._getframe()  # so that it runs in Python
            self.data.resize(2 * len(self.data))

    def by_a_helper(log):
        total = (log.data + 1).sum()
        log.grow()
        return total + log.data.sum(), len(log.data)

    def with_a_forgotten_view(_):
        a = np.arange(4.0) * 2
        head = a[:2]  # noqa: F841
        a.resize(100)
        return a

    def through_the_class(_):
        a = np.arange(4.0) * 2
        np.ndarray.resize(a, 100)
        return (a + 1).tolist()

    for function in (by_a_helper, with_a_forgotten_view, through_the_class):
        jitted = jit(function, mode=mode)
        assert [outcome(jitted, Log()) for _ in range(2)] == [outcome(function, Log())] * 2


def test_a_variable_holds_an_array_that_python_knows_of_only_weakly():
    def by_address(a):
        doubled = a * 2
        address = doubled.ctypes.data
        other = np.sort(a * 3)
        return ctypes.c_double.from_address(address).value, other[0]

    def by_reference(a):
        doubled = a * 2
        reference = weakref.ref(doubled)
        return np.sort(a * 3)[0], reference() is None

    for function in (by_address, by_reference):
        agree(function, *[(np.ones(100),)] * 3, fullgraph=False)


def test_an_object_is_freed_when_a_local_container_drops_it():
    def function(a, make):
        before, handles, table = live, [make()], {1: make()}
        handles.pop()
        between = live
        table[1] = None
        return a * (between - before), a * (live - before)

    agree(function, *[(np.ones(3), Handle)] * 3, fullgraph=False)


class Named:
    def __init__(self, name, log):
        self.name, self.log = name, log

    def __del__(self):
        self.log.append(self.name)


def test_the_items_of_a_list_are_freed_from_the_last():
    def function(n, log):
        return len([Named(k, log) for k in range(n)])

    agree(function, (20, []), (30, []), fullgraph=False, dynamic=True)


def test_the_methods_of_an_object_with_a_finaliser_stay_native(mode):
    class Table(Handle):
        def at(self, place):
            return place % 7

    def function(box, n):
        table, total = box.table, 0
        for place in range(n):
            total += table.at(place) + box.table.at(place)
            box.steps = place
        return total

    jitted, box = jit(function, mode=mode, fullgraph=True), SimpleNamespace(table=Table())
    assert jitted(box, 1000) == function(box, 1000)
    assert "call_items" not in jitted._cache.variants[0].executable.llvm


class Peeker:
    def __init__(self):
        self.found = sys._getframe(1).f_locals.get("total")

    def __call__(self, *_):
        return sys._getframe(1).f_locals["total"]

    __getitem__, value = __call__, property(__call__)


@pytest.mark.parametrize("use", ["peeker()", "peeker[0]", "peeker.value", "Peeker().found", "[*map(look_up, names)]"])
def test_any_kind_of_callee_sees_its_callers_variables(use):
    namespace = {}
    exec(f"def function(a, peeker, names):\n    total = a.sum()\n    return a * {use}", globals(), namespace)
    peeker = Peeker()
    agree(namespace["function"], lambda: (np.ones(3), peeker, ["total"]), fullgraph=False)


def test_a_side_exit_does_not_keep_the_globals_that_the_function_reads(mode):
    def leave(n):
        return (2.5 - n) ** 0.5, DROPPED  # noqa: F821

    globals()["DROPPED"] = set()
    watch, jitted = weakref.ref(globals()["DROPPED"]), jit(leave, mode=mode)
    assert type(jitted(4)[0]) is complex
    del globals()["DROPPED"]
    gc.collect()
    assert watch() is None
