"""Specialises a whole function for one call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NoReturn

import numpy as np

from jitfront.errors import CompileError
from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.float_errors import float_warnings_wanted
from jitfront.ir.graph import Graph, Location, Op, Region, Value
from jitfront.ir.ops import ELEMENTWISE, KERNELS
from jitfront.ir.outcome import OTHER_FILTERS
from jitfront.ir.records import dataclass
from jitfront.ir.transforms.squares import round_squares
from jitfront.ir.types import OBJECT
from jitfront.specialise import binding
from jitfront.specialise.aborts import Diverged, GiveUp, Restart, Unsupported
from jitfront.specialise.calls import Calls
from jitfront.specialise.context import FILTERS, Context, Fallback
from jitfront.specialise.decisions import Decisions
from jitfront.specialise.entry_guards import Parameter, observe
from jitfront.specialise.interpreter import Interpreter, activate, inline
from jitfront.specialise.materialise import box
from jitfront.specialise.policy import History, Policy
from jitfront.specialise.reporting import reworded
from jitfront.specialise.type_feedback import fetch, is_same, test
from jitfront.specialise.values import Abstract, External

MAX_ATTEMPTS = 200


@dataclass
class Specialised:
    graph: Graph
    guards: list[str]
    """What each guard expects, by its number."""
    fallbacks: list[Fallback]
    read_from_bytecode: set[str]
    seen: dict[str, str]
    """What the guards were made from, in words."""
    learning: bool
    """Whether running it may show the types of objects, and so lead to better code."""
    reached: dict[Location, CodeType]
    """The lines that were compiled, each with its function."""


def specialise(bound: Sequence[Any], policy: Policy, history: History) -> Specialised:
    """`bound` is the function, then an object for each of its parameters."""
    function: FunctionType = bound[0]
    decisions = Decisions()
    is_guarded = not policy.standalone and FILTERS not in history.refuted
    checks_floats = float_warnings_wanted() if is_guarded else not policy.standalone
    for attempt in range(MAX_ATTEMPTS + 1):
        entry = Region([Value(OBJECT) for _ in bound])
        ctx = Context(entry, policy, history, decisions, checks_floats)
        body = ctx.b.region
        try:
            if attempt == MAX_ATTEMPTS:
                raise GiveUp("the types in it do not settle")
            with np.errstate(all="ignore"):  # for the calls that are folded
                _run(ctx, bound)
        except Restart:
            continue
        except (Unsupported, GiveUp, RecursionError) as error:
            reason = "code nested this deeply" if isinstance(error, RecursionError) else reworded(str(error))
            code = function.__code__
            location = ctx.b.location or (code.co_filename, code.co_firstlineno)
            if policy.fullgraph:
                raise CompileError(f"cannot compile {reason}", *location) from None
            ctx.fallbacks = [Fallback(*location, f"{reason} (the whole function runs in Python)")]
            body, ctx.learning = Region(ops=[Op("plain")]), False
        break
    if not ctx.learning and not _is_worthwhile(body, len(ctx.fallbacks)):
        body = Region(ops=[Op("plain")])
    if is_guarded and body.ops[0].name != "plain":
        wanted = test(ctx.entry, ops.FloatWarningsWanted())
        ctx.entry.emit("guard", [wanted if checks_floats else ctx.entry.invert(wanted)], number=OTHER_FILTERS.number)
    entry.ops += body.ops
    graph = Graph(function.__name__, entry)
    round_squares(graph)
    return Specialised(
        graph,
        ctx.entry.guards,
        ctx.fallbacks,
        ctx.read_from_bytecode,
        decisions.seen,
        ctx.learning,
        ctx.reached,
    )


def _is_worthwhile(body: Region, fallbacks: int) -> bool:
    """A call to Python costs several times what the interpreter takes for it, which native work has to earn back."""
    if not fallbacks or any(op.name in (*KERNELS, "gufunc", "call") for op in body.walk()):
        return True
    loops = (op.region for op in body.walk() if op.name in ("for", "loop") and op.region)
    for names in (Counter(op.name for op in region.walk()) for region in loops):
        native = sum(names[name] for name in (*ELEMENTWISE, "load", "store")) - names["invert"]
        if names["pycall"] <= 1 or native > 2 * names["pycall"]:
            return True
    return False


def _run(ctx: Context, bound: Sequence[Any]) -> None:
    def on_return(value: Abstract) -> NoReturn:
        ctx.b.emit("return", [box(ctx, value)])
        raise Diverged

    calls = Calls(ctx, inline)
    ctx.call = lambda function, /, *arguments, **keywords: calls.call(function, arguments, keywords, False)
    (itself, *inputs), code = ctx.entry.region.arguments, bound[0].__code__
    own_code = fetch(ctx.entry, "attribute", itself, reference("__code__"))
    ctx.entry.guard(is_same(ctx.entry, own_code, code), "its code is unchanged")
    first = bound[0] if ctx.policy.frozen is None else ctx.policy.frozen.setdefault(id(code), bound[0])
    function = External(itself if ctx.policy.frozen is None else reference(first), first, (first.__name__,))
    parameters = {
        name: observe(ctx, found, example, (Parameter(name),))
        for name, found, example in zip(binding.parameter_names(code), inputs, bound[1:])
    }
    with suppress(Diverged):
        activation = activate(ctx, function, code, None, True)
        if ctx.decisions.run_body:
            on_return(ctx.decisions.run_body(ctx, activation, parameters))
        Interpreter(ctx, activation, on_return).run(parameters)


# CPython maps a 16 KB piece of its frame stack whenever a call does not fit, and unmaps it on return, which costs deep
# recursion a tenth of its time. A frame this large gets a piece with as much room again for those that it calls.
_run.__code__ = _run.__code__.replace(co_stacksize=1 << 15)
