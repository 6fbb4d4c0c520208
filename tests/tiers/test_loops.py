"""A loop that Python has begun is finished by its own function, whatever it goes over and however it ends."""

import contextlib
import signal
import statistics
import sys
import threading
import traceback
import warnings
from unittest import mock

import numpy as np
import pytest
from observe import difference, outcome
from tiered import STRESSES, native_parts, parts_of, stressed

from jitfront import constexpr, explain, jit
from jitfront.diagnostics.reasons import Reason
from jitfront.dispatch.python_tier import parts
from jitfront.ir import ops

A = np.arange(1.0, 41.0)


@contextlib.contextmanager
def noting(log, swallows=()):
    log.append("enter")
    try:
        yield
    except swallows:
        log.append("swallowed")
    finally:
        log.append("exit")


def over_everything(a, log):
    total, items = 0.0, a.tolist()
    for i in range(3, 70, 2):
        total += i
    for k, (x, y) in enumerate(zip(a, reversed(items)), 5):
        total += k * x - y
    for x in tuple(items[:20]):
        total = 0.5 * total + x
    for x in reversed(a):
        total = 0.5 * total + x
    return total, i, k, x, y


def over_what_only_python_has(a, log):
    total = 0.0
    for key, value in dict(zip(range(30), a)).items():
        total += key * value
    for x, y in zip(a, a, strict=True):
        total += x * y
    for x in (2 * item for item in a):
        total += x
    return total


def over_a_list_that_grows(a, log):
    items = [0]
    for item in items:
        if item < 30:
            items.append(item + 1)
    return items


def shares_its_iterator(a, log):
    numbers = iter(range(100))
    inner = iter(a)
    for i in numbers:
        if i > 40:
            break
        log.append(i + next(numbers))
    for k, x in enumerate(inner):
        if k + x > 50:
            break
    return next(numbers), next(inner)


def leaves_in_every_way(a, log):
    for limit in (15, 25, 35, 99):
        for i, x in enumerate(a):
            if i % 3 == 0:
                continue
            if x > limit and limit == 15:
                break
            if x > limit == 99:
                return "never"
        else:
            log.append((limit, i))
    while True:
        i -= 1
        if a[i] < 5:
            return i, x


def never_assigns(a, log):
    for x in a:
        if x < 0:
            found = x
    return found


def deletes(a, log):
    last = 0.0
    for x in a:
        del last
        if x < 30:
            last = x
    return last


def fails_under_a_handler(a, log):
    total = 0.0
    try:
        for i in range(100):
            total += a[i]
    except IndexError:
        return total, i
    finally:
        log.append(total)


def handles_inside(a, log):
    total = 0.0
    for i in range(60):
        try:
            total += 10 // (i % 7) + a[i]
        except ZeroDivisionError:
            total -= 1
        except IndexError:
            log.append(type(sys.exception()).__name__)
            break
    return total, i, sys.exception()


def starts_with_a_try(a, log):
    i = 0
    with noting(log, ZeroDivisionError):
        while True:
            try:
                i += int(a[i] > 0)
            except KeyError:
                break
            i += 0 // (30 - i)
    return i


def leaves_an_open_block(a, log):
    total = 0.0
    for x in a:
        with np.errstate(divide="ignore"):
            total += x / (x - 20)
            if x > 30:
                break
    log.append(np.geterr()["divide"])
    with noting(log):
        for x in a:
            with np.errstate(over="ignore"):
                if x > 35:
                    return total, x


def runs_in_a_handler(a, log):
    try:
        raise KeyError("outer")
    except KeyError:
        for x in a:
            if x > 30:
                log.append(repr(sys.exception()))
                raise


def runs_where_errors_raise(a, log):
    total = 0.0
    with np.errstate(all="raise"):
        for x in a:
            total += x / (x - 35)
            log[:] = [total]


def uses_cells(a, log):
    scale = 0.0

    def grow(x):
        nonlocal scale
        scale += x
        return scale

    for x in a:
        scale = 0.5 * grow(x)
    return scale, [x * scale for x in a], (lambda: x)()


def outgrows_64_bits_now_and_then(a, log):
    total = 0
    for i in range(60):
        total += (2**62 if i % 20 == 19 else 1) * 4 % 7
    return total


def changes_its_types(a, log):
    value = 0
    for i in range(60):
        value = value + 1 if i < 30 else value + 0.5 if i < 45 else a[:2] + value
    return value


