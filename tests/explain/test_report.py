"""What a report says, and how it prints."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from jitfront import explain, grad, jit, register_adapter
from jitfront.dispatch import adapters

SMALL, LARGE = np.arange(100.0), np.arange(300_000.0)


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")


def row(report, text):
    """The printed source line that holds `text`, with the notes below it."""
    (found,) = (x for x in re.split(r"\n(?! +\| )", str(report)) if text in x.partition("\n")[0] and " | " in x)
    return " ".join(found.replace("|", "").split())


def squared(a):
    return a * a


def mixed(a, loud):
    """Its docstring."""
    b = squared(a)
    c = np.sqrt(b + 1)
    if loud:
        print("never")
    return np.i0(c) - 1


def test_each_line_says_what_became_of_it(mode):
    report = explain(jit(mixed, mode=mode), SMALL, False)
    assert " native " in row(report, "b = squared(a)") and "native" not in row(report, "Its docstring")
    assert re.search(r"native .*\[kernel 1: vectors of \d+\]", row(report, "c = np.sqrt"))
    assert "[fused into kernel 1]" in row(report, "return a * a")
    assert " skipped " in row(report, 'print("never")')
    assert re.search(r"PYTHON .*kernel 2.* Cannot compile numpy.i0\(\). Hint: write it", row(report, "np.i0(c)"))
    assert [kernel.operations for kernel in report.kernels] == [("multiply", "add", "sqrt"), ("subtract",)]
    assert sum(report.seconds.values()) > 0 and all(stage in str(report) for stage in ("specialise", "passes"))


@pytest.mark.parametrize(
    ("array", "parallel", "threads"), [(SMALL, True, False), (LARGE, True, True), (LARGE, False, False)]
)
def test_vectors_and_threads_are_those_of_the_code(array, parallel, threads):
    report = explain(jit(squared, parallel=parallel), array)
    (kernel,) = report.kernels
    assert (
        kernel.threads
        == threads
        == bool(re.search(r"@jf.pool.run\(.*i64 [1-9]\)", report.llvm))
        == ("threads" in row(report, "a * a"))
    )
    assert kernel.lanes == max(map(int, re.findall(r"fmul <(\d+) x double>", report.llvm)))


def test_kernels_without_vectors_say_so():
    scalar, tiny = explain(lambda a: np.gcd(a, 6), np.arange(100)), explain(squared, SMALL[:3])
    assert scalar.kernels[0].lanes == tiny.kernels[0].lanes == 1
    assert "[scalar]" in str(scalar) and "[unrolled]" in str(tiny)


def test_a_loop_has_vectors_only_if_it_got_them():
    def loops(a, b):
        total = 0
        for i in range(len(a)):
            total ^= a[i]
        for j in range(1, len(b)):
            b[j] = b[j - 1] * 0.5 + b[j]
        return total

    report = explain(loops, np.arange(5000), LARGE)
    assert "vectors of" in row(report, "for i in") + row(report, "total ^=")
    assert "vectors" not in row(report, "for j in") + row(report, "b[j] =")


def test_guards_are_in_words():
    scale = 2.5

    def f(a, n, x, options):
        return squared(a) * n * x * scale if options["on"] else np.sin(a)

    assert explain(f, np.ones((20, 3), np.float32), 4, 0.5, {"on": True}).guards == [
        "a is a 2-d float32 array of shape (20, 3)",
        "n is any int",
        "x is any float",
        "options is a dict",
        "options['on'] is True",
        "scale is any float",
        "unchanged: squared",
    ]


def test_it_shows_the_recompilations_and_the_variant_of_the_function_itself():
    @jit
    def f(a, n):
        return a[n:]

    for size in (20, 30):
        f(np.ones(size), 2)
    before = f.cache_info()
    report = explain(f, np.ones(40), 2)
    assert report.recompilations == ["a.shape[0] changed from 20 to 30"] and "from 20 to 30" in str(report)
    assert report.guards == ["a is a 1-d float64 array of shape (any,)", "n is the int 2"]
    assert explain(f, np.ones(40), 3).guards[1] == "n is any int" and f.cache_info() == before
    f.cache_clear()
    assert explain(f, np.ones(40), 2).recompilations == []


def test_a_function_without_source_still_reports(mode):
    namespace = {"np": np}
    exec("def f(a):\n    b = a * 2\n    return np.i0(b)", namespace)
    text = str(explain(jit(namespace["f"], mode=mode), SMALL))
    assert "(no source)" in text and re.search(r"2 native .*kernel 1", text) and "3 PYTHON" in text
    assert ("from bytecode" in text) == (mode == "PSJit")


def test_a_file_that_has_changed_is_not_quoted(tmp_path):
    (file := tmp_path / "edited.py").write_text("def f(a):\n    return a * 2\n")
    function = runpy.run_path(str(file))["f"]
    file.write_text("import os\nunrelated = 1\n")
    text = str(explain(function, SMALL))
    assert "(no source)" in text and "unrelated" not in text


def test_a_function_that_stays_in_python_says_why(cost_model):
    def looks(a):
        b = a + 1
        return sys._getframe().f_locals["b"], b

    def only_prints(a):
        print(a)

    report = explain(looks, SMALL)
    assert "PYTHON" in row(report, "b = a + 1") and "the whole function runs in Python" in row(report, "return sys")
    assert "too little native work" in str(explain(only_prints, 1))


@pytest.mark.parametrize("columns", [80, 120])
def test_it_fits_the_terminal(columns, monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", str(columns))
    source = (
        f"import numpy as np\ndef f(a):\n\treturn np.i0({' + '.join(['-a', 'a'] * 30)})\n\t# \x1b[2J\x1b[2J\n\tpass\n"
    )
    (file := tmp_path / f"{'long' * 40}.py").write_text(source)
    text = str(explain(runpy.run_path(str(file))["f"], SMALL))
    assert max(map(len, text.splitlines())) <= columns and "\x1b" not in text and r"\x1b[2J" in text


def test_a_gradient_shows_the_users_function_and_not_our_wrapper():
    text = str(explain(grad(lambda a: squared(a).sum()), SMALL))
    assert "return a * a" in text and "kernel 1" in text and "autograd" not in text


def test_a_registered_wrapper_is_explained_as_its_array(monkeypatch):
    class Wrapper:
        def __init__(self, array):
            self.array = array

    monkeypatch.setitem(adapters.ADAPTERS, Wrapper, None)  # so that it is removed afterwards
    register_adapter(Wrapper, lambda wrapper: wrapper.array, Wrapper)
    report = explain(squared, Wrapper(SMALL))
    assert len(report.kernels) == 1 and not report.fallbacks


def test_only_the_printed_guards_are_abridged():
    report = explain(lambda numbers: numbers, tuple(np.arange(40.0).tolist()))
    assert "numbers[30] is any float" in report.guards and "numbers[30]" not in str(report) and "18 more" in str(report)


def test_bad_calls_say_what_is_wrong():
    with pytest.raises(TypeError, match=r"explain takes mixed and then the arguments.*'loud'"):
        explain(mixed, SMALL)
    with pytest.raises(TypeError, match="generator"):
        explain(lambda: (yield))


def test_the_page_in_the_manual_runs(tmp_path, monkeypatch, capsys):
    text = (Path(__file__).parents[2] / "docs" / "explain.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    runpy.run_path("example.py")
    machine = r"vectors of \d+|, threads|[\s|^]"
    printed = re.sub(machine, "", capsys.readouterr().out)
    for shown in re.findall(r"```text\n(.*?)```", text, re.DOTALL):
        assert re.sub(machine, "", shown) in printed


def test_each_side_exit_says_why(mode):
    def f(a, n):
        n = n * int(a[0])
        return np.take(a[a > n], 0)

    report = explain(jit(f, mode=mode), np.ones(4), 3)
    first = f.__code__.co_firstlineno
    assert {(first + 1, "int-overflow"), (first + 2, "empty")} <= {(x.line, x.code) for x in report.side_exits}
    assert f"line {first + 1}: in case of an int that outgrows 64 bits. Hint: use a float" in str(report)
    assert report.ir.count(" exit ") == report.ir.count("reason=") and "[empty]" in report._repr_html_()
