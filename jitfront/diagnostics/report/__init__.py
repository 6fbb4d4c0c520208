"""`explain`, which shows what a function compiles to, and `profile`, which adds where its time goes.

`rehearsal` or `script` compiles while listening to codegen. `steps`, `listing` and `guards` turn that into a `report`,
which `terminal` prints and `page` and `drawing` render. `profiler` measures a call, and `timings` words that.
Only `rehearsal` loads with jitfront.
"""

from jitfront.diagnostics.report.rehearsal import explain, profile

__all__ = ["explain", "profile"]