def recurses(a, log):
    def walk(depth):
        total = 1.0
        for i in range(depth):
            total += a[i] * walk(i)
        return total

    return walk(6)


class Model:
    def __init__(self, a):
        self.total = 0.0
        for x in a:
            self.total += x * x

    def __call__(self, a, *, power=1):
        return sum([x**power for x in a]) + self.total


def goes_through_objects(a, log):
    return [Model(a)(a, **{"power": k}) for k in range(3)]


def counts_past_64_bits(a, log):
    for numbers in (range(10**30), range(2**63 - 100, 2**63 - 1, 3), range(60 - 2**63, -(2**63), -1)):
        for k, i in enumerate(numbers, 2**63 - 20):  # noqa: B007
            if k > 2**63 + 50:
                break
        log.append((k, i))
    for k, x in enumerate(a, 2**63 - 20):
        last = k, x
    return last


def over_lists_that_shrink(a, log):
    total, items, others = 0, list(range(60)), list(range(60))
    for x in items:
        total += x + items.pop()
    for x in reversed(others):
        total += x
        if x == 30:
            del others[10:]
    for x, y in zip(*[iter(range(61))] * 2):
        total += x * y
    return total


class Unhashable(type):
    __hash__ = None


class set_like:
    def __init__(self, log):
        self.log, self.items = log, iter(range(40))

    def __iter__(self):
        self.log.append("iter")
        return self

    def __next__(self):
        return next(self.items)

    def __length_hint__(self):
        self.log.append("hint")
        return 0


def over_the_users_iterator(a, log):
    total = Unhashable("Zero", (), {"__call__": lambda self: 0})()()
    for x in set_like(log):
        total += x
    return total


def fails_while_handling(a, log):
    try:
        raise KeyError("outer")
    except KeyError:
        try:
            for i in range(100):
                a[i] = 0
        except IndexError as error:
            return repr(error.__context__)


PROGRAMS = [
    counts_past_64_bits,
    over_lists_that_shrink,
    over_the_users_iterator,
    fails_while_handling,
    over_everything,
    over_what_only_python_has,
    over_a_list_that_grows,
    shares_its_iterator,
    leaves_in_every_way,
    never_assigns,
    deletes,
    fails_under_a_handler,
    handles_inside,
    starts_with_a_try,
    leaves_an_open_block,
    runs_in_a_handler,
    runs_where_errors_raise,
    uses_cells,
    outgrows_64_bits_now_and_then,
    changes_its_types,
    recurses,
    goes_through_objects,
]


def behaviour(function):
    log = []
    return outcome(function, A.copy(), log), log


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stress", STRESSES[1:])
@pytest.mark.parametrize("program", PROGRAMS)
def test_parts_do_what_python_does(program, stress, mode):
    with stressed(stress):
        jitted = jit(program, mode=mode)
        for _ in range(4):
            assert difference(behaviour(program), behaviour(jitted)) is None
    if stress == "native parts" and program is not runs_where_errors_raise:
        assert native_parts(jitted)


def test_the_usual_iterators_become_native_loops(mode):
    with stressed("native parts"):
        jitted = jit(over_everything, mode=mode)
        behaviour(jitted)
        loops = [part for family in jitted._cache.families.values() for part in family.tier.parts() if part.cache]
    assert len(loops) == 4
    assert [loop.cache.variants[0].compilation.found.fallbacks for loop in loops] == [[]] * 4


@pytest.mark.parametrize("stress", STRESSES[1:])
def test_finalisers_run_when_pythons_do(stress, mode):
    class Handle:
        def __init__(self, log, number):
            self.log, self.number = log, number

        def __del__(self):
            self.log.append(-self.number)

    def rebinds(log):
        for i in range(1, 30):
            handle = Handle(log, i)  # noqa: F841
            log.append(i)
        log.append("after")

    plain, logs = [], [[], [], []]
    rebinds(plain)
    with stressed(stress):
        jitted = jit(rebinds, mode=mode)
        for log in logs:
            jitted(log)
    assert logs == [plain] * 3


INFINITY, NOWHERE, MISSING = float("inf"), (-1, -1), object()


def lowest_below(a, limit):
    best = INFINITY
    for x in a.tolist():
        if x < limit:
            best = min(best, x)
    return best


