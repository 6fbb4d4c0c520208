"""The Python tier: runs a function as Python that is generated from its CFG, and compiles the hot parts of it.

`regions` finds what belongs to a loop, and `rewriting` makes CFGs with `probes` and with calls of the `parts`.
`identity` says what must stay in Python, and `tier` holds them together for one jitted function.
"""
