"""Compiles graphs that take typed parameters, and use Python objects only for their results and errors.

The lowering is the JIT's. Such code reaches Python only through the run-time, so the same object code serves a Python
module, and a C library that brings its own `materialise.box` and `materialise.throw`.
"""
