"""Compiles a *step*: a function that can tell tensors from arrays, as one that calls `backward` and updates them does.

tensors          what a tensor is while compiling, and the fields of the caller's own
operations       NumPy on tensors, and writes to them
methods          their attributes, and what else Python does with them
interception     sends each call on tensors to one of those two
backpropagation  builds each backward pass, once the whole function has been specialised
"""
