"""`match`, classes, `except*`, newer syntax and the builtins that see variables do just what plain Python does."""

import sys
import textwrap

import pytest
from frontend.running import MODES, Stepper, cfg_of, observe, run, start

PRELUDE = """
import builtins, collections, collections.abc, dataclasses, inspect, sys

class Logged:
    def __init__(self, log, content): self.log, self.content = log, content
    def __len__(self): self.log.append("len"); return len(self.content)
    def __getitem__(self, key): self.log.append(("item", key)); return self.content[key]
    def __iter__(self): self.log.append("iter"); return iter(self.content)
    def __eq__(self, other): self.log.append(("==", other)); return self.content == other
    def __getattr__(self, name): self.log.append(name); return getattr(self.content, name)
    def __repr__(self): return "logged"
    __match_args__ = "real", "imag"
class Row(Logged, collections.abc.Sequence): pass
class Table(Logged, collections.abc.Mapping): pass
class Keys: a = b = "k"
class Loose(Exception): __match_args__ = ["x"]

def subjects(log):
    rows = [Row(log, x) for x in ([], [1], [1, 2], [1, [2, 3], 4])]
    tables = [Table(log, x) for x in ({}, {"k": 1}, {"k": 2, 1: [3]})]
    plain = [None, True, 1, -1.5, "ab", b"", (1, 2), range(3)]
    return [*rows, *tables, *plain, Logged(log, 1j), Logged(log, None), Loose()]

def noted(log, value): log.append(repr(value)); return value
"""

PATTERNS = """
    1 | -1.5 | "ab" | Keys.a ; None | True ; 1 + 1j ; [] ; [_, _] ; [*_] ; [x, y] ; [1, *y] ; [x, *_, y] ; [_, *_, 4]
    [*_, [x, y], _] ; [x, *y, 2 | 4] ; [1 as x, y] | [y, _, x] as z if x ; {} ; {**y} ; {"k": x}
    {"k": 2, 1: [x], **y}
    {Keys.a: x, Keys.b: y} ; Logged(x) ; Logged(x, imag=1.0) ; Logged(x, real=y) ; Logged(x, y, z) ; Logged(nothing=x)
    int(x) | str(x) ; int(x, y) ; float(real=x) ; Loose(x) ; noted() ; x if noted(log, x) == 1 ; (int() | tuple()) as x
"""

MATCH = """
for subject in subjects(log):
    x = y = z = "old"
    try:
        match subject:
            case {}: log.append("first")
            case [_, *_] | str(): log.append("second")
    except (TypeError, ValueError) as error:
        log.append(repr(error))
    log.append(repr((x, y, z)))
"""

