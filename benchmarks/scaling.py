"""How compile time grows with the length of a program and with the data in its containers.

Each family of programs is compiled at one size and at ten times that, with no budget and nothing cached. The target is
at most 12 times the time. A stage's figure is its CPU time in milliseconds at each size.

usage: python scaling.py [-k TEXT,...] [--size N] [--mode PIJit] [--last STAGE]
"""

import argparse
import gc
import os
import tempfile
import time
from pathlib import Path

os.environ["JITFRONT_NUM_THREADS"] = "1"

import numpy as np

import jitfront.library
from jitfront.codegen import background
from jitfront.codegen.engine import compile_graph
from jitfront.frontend.read import read_cfg
from jitfront.frontend.structure import structure_of
from jitfront.ir.transforms import optimise
from jitfront.ir.transforms.speculation import speculate
from jitfront.specialise.policy import History, Policy
from jitfront.specialise.program import specialise

STAGES = ("read", "specialise", "passes", "code")
TARGET = 12
FAMILIES = {}
A = np.linspace(1, 2, 4000)


def family(make):
    """`make(n)` gives the lines of a module that defines `f`, and then the arguments."""
    FAMILIES[make.__name__] = make
    return make


def each(n, *lines):
    return [line.format(k=k, next=k + 1) for k in range(n) for line in lines]


def listing(n, item):
    return ", ".join(each(n, item))


# Long programs


@family
def array_statements(n):
    return ["def f(a, b):", *each(n, " a = np.sqrt(a * b + {k})"), " return a"], A, A


@family
def reductions(n):
    return ["def f(a):", " t = 0.0", *each(n, " t += (a[{k}:] * t).sum()"), " return t"], A


@family
def writes_to_slices(n):
    return ["def f(a, b):", *each(n, " a[{next}:] += b[:-{next}]")], A.copy(), A


@family
def statements_in_a_loop(n):
    return ["def f(a):", " for i in range(2000):", *each(n, "  a[i + {k}] += a[i] * {k}.5")], A.copy()


@family
def loops(n):
    return ["def f(a):", " t = 0.0", *each(n, " for i in range(900):", "  t = t * a[i + {k}] + 1"), " return t"], A


@family
def branches(n):
    return ["def f(a):", " t = 0.0", *each(n, " if a[{k}] > t:", "  t += a[{next}]"), " return t"], A


@family
def elif_chain(n):
    arms = each(n, " elif x < {k}.5:", "  t = a[{k}] * x")
    return ["def f(a, x):", " t = x", " if x < 0:", "  t = 0.0", *arms, " return t"], A, 1.0


@family
def early_returns(n):
    return ["def f(a, x):", *each(n, " if x < a[{k}]:", "  return x * {k}"), " return x"], A, 1.0


@family
def variables(n):
    return ["def f(a):", *each(n, " v{k} = a[{k}] * 2"), " t = 0.0", *each(n, " t += v{k}"), " return t"], A


@family
def variables_across_branches(n):
    body = each(n, " v{k} = a[{k}]", " if v{k} > 1.5:", "  v{k} = -v{k}")
    return ["def f(a):", *body, " t = 0.0", *each(n, " t += v{k}"), " return t"], A


@family
def variables_in_a_loop(n):
    body = each(n, "  v{k} = v{k} * 0.5 + x")
    return ["def f(a):", *each(n, " v{k} = 0.0"), " for x in a:", *body, f" return {listing(n, 'v{k}')}"], A


@family
def arguments(n):
    return [f"def f({listing(n, 'v{k}')}):", " t = 0.0", *each(n, " t += v{k}[0]"), " return t"], *[A] * n


@family
def fallbacks(n):
    return ["def f(a):", *each(n, " a = a * a + {k}", " print(a[0], file=None)"), " return a"], A


@family
def side_exits(n):
    return ["def f(a, m):", *each(n, " m = m * int(a[{k}]) + {k}", " a[{k}] = m"), " return m"], A.copy(), 3


@family
def handlers(n):
    body = each(n, " try:", "  t += a[int(t) + {k}]", " except IndexError:", "  t = 0.0")
    return ["def f(a):", " t = 0.0", *body, " return t"], A


@family
def helpers(n):
    defined = each(n, "def g{k}(a):", " return a * {k}.5 + 1")
    return [*defined, "def f(a):", *each(n, " a = g{k}(a)"), " return a"], A


@family
def calls_of_one_helper(n):
    helper = ["def g(a):", " return (a - a.mean()) / a.std()"]
    return [*helper, "def f(a):", *each(n, " a = g(a) + {k}"), " return a"], A


@family
def local_lists(n):
    body = each(n, " v = []", " for i in range(int(a[{k}])):", "  v.append(a[i])", " t += len(v)")
    return ["def f(a):", " t = 0", *body, " return t"], A


