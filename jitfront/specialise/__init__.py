"""Internal: runs flow over abstract values and emits IR. `program.specialise` is the way in."""
