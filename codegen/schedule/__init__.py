"""Turns a kernel and a `Target` into loop IR. `launch.py` is the way in, and docs/kernels.md the guide."""
