"""A process takes from the disk cache just the variant that it would have compiled, and never one that is stale."""

import gc
import linecache
import sys
import types
import uuid
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
from new_process import output_of_script

from jitfront import Spec, Symbol, constexpr, grad, jit, mutable, overload, switches
from jitfront.codegen import disk_cache
from jitfront.dispatch import compiler
from jitfront.dispatch.warm_start import memo
from jitfront.helpers import OVERLOADS

HELPERS = """
import numpy as np

GAIN = 3

def scaled(a, by=2):
    if a[0] < 0:
        raise ValueError(f"{a[0]} is negative")
    return np.sin(a) * by * GAIN
"""

PROGRAM = """
import numpy as np
import helpers

def inlines(a):
    return int(1000 * helpers.scaled(a).sum())

def overflows(n):
    def square(x):
        return x * x
    total = 0
    for k in range(n):
        total += square(k + 2**31)
    return total

def falls_back(a):
    for _ in range(3):
        a = np.i0(a) / 2 + a
    return a

def solves(a):
    return np.linalg.solve(np.eye(20) * a, np.fft.fft(a).real + 1).round(6)

def draws(rng):
    return np.sin(rng.normal(size=3000) * rng.normal()).sum().round(6)

def tests_members(word):
    return word in {"a", "b", "c", "d"}, [x for x in {"a", "b", "c", "d"}], (np.arange(50_000) * 3 % 7).sum()

def shifts(pair):
    a, b = pair
    for _ in range(3):
        a[1:] += b[:-1]
    return a

def make(offsets):
    return lambda a: a + offsets[1]

closure = make([1.0, 2.0])
A = np.arange(20.0) / 9
CALLS = {
    "closure": lambda: [A],
    "solves": lambda: [A + 1],
    "inlines": lambda: [A, -A - 1],
    "overflows": lambda: [3],
    "falls_back": lambda: [A],
    "draws": lambda: [np.random.default_rng(0)],
    "tests_members": lambda: ["b"],
    "shifts": lambda: [(A + 1, A + 2), (A + 1,) * 2],
}
"""

SCRIPT = """
import sys, traceback
from jitfront import jit

mode, folder, *names = sys.argv[1:]
sys.path.insert(0, folder)
import program

def outcome(function, argument):
    try:
        return str(function(argument))
    except ValueError as error:
        frames = traceback.extract_tb(error.__traceback__)
        return repr(error), [(x.name, x.lineno) for x in frames if x.filename.startswith(folder)]

for name in names or program.CALLS:
    plain, arguments = getattr(program, name), program.CALLS[name]
    f = jit(plain, mode=mode)
    for _ in range(3):
        assert [outcome(f, x) for x in arguments()] == [outcome(plain, x) for x in arguments()], name
    assert f.cache_info().hits, name
    print(name, f.cache_info())
print(*sys.modules)
"""


def in_new_process(mode, folder, *names, **environment):
    """The counts of each function, and the modules that were imported."""
    *counts, modules = output_of_script(SCRIPT, mode, folder, *names, **environment).splitlines()
    return counts, {name.removeprefix("jitfront.") for name in modules.split()}


def test_another_process_runs_it_without_the_compiler(mode, tmp_path):
    (helpers := tmp_path / "helpers.py").write_text(HELPERS)
    (tmp_path / "program.py").write_text(PROGRAM)
    cold, _ = in_new_process(mode, tmp_path, PYTHONHASHSEED="1")
    assert len(cold) == 8
    warm, modules = in_new_process(mode, tmp_path, PYTHONHASHSEED="2")
    assert "dispatch.compiler" not in modules and warm == cold
    _, modules = in_new_process(mode, tmp_path, "closure", "solves")
    assert modules.isdisjoint({"specialise.values", "frontend.cfg", "ir.ops", "codegen.llvm.emit"})
    helpers.write_text(HELPERS.replace("np.sin(a) * by", f"np.cos(a) * by + len({uuid.uuid4().hex!r})"))
    assert "dispatch.compiler" in in_new_process(mode, tmp_path, "inlines")[1]


