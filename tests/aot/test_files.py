"""What `aot` and `save_ir` do to files that are already there."""

import os
import shutil
import stat
import threading
from pathlib import Path

import pytest

from jitfront import aot, load_ir, save_ir

SOURCE = "from jitfront import jit\n@jit(input_signature=[float])\ndef f(x):\n    return x * 2\n"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def first(tmp_path_factory, needs_cc):
    source = tmp_path_factory.mktemp("first") / "k.py"
    source.write_text(SOURCE)
    return source, aot.build(source, source.parent / "out", "generic")


@pytest.fixture
def copy(first, tmp_path):
    return shutil.copytree(first[1].header.parent, tmp_path / "out")


@pytest.mark.parametrize("kind", aot.Built._fields)
def test_a_build_keeps_a_file_that_it_did_not_write(kind, first, copy):
    path = copy / getattr(first[1], kind).name
    is_text = kind in ("header", "stub")
    path.write_bytes(path.read_bytes() + b"\nmine\n" if is_text else Path(shutil.which("cc")).read_bytes())
    before = contents(copy)
    with pytest.raises(aot.BuildError, match=f"{path.name} is not as a build left it"):
        aot.build(first[0], copy, "generic")
    assert contents(copy) == before


def test_a_build_replaces_its_own_files_also_those_without_a_stamp(first, copy, tmp_path):
    (source := tmp_path / "k.py").write_text(SOURCE.replace("def f", "def g"))
    for path in (copy / "k.h", copy / "k.pyi"):
        path.write_text(path.read_text().partition("\n")[2])
    (copy / "libk.so").chmod(0o750)
    before, built = contents(copy), aot.build(source, copy, "generic")
    assert all(path.read_bytes() != before[path.name] for path in built) and contents(copy).keys() == before.keys()
    assert stat.S_IMODE(built.library.stat().st_mode) == 0o750
    aot.build(first[0], copy, "generic")
    assert contents(copy) == contents(first[1].header.parent)


def test_a_build_writes_where_it_says_although_the_file_changes_the_folder(tmp_path, monkeypatch, needs_cc):
    monkeypatch.chdir(tmp_path)
    os.mkdir("data")
    Path("j.py").write_text(f"import os\nos.chdir('data')\n{SOURCE}")
    built = aot.build("j.py", "build", "generic")
    assert Path.cwd() == tmp_path and all(path.is_file() for path in built) and os.listdir("data") == []


def test_saving_keeps_the_mode_and_writes_through_links(tmp_path):
    path, link = tmp_path / "a.jfir", tmp_path / "latest.jfir"
    link.symlink_to(path.name)
    for factor, mode in ((2, 0o600), (3, 0o664), (4, 0o640)):
        save_ir(lambda x, factor=factor: x * factor, link, [float])
        assert link.is_symlink() and load_ir(path)(1.0) == factor
        path.chmod(mode)
        save_ir(lambda x: x, path, [float])
        assert stat.S_IMODE(path.stat().st_mode) == mode
    assert sorted(os.listdir(tmp_path)) == ["a.jfir", "latest.jfir"]


def test_saving_to_a_pipe_leaves_the_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = threading.Thread(target=lambda: (tmp_path / "read").write_bytes(pipe.read_bytes()), daemon=True)
    reader.start()
    save_ir(lambda x: x * 2, pipe, [float])
    reader.join(30)
    assert pipe.is_fifo() and load_ir(tmp_path / "read")(2.0) == 4


def test_saving_to_a_circle_of_links_fails_and_names_the_path(tmp_path):
    (link := tmp_path / "a.jfir").symlink_to("a.jfir")
    with pytest.raises(OSError, match=r"a\.jfir"):
        save_ir(lambda x: x * 2, link, [float])
    assert link.is_symlink()
