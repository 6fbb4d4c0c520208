"""Internal: what the tests change about the compiler. Nothing else sets these, and users get the values below."""

checking = False
"""Verify each graph, and raise the compiler's own faults in place of running the function in Python."""

warm_start = True
"""Take whole variants from the disk cache. Off, the compiler always runs, so that a test can watch or patch it."""

observing = True
"""Run a call in the Python tier first, if compiled code would have to guess. Off, a test's one call is native."""

cost_model = True
"""Leave to the interpreter what would not beat it. Off, such code is compiled however slowly it runs."""

quick_code: bool | None = None
"""Run unoptimised code first: where optimising takes long (None), wherever that is possible (True) or never (False)."""

checkpoint_unit: int | None = None
"""The bytes in the unit of `ir/autodiff/checkpoints.py`. With a few, even a tiny loop is recomputed."""
