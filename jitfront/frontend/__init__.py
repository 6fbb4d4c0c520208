"""Internal: source and bytecode to flow, and flow back to Python."""
