"""The command, the files that it writes, and real programs that use them."""

import ast
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jitfront import CompileError, aot, cli

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
EXAMPLES = ROOT / "examples" / "aot"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
GOOD = "from jitfront import jit\n@jit(input_signature=[float])\ndef f(x):\n    return x * 2\n"

pytestmark = pytest.mark.usefixtures("needs_cc")


def run(*command, cwd=ROOT, status=0, **variables):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "JITFRONT_NUM_THREADS": "2", **variables}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stderr
    return done


def under_valgrind(*command, **options):
    if shutil.which("valgrind") is None:
        pytest.skip("there is no valgrind")
    leaks = ["--leak-check=full", "--show-leak-kinds=all", "--errors-for-leak-kinds=all"]
    return run("valgrind", "-q", "--error-exitcode=99", "--fair-sched=try", *leaks, *command, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def example(tmp_path_factory, needs_cc):
    """The folder of the example's default build, and what it printed."""
    folder = tmp_path_factory.mktemp("example")
    return folder, run(sys.executable, EXAMPLES / "build.py", folder).stdout


def test_the_example(example):
    assert example[1].splitlines()[4:9] == [
        "softmax: 0.0900 0.2447 0.6652",
        "softmax: 0.3333 0.3333 0.3333",
        "line: y = 2.30 x + 0.80, first residual 0.20",
        "smoothed: 0 2 4 2 0",
        "ValueError: all 4 points have x = 0.0",
    ]
    assert "SignatureError: fit_line(): argument 'y' has shape (3,)" in example[1]


def test_the_example_is_clean_under_valgrind(example):
    """Valgrind has no AVX-512, so this also runs other code than the host would choose."""
    assert example[1].endswith(under_valgrind(example[0] / "main").stdout)


def test_the_module_needs_numpy_alone(example, tmp_path):
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "package").mkdir()
    shutil.copy(next(example[0].glob("kernels.*.so")), tmp_path / "package")
    script = """if True:
        import importlib.util, inspect, pickle, sys
        sys.path.insert(0, ".")
        assert not importlib.util.find_spec("jitfront") and not importlib.util.find_spec("llvmlite")
        import numpy as np
        from package import kernels
        print(kernels.softmax(np.zeros((1, 4))), inspect.signature(kernels.smooth), kernels.smooth.__doc__)
        assert pickle.loads(pickle.dumps(kernels.softmax)) is kernels.softmax
        kernels.fit_line(np.ones(2), np.ones(2))
    """
    done = run(sys.executable, "-I", "-S", "-c", script, cwd=tmp_path, status=1, PATH="")
    assert done.stdout == "[[0.25 0.25 0.25 0.25]] (signal, passes=1) Smooth the signal in place.\n"
    assert done.stderr.endswith("ValueError: all 2 points have x = 1.0\n")


def test_the_stub(example):
    stub = (example[0] / "kernels.pyi").read_text()
    assert "def smooth(signal: _NDArray[_numpy.float64], passes: _builtins.int = 1) -> None:" in stub
    assert "-> _builtins.tuple[_numpy.float64, _numpy.float64, _NDArray[_numpy.float64]]:" in stub


def test_the_same_input_gives_the_same_bytes(example, tmp_path):
    shutil.copy(EXAMPLES / "kernels.py", tmp_path)
    variables = {"PYTHONHASHSEED": "7", "JITFRONT_DISABLE": "1", "JITFRONT_NUM_THREADS": "5"}
    done = run(sys.executable, "-m", "jitfront", "aot", "kernels.py", "-o", "a/b", cwd=tmp_path, **variables)
    again = contents(tmp_path / "a" / "b")
    assert sorted(done.stdout.split()) == sorted(f"a/b/{name}" for name in again)
    assert again | {"main": None} == contents(example[0]) | {"main": None}


@pytest.fixture(scope="module")
def stress(tmp_path_factory, example):
    built = aot.build(HERE / "stress.py", tmp_path_factory.mktemp("stress"))
    folder = built.library.parent
    options = [*STRICT, f"-I{folder}", f"-I{example[0]}", built.library, f"-Wl,-rpath,{folder}", "-pthread"]
    run("cc", "-std=c11", "-D_DEFAULT_SOURCE", HERE / "stress.c", "-o", folder / "stress", *options)
    return built, options


