"""The disk cache of whole variants, from which a new process starts without the compiler.

`memo` stands in front of the compiler. It finds a variant by a `survey` of the call, whose answers are `fingerprints`
of objects. `writing` and `reading` turn a variant into bytes and back.
"""
