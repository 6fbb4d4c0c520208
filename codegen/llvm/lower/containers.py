"""Lowers the commonest calls on Python's containers and instances to its C API, in place of a materialisation."""

from __future__ import annotations

import operator
from collections import deque
from typing import Any

from jitfront.codegen.llvm.emit import Val, integer
from jitfront.codegen.llvm.lower.context import LoweringContext
from jitfront.codegen.runtime import deques, objects
from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.graph import Constant
from jitfront.ir.types import F64, I64, OBJECT, Type

# Each returns a negative int if it raised. The library calls these only where they run no Python.
_C_NAMES: dict[Any, str] = {
    operator.setitem: "PyObject_SetItem",
    operator.delitem: "PyObject_DelItem",
    operator.contains: "PySequence_Contains",
    set.add: "PySet_Add",
    set.discard: "PySet_Discard",
    list.append: "PyList_Append",
    object.__setattr__: "PyObject_GenericSetAttr",
    setattr: "PyObject_SetAttr",
}
_DEQUE_ENDS: dict[Any, int] = {deque.appendleft: 0, deque.popleft: 0, deque.append: 1, deque.pop: 1}
_DIRECT = {*map(id, (*_C_NAMES, *_DEQUE_ENDS, deque.__getitem__))}
_BOXERS: dict[Type, str] = {I64: "PyLong_FromLongLong", F64: "PyFloat_FromDouble"}
_WORK = 128


def call_directly(context: LoweringContext, op: ops.Materialise) -> Val | None:
    """The result of a `box` or `pycall`, if it is such a call on objects, of which the last may be a number.

    So may an index.
    """
    kind, *items = op.materialisation
    if kind != "call" or len(items) < 2 or any(item[0] not in ("value", "python") for item in items):
        return None
    callee, *leading, last = (op.values[item[1]] for item in items)
    if not isinstance(callee, Constant) or id(called := callee.value) not in _DIRECT:
        return None
    is_number = items[-1][0] == "python" and last.type in _BOXERS
    at_index = called is operator.setitem and items[2][0] == "python" and leading[1].type is I64
    boxed_already = leading[:1] if at_index else leading
    if any(x.type != OBJECT for x in boxed_already) or not (is_number or last.type == OBJECT):
        return None

    function, boxed = context.function, context.register(last)
    context.spend(integer(_WORK))
    context.hold_gil()
    if called is deque.__getitem__:
        index = boxed if is_number else function.call("i64", "PyLong_AsSsize_t", boxed)
        return context.checked(context.run("ptr", deques.read, *context.registers(leading), index))
    if called is deque.pop or called is deque.popleft:
        return context.checked(context.run("ptr", deques.take, context.register(callee), boxed, _DEQUE_ENDS[called]))
    if is_number:
        boxed = context.checked(function.call("ptr", _BOXERS[last.type], boxed))
    arguments = *context.registers(leading), boxed
    if called in _DEQUE_ENDS:
        status = context.run("i64", deques.add, context.register(callee), arguments[0], _DEQUE_ENDS[called], boxed)
    elif at_index:
        status = context.run("i64", objects.set_index, *arguments)
    else:
        status = function.call("i32", _C_NAMES[called], *arguments)
    if is_number:
        function.call("void", "Py_DecRef", boxed)
    context.fail_if(function.compare("slt", status, integer(0, status.type)))
    result = context.register(reference(None))
    if called is operator.contains:
        yes, no = (context.register(reference(answer)) for answer in (True, False))
        result = function.select(function.compare("ne", status, integer(0, "i32")), yes, no)
    function.call("void", "Py_IncRef", result)
    return result