def test_threads_forks_ownership_and_errors_from_c(stress):
    assert run(stress[0].library.with_name("stress")).stdout == "done\n"


def test_they_are_clean_under_valgrind(stress):
    assert under_valgrind(stress[0].library.with_name("stress")).stdout == "done\n"


def test_from_cpp(stress, tmp_path):
    if shutil.which("c++") is None:
        pytest.skip("there is no c++")
    run("c++", "-x", "c++", HERE / "stress.c", "-x", "none", "-o", tmp_path / "stress", *stress[1])
    assert run(tmp_path / "stress").stdout == "done\n"


def test_the_library_can_be_unloaded_while_its_workers_are_awake(stress, tmp_path):
    (tmp_path / "main.c").write_text("""
        #include <dlfcn.h>
        #include <unistd.h>
        #include "stress.h"
        static double input[1000000];
        int main(int count, char **arguments) {
            for (int repetition = 0; repetition < 3; repetition++) {
                void *library = dlopen(arguments[count - 1], RTLD_NOW);
                __typeof__(stress_three) *three = dlsym(library, "stress_three");
                if (three(jitfront_f64_1d_of(input, 1000000), 0, NULL, NULL, NULL, NULL) || dlclose(library)) return 1;
                usleep(1000);
            }
            return fork() < 0;
        }
    """)
    run("cc", "main.c", "-o", "main", f"-I{stress[0].header.parent}", "-ldl", cwd=tmp_path)
    run(tmp_path / "main", stress[0].library)


def test_the_module_answers_signals_and_lets_other_threads_run(stress):
    script = """if True:
        import os, signal, stress, threading
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try: stress.endless(0.5)
        except KeyboardInterrupt: print("interrupted")
    """
    assert run(sys.executable, "-c", script, cwd=stress[0].module.parent).stdout == "interrupted\n"


def test_awkward_names_and_texts_stay_text(stress, import_built):
    def docs(path):
        return [ast.get_docstring(x) for x in ast.parse(path.read_text()).body if getattr(x, "name", "") == "three"]

    assert docs(stress[0].stub) == docs(HERE / "stress.py")
    module = import_built(stress[0])
    assert module.awkward(größe=1, I=2)[1] == 2 and module.int(3)[0] == 3
    assert not hasattr(module, "depth")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has levels")
def test_code_for_a_newer_cpu_reports_it(tmp_path):
    """Valgrind stands for the older machine."""
    (tmp_path / "newer.py").write_text(GOOD)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "newer.h"\n'
        "int main(void) { jitfront_error e; double y; int s = newer_f(1, &y, &e); puts(e.message); return s; }"
    )
    assert cli.main(["aot", str(tmp_path / "newer.py"), "-o", str(tmp_path), "--cpu", "skylake-avx512"]) == 0
    assert (tmp_path / "newer.py").read_text() == GOOD
    run("cc", "main.c", "-o", "main", "-L.", "-lnewer", "-Wl,-rpath,$ORIGIN", cwd=tmp_path)
    assert "x86-64-v4" in under_valgrind(tmp_path / "main", status=5).stdout
    script = "try: import newer\nexcept ImportError as error: print(error)"
    assert "x86-64-v4" in run("valgrind", "-q", "--tool=none", sys.executable, "-S", "-c", script, cwd=tmp_path).stdout


# Bad input


@pytest.fixture(scope="module")
def earlier(tmp_path_factory, needs_cc):
    source = tmp_path_factory.mktemp("earlier") / "mine.py"
    source.write_text(GOOD)
    return aot.build(source, source.parent / "out", "generic").library.parent


