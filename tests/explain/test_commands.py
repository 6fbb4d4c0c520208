"""The `jitfront` command."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jitfront import cli, jit
from jitfront.codegen import disk_cache
from jitfront.dispatch.cache import Cache

SCRIPT = """import sys
import numpy as np
from jitfront import jit
from neighbour import twice

@jit
def scaled(a):
    return twice(a) + 1

@jit
def unused(a):
    return a

assert __name__ == "__main__"
print(sys.argv[1:], scaled(np.ones(50))[0], scaled(np.ones(60))[0])
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("neighbour.py").write_text("def twice(a):\n    return a * 2  # \N{GREEK SMALL LETTER PI}\n", encoding="utf-8")
    Path("script.py").write_text(SCRIPT)
    yield lambda *words: (cli.main(words), *capsys.readouterr())
    sys.modules.pop("neighbour", None)


def test_explain_runs_the_script_and_reports_on_what_it_compiled(run):
    before = sys.argv, list(sys.path)
    status, out, err = run("explain", "script.py", "-h", "--size", "3", "--", "--html", "x")
    assert (status, err) == (0, "") and out.startswith("['-h', '--size', '3', '--html', 'x'] 3.0 3.0")
    assert "scaled (PSJit): 1 kernel, 0 fallbacks" in out and "twice, in neighbour.py" in out and "unused" not in out
    assert "because a.shape[0] changed from 50 to 60" in out and "shape (any,)" in out
    assert (sys.argv, sys.path) == before and Cache.watcher is None


@pytest.mark.parametrize("words", ["--html out.html script.py 7", "script.py 7 --html out.html"])
def test_explain_writes_a_page(run, words):
    Path("script.py").write_text(SCRIPT + "import os\nos.chdir('..')\nsys.exit(0)\n")
    page = Path("out.html").absolute()
    assert run("explain", *words.split()) == (0, f"['7'] 3.0 3.0\nwrote {page}\n", "")
    assert "<svg" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("", "jitfront --help"),
        ("explian script.py", "choose from"),
        ("cache", "jitfront cache --help"),
        ("cache clean", "clear"),
        ("info now", "--help"),
        ("explain", "SCRIPT.py"),
        ("explain missing.py", "give the path"),
        ("explain .", "give the path"),
        ("explain script.py --html", "expected one argument"),
        ("explain script.py --html missing/out.html", "a folder that exists"),
        ("explain script.py --html .", "a folder that exists"),
        ("explain --html script.py script.py", "would replace"),
        ("explain --html neighbour.py script.py", "would replace"),
        ("explain neighbour.py", "decorate a function"),
    ],
)
def test_a_mistake_gets_one_line(run, words, advice):
    status, out, err = run(*words.split())
    assert status and out == "" and err.count("\n") == 1 and err.startswith("jitfront: ") and advice in err
    assert Path("script.py").read_text() == SCRIPT and "twice" in Path("neighbour.py").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("ending", "expected", "advice"),
    [
        ("raise ValueError('two\\nlines')", 1, "script.py, line 16, raised ValueError: two lines; run `python"),
        ("sys.exit(3)", 3, "script.py, line 16, exited with 3"),
        ("sys.exit('no\\ndata')", 1, "exited with 'no\\ndata'"),
        ("raise KeyboardInterrupt", 130, "interrupted"),
        ("jit(lambda: print(1), fullgraph=True)()", 1, "line 16: cannot compile print(). Hint: return"),
    ],
)
def test_a_script_that_ends_early_gets_one_line_and_its_reports(run, ending, expected, advice):
    Path("script.py").write_text(SCRIPT + ending)
    status, out, err = run("explain", "script.py")
    assert status == expected and "scaled (PSJit)" in out and err.count("\n") == 1 and advice in err


@pytest.mark.parametrize(("content", "advice"), [(b"x = (\n", "line 1, raised SyntaxError"), (b"\xff\0", "raised")])
def test_a_file_that_is_not_python_gets_one_line(run, content, advice):
    Path("script.py").write_bytes(content)
    status, _, err = run("explain", "script.py")
    assert status == 1 and err.count("\n") == 1 and advice in err


def test_a_page_that_cannot_be_written_in_the_end_gets_one_line(run):
    Path("folder").mkdir()
    Path("script.py").write_text(SCRIPT + "import os\nos.rmdir('folder')\n")
    status, _, err = run("explain", "script.py", "--html", "folder/out.html")
    assert status == 1 and err.count("\n") == 1 and "cannot write" in err


def test_explain_says_when_jit_is_disabled(run, monkeypatch):
    monkeypatch.setenv("JITFRONT_DISABLE", "1")
    assert run("explain", "script.py")[::2] == (
        1,
        "jitfront: JITFRONT_DISABLE is set, so nothing would be compiled; unset it\n",
    )


def test_info_and_cache_clear(run, monkeypatch, tmp_path):
    monkeypatch.setenv("JITFRONT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JITFRONT_NUM_THREADS", "3")
    jit(lambda a: a - 7)(np.ones(20))
    files, size = disk_cache.usage()
    status, out, _ = run("info")
    assert status == 0 and files and size and f"{tmp_path}: {files} file" in out and np.__version__ in out
    assert re.search(r"threads +3\n", out)
    assert run("cache", "clear")[1].startswith(f"removed {files} file") and disk_cache.usage() == (0, 0)
    assert run("cache", "clear")[0] == 0 and Path("script.py").exists()


def test_as_a_process_on_a_terminal_that_only_has_ascii(run):
    def output(*words):
        environment = {**os.environ, "PYTHONIOENCODING": "ascii", "PYTHONPATH": str(Path(cli.__file__).parents[1])}
        return subprocess.check_output([sys.executable, "-m", "jitfront", *words], env=environment, text=True)

    assert re.fullmatch(r"jitfront \d+\.\d+\.\d+\n", output("--version"))
    assert r"# \u03c0" in output("explain", "script.py")


PROFILED = """
import time
@jit
def waits(a):
    time.sleep(0.3)
    return a + 1
waits(np.ones(5))
time.sleep(0.1)
raise KeyError(1)
"""


def test_profile_shows_the_script_and_then_each_function_hottest_first(run):
    Path("script.py").write_text(SCRIPT + PROFILED)
    status, out, err = run("profile", "script.py", "7", "--", "--html")
    assert status == 1 and "script.py, line 24, raised KeyError: 1" in err and out.startswith("['7', '--html'] 3.0")
    whole, _, functions = out.partition("waits (PSJit)")
    assert re.search(r"%  script.py:20  time.sleep\(0.3\)\s+waits: fallback for time.sleep", whole)
    assert re.search(r"%  script.py:23  time.sleep\(0.1\)\s+in Python", whole) and "of compiling" in whole
    assert "scaled (PSJit)" in functions and "time.sleep(0.1)" not in functions and "unused" not in out
    assert run("profile", "--html", "out.html", "script.py")[1].endswith("out.html\n")
    assert "script.py:23" in Path("out.html").read_text(encoding="utf-8")