DEEP = """
import sys
import numpy as np
from jitfront import jit

@jit
def f(a):
    if a[0] < 0:
        raise ValueError(f"{a[0]} is negative")
    return int(a[0]) ** 2

def at_depth(depth, n):
    if depth:
        return at_depth(depth - 1, n)
    try:
        return f(np.array([n]))
    except ValueError as error:
        return error

limit = sys.getrecursionlimit()
print(at_depth(0, 3), at_depth(limit - 40, -1), at_depth(limit - 40, 2**40), sys.getrecursionlimit() == limit)
print("jitfront.dispatch.compiler" in sys.modules)
"""


def test_the_first_error_and_side_exit_may_come_near_the_recursion_limit():
    output_of_script(DEEP)
    assert output_of_script(DEEP) == f"9 -1 is negative {2**80} True\nFalse"


RACE = """
import os, sys
import numpy as np
from jitfront import jit

f = jit(eval(f"lambda a: a.sum() + {sys.argv[1]!r}.count('?')"), fullgraph=True)

def start(size):
    if not (child := os.fork()):
        is_right = f(np.ones(size)) == size
        os._exit(("jitfront.dispatch.compiler" in sys.modules) + 2 * (not is_right))
    return child

for _ in range(2):
    print(*(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in [start(size) for size in (5, 6, 7)]))
"""


def test_processes_that_write_at_once_all_leave_their_variants():
    assert output_of_script(RACE, uuid.uuid4().hex, OPENBLAS_NUM_THREADS="1").splitlines() == ["1 1 1", "0 0 0"]


@pytest.fixture
def compiled(monkeypatch):
    """Counts the compiler's runs. The test sees only its own variants, but all machine code."""
    stamp = uuid.uuid4().hex
    monkeypatch.setattr(switches, "warm_start", True)
    monkeypatch.setattr(memo, "_source_stamp", lambda: stamp)
    monkeypatch.setattr(memo.startup, "source_stamp", memo._source_stamp)
    with mock.patch.object(compiler, "compile_variant", Counted(compiler.compile_variant)) as counted:
        yield counted


class Counted:
    """Unlike a mock, it keeps no arguments alive."""

    def __init__(self, function):
        self.function, self.count = function, 0

    def __call__(self, *arguments):
        self.count += 1
        return self.function(*arguments)

    def since(self):
        count, self.count = self.count, 0
        return count


def anew(function, **options):
    """Jitted as in a process that has compiled nothing."""
    (jitted := jit(function, **options)).cache_clear()
    return jitted


MODEL = """
import abc, enum, typing
import numpy as np
import helpers

ACTIVATION, POWER, KIND, TABLE = np.tanh, 2, "up", {"key": np.float32}

class Level(enum.Enum):
    LOW = 1
    HIGH = 5

class Point(typing.NamedTuple):
    x: float
    y: float = 4.0

class Marked(abc.ABC): pass
class Base: pass

def times(k):
    return lambda x: x * k

class Model(Base):
    SIZES = (1, 2)
    first = staticmethod(times(2.0))
    second = staticmethod(first.__func__)
    rounding = staticmethod(np.floor)

    @property
    def weight(self):
        return 7.0

    def apply(self, x):
        return x + 1

Marked.register(Point)

def f(a, model):
    a = ACTIVATION(helpers.scaled(a)) ** POWER + np.pi
    b = model.apply(model.first(a) + model.second(a)) * model.weight + model.SIZES[1] + model.rounding(a)
    c = Level.HIGH.value + Point(1.0).y + isinstance(model, Base) + isinstance(model, Marked) + max(1, 2)
    return (b + c if KIND == "up" else b - c).astype(TABLE["key"])
"""