PROGRAMS = {
    "class": """
        scale = 2
        class Meta(type):
            def __new__(cls, name, bases, members, **options):
                log.append((name, sorted(members), options))
                return super().__new__(cls, name, bases, members)
        class Base:
            def size(self): return scale
        @log.append("decorator") or (lambda cls: log.append("outer") or cls)
        @(lambda cls: log.append("inner") or cls)
        class Derived(noted(log, Base), metaclass=noted(log, Meta), flag=(kept := 1)):
            twice = scale * 2
            __hidden = log
            def size(self): return super().size() + self.twice
        scale = 3
        return Derived().size(), Derived.__qualname__, Derived.__module__, kept
    """,
    "class with unpacking": """
        global Made
        class Made(*[int], **{"metaclass": type}):
            nonlocal log
            log = "rebound"
        return Made.__bases__, Made.__qualname__, log
    """,
    "class that fails": "class Broken(1, 2): log.append('body')",
    "locals": """
        b, a = 1, 2
        shared = lambda: (a, late)
        if not a: never = 1
        first = locals()
        log.append(list(first))
        del b
        late = [n for n in (a, 3)]
        first["added"] = first["a"] = 0
        second = vars()
        return list(second), first is second, a, second["a"], dir(), list(builtins.locals())
    """,
    "exec": """
        x = 1
        exec("x = 5; y = x + 1")
        log.append((x, eval("x"), "y" in locals(), eval("x", None), eval("x", None, None), eval("x", {"x": 7})))
        log.append((eval("x", None, {"x": 8}), eval("Keys.a")))
        for _ in range(2):
            exec("count = locals().get('count', 0) + 1; log.append(count)")
        return eval("y")
    """,
    "in comprehensions": """
        x = 10
        return [sorted(locals()) for n in (1,)], [eval("n + x") for n in (1, 2) if x], sorted(locals())
    """,
    "in a handler": """
        try: 1 / 0
        except ZeroDivisionError as error: log.append(dir())
        return dir()
    """,
    "free variables": """
        x = y = 1
        del y
        def inner(z): return locals(), x or y
        return inner(2), eval("x")
    """,
    "wrong arguments": """
        for call in (lambda: locals(1), lambda: eval(), lambda: eval("1", {}, {}, {}), lambda: exec("", other=1)):
            try: call()
            except TypeError as error: log.append(str(error))
        return eval("log", globals=None)
    """,
    "shadowed by a variable": "eval = locals = lambda *given: given\nreturn eval('x'), locals()",
    "place of the frame": """
        return sys._getframe().f_code.co_name, sys._getframe(0).f_globals["Keys"], inspect.currentframe().f_lineno
    """,
    "except*": """
        for error in (KeyError(0), OSError(1), ExceptionGroup("g", [KeyError(2), ValueError(3), OSError(4)]), None):
            try:
                try:
                    if error: raise error
                except* KeyError as group: log.append((repr(group), sys.exception() is group))
                except* ValueError: raise
                except* OSError: raise TypeError("new")
                else: log.append("else")
                finally: log.append("finally")
            except Exception as escaped: log.append(repr(escaped))
    """,
    "except* of a group": "try: 1 / 0\nexcept* ExceptionGroup: pass",
}
if sys.version_info >= (3, 12):
    PROGRAMS["type parameters"] = """
        def first[T: int](items: list[T], default=noted(log, 1), *, key=2) -> T: return items[0]
        class Box[T](noted(log, object)): pass
        type Plain = noted(log, int)
        type Pair[K] = tuple[K, K]
        log.append("defined")
        return first.__type_params__, first.__defaults__, Box.__type_params__, Plain.__value__, Plain.__module__, Pair
    """
if sys.version_info >= (3, 14):
    PROGRAMS["template string"] = """return t"a{noted(log, 1)!r:>{noted(log, 5)}}b{len(log)}", t"" """
for pattern in PATTERNS.strip().replace("\n", " ; ").split(" ; "):
    PROGRAMS[pattern.strip()] = MATCH.replace("{}", pattern.strip())

READ_FROM_BYTECODE = ("in comprehensions", "except*", "except* of a group", "type parameters", "template string")


def define(folder, body, more=""):
    source = f"{PRELUDE}\n{more}\ndef f(log):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
    (file := folder / "module.py").write_text(source)
    exec(compile(source, str(file), "exec"), namespace := {"__name__": "module"})
    return namespace["f"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_same_results_errors_and_order(name, tmp_path):
    f = define(tmp_path, PROGRAMS[name])
    expected = observe(f)
    for mode in MODES:
        assert (cfg_of(f, mode).origin == "source") == (mode == "PSJit" and name not in READ_FROM_BYTECODE)
        assert observe(lambda log: run(f, mode, log)) == expected  # noqa: B023
        if name != "place of the frame":  # the stepper has none to show
            assert observe(lambda log: Stepper(start(f, mode, log)).advance(25).finish()) == expected  # noqa: B023


@pytest.mark.parametrize("mode", MODES)
def test_globals_that_shadow_the_builtins(mode, tmp_path):
    body = "return eval('x'), [*map(eval, 'ab')], locals(), dir(), exec(*'ab'), currentframe()"
    f = define(tmp_path, body, "eval = exec = locals = dir = currentframe = lambda *given: given")
    assert run(f, mode, []) == f([])