@family
def attributes(n):
    state = ["class State:", " pass", "s = State()", *each(n, "s.v{k} = 1.0")]
    return [*state, "def f(a):", " for x in a:", *each(n, "  s.v{k} += x")], A


# Large data


@family
def list_of_arrays(n):
    return ["def f(arrays):", " for a in arrays:", "  a -= a.mean() / np.abs(a).max()"], [A.copy() for _ in range(n)]


@family
def dict_of_arrays(n):
    table = {f"w{k}": np.ones((k + 2,) * (1 + k % 2)) for k in range(n)}
    return ["def f(d):", " return {name: a / np.abs(a).max() for name, a in d.items()}"], table


@family
def tuple_of_arrays(n):
    return ["def f(arrays):", " return sum([np.sqrt(a).sum() for a in arrays])"], (A,) * n


@family
def stacked_arrays(n):
    return ["def f(arrays):", " return np.stack(arrays).sum(0) + np.concatenate(arrays).sum()"], [A] * n


@family
def nested_tuples(n):
    return ["def f(rows):", " return sum(x * x for row in rows for x in row)"], ((1.5,) * 12,) * n


@family
def tree_of_parameters(n):
    walk = ["def walk(g, t):", " if isinstance(t, dict):", "  return {k: walk(g, v) for k, v in t.items()}"]
    walk += [" return [walk(g, v) for v in t] if isinstance(t, list) else g(t)"]
    tree = {"words": A, "blocks": [{"up": A, "norm": {"gain": A, "bias": A}} for _ in range(n // 4)]}
    return [*walk, "def f(tree):", " return walk(lambda a: a - 0.1 * np.tanh(a), tree)"], tree


@family
def two_strings(n):
    body = [" t = 0", " for x in a:", "  for y in b:", "   t += m[t % 9] if x == y else 1", " return t"]
    return ["def f(a, b, m):", *body], ("ACGT" * n)[:n], ("the quick brown fox " * n)[:n], np.arange(9)


@family
def array_literal(n):
    return ["def f(a):", f" return np.array({np.arange(200.0 * n).reshape(-1, 50).tolist()}) @ a[:50]"], A


@family
def list_literal(n):
    return ["def f(a):", f" t = [{listing(20 * n, '{k}.5')}]", " return sum([t[int(x)] for x in a])"], A


@family
def rows_literal(n):
    return ["def f(a):", f" t = ({listing(5 * n, '({k}, {k}.5)')})", " return sum([a[k] * x for k, x in t])"], A


@family
def dict_literal(n):
    return ["def f(a):", f" t = {{{listing(5 * n, '{k}: {k}.5')}}}", " return sum([t[int(x)] for x in a])"], A


def load(lines, folder):
    """From a file, so that PSJit finds the source."""
    path = Path(folder, f"program{len(os.listdir(folder))}.py")
    path.write_text("\n".join(["import numpy as np", *lines, ""]))
    scope = {"__name__": path.stem}
    exec(compile(path.read_text(), str(path), "exec"), scope)
    return scope["f"]


def stages(function, arguments, mode):
    """Does one more stage at each step."""
    yield structure_of(read_cfg(function.__code__, mode, function.__globals__))
    bound = [function, *arguments]
    yield (found := specialise(bound, Policy(False, mode, True, False, lambda: None), History()))
    yield (graph := optimise(speculate(found.graph, bound) or found.graph))
    compile_graph(graph, cache=False)
    yield background.wait()


def measure(make, n, options, folder):
    lines, *arguments = make(n)
    seconds, steps = {}, stages(load(lines, folder), arguments, options.mode)
    gc.collect()
    for stage in STAGES[: STAGES.index(options.last) + 1]:
        start = time.process_time()
        next(steps)
        seconds[stage] = time.process_time() - start
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("-k", default="", help="only the families whose name holds one of these texts")
    parser.add_argument("--size", type=int, default=20)
    parser.add_argument("--mode", default="PSJit")
    parser.add_argument("--last", default=STAGES[-1], choices=STAGES, help="stop after this stage")
    options = parser.parse_args()
    jitfront.library.finish_loading()
    print(f"{'':26}{''.join(f'{stage:>13}' for stage in STAGES)}")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in FAMILIES.items():
            if any(text in name for text in options.k.split(",")):
                measure(make, 4, options, folder)  # which imports what it needs
                small, large = (measure(make, n, options, folder) for n in (options.size, 10 * options.size))
                cells = "".join(f"{small[stage] * 1e3:7.0f}{large[stage] * 1e3:6.0f}" for stage in small)
                ratio = sum(large.values()) / sum(small.values())
                print(f"{name:26}{cells}{ratio:7.1f}x{'' if ratio <= TARGET else '  over'}", flush=True)


if __name__ == "__main__":
    main()
