"""Run tests on every supported Python, with the oldest and the newest NumPy that each can take.

usage: python tests/all_versions.py [PYTEST ARGUMENTS]     (default: the conformance cases and the library's tests)

It needs python3.11 to python3.14 on PATH, and keeps an environment for each pair in .venv-all.
"""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
DEFAULT_TESTS = ["tests/conformance", "tests/library"]
OLDEST_NUMPY = {"3.11": "2.2.0", "3.12": "2.2.0", "3.13": "2.2.0", "3.14": "2.3.2"}


def passes(version, label, numpy):
    interpreter, folder = shutil.which(f"python{version}"), ROOT / ".venv-all" / f"{version}-{label}"
    if interpreter is None:
        print(f"python{version} is not on PATH")
        return False
    python = folder / "bin" / "python"
    needed = ["--editable", f"{ROOT}[test]"] if sys.argv[1:] else ["pytest", "pytest-xdist", "--editable", ROOT]
    steps = (
        [interpreter, "-m", "venv", folder],
        [python, "-m", "pip", "install", "--quiet", "--upgrade", numpy, *needed],
        [python, "-m", "pytest", "-n", "auto", "-q", *(sys.argv[1:] or DEFAULT_TESTS)],
    )
    return all(subprocess.run(step, cwd=ROOT).returncode == 0 for step in steps)


if __name__ == "__main__":
    results = {
        f"Python {version}, {label} NumPy": passes(version, label, numpy)
        for version, oldest in OLDEST_NUMPY.items()
        for label, numpy in (("oldest", f"numpy=={oldest}"), ("newest", "numpy"))
    }
    for pair, passed in results.items():
        print(f"{pair}: {'passed' if passed else 'FAILED'}")
    sys.exit(not all(results.values()))
