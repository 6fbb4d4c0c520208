"""Internal: `jit`, the variants of a function, and when to compile another."""
