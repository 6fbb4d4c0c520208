"""A variant that is written down runs in another process, and never gives what an edit has outdated."""

import sys
import types

import numpy as np
import pytest
from new_process import output_of_script

from jitfront import constexpr, jit, overload
from jitfront.dispatch.jitted import bind
from jitfront.dispatch.written import Refused, Unwritable
from jitfront.helpers import OVERLOADS
from jitfront.ir.outcome import Miss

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
    return sum(rng.normal() for _ in range(5))

def tests_members(word):
    return word in {"a", "b", "c", "d"}, [x for x in {"a", "b", "c", "d"}]

def make(offsets):
    return lambda a: a + offsets[1]

closure = make([1.0, 2.0])
A = np.arange(20.0) / 9
CALLS = {
    "inlines": lambda: [A, -A - 1],
    "overflows": lambda: [3],
    "falls_back": lambda: [A],
    "solves": lambda: [A + 1, A],
    "draws": lambda: [np.random.default_rng(0)],
    "tests_members": lambda: ["b"],
    "closure": lambda: [A],
}
"""

SCRIPT = """
import sys, traceback
from pathlib import Path
from jitfront import jit
from jitfront.dispatch import compiler
from jitfront.ir.outcome import PLAIN

step, mode, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
sys.path.insert(0, str(folder))
import program

def outcome(function, argument):
    try:
        return str(function(argument))
    except ValueError as error:
        frames = traceback.extract_tb(error.__traceback__)
        return repr(error), [(x.name, x.lineno) for x in frames if x.filename.startswith(str(folder))]

for name, arguments in program.CALLS.items():
    plain = getattr(program, name)
    f = jit(plain, mode=mode)
    if step == "write":
        f(arguments()[0]), f(arguments()[0])
        (variant,) = f._cache.variants
        (folder / name).write_bytes(f._cache.write(variant))
    else:
        compiler.specialise = None
        variant = f._cache.read((folder / name).read_bytes(), (plain, arguments()[0]))
        assert [outcome(f, x) for x in arguments()] == [outcome(plain, x) for x in arguments()], name
        assert f.cache_info() == (len(arguments()), 1, 1), name
        print(name, *{type(x).__name__ for x in variant.executable.constants} & {"Resumption", "TypeFeedback"})
        assert variant.executable.run((plain, arguments()[0])) is not PLAIN, name
