"""The table of reasons, and the messages that are made from it."""

import ast
import functools
import inspect
import pickle
import re
import runpy
import string
from pathlib import Path

import numpy as np
import pytest
from explain.uncompilable import ARGUMENTS, PRELUDE, PROGRAMS

from jitfront import CompileError, explain, grad, jit
from jitfront.diagnostics import reasons
from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.specialise.naming import title
from jitfront.specialise.values import Const

ROOT = Path(__file__).parents[2]
CASES = [line.split(None, 1) for line in PROGRAMS.strip().splitlines()]
PROTOCOL = [x for _, x in inspect.getmembers(protocol, inspect.isfunction) if x.__module__ == protocol.__name__]
INTERNAL = re.compile(
    "|".join(rf"\b{x.__name__}\(" for x in PROTOCOL) + r"|\b_\w|\w_\(|jitfront|Abstract|Virtual|External|Const\b|pycall"
)
GARBLED = re.compile(
    r"[{}]|  | [,.:;]( |$)|,,|\ba [aeio]|\ban [b-df-hj-mp-tv-z]|\b(\w+) \2\b|\(\) with .*\(\) with|Diagnostic"
)


@functools.cache
def nodes_of_the_source():
    files = [file for folder in ("jitfront", "ir") for file in (ROOT / folder).rglob("*.py")]
    texts = [text for file in files if "Reason." in (text := file.read_text())]
    return [node for text in texts for node in ast.walk(ast.parse(text))]


def row_of(node):
    is_row = isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "Reason"
    return Reason[node.attr] if is_row else None


def count_fields(reason):
    return sum(field == "" for _, field, _, _ in string.Formatter().parse(reason.message))


def test_the_table_imports_nothing_of_ours():
    assert "jitfront" not in re.findall(r"^(?:from|import) (\w+)", inspect.getsource(reasons), re.MULTILINE)


def test_every_row_is_used():
    assert set(Reason) - set(map(row_of, nodes_of_the_source())) == set()


def test_every_use_gives_the_fields_of_its_row():
    for call in (node for node in nodes_of_the_source() if isinstance(node, ast.Call)):
        if reason := row_of(call.func):
            assert len(call.args) == count_fields(reason), ast.unparse(call)
        for place, reason in enumerate(map(row_of, call.args)):
            if reason and isinstance(call.func, ast.Name):  # as for a side exit, or the library's `unsupported`
                given = call.args[place + 1 :] if call.func.id == "unsupported" else ()
                assert len(given) == count_fields(reason), ast.unparse(call)


@pytest.mark.parametrize("reason", Reason, ids=lambda reason: reason.code)
def test_a_row_gives_a_message_and_a_hint(reason):
    fields = [Reason.OUTPUT("print()") if "{}" in reason.hint else 1, 2, 3]
    why = reason(*fields[: count_fields(reason)], call="f()")
    assert re.fullmatch(r"[a-z]+(-[a-z]+)*", why.code) and len(why.hint.split()) >= 2
    for text in (str(why), why.hint):
        assert text and not GARBLED.search(text) and not INTERNAL.search(text) and not text.endswith(".")


def test_a_cause_gives_the_code_and_the_hint():
    cause = Reason.FLOAT_WIDTH("a float16 array")
    why = Reason.FULLGRAPH(Reason.OPERATOR("+", "an int", cause))
    assert str(why) == "cannot compile the operator `+` on an int and a float16 array"
    assert why.code == "float-width" and why.hint.startswith(f"{cause.hint}; or drop fullgraph")


def test_no_piece_of_syntax_is_called_by_its_function():
    assert [name for function in PROTOCOL if INTERNAL.search(name := title(Const(function)))] == []


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    source = PRELUDE
    for number, (_, body) in enumerate(CASES):
        names = [name for name in ARGUMENTS if re.search(rf"\b{name}\b", body)]
        source += f"\ndef f{number}({', '.join(names)}):\n    {body}\n"
    (file := tmp_path_factory.mktemp("programs") / "programs.py").write_text(source)
    return runpy.run_path(str(file))


@pytest.mark.parametrize("number", range(len(CASES)), ids=[body for _, body in CASES])
def test_what_needs_python_says_why_in_the_users_terms(number, programs, mode):
    function = programs[f"f{number}"]
    with pytest.raises(CompileError) as caught:
        jit(function, mode=mode, fullgraph=True)(*(ARGUMENTS[name] for name in inspect.signature(function).parameters))
    error = caught.value
    assert error.code == CASES[number][0] and str(error).startswith(f"{error.reason} [{error.code}]\n")
    assert error.reason.startswith("cannot compile ") and "this operation" not in error.reason
    assert not GARBLED.search(error.reason) and not INTERNAL.search(error.reason + error.hint)


def test_a_fallback_and_its_error_agree(mode):
    def f(a, wide):
        return np.exp(a) + np.mean(wide)

    arguments = np.ones(3), np.ones(3, np.longdouble)
    fallback = explain(jit(f, mode=mode), *arguments).fallbacks[0]
    with pytest.raises(CompileError) as caught:
        jit(f, mode=mode, fullgraph=True)(*arguments)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (fallback.code, fallback.line, error.code) == ("float-width", error.line, "float-width")
    assert error.reason == f"cannot compile {fallback.reason}" and error.hint.startswith(fallback.hint)


def test_a_hint_goes_by_the_object_and_not_by_its_name(mode):
    class DataFrame:
        __len__ = len

    def open(a):
        return a

    for function, argument, code in (
        (lambda a: len(a), DataFrame(), "operand"),
        (lambda a: open(), 1, "missing-argument"),
    ):
        with pytest.raises(CompileError) as caught:
            jit(function, mode=mode, fullgraph=True)(argument)
        assert caught.value.code == code


def test_where_python_cannot_take_over_the_message_names_the_call_and_the_case(mode):
    def f(a, options):
        return list(map(lambda x: a.fill(x) or np.take(a[a > 9], 0, **options), a))

    with pytest.raises(CompileError, match=r"numpy\.take\(\) here, .* in case of an empty array"):
        jit(f, mode=mode, fullgraph=True)(np.ones(3), {"axis": 0})


def test_a_side_exit_under_a_gradient_says_why(mode):
    with pytest.raises(CompileError, match="because of an empty array") as caught:
        grad(jit(lambda a: np.take(a[a > 9], 0), mode=mode))(np.ones(3))
    assert caught.value.code == "gradient-side-exit"
