"""All that differs by operating system and architecture. `docs/systems.md` is the guide.

`host.py` has the facts, as one row for each. The other modules act on them.
"""
