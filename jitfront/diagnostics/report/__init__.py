"""`explain`: what a function compiles to.

`rehearsal` or `script` compiles while listening to codegen. `steps`, `listing` and `guards` turn that into a `report`,
which `terminal` prints and `page` and `drawing` render. Only `rehearsal` loads with jitfront.
"""

from jitfront.diagnostics.report.rehearsal import explain

__all__ = ["explain"]
