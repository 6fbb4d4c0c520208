"""Builds a C library and a Python module. `jitfront.aot` is the way in."""
