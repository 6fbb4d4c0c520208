"""Compiles a *step*: a function that can tell tensors from arrays, as one that calls `backward` and updates them does.

tensors          what a tensor is while compiling, and what an attempt notes about them
objects          those that are Python's objects: their guards and fields
histories        which leaves each depends on
holders          the caller's models, lists and dicts that hold them
operations       NumPy on tensors, and writes to them
methods          their attributes and methods
interception     sends each call on tensors to one of the three above
backpropagation  builds each backward pass, once the whole function has been specialised
"""
