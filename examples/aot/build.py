"""Builds kernels.py ahead of time, and then compiles and runs main.c against it: `python build.py [DIR]`.

The first step is the same as `jitfront aot kernels.py -o DIR`.
"""

import subprocess
import sys
from pathlib import Path

from jitfront import aot

here = Path(__file__).resolve().parent
folder = Path(sys.argv[1] if len(sys.argv) > 1 else here / "build").resolve()

for path in aot.build(here / "kernels.py", folder):
    print("built", path, flush=True)

options = ["-Wall", "-Wextra", "-Werror", f"-I{folder}", f"-L{folder}", "-lkernels", "-Wl,-rpath,$ORIGIN"]
subprocess.run(["cc", here / "main.c", "-o", folder / "main", *options], check=True)
subprocess.run([folder / "main"], check=True)
