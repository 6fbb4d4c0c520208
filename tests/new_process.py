"""Runs a script in a process that has not imported jitfront yet."""

import os
import subprocess
import sys
from pathlib import Path


def output_of_script(script, *arguments, path=Path(__file__).parents[1], **environment):
    """Warnings are errors there."""
    command = [sys.executable, "-P", "-W", "error", "-c", script, *map(str, arguments)]
    variables = {**os.environ, "PYTHONPATH": str(path), **environment}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