EDITS = [
    ("GAIN = 3", "GAIN = 4"),
    ("by=2", "by=5"),
    ("np.sin(a) * by", "np.sin(a) + by"),
    ("np.sin(a)", "np.cos(a)"),
    ("np.tanh", "np.exp"),
    ("np.tanh", "lambda x: x"),
    (', 2, "up"', ', 3, "up"'),
    ('"up", {', '"down", {'),
    ("np.float32", "np.int32"),
    ("HIGH = 5", "HIGH = 6"),
    ("= 4.0", "= 5.0"),
    ("Model(Base)", "Model"),
    ("(1, 2)\n    first", "(1, 3)\n    first"),
    ("times(2.0)", "times(3.0)"),
    ("first.__func__", "times(5.0)"),
    ("np.floor", "np.ceil"),
    ("7.0", "8.0"),
    ("x + 1", "x + 2"),
    ("register(Point)", "register(Model)"),
    ("register(Point)", "register(Point); max = min"),
    ("b + c if", "b * c if"),
]


def load(monkeypatch, old="", new=""):
    """A call of `MODEL`'s function, from new modules."""
    assert not old or (HELPERS + MODEL).count(old) == 1
    for name, text in (("helpers", HELPERS), ("model", MODEL)):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        exec(text.replace(old, new), vars(module))
    return module.f, np.arange(5.0), module.Model()


def test_an_edit_never_gives_the_old_result(mode, monkeypatch, compiled):
    def run(*edit):
        f, *arguments = load(monkeypatch, *edit)
        np.testing.assert_allclose(result := jit(f, mode=mode, fullgraph=True)(*arguments), f(*arguments), 1e-6)
        return result

    before = run()
    for edit in EDITS[mode == "PIJit" :: 2]:
        assert not np.array_equal(run(*edit), before), edit
    compiled.since()
    run()
    assert not compiled.since()


def module_of(text, name="made", file="<string>"):
    exec(compile(text, file, "exec"), vars(module := types.ModuleType(name)))
    return module


FOLDED = """
import enum
BONUS = 1

class Level(enum.Enum):
    LOW = 1
    def __mul__(self, other):
        return other + BONUS

def f(x):
    return x + Level.LOW * 2
"""


def test_what_folded_code_has_read_counts(compiled):
    for bonus in (1, 2):
        f = module_of(FOLDED.replace("BONUS = 1", f"BONUS = {bonus}")).f
        assert jit(f, fullgraph=True)(1.0) == f(1.0)


OBSERVED = """
import sys
import numpy as np

def inner():
    return 0

def outer():
    yield from ()
    try:
        yield inner()
    finally:
        pass

def f(a):
    secret = float(a[0])
    return np.sqrt(a) * 2 + next(outer()) + secret
"""


def test_a_callee_that_stays_in_python_may_come_to_read_its_callers_frame(mode, compiled):
    for text in (OBSERVED, OBSERVED.replace("return 0", 'return sys._getframe(2).f_locals.get("secret", 0)')):
        jitted = jit(f := module_of(text).f, mode=mode)
        for _ in range(3):
            assert jitted(np.full(5000, 4.0))[0] == f(np.full(5000, 4.0))[0]


def fails(a):
    return a[7]


def test_a_function_that_has_moved_names_its_new_place(mode, compiled):
    for file, blank_lines in (("first.py", 0), ("second.py", 0), ("second.py", 3)):
        f = module_of("\n" * blank_lines + "def f(a):\n    return a[7]", file=file).f
        with pytest.raises(IndexError) as caught:
            jit(f, mode=mode, fullgraph=True)(np.ones(2))
        assert (caught.traceback[-1].frame.code.raw.co_filename, caught.traceback[-1].lineno) == (file, blank_lines + 1)
    assert compiled.since() == 2


POWERS = """
def f(n):
    total = 1
    for k in range(1, 4):
        total = total * n if k else 0
    return total
"""


