"""Lowers a graph to LLVM text."""