def assert_fails(arguments, cause, capsys, earlier):
    before = contents(earlier)
    assert cli.main(["aot", *map(str, arguments)]) == 1
    printed = capsys.readouterr()
    assert cause in printed.err and len(printed.err.splitlines()) <= 4 and not printed.out
    assert contents(earlier) == before


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("mine.py", None, "mine.py: No such file"),
        ("mine.py", "x = 1\ndef f(:\n", "mine.py, line 2: syntax error"),
        ("mine.py", "\0", "syntax error"),
        ("mine.py", "\nimport nowhere\n", "line 2: running it raised ModuleNotFoundError"),
        ("mine.py", "raise SystemExit(0)", "raised SystemExit"),
        ("mine.py", "from jitfront import jit\n@jit\ndef f(x): return x\n", "no function with an input_signature"),
        ("mine.py", GOOD.replace("x * 2", "print(x)"), 'mine.py", line 4\n    return print(x)'),
        ("mine.py", GOOD.replace("x * 2", "x if x else None"), "f() returns results of different kinds"),
        ("mine.py", GOOD.replace("x * 2", "[x] * int(x)"), "line 4"),
        ("mine.py", GOOD.replace("x * 2", "'text'"), "f() returns a string"),
        ("mine.py", GOOD.replace("(x)", "(x, *, y)"), "neither a spec nor a default"),
        ("mine.py", GOOD.replace("def f", "def größe"), "C cannot take the name 'größe'"),
        ("my-kernels.py", GOOD, "'my-kernels' cannot name a C library"),
        ("numpy.py", GOOD, "would shadow the module numpy"),
        ("random.py", GOOD, "would shadow the module random"),
        ("stdint.py", GOOD, "would shadow <stdint.h>"),
        ("__init__.py", GOOD, "'__init__' cannot name a C library"),
        ("inet.py", GOOD.replace("def f", "def addr"), "C cannot take the name 'inet_addr'"),
        ("static.py", GOOD.replace("def f", "def cast"), "C cannot take the name 'static_cast'"),
    ],
)
def test_bad_sources(name, source, cause, tmp_path, capsys, earlier):
    if source is not None:
        (tmp_path / name).write_text(source, encoding="utf-8")
    assert_fails([tmp_path / name, "-o", earlier], cause, capsys, earlier)


def test_bad_surroundings(tmp_path, capsys, earlier, monkeypatch):
    (source := tmp_path / "mine.py").write_text(GOOD.replace("2", "3"))
    assert_fails([source, "-o", earlier, "--cpu", "abacus"], "unknown CPU 'abacus'", capsys, earlier)
    assert_fails([source, "-o", earlier / "mine.h"], "mine.h: it is not a folder", capsys, earlier)
    assert_fails([source, "-o", earlier / "mine.h" / "out"], "cannot write", capsys, earlier)

    blocked = shutil.copytree(earlier, tmp_path / "blocked")
    (blocked / "mine.pyi").unlink()
    (blocked / "mine.pyi").mkdir()
    assert_fails([source, "-o", blocked], "mine.pyi: Is a directory", capsys, earlier)
    (blocked / "mine.pyi").rmdir()
    assert contents(blocked) | {"mine.pyi": None} == contents(earlier) | {"mine.pyi": None}

    monkeypatch.setenv("PATH", str(tmp_path))
    assert_fails([source, "-o", earlier], "no `cc`", capsys, earlier)
    (tmp_path / "cc").write_text("#!/bin/sh\necho 'ld: error: out of order' >&2\nexit 1\n")
    (tmp_path / "cc").chmod(0o755)
    assert_fails([source, "-o", earlier], "`cc` failed: ld: error: out of order", capsys, earlier)


def test_build_raises_and_the_command_shows_no_traceback(tmp_path):
    with pytest.raises(aot.BuildError, match="No such file"):
        aot.build(tmp_path / "mine.py", tmp_path / "out")
    (tmp_path / "mine.py").write_text(GOOD.replace("x * 2", "input()"))
    with pytest.raises(CompileError):
        aot.build(tmp_path / "mine.py", tmp_path / "out")
    done = run(sys.executable, "-m", "jitfront", "aot", "mine.py", "-o", "out", cwd=tmp_path, status=1)
    assert done.stderr.startswith("jitfront: cannot compile") and not (tmp_path / "out").exists()
