"""Which front end reads a function, what is refused, and what is kept."""

import gc
import linecache
import operator
import os
import subprocess
import sys
import weakref
import zipfile
import zipimport
from importlib.util import module_from_spec

import pytest
from frontend.running import MODES, Stepper, cfg_of, functions_called, run

import jitfront
from jitfront.frontend import protocol
from jitfront.frontend.cfg import Unreadable
from jitfront.frontend.read import read_cfg
from jitfront.frontend.resume import Frame

each_mode = pytest.mark.parametrize("mode", MODES)


@pytest.fixture
def load(tmp_path):
    def load(source):
        path = tmp_path / "module.py"
        path.write_bytes(source.encode() if isinstance(source, str) else source)
        namespace = {"__name__": "module"}
        exec(compile(path.read_bytes(), str(path), "exec"), namespace)
        return namespace

    return load


SOURCES = {
    "crlf": b"def f(x):\r\n    return (x +\r\n        1)\r\n",
    "bom": b"\xef\xbb\xbfdef f(x):\n    return x + 1",
    "tabs": "if True:\n\tdef f(x):\n\t\treturn '''\n a''' * x\n",
    "latin-1": "# coding: latin-1\ndef f(x):\n    return 'é' * x, (lambda: 'è')()\n".encode("latin-1"),
    "non-ascii names": "def f(größe):\n    \ufb01 = größe\n    return fi, (lambda: 'é')(), (lambda: 'ü')()\n",
    "form feed": "\f\ndef f(x):\n    return x\n",
    "second lambda": "g, f = lambda x: x + 1, lambda x: x + 2\n",
    "constant lambdas": "g = lambda x: 1; f = lambda x: 2; h = lambda x: 3\n",
    "inner lambda": "f = (lambda x: lambda x: x * 3)(0)\n",
    "lambda as a default": "def g(f=lambda x: -x): return f\nf = g()\n",
    "decorated": "def same(f): return f\n@same\n@(lambda f: f)\ndef f(x):\n    return x\n",
    "redefined": "def f(x): return 1\ng = f\ndef f(x): return 2\nf = g\n",
    "conditional import": "try:\n    import math\nexcept ImportError:\n    pass\ndef f(x): return math.sqrt(x)\n",
    "class in a function": "def g():\n class A:\n  __k = 4\n  def m(x): return A.__k * x\n return A.m\nf = g()\n",
    "future annotations": (
        "from __future__ import annotations\ndef f(x):\n    def g(a: Missing[int, 'a']) -> b | c: pass\n"
        "    return g.__annotations__\n"
    ),
    "jump out of finally": (
        "def f(x):\n for x in 1, 0:\n  try: return 1 / x\n  finally: continue\n return __import__('sys').exception()\n"
    ),
    "long chains": f"def f(x):\n    return {' + '.join(['x'] * 100)}\n",
    "many branches": "def f(x):\n" + "".join(f"    if x == {n}: return {n}\n" for n in range(150, -1, -1)),
    "many variables": "def f(x):\n" + "".join(f"    v{n} = x + {n}\n" for n in range(300)) + "    return v299\n",
    "deep loops": "def f(x):\n"
    + "".join(f"{' ' * n}for i{n} in range({1 + n % 8 // 7}):\n" for n in range(1, 19))
    + f"{' ' * 19}x += 1\n return x\n",
}


@each_mode
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_awkward_files(load, source, mode):
    f = load(source)["f"]
    assert cfg_of(f, mode).origin == ("source" if mode == "PSJit" else "bytecode")
    assert run(f, mode, 2) == f(2)


@pytest.mark.parametrize("edited", ["def f(x): return x + 2\n", "def f(x): return x + 1.0\n", "def f(x:\n", ""])
def test_file_edited_since_import(load, tmp_path, edited):
    f = load("def f(x): return x + 1\n")["f"]
    (tmp_path / "module.py").write_text(edited)
    assert cfg_of(f).origin == "bytecode"
    assert repr(run(f, "PSJit", 1)) == "2"


def test_file_edited_and_reloaded(load):
    old = load("def f(x): return x + 1\n")["f"]
    assert cfg_of(old).origin == "source"
    new = load("def f(x): return x + 100\n")["f"]
    assert cfg_of(new).origin == "source"
    assert (run(old, "PSJit", 1), run(new, "PSJit", 1)) == (2, 101)


def test_no_source():
    f = eval("lambda x: x + 1")
    assert cfg_of(f).origin == "bytecode"
    assert run(f, "PSJit", 1) == 2


def test_notebook_cell_compiled_one_statement_at_a_time(monkeypatch):
    lines, name, namespace = ["import math\n", "def f(x): return math.sqrt(x)\n"], "<cell-1>", {}
    monkeypatch.setitem(linecache.cache, name, (0, None, lines, name))
    for number, line in enumerate(lines):
        exec(compile("\n" * number + line, name, "exec"), namespace)
    assert cfg_of(namespace["f"]).origin == "source"
    assert run(namespace["f"], "PSJit", 4) == 2