"""


def test_another_process_runs_it_without_specialising(mode, tmp_path):
    (tmp_path / "helpers.py").write_text(HELPERS)
    (tmp_path / "program.py").write_text(PROGRAM)
    output_of_script(SCRIPT, "write", mode, tmp_path, PYTHONHASHSEED="1")
    shown = output_of_script(SCRIPT, "read", mode, tmp_path, PYTHONHASHSEED="2")
    holds = {name: kinds for name, *kinds in map(str.split, shown.splitlines())}
    assert len(holds) == 7 and "Resumption" in holds["overflows"] and "TypeFeedback" in holds["falls_back"]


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


def written(function, *arguments, **options):
    (jitted := jit(function, **options))(*arguments)
    return jitted._cache.write(jitted._cache.variants[0])


def read(data, function, *arguments, **options):
    return jit(function, **options)._cache.read(data, bind(function, arguments, {}))


def test_an_edit_never_gives_the_old_result(mode, monkeypatch):
    f, *arguments = load(monkeypatch)
    data, before = written(f, *arguments, mode=mode, fullgraph=True), f(*arguments)
    call = load(monkeypatch)
    np.testing.assert_allclose(read(data, *call, mode=mode, fullgraph=True).executable.run(call), before, 1e-6)
    for edit in EDITS:
        f, *arguments = call = load(monkeypatch, *edit)
        assert not np.array_equal(f(*arguments), before), edit
        try:
            outcome = read(data, *call, mode=mode, fullgraph=True).executable.run(call)
        except Refused:
            continue
        if not isinstance(outcome, Miss):
            np.testing.assert_allclose(outcome, f(*arguments), 1e-6, err_msg=str(edit))


def test_a_refusal_names_what_has_changed(monkeypatch):
    data = written(*load(monkeypatch))
    with pytest.raises(Refused, match=r"^helpers.scaled.__code__ has changed$"):
        read(data, *load(monkeypatch, "* by", "/ by"))
    with pytest.raises(Refused, match=r"^there is no ACTIVATION$"):
        read(data, *load(monkeypatch, "ACTIVATION, ", "OTHER, "))


def test_every_source_of_a_guard_can_be_found(monkeypatch):
    f, *arguments = call = load(monkeypatch)
    (jitted := jit(f, fullgraph=True))(*arguments)
    guards = [guard for guard in jitted._cache.variants[0].guards if guard.source and guard.state != "absent"]
    found = {str(guard.source): guard.source.find(call) for guard in guards}
    assert (found["a.shape[0]"], found["helpers.scaled.__defaults__[0]"], found["k"]) == (5, 2, 2.0)
    assert (found["TABLE['key']"], found["model.SIZES[1]"], found["max"]) == (np.float32, 2, max)


def double(a):
    return a * 2


def test_damage_other_options_and_new_overloads_are_refused(monkeypatch):
    data = written(double, 1.0)
    for damaged in (b"", data[:-1], data[:100] + b"?" + data[101:]):
        with pytest.raises(Refused, match="damaged"):
            read(damaged, double, 1.0)
    with pytest.raises(Refused, match="other options"):
        read(data, double, 1.0, fastmath=True)
    overload(np.i0)(double)
    try:
        with pytest.raises(Refused, match="overloads"):
            read(data, double, 1.0)
    finally:
        del OVERLOADS[id(np.i0)]


def test_a_wrong_guess_retires_the_variant_that_was_read(mode):
    def add_next(a, items):
        return a * 2 + next(items)

    a, items = np.ones(20), iter([1.0, 2.0, 3.0, 1j])
    first, second = (jit(add_next, mode=mode, hash_args=key) for key in (1, 2))
    first(a, items), first(a, items)
    variant = second._cache.read(first._cache.write(first._cache.variants[0]), (add_next, a, items))
    assert second(a, items)[0] == 5 and second._cache.variants == [variant]
    assert second(a, items)[0] == 2 + 1j and second._cache.variants == []


def test_the_unusual_case_is_written_once_it_has_been_compiled():
    def shift(a, b):
        for _ in range(3):
            a[1:] += b[:-1]

    f, a, b = jit(shift, fullgraph=True, hash_args=0), np.ones(9), np.ones(9)
    for key, call in enumerate([(a, b), (a, a)], 1):
        f(*call)
        other, ours, theirs = jit(shift, fullgraph=True, hash_args=key), np.ones(9), np.ones(9)
        variant = other._cache.read(f._cache.write(f._cache.variants[0]), (shift, a, b))
        other(ours, ours), shift(theirs, theirs)
        np.testing.assert_array_equal(ours, theirs)
        assert (len(variant.executables), len(other._cache.variants)) == (key, 3 - key)


def test_what_no_other_process_could_find_is_named():
    class Local:
        size = 2

    table = constexpr(lambda: 3)
    with pytest.raises(Unwritable, match=r"the result of .*<lambda>\(\), which only this process has"):
        written(lambda x: x * table(), 1.0)
    with pytest.raises(Unwritable, match="compile_once"):
        written(double, 1.0, compile_once=True)
    with pytest.raises(Unwritable, match="Local"):
        written(lambda items, k: items[int(k)].size, [1.0, Local()], 1.0)


def test_it_holds_no_address_and_is_the_same_each_time(monkeypatch):
    calls = load(monkeypatch), load(monkeypatch)
    assert written(*calls[0]) == written(*calls[1])
