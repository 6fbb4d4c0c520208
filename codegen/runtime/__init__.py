"""Run-time support, written in the subset of Python that `translate` compiles. Each module is compiled on first use."""