def test_a_side_exit_resumes_whatever_has_become_of_the_source(compiled, tmp_path):
    file = tmp_path / "powers.py"

    def loaded(text):
        file.write_text(text)
        linecache.checkcache(str(file))
        (jitted := jit(module_of(POWERS, file=str(file)).f, dynamic=True))(3)
        return jitted

    loaded(POWERS)
    compiled.since()
    for text, compilations in ((POWERS, 0), (POWERS + "other = 1", 0), ("", 1)):
        jitted = loaded(text)
        file.write_text("edited later (")
        linecache.checkcache(str(file))
        assert compiled.since() == compilations and jitted(2**30) == 2**90


def double(a):
    return a * 2


def test_other_options_overloads_and_filters_are_misses(compiled):
    def is_miss(**options):
        assert anew(double, fullgraph=True, **options)(np.ones(3))[0] == 2
        return bool(compiled.since())

    assert is_miss() and not is_miss() and is_miss(fastmath=True) and is_miss(mode="PIJit") and is_miss(cache=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if memo.float_warnings_wanted() else "error")
        assert is_miss() and not is_miss()
    overload(np.i0)(double)
    try:
        assert is_miss() and not is_miss()
    finally:
        del OVERLOADS[id(np.i0)]
    with mock.patch.object(memo, "linker", mock.Mock(identity=lambda: "another version")):
        assert is_miss()
    assert not is_miss()


def test_signatures_that_share_a_symbol_are_told_apart(compiled):
    def add(a, b):
        return a + b

    n, m = Symbol(unique=True), Symbol(unique=True)
    for second, size in ((n, 3), (m, 1)):
        jitted = anew(add, input_signature=[Spec((n,), float), Spec((second,), float)], fullgraph=True)
        assert jitted(np.ones(3), np.ones(3))[2] == jitted(np.ones(3), np.ones(size))[2] == 2
        assert jitted.cache_info().compiles == compiled.since() == 1


def test_damage_costs_a_compilation(compiled, monkeypatch):
    names, store = [], disk_cache.store
    monkeypatch.setattr(memo, "disk_cache", mock.Mock(wraps=disk_cache))
    memo.disk_cache.store = lambda name, data: (names.append(name), store(name, data))
    anew(double, fullgraph=True)(1.0)
    assert len(names) == 2
    for name in names[:]:
        (file,) = disk_cache.folder().glob(f"*/{name}.*")
        data = file.read_bytes()
        for damage in (b"", data[:-1], data[:60] + b"?" + data[61:], None):
            store(name, b'{"objects": [["ours", 1, 2], "os", "abort"]}') if damage is None else file.write_bytes(damage)
            compiled.since()
            assert anew(double, fullgraph=True)(1.0) == anew(double, fullgraph=True)(1.0) == 2
            assert compiled.since() == 1


def story(function, calls, **options):
    """All that a program can tell of how its calls were compiled."""
    jitted, told = anew(function, **options), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for call in calls():
            result = np.asarray(jitted(*call)).tobytes()
            guards = [[(x.kind, str(x.source)) for x in variant.guards] for variant in jitted._cache.variants]
            code = [x.code for variant in jitted._cache.variants for x in variant.executables]
            told.append((result, jitted.cache_info(), guards, code, list(jitted._cache.definition.causes)))
    return told, [str(x.message) for x in caught]


def total(a, axis=0):
    return np.sum(a * 0.1, axis)


def repeat(a, b):
    for _ in range(3):
        a += b
    return a


def add_items(items, k):
    return np.ones(500) * items[int(k)]


def add_next(a, items):
    return a * 2 + next(items)


def arrays(*sizes):
    return lambda: [(np.arange(n) / 7,) for n in sizes]


def steps(*items):
    rest = iter(items)
    return [(np.ones(2000), rest) for _ in items]


