"""Internal: runs a CFG over abstract values and emits IR. `program.specialise` is the way in."""
