"""Runs a function through the specialiser, the verifier and the evaluator, which is far cheaper than through LLVM."""

from jitfront import CompileError
from jitfront.dispatch.config import JitConfig
from jitfront.ir.evaluate import evaluate
from jitfront.ir.outcome import PLAIN, Miss
from jitfront.ir.transforms import optimise
from jitfront.specialise import program
from jitfront.specialise.policy import History, Policy


class Evaluated:
    """Like a jitted function, it keeps variants, and replaces them after type feedback. It takes no keywords."""

    def __init__(self, function, mode, fullgraph, dynamic):
        self.function, self.mode, self.fullgraph, self.dynamic = function, mode, fullgraph, dynamic
        self.history, self.graphs = History(), []

    def __call__(self, *arguments):
        bound = (self.function, *arguments)
        for graph in [*self.graphs, None]:
            outcome = evaluate(graph or self._compile(bound), *bound)
            if not isinstance(outcome, Miss):
                return self.function(*arguments) if outcome is PLAIN else outcome
        raise CompilerFault("a variant misses the call that it was compiled for")

    def _compile(self, bound):
        def retire():
            self.graphs = [other for other in self.graphs if other is not graph]

        generalise_all = self.dynamic or self.history.compilations >= 2
        policy = Policy(self.fullgraph, self.mode, True, generalise_all, retire, config=JitConfig())
        try:
            graph = optimise(program.specialise(bound, policy, self.history).graph, check=True)
        except CompileError:
            raise
        except Exception as error:
            raise CompilerFault from error
        self.history.compilations += 1
        self.graphs.insert(0, graph)
        return graph


class CompilerFault(BaseException):
    """No `Exception`, so that it is not taken for one that the program raised."""