# A function, its options, and programs that call it. Each finds the variants of those before it in the cache.
STORIES = {
    "sizes": (total, {}, [arrays(100, 200, 300), arrays(200, 300), arrays(100, 400)]),
    "guessed sizes": (
        repeat,
        {"dynamic": True},
        [lambda n=n: [(np.ones(9), np.ones(n)), (np.ones(9), np.ones(10 - n))] for n in (9, 1)],
    ),
    "marks": (double, {}, [lambda: [(True,), (False,)], lambda: [(mutable(True),), (False,)]]),
    "samples": (add_items, {}, [lambda: [([1.0, 2.0], 1.0)], lambda: [([1.0, 2], 1.0)] * 2]),
    "feedback": (add_next, {}, [lambda: steps(1.0, 2.0, 3.0, 1j, 2j, 3j), lambda: steps(1j, 2j, 3j)]),
    "warning": (double, {"dynamic": False}, [arrays(*range(1, 7))]),
}


@pytest.mark.parametrize("name", STORIES)
def test_a_program_cannot_tell_what_the_cache_holds(name, mode, compiled):
    function, options, programs = STORIES[name]
    for calls in programs:
        with mock.patch.object(switches, "warm_start", False):
            wanted = story(function, calls, mode=mode, **options)
        assert story(function, calls, mode=mode, **options) == wanted
        compiled.since()
        assert story(function, calls, mode=mode, **options) == wanted and not compiled.since()


def test_other_data_of_the_same_kind_is_a_hit(compiled):
    for scale in (1, 2):
        assert anew(total, dynamic=True, fullgraph=True)(np.ones(50 * scale)) == pytest.approx(5 * scale)
        assert anew(add_items, fullgraph=True)([scale / 2, 3.5 * scale], 1.0)[0] == 3.5 * scale
        assert anew(repeat, dynamic=True, fullgraph=True)(np.ones(19 * scale), np.ones(19 * scale))[-1] == 4
        assert compiled.since() == (3 if scale == 1 else 0)


def test_code_with_a_version_for_short_sizes_is_a_hit_only_for_those(compiled):
    def lengths(points):
        return (points * points).sum(axis=1)

    for shape, compilations in [((200, 3), 1), ((900, 3), 0), ((200, 4), 1), ((200, 20), 1), ((300, 30), 0)]:
        assert anew(lengths, dynamic=True, fullgraph=True)(np.ones(shape))[-1] == shape[1]
        assert compiled.since() == compilations


def layers(gain):
    class Layer:
        def apply(self, x):
            return x * gain

    class Other(Layer):
        def apply(self, x):
            return x + 1

    return [Layer(), Other()] * 40


def test_local_classes_are_found_through_their_instances_and_can_be_freed(mode, compiled):
    def apply_all(x, layers):
        for layer in layers:
            x = layer.apply(x)
        return x

    for gain, compilations in ((0.5, 1), (0.25, 0)):
        jitted, made = anew(apply_all, mode=mode, fullgraph=True), layers(gain)
        assert jitted(1.0, made) == apply_all(1.0, made) and compiled.since() == compilations
    cls = weakref.ref(type(made[0]))
    del made
    for _ in range(4):
        gc.collect()
    assert cls() is None


def test_the_arguments_are_not_kept(compiled):
    for _ in range(2):
        jitted, reference = anew(fails, fullgraph=True), weakref.ref(a := np.ones(9))
        assert jitted(a) == 1
        del a
        assert reference() is None


def test_gradients_of_two_functions_are_told_apart(compiled):
    for compilations in (2, 0):
        texts = ("f = lambda x: (x * x).sum()", "f = lambda x: (x * x * x).sum()")
        assert [grad(module_of(text).f)(np.full(3, 2.0))[0] for text in texts] == [4, 12]
        assert compiled.since() == compilations


def test_what_no_other_process_could_find_is_compiled_each_time(compiled):
    results = iter([3, 4])
    table = constexpr(lambda: next(results))
    assert [anew(lambda x: x * table(), fullgraph=True)(1.0) for _ in range(2)] == [3, 4]
    assert [anew(double, compile_once=True)(1.0) for _ in range(2)] == [2, 2] and compiled.since() == 4
