"""Generated programs over instances, containers and text, compared with plain Python.

`grammar` writes them from the tables in `topics`, `mixed` and `choices`, over the classes and helpers in `prelude`.
`oracle` compares, `running` does so in child processes, and `reducing` makes a failing program small.
"""