def keeps_its_sentinels(a, log):
    best, place, pairs = INFINITY, NOWHERE, [(k, -k) for k in range(40)]
    for i in range(40):
        if a[i] < 0:
            best, place = float(i), (i, i)
    for pair in pairs:
        if pair[0] < 35:
            chosen = pair
    for i in range(40):
        if i > 30:
            view = alias = a[i:]
    found = [lowest_below(a, 0.0) is INFINITY for _ in range(3)]
    return best is INFINITY, place is NOWHERE, id(chosen) == id(pairs[34]), view is alias, found


def frees_a_buffer(a, log):
    data = bytearray(8)
    view = np.frombuffer(data)
    for _ in range(40):
        del view
        data.extend(bytes(8))
        view = np.frombuffer(data)
    return len(view)


@constexpr
def squared(x):
    return x * x


def calls_a_constexpr(a, log):
    rate, total = 0.5, 0.0
    for x in a:
        total += squared(rate) * x
    return total


@pytest.mark.parametrize("program", [keeps_its_sentinels, frees_a_buffer, calls_a_constexpr])
def test_loops_that_cannot_be_native_by_themselves(program, mode):
    with stressed("native parts"):
        jitted = jit(program, mode=mode)
        assert [behaviour(jitted) for _ in range(3)] == [behaviour(program)] * 3


def test_nothing_is_compiled_of_a_function_that_compares_tuples_by_identity(mode):
    def nearest(items, a):
        best = items[0]
        for i in range(len(items)):
            if a[i] > best[1]:
                best = items[i]
        return best

    def without(items, unwanted):
        return [item for item in items if item is not unwanted]

    def drops(items, a):
        return len(without(items, nearest(items, a)))

    items = [(k, k / 2) for k in range(300)]
    with stressed("whole"):
        jitted = jit(drops, mode=mode)
        assert [jitted(items, np.arange(300.0)) for _ in range(4)] == [299] * 4


def test_a_tuple_that_a_native_loop_picks_is_that_object_in_another_function(mode):
    def nearest(items, a):
        best = None
        for i in range(len(items)):
            if best is None or a[i] > best[1]:
                best = items[i]
        return best

    def drops(items, a):
        return (lambda unwanted: sum(item is unwanted for item in items))(nearest(items, a))

    with stressed("native parts"):
        jitted = jit(drops, mode=mode)
        assert [jitted([(k, k / 2) for k in range(40)], A) for _ in range(3)] == [1] * 3
        assert "nearest" in dict(native_parts(jitted))


def test_a_float_sentinel_is_that_object_in_another_function(mode):
    def first_negative(a):
        found = np.nan
        for i in range(len(a)):
            if a[i] < 0:
                found = float(i)
        return found, len(a)

    def has_none(a):
        found, _ = first_negative(a)
        return found is np.nan

    with stressed("native parts"):
        jitted = jit(has_none, mode=mode)
        assert [jitted(A) for _ in range(3)] == [True] * 3


def test_identity_among_objects_keeps_no_loop_in_python(mode):
    def relaxes(a):
        old, new, best, worst = a, a.copy(), None, MISSING
        for i in range(40):
            old, new, best, worst = new, old, i, i
        return old is a, best is None, worst is MISSING

    with stressed("native parts"):
        jitted = jit(relaxes, mode=mode)
        assert jitted(A.copy()) == (True, False, False) and native_parts(jitted) == [("relaxes", 2)]


def test_a_callee_finds_the_variables_that_its_text_names(mode):
    pandas = pytest.importorskip("pandas")

    def counts(frame):
        limit, total = 3, 0  # noqa: F841
        for _ in range(6):
            total += len(frame.query("x > @limit"))
        return total

    frame = pandas.DataFrame({"x": range(10)})
    for stress in STRESSES:
        with stressed(stress):
            jitted = jit(counts, mode=mode)
            assert [jitted(frame) for _ in range(3)] == [36] * 3
            jitted.cache_clear()


def test_a_traceback_ends_at_the_line_in_the_loop(mode):
    def overruns(a):
        total = 0.0
        for i in range(100):
            total += a[i]

    with stressed("native parts"), pytest.raises(IndexError) as raised:
        (jitted := jit(overruns, mode=mode))(A)
    last = traceback.extract_tb(raised.value.__traceback__)[-1]
    assert (last.name, last.line) == ("overruns", "total += a[i]")
    assert native_parts(jitted) == [("overruns", 2)]
    assert explain(jitted, A).parts[0].native


