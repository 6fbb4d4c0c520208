"""Internal: source and bytecode to a CFG, and a CFG back to Python."""
