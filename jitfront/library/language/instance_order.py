"""Finds the key by which a class orders its instances, as `self.cost` in `return self.cost < other.cost`.

Any other `__lt__` may not be a total order. Then the result of a sort depends on which comparisons CPython makes.
"""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, Immediate, Operand, ReturnValue, Unreadable
from jitfront.frontend.read import read_cfg
from jitfront.library.language.objects import special_method
from jitfront.records import NamedTuple
from jitfront.specialise import binding
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.values import Abstract, Const, Virtual, lift

Expression = tuple[Any, ...]
"""A function and the expressions of its arguments, `(Const, value)`, or `(Parameter, number)`."""

_FUNCTIONS = (getattr, protocol.build_tuple, operator.getitem, operator.neg, operator.add, operator.sub, operator.mul)


class Parameter:
    """Marks `self` or `other` in an expression."""


class Order(NamedTuple):
    key: Expression
    is_descending: bool


def order_of(ctx: Context, cls: Any) -> Order:
    if method := special_method(ctx, Virtual(cls, ()), "__lt__"):
        code = binding.code_of(ctx, method)
        owner = next(base for base in cls.__mro__ if "__lt__" in vars(base))
        if getattr(vars(owner).get("__dataclass_params__"), "order", False) and code.co_filename == "<string>":
            names = (field.name for field in dataclasses.fields(owner) if field.compare)
            return Order((protocol.build_tuple, *((getattr, (Parameter, 0), (Const, x)) for x in names)), False)
        try:
            test, *sides = _returned(read_cfg(code, "PIJit"))
        except Unreadable:
            test = None
        if test in (operator.lt, operator.gt):
            for own, other in (sides, sides[::-1]):
                if _is_key(own) and _renamed(own) == other:
                    return Order(own, (own is sides[0]) == (test is operator.gt))
    raise Unsupported(Reason.ARGUMENT_TYPE("instances whose `__lt__` does not just compare their attributes"))


def _returned(cfg: CFG) -> Expression:
    """What a function of two parameters and no branch returns. `(None,)` stands for anything else."""
    found: dict[Operand | None, Expression] = {name: (Parameter, k) for k, name in enumerate(cfg.code.co_varnames[:2])}
    block = cfg.blocks[0]
    if not isinstance(block.terminator, ReturnValue) or cfg.code.co_argcount != 2:
        return (None,)
    for step in block.instructions:
        inputs = [(Const, x.value) if isinstance(x, Immediate) else found.get(x, (None,)) for x in step.operands]
        if step.opcode in ("load_local", "move"):
            found[step.target] = inputs[0]
        elif any(map(step.calls, (*_FUNCTIONS, operator.lt, operator.gt))):
            found[step.target] = inputs[0][1], *inputs[1:]
        else:
            return (None,)
    return found.get(block.terminator.value, (None,))


def _is_key(expression: Expression) -> bool:
    head, *rest = expression
    return head is Const or expression == (Parameter, 0) or (head in _FUNCTIONS and all(map(_is_key, rest)))


def _renamed(key: Expression) -> Expression:
    head, *rest = key
    return key if head is Const else (Parameter, 1) if head is Parameter else (head, *map(_renamed, rest))


def evaluate(ctx: Context, key: Expression, instance: Abstract) -> Abstract:
    head, *rest = key
    if head is Const or head is Parameter:
        return lift(rest[0]) if head is Const else instance
    steps, value = ctx.user_steps, ctx.call(Const(head), *(evaluate(ctx, part, instance) for part in rest))
    if ctx.user_steps != steps:  # it would run once for each comparison
        raise Unsupported(Reason.ARGUMENT_TYPE("instances that are ordered by a property"))
    return value
