import os
import stat

import pytest
from native_graphs import build, output_of, returning, start_python

from jitfront.codegen import disk_cache
from jitfront.codegen.llvm import backend

UNIX = pytest.mark.skipif(os.name != "posix", reason="needs the modes and limits of Unix")

COUNT_COMPILATIONS = """
    from jitfront.codegen.llvm import backend
    compiled, original = [], backend.compile_text
    backend.compile_text = lambda *arguments: compiled.append(1) or original(*arguments)
    variants, a = Variants(), np.arange(3.0)
    variants.replace([build("f a b", ADD, cache=True)])
    assert type("Jitted", (Entry,), {})(lambda a, b: None, variants)(a, a).tolist() == [0, 2, 4]
    print(len(compiled))"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    build("a", returning("%a", "%a"))  # loads the run-time support, so that only graphs are cached here
    monkeypatch.setenv("JITFRONT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles(constant="x"):
    executable = build("a", returning("%a", "@0"), constant, cache=True)
    assert executable.run((1,)) == (1, constant)
    return "machine code" in executable.seconds


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_processes_share_graphs_and_run_time_support(tmp_path):
    cold = [start_python(COUNT_COMPILATIONS, JITFRONT_CACHE_DIR=tmp_path) for _ in range(3)]
    assert sum(int(output_of(child)) for child in cold) > 1
    assert output_of(start_python(COUNT_COMPILATIONS, JITFRONT_CACHE_DIR=tmp_path)) == "0"
    assert {path.suffix for path in files_in(tmp_path)} == {".code"}


@UNIX
def test_a_full_disk_costs_only_a_recompile(tmp_path):
    limit = "\n    import resource\n    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert int(output_of(start_python(limit + COUNT_COMPILATIONS, JITFRONT_CACHE_DIR=tmp_path))) > 0
    assert not files_in(tmp_path)


def test_code_is_reused_with_other_constants_but_not_on_another_machine(folder, monkeypatch):
    assert compiles() and not compiles("y")
    monkeypatch.setattr(backend, "identity", lambda: "another CPU")
    assert compiles()


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"ELF", b"ELG")),
        lambda path: path.write_bytes(b""),
        pytest.param(lambda path: path.chmod(0o666), marks=UNIX),
        lambda path: path.rename(path.with_suffix(".0123456789abcdef.partial")),
        pytest.param(lambda path: (path.unlink(), os.mkfifo(path)), marks=UNIX),
    ],
)
def test_a_damaged_file_is_replaced(folder, damage):
    assert compiles()
    damage(*files_in(folder))
    assert compiles() and not compiles()


@pytest.mark.skipif(os.name != "nt", reason="only Windows has a secret")
def test_what_another_user_wrote_is_not_trusted(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / "theirs"))
    assert compiles()
    (theirs,) = files_in(folder)
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / "ours"))
    assert compiles() and not compiles()
    theirs.replace(*set(files_in(folder)) - {theirs})
    assert compiles() and not compiles()


@UNIX
def test_a_folder_that_others_can_write_is_not_trusted(folder):
    assert compiles()
    assert all(stat.S_IMODE(path.stat().st_mode) in (0o600, 0o700) for path in [folder, *folder.rglob("*")])
    files_in(folder)[0].parent.chmod(0o777)
    assert compiles() and compiles()


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file")
    assert compiles() and compiles()
    disk_cache.clear()
    assert folder.read_text() == "a file"


def test_cache_false_leaves_the_disk_alone(folder):
    build("a", returning("%a", "%a"), cache=False)
    assert not folder.exists()


def test_the_least_recently_used_go_and_clear_removes_only_ours(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", disk_cache.SHARDS * 3 * 4096)
    names = [f"{number:064x}" for number in range(4)]
    for age, name in enumerate(names[:3]):
        disk_cache.store(name, b"code")
        os.utime(next(folder.rglob(f"{name}.code")), (age, age))
    assert disk_cache.load(names[0]) == b"code"
    disk_cache.store(names[3], b"code")
    assert [disk_cache.load(name) is not None for name in names] == [True, False, True, True]
    foreign = files_in(folder)[0].with_name("notes.txt")
    foreign.write_text("mine")
    disk_cache.clear()
    assert files_in(folder) == [foreign]