def test_module_in_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
        archive.writestr("zipped.py", "def f(x): return x + 1\n")
    spec = zipimport.zipimporter(str(tmp_path / "library.zip")).find_spec("zipped")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    assert cfg_of(module.f).origin == "source"


def test_optimised_interpreter_drops_assertions(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from jitfront.frontend.read import read_cfg\n"
        "from jitfront.frontend.resume import Frame, resume\n"
        "def f():\n    assert False\n    return __debug__\n"
        "cfg = read_cfg(f.__code__, 'PSJit', None)\n"
        "print(cfg.origin, resume([Frame(f, cfg, 0, 0, {})]))\n"
    )
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(jitfront.__path__[0])}
    assert subprocess.check_output([sys.executable, "-O", script], text=True, env=environment).split() == [
        "source",
        "False",
    ]


def test_reading_does_not_repeat_the_compilers_warnings(load, recwarn):
    f = load("def f(x): return x is 1\n")["f"]
    recwarn.clear()
    assert (cfg_of(f).origin, run(f, "PSJit", 2), list(recwarn)) == ("source", False, [])


REFUSED = [
    ("with x: yield x", "generator"),
    ("yield eval(x)", "eval"),
    ("run = exec", "exec"),
    ("return [*map(eval, x)]", "eval"),
    ("return eval(*x)", "eval"),
    ("from builtins import locals as own", "locals"),
    ("return alias()", "locals"),
    ("return sys._getframe(1).f_lineno", "_getframe"),
    ("return sys._getframe().f_back.f_lineno", "_getframe"),
    ("return sys._getframe().f_code", "_getframe"),
    ("return [sys._getframe() for _ in x], sys._getframe()", "_getframe"),
    ("from inspect import currentframe as here", "currentframe"),
    ("return inspect.stack(0)", "stack"),
]


@each_mode
@pytest.mark.parametrize(("body", "reason"), REFUSED)
def test_refusals(load, body, reason, mode):
    with pytest.raises(Unreadable, match=reason) as caught:
        cfg_of(load(f"def f(x):\n    {body}\nalias = locals\n")["f"], mode)
    assert 1 <= caught.value.line <= 3


@each_mode
def test_lookalikes_of_frame_inspection_are_read(load, mode):
    f = load("import numpy as np\ndef f(x): return np.stack([x]).tolist(), 'real' in dir(x), 'pi' in vars(np)\n")["f"]
    assert run(f, mode, 1) == f(1)


def test_text_that_names_a_comprehensions_variable(load):
    functions = load(
        "def named(table, t): return [table.query('x > @t') for t in t]\n"
        "def other(table, t): return [table.query('x > @t').evaluate(x.u) for u in t]\n"
    )
    with pytest.raises(Unreadable, match="query"):
        cfg_of(functions["named"])
    assert cfg_of(functions["other"]).origin == "source"


@each_mode
def test_generator_expression_yields_by_a_call(mode):
    generator = (n * m for n in range(4) if n != 1 for m in (1, 10))
    cfg = read_cfg(generator.gi_code, mode, None)
    assert cfg.origin == ("source" if mode == "PSJit" else "bytecode")
    assert not any(block.handler for block in cfg.blocks)
    stepper = Stepper(Frame(lambda: None, cfg, 0, 0, {".0": iter(range(4))}))
    for expected in generator:
        frame = stepper.advance_to_call_of(protocol.yield_value)
        assert stepper.read(cfg.blocks[frame.block].instructions[frame.index].operands[1]) == expected
        frame.index += 1
    assert list(stepper.finish()) == []


@each_mode
def test_vocabulary(mode):
    def f(a, i):
        with a:
            a[1:i, i] += a.method(f"{i!r}!")

    assert set(functions_called(cfg_of(f, mode))) >= {
        *(protocol.exit_method, protocol.enter_context, slice, protocol.build_tuple, operator.getitem, getattr),
        *(repr, format, protocol.join_strings, operator.iadd, operator.setitem),
    }


def test_source_inlines_comprehensions_without_cells():
    cfg = cfg_of(lambda scale: [scale * n for n in range(3)])
    assert not {protocol.make_function, protocol.make_cell} & set(functions_called(cfg))


def test_equal_code_objects_get_their_own_cfg():
    first, second = (eval(compile("lambda: 1", name, "eval")) for name in ("first.py", "second.py"))
    assert first.__code__ == second.__code__
    assert cfg_of(first) is cfg_of(first)
    assert [cfg_of(f).code.co_filename for f in (first, second)] == ["first.py", "second.py"]


@each_mode
def test_caches_let_go_of_dropped_functions(load, mode):
    f = load("def f(x): return (lambda: x)()\n")["f"]
    assert run(f, mode, 1) == 1
    references = [weakref.ref(f), weakref.ref(f.__code__), weakref.ref(cfg_of(f, mode))]
    del f
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
