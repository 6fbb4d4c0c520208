"""The code of each scalar operation, for one number or a vector of them. `codegen.scalars` is the way in."""
