"""The `jitfront` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from jitfront import aot
from jitfront.errors import CompileError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jitfront")
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "aot",
        help="build a C library and a Python module",
        description="Compile every function of FILE.py that has an input_signature into libNAME.so with NAME.h, and a"
        " Python module NAME with its stub. NAME is the file's stem.",
    )
    command.add_argument("file", metavar="FILE.py")
    command.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder to write, made if missing")
    command.add_argument(
        "--cpu",
        metavar="NAME",
        help="build for one CPU alone: native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4, or a name like haswell"
        " (default: for all, chosen when the code is loaded)",
    )
    options = parser.parse_args(arguments)
    try:
        built = aot.build(options.file, options.output, options.cpu)
    except (aot.BuildError, CompileError) as error:
        print(f"jitfront: {error}", file=sys.stderr)
        return 1
    print(*built, sep="\n")
    return 0
