"""Run tests for AArch64 Linux under qemu-user, or for Windows under Wine, on an x86-64 Debian machine.

usage: python tests/emulated.py arm|windows [PYTEST ARGUMENTS]

All that is needed is downloaded and unpacked into .venv-arm or .venv-windows, so this needs no root and installs
nothing in the system. Windows also needs `micromamba` on PATH, for conda-forge's build of Python.
Afterwards `bin/python` in that folder runs the emulated Python.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = [*tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]]
PACKAGES += ["pytest", "pytest-xdist", "hypothesis", "pip", "setuptools"]
TESTS = ["tests/conformance", "tests/codegen/test_vector_math.py"]
TESTS += [f"tests/codegen/test_{name}.py" for name in ("threads", "pool", "disk_cache", "systems")]
TESTS += ["tests/aot/test_format1.py"]

_OFFLINE = "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--no-warn-script-location"
_FIRST_USE = "import jitfront, numpy; assert jitfront.jit(lambda a: a.sum(), fullgraph=True)(numpy.ones(9)) == 9"

CPU = "neoverse-n1"
CPU_INFO = """processor : 0
Features : fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer : 0x41
CPU part : 0xd0c
"""


def run(*command, **options):
    """Through pipes, since Python under Wine cannot start if a standard stream is a file."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, command)), **streams, **options) as child:
        while output := child.stdout.read1():
            os.write(sys.stdout.fileno(), output)
    if child.returncode:
        sys.exit(child.returncode)


def unpack_debian(packages, architecture, target):
    """With what they depend on, but for what this machine has if they are to run on it."""
    state = target.with_name(f"apt-{architecture}")
    for folder in ("lists", "archives"):
        (state / folder / "partial").mkdir(parents=True, exist_ok=True)
    settings = {"Dir::State::lists": state / "lists", "Dir::Cache": state, "Debug::NoLocking": 1}
    settings |= {"APT::Architecture": architecture, "APT::Architectures": architecture}
    if architecture != "amd64":
        settings["Dir::State::status"] = os.devnull
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "update")
    run(*apt, "install", "--yes", "--reinstall", "--download-only", "--no-install-recommends", *packages)
    for archive in sorted(state.glob("archives/*.deb")):
        run("dpkg-deb", "--extract", archive, target)
    shutil.rmtree(state)


def install_wheels(target, version, platforms, *more):
    options = ["--only-binary=:all:", f"--python-version={version}", *(f"--platform={x}" for x in platforms)]
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-compile",
        "--target",
        target,
        *options,
        *PACKAGES,
        *more,
    )


def write_script(path, command, **environment):
    path.parent.mkdir(exist_ok=True)
    exports = [f"export {name}={shlex.quote(str(value))}" for name, value in environment.items()]
    path.write_text("\n".join(["#!/bin/sh", *exports, f'exec {shlex.join(map(str, command))} "$@"', ""]))
    path.chmod(0o755)


def set_up_arm(folder):
    guest, host, python = folder / "guest", folder / "host", folder / "bin" / "python"
    unpack_debian(["python3", "libstdc++6"], "arm64", guest)
    unpack_debian(["qemu-user-static", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"], "amd64", host)
    interpreter = (guest / "usr/bin/python3").resolve()
    version = interpreter.name.removeprefix("python")
    site = folder / "lib" / interpreter.name / "site-packages"
    install_wheels(site, version, [f"manylinux{x}_aarch64" for x in ("_2_28", "_2_27", "2014")])
    (folder / "pyvenv.cfg").write_text(f"home = {interpreter.parent}\n")
    (guest / "proc").mkdir(exist_ok=True)
    (guest / "proc/cpuinfo").write_text(CPU_INFO)  # LLVM would read the real one
    # The script is also `sys.executable`, so that a new process is emulated too.
    qemu = [host / "usr/bin/qemu-aarch64-static", "-cpu", CPU, "-L", guest]
    write_script(python, [*qemu, "-0", python, interpreter])
    compiler = [host / "usr/bin/aarch64-linux-gnu-gcc", f"--sysroot={host}"]
    write_script(folder / "bin" / "cc", compiler, LD_LIBRARY_PATH=host / "usr/lib/x86_64-linux-gnu")


def set_up_windows(folder):
    guest, host, version = folder / "guest", folder / "host", "3.12"
    if not shutil.which("micromamba"):
        sys.exit("micromamba is not on PATH")
    unpack_debian(["wine64", "libwine", "libz-mingw-w64"], "amd64", host)
    (host / "usr/lib/wine/wineserver64").replace(host / "usr/lib/wine/wineserver")  # that script looks in /usr
    libraries = host / "usr/lib/x86_64-linux-gnu"
    shutil.copy(host / "usr/x86_64-w64-mingw32/lib/zlib1.dll", libraries / "wine/x86_64-windows")
    create = [
        "micromamba",
        "create",
        "--quiet",
        "--yes",
        "--no-rc",
        "--root-prefix",
        folder / "conda",
        "--prefix",
        guest,
    ]
    run(*create, "--platform=win-64", "--channel=conda-forge", f"python={version}")
    site = guest / "Lib" / "site-packages"
    install_wheels(site, version, ["win_amd64"], "--upgrade", "colorama")
    # Wine has only stubs for these, and Python does without them.
    (site / "wine.pth").write_text(
        "import sys, _winapi; sys.modules['_wmi'] = None; vars(_winapi).pop('CopyFile2', 0)\n"
    )
    write_script(
        folder / "bin" / "python",
        [host / "usr/lib/wine/wine64", guest / "python.exe"],
        LD_LIBRARY_PATH=f"{libraries}:{libraries / 'pulseaudio'}",
        WINEPREFIX=folder / "prefix",
        WINEDLLOVERRIDES="ucrtbase=n,b",  # Microsoft's own C library, which comes with that Python
        WINEDEBUG="-all",
    )


def checkout(folder, symlinks):
    """A copy of the working tree, as git would check it out. Without `symlinks` each is a text file."""
    shutil.rmtree(copy := folder / "checkout", ignore_errors=True)
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0")[:-1]:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_symlink() and not symlinks:
            (copy / name).write_text(os.readlink(ROOT / name))
        elif os.path.lexists(ROOT / name):
            shutil.copy2(ROOT / name, copy / name, follow_symlinks=False)
    return copy


def main(system, *arguments):
    (set_up, own_tests), folder = SYSTEMS[system], ROOT / f".venv-{system}"
    if is_new := not (ready := folder / "ready").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        set_up(folder)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an emulated Python is slow to compile what it imports
    os.environ["PATH"] = f"{folder / 'bin'}:{os.environ['PATH']}"
    python, tree = folder / "bin" / "python", checkout(folder, symlinks=system != "windows")
    if system == "windows" and (is_new or not arguments):
        for how in (["."], ["--editable", "."]):  # the second stays
            run(python, "-m", "pip", "install", *_OFFLINE, *how, cwd=tree)
            run(python, "-P", "-c", _FIRST_USE, cwd=folder)
    ready.touch()
    run(python, "-m", "pytest", "-q", *(arguments or ["-n", "auto", *TESTS, *own_tests]), cwd=tree)


SYSTEMS = {"arm": (set_up_arm, ["tests/aot/test_agreement.py"]), "windows": (set_up_windows, [])}

if __name__ == "__main__":
    if sys.argv[1:2] not in (["arm"], ["windows"]):
        sys.exit(__doc__)
    main(*sys.argv[1:])
