"""The optimised graph of a function, in outline."""

from jitfront.dispatch import compiler
from jitfront.ir.ops import KERNELS
from jitfront.ir.structure import is_check
from jitfront.ir.transforms import PASSES, optimise
from jitfront.specialise.policy import History, Policy


def outline(function, *arguments, without=(), dynamic=False):
    """Its kernels, stores and loops, as in "for(fill store)". A loop that uses threads is `spread`."""
    policy = Policy(True, "PSJit", dynamic, dynamic, lambda: None)
    bound = (function, *arguments)
    graph = compiler.specialise(bound, policy, History()).graph
    graph = compiler.speculate(graph, bound) or graph
    return _outline(optimise(graph, check=True, passes=[run for run in PASSES if run not in without]).body)


def _outline(region):
    words = []
    for op in region.ops:
        if op.name in (*KERNELS, "store", "gufunc"):
            words.append(op.name)
        elif op.name in ("for", "loop"):
            words.append(f"{'spread' if op.attributes.get('independent') else op.name}({_outline(op.region)})")
        elif op.region is not None and not is_check(op):
            words.append(_outline(op.region))
    return " ".join(filter(None, words))
