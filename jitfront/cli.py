"""The `jitfront` command. Whatever the user can put right is told in one line."""

from __future__ import annotations

import argparse
import io
import os
import shutil
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jitfront import about, files
from jitfront.codegen import disk_cache, startup
from jitfront.dispatch.config import is_disabled
from jitfront.errors import CompileError

_SCRIPT_COMMANDS = {
    "explain": ("report on its jitted functions", "the latest variant of each jitted function that it compiled"),
    "profile": ("show where its time goes", "its hottest lines, and on each jitted function with its times"),
}


class _UserError(Exception):
    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise _UserError(f"{message}; see `{self.prog} --help`", 2)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # source text may not fit the terminal's encoding
    try:
        words = list(sys.argv[1:] if arguments is None else arguments)
        end = words.index("--") if "--" in words and words[0] in _SCRIPT_COMMANDS else len(words)
        options = _parser().parse_args(words[:end])
        options.verbatim = words[end + 1 :]
        options.run(options)
        sys.stdout.flush()
    except _UserError as error:
        print(f"jitfront: {error}", file=sys.stderr)
        return error.status
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


def _parser() -> _Parser:
    parser = _Parser(prog="jitfront", description="One @jit that makes unmodified Python and NumPy code fast.")
    parser.add_argument("--version", action="version", version=f"jitfront {about.version()}")
    commands = parser.add_subparsers(required=True)

    for name, (summary, subject) in _SCRIPT_COMMANDS.items():
        command = commands.add_parser(
            name,
            help=f"run a script, and {summary}",
            usage=f"jitfront {name} [--html FILE] SCRIPT.py [ARGUMENT ...]",
            description=f"Run SCRIPT.py, then report on {subject}.",
        )
        command.add_argument("--html", metavar="FILE", help="write the reports as one page, and do not print them")
        command.add_argument("script", metavar="SCRIPT.py")
        rest_help = "for the script; after -- so is --html"
        command.add_argument("rest", nargs=argparse.REMAINDER, metavar="ARGUMENT", help=rest_help).required = False
        command.set_defaults(run=_report_on_script, command=name)

    commands.add_parser("info", help="show versions, the CPU, threads and the disk cache").set_defaults(run=_info)

    cache = commands.add_parser("cache", help="`cache clear` empties the disk cache").add_subparsers(required=True)
    cache.add_parser("clear", help="remove all cached machine code").set_defaults(run=_clear_cache)

    aot = commands.add_parser(
        "aot",
        help="build a C library and a Python module",
        description="Compile every function of FILE.py that has an input_signature into libNAME.so with NAME.h, and a"
        " Python module NAME with its stub. NAME is the file's stem.",
    )
    aot.add_argument("file", metavar="FILE.py")
    aot.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder to write, made if missing")
    aot.add_argument(
        "--cpu",
        metavar="NAME",
        help="build for one CPU alone: native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4, or a name like haswell"
        " (default: for all, chosen when the code is loaded)",
    )
    aot.add_argument("--wheel", action="store_true", help="also write a wheel of the Python module")
    aot.set_defaults(run=_build)
    return parser


def _report_on_script(options: argparse.Namespace) -> None:
    if obstacle := startup.obstacle():
        raise _UserError(f"nothing would be compiled, since {obstacle}")
    from jitfront.diagnostics.report import page, terminal
    from jitfront.diagnostics.report.script import explain_script, profile_script

    late = _Parser(prog=f"jitfront {options.command}", add_help=False)
    late.add_argument("--html", default=options.html)
    found, arguments = late.parse_known_args(options.rest)
    script, output = options.script, None if found.html is None else Path(found.html).absolute()
    if not os.path.isfile(script) or not os.access(script, os.R_OK):
        raise _UserError(f"cannot read the script {script}; give the path of a Python file")
    if is_disabled():
        raise _UserError("JITFRONT_DISABLE is set, so nothing would be compiled; unset it")
    if output:
        _check_output(output, script)
    path = os.path.abspath(script)  # before the script can change the folder
    run = profile_script if options.command == "profile" else explain_script
    whole, reports, error = run(script, [*arguments, *options.verbatim])
    if output and reports:
        try:
            files.replace({output: page.document(reports, (script, whole) if whole else None)})
        except OSError as failure:
            raise _UserError(f"cannot write {output}: {failure.strerror}; give --html another file") from None
        print(f"wrote {output}")
    else:
        columns = shutil.get_terminal_size((120, 0)).columns
        if whole and reports:
            print("", terminal.render_whole(script, whole, columns), "", sep="\n")
        for report in reports:
            print("", terminal.render(report, columns), "", sep="\n")
    sys.stdout.flush()
    if error is not None:
        raise _ending(script, path, error)
    if not reports:
        advice = "decorate a function with @jit, and call it in the script's process"
        raise _UserError(f"{script} compiled nothing; {advice}")


def _check_output(output: Path, script: str) -> None:
    """Before the script runs, which may take long."""
    exists = os.path.exists(output)
    if output.suffix == ".py" or (exists and output.samefile(script)):
        raise _UserError(f"the page would replace Python source, {output}; give --html a name such as report.html")
    is_placed = not os.path.isdir(output) and os.path.isdir(output.parent)
    if not is_placed or not os.access(output if exists else output.parent, os.W_OK):
        raise _UserError(f"cannot write {output}; give --html a file in a folder that exists and is writable")


def _ending(script: str, path: str, error: BaseException) -> _UserError:
    if isinstance(error, CompileError):
        return _UserError(f"{error.file}, line {error.line}: {error.reason}. Hint: {error.hint} [{error.code}]")
    if isinstance(error, KeyboardInterrupt):
        return _UserError(f"{script} was interrupted; let it end for a full report", 130)
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    if isinstance(error, SyntaxError) and error.filename == path:
        lines.append(error.lineno)
    place, advice = f"{script}, line {lines[-1]}," if lines else script, f"run `python {script}` and fix that first"
    if isinstance(error, SystemExit):
        status = error.code if isinstance(error.code, int) and 0 < error.code < 256 else 1
        return _UserError(f"{place} exited with {error.code!r}; {advice}", status)
    message = " ".join(traceback.format_exception_only(error)[-1 if isinstance(error, SyntaxError) else 0].split())
    return _UserError(f"{place} raised {message:.200}; {advice}")


def _info(_: argparse.Namespace) -> None:
    for name, text in about.facts().items():
        print(f"{name:12}{text}")


def _clear_cache(_: argparse.Namespace) -> None:
    count, size = disk_cache.usage()
    disk_cache.clear()
    if count and (left := disk_cache.usage()[0]) >= count:
        raise _UserError(f"cannot remove the {left} files in {disk_cache.folder()}; check that you may write there")
    print(f"removed {count} files, {size / 2**20:.1f} MB, from {disk_cache.folder()}")


def _build(options: argparse.Namespace) -> None:
    from jitfront import aot

    try:
        print(*aot.build(options.file, options.output, options.cpu, wheel=options.wheel), sep="\n")
    except (aot.BuildError, CompileError) as error:
        raise _UserError(str(error)) from None
