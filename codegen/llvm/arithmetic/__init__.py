"""The code of each scalar operation, for one number or a vector of them. `llvm/scalars.py` is the way in."""
