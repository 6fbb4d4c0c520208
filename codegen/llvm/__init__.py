"""Writes LLVM text, and runs LLVM on it."""
