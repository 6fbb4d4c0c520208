"""Internal: the typed intermediate representation. `ops.py` lists what it can say."""
