"""The optimised graph of a function, in outline."""

from jitfront.dispatch import compiler
from jitfront.ir import ops
from jitfront.ir.structure import is_check
from jitfront.ir.transforms import PASSES, optimise
from jitfront.specialise.policy import History, Policy


def outline(function, *arguments, without=(), dynamic=False):
    """Its kernels, stores and loops, as in "for(fill store)". A loop that uses threads is `parallel`."""
    policy = Policy(True, "PSJit", dynamic, dynamic, lambda: None)
    bound = (function, *arguments)
    graph = compiler.specialise(bound, policy, History()).graph
    graph = compiler.speculate(graph, bound) or graph
    return _outline(optimise(graph, check=True, passes=[run for run in PASSES if run not in without]).body)


def _outline(region):
    words = []
    for op in region.ops:
        if isinstance(op, (ops.Kernel, ops.Store, ops.Gufunc)):
            words.append(op.name)
        elif isinstance(op, ops.AnyLoop):
            name = "parallel" if isinstance(op, ops.For) and op.independent else op.name
            words.append(f"{name}({_outline(op.body)})")
        elif op.region is not None and not is_check(op):
            words.append(_outline(op.region))
    return " ".join(filter(None, words))