def test_no_probe_stands_between_a_protected_block_and_its_clean_up(mode):
    """Ctrl-C could strike in it."""

    def guarded(lock, other):
        np.i0(1.0).item()
        with lock:
            other.acquire()
            try:
                np.i0(2.0)
            finally:
                other.release()

    def listen(frame, event, function):
        if event == "c_call" and frame.f_code.co_name == "guarded":
            calls.append(function.__name__)
        elif event == "call" and frame.f_back.f_code.co_name == "guarded":
            calls.append(frame.f_code.co_name)

    calls, jitted = [], jit(guarded, mode=mode)
    sys.setprofile(listen)
    try:
        jitted(threading.Lock(), threading.Lock())
    finally:
        sys.setprofile(None)
    assert calls[calls.index("release") - 2 :][:5] == ["i0", "note", "release", "note", "__exit__"]


@pytest.mark.parametrize("place", ["after_exit", "rewrite_function", "emit_code"])
def test_ctrl_c_while_a_side_exit_is_prepared_reaches_the_handlers(place, mode):
    def anytime(n, log):
        total = 0
        try:
            for i in range(n):
                total += (2**62 if i == 50 else i) * 4
        except KeyboardInterrupt:
            return total
        finally:
            log.append("finally")

    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_name == place:
            raise KeyboardInterrupt

    log, jitted = [], jit(anytime, mode=mode, dynamic=True)
    jitted.cache_clear()
    assert jitted(10, []) is jitted(10, []) is None
    sys.setprofile(interrupt)
    try:
        total = jitted(100, log)
    except KeyboardInterrupt:
        total = None
    finally:
        sys.setprofile(None)
    assert (total, log) == (4 * sum(range(50)), ["finally"])


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_a_recursion_that_turns_hot_on_its_way_down_stays_native(mode):
    jitted, names = jit(lambda n: fibonacci(statistics.mode([n])), mode=mode), []
    assert [jitted(24) for _ in range(3)] == [46368] * 3
    sys.setprofile(lambda frame, *_: names.append(frame.f_code.co_name))
    try:
        jitted(24)
    finally:
        sys.setprofile(None)
    assert "fibonacci" not in names


def test_the_caller_of_an_observed_function_is_the_users(mode):
    def deprecated(a):
        warnings.warn("old", stacklevel=2)
        return np.i0(a) + 1

    jit(lambda: None)()  # a process's first call goes through Python, to load the native entry
    with pytest.warns(UserWarning) as issued:
        (jitted := jit(deprecated, mode=mode))(A)
    assert [x.filename for x in issued] == [__file__] and jitted.cache_info().compiles == 0


def test_a_signal_that_a_short_loop_has_not_seen_comes_after_its_variables_are_set(mode):
    def counts(cells, rounds):
        count = 0
        try:
            for _ in range(rounds):
                str(count).title()
                for _ in range(300):
                    cells[0] = cells[0] * cells[1] + 1
                    count += 1
        except TimeoutError:
            pass
        return abs(count - cells[0]) <= 1

    first = counts.__code__.co_firstlineno

    def time_out(_number, frame):
        if frame.f_code.co_name == "counts" and frame.f_lineno > first + 3:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise TimeoutError

    def only_inner(part):
        return part.refuse(Reason.UNPROFITABLE()) if part.loops else promote(part)

    promote, before = parts.Part.promote, signal.signal(signal.SIGVTALRM, time_out)
    try:
        with stressed("native parts"), mock.patch.object(parts.Part, "promote", only_inner):
            jitted = jit(counts, mode=mode)
            assert all(jitted(np.array([0.0, 1.0]), 3) for _ in range(3)) and native_parts(jitted) == [("counts", 5)]
            for _ in range(40):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
                assert jitted(np.array([0.0, 1.0]), 10**6)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_a_loop_under_a_handler_does_not_look_for_signals_in_every_iteration(mode):
    def sums(a):
        total = 0.0
        try:
            for x in a:
                total += x
        except KeyboardInterrupt:
            pass
        return total

    with stressed("native parts"):
        (jitted := jit(sums, mode=mode))(A)
    (loop,) = (part for part in parts_of(jitted) if part.cache)
    graph = loop.cache.variants[0].compilation.found.graph
    loops = [op for op in graph.body.walk() if isinstance(op, ops.AnyLoop)]
    assert loops and not any(isinstance(op, ops.CheckSignals) for each in loops for op in each.body.walk())
