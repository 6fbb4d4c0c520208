"""The way back from a CFG to CPython's bytecode, which runs as fast as the code that the CFG was read from.

`registers.py` gives each register a home, `selection.py` picks the bytecode for each instruction, `scheduling.py` puts
operands on the stack and joins the blocks, `peephole.py` merges neighbours, and `assembler.py` makes the code object.
"""
