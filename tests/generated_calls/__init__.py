"""Tests each NumPy function that compiles against NumPy itself, with generated arguments.

A module named `table_*` says how to call the functions of one folder of the library. `tables` gives its format.
"""
