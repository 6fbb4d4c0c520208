"""Calls a graph with typed parameters. It takes them as words, and a *plan* says what they are.

An array's words are the start of a header and then its view; a number has one word.
"""

from __future__ import annotations

from jitfront.codegen.runtime import arrays, calls
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import byte, c, call, inline, int32, provided, stack, word
from jitfront.ir.types import BOOL, I64, MAX_SIZE

MOST_WORDS = 4096
VIEW = at.ROOT_OBJECT + 8  # the count never falls to 0, so the rest of a header is not read
BOOL_ELEMENT, INT_ELEMENT = BOOL.dtype.num, I64.dtype.num

# A plan. The constant arrays follow the parameters, and are among the INPUTS.
STRIDED_CODE, DENSE_CODE, POSITIONAL, PARAMETERS, INPUTS, IS_RECURSIVE, FIRST_INPUT = range(0, 56, 8)
ELEMENT, RANK, ITEMSIZE, INPUT_BYTES, INPUT = range(0, 40, 8)  # a number's RANK is -1

# The tuple that `enter` takes. The constant arrays and then the object constants follow.
STATE_PLAN, STATE_BIND, STATE_CHECK, STATE_KEEPER, STATE_ARRAYS = range(5)

REFUSED, STRIDED, DENSE = range(3)


def place_array(
    place: int, input: int, root: int, data: int, sizes: int, strides: int, unit: int, writeable: int
) -> int:
    """Write an array's words, and say how it lies. Its strides count steps of `unit` bytes."""
    rank = word[input + RANK]
    view = place + VIEW
    count = 1
    dense = 1
    for axis in range(rank - 1, -1, -1):
        size = word[sizes, axis]
        stride = word[strides, axis] * unit
        if size < 0 or size > MAX_SIZE:
            return REFUSED
        if size > 1:
            dense &= stride == count * word[input + ITEMSIZE]
        count = arrays.capped_product(count, size)
        word[view + at.VIEW_SIZES, axis] = size
        word[view + at.VIEW_SIZES, rank + axis] = stride
    if count > MAX_SIZE or (count and not data):
        return REFUSED
    for axis in range(rank if count else 0):
        if word[sizes, axis] > 1 and not word[strides, axis]:
            writeable = 0  # its elements share memory, so the order of writes would show
    word[place + at.COUNT] = 1
    word[place + at.ROOT_OBJECT] = root
    word[view + at.VIEW_HEADER] = place
    word[view + at.VIEW_DATA] = data
    word[view + at.VIEW_FLAGS] = at.ROOT | at.WRITEABLE if writeable else at.ROOT
    return DENSE if dense else STRIDED


def launch(plan: int, layout: int, words: int, constants: int) -> int:
    if word[plan + IS_RECURSIVE]:
        calls.find_stack_floor()
    result: int = call(word[plan + (DENSE_CODE if layout == DENSE else STRIDED_CODE)], words, 0, constants)
    return result


@inline
def _place_object(place: int, input: int, value: int) -> int:
    element = word[input + ELEMENT]
    cls = word[value + at.TYPE]
    if word[input + RANK] >= 0:
        if cls != provided.ndarray:
            return REFUSED
        dtype = word[value + at.ARRAY_DTYPE]
        flags = int32[value + at.ARRAY_FLAGS]
        if (
            int32[value + at.ARRAY_RANK] != word[input + RANK]
            or int32[dtype + at.DTYPE_NUMBER] != element
            or byte[dtype + at.DTYPE_BYTE_ORDER] == at.SWAPPED
            or not flags & at.NUMPY_ALIGNED
        ):
            return REFUSED
        data = word[value + at.ARRAY_DATA]
        sizes = word[value + at.ARRAY_SIZES]
        strides = word[value + at.ARRAY_STRIDES]
        return place_array(place, input, value, data, sizes, strides, 1, flags & at.NUMPY_WRITEABLE)
    if element == BOOL_ELEMENT:
        byte[place] = value == c._Py_TrueStruct
        return DENSE if cls == c.PyBool_Type else REFUSED
    if cls != (c.PyLong_Type if element == INT_ELEMENT else c.PyFloat_Type):
        return REFUSED
    if element != INT_ELEMENT:
        word[place] = word[value + at.NUMBER]
        return DENSE
    overflowed = stack(1)
    word[place] = c.PyLong_AsLongLongAndOverflow(value, overflowed)
    return REFUSED if int32[overflowed] else DENSE


def _attempt(state: int, values: int) -> int:
    """The graph's result, or MISSED."""
    plan = word[state, STATE_PLAN] + at.BYTES_DATA
    parameters = word[plan + PARAMETERS]
    constants = state + 8 * (STATE_ARRAYS - parameters)  # so that they count on from the parameters
    words = stack(MOST_WORDS)
    place = words
    layout = DENSE
    for index in range(word[plan + INPUTS]):
        input = plan + FIRST_INPUT + index * INPUT
        found = _place_object(place, input, word[values if index < parameters else constants, index])
        if found == REFUSED:
            return at.MISSED
        if index < parameters:
            layout = min(layout, found)
        place += word[input + INPUT_BYTES]
    return launch(plan, layout, words, constants + 8 * word[plan + INPUTS])


def enter(whole_state: int, values: int, count: int, keywords: int) -> int:
    """A builtin function's fast call. Any call that is not plain goes through the state's binder, which may raise."""
    state = whole_state + at.TUPLE_ITEMS
    plan = word[state, STATE_PLAN] + at.BYTES_DATA
    if not keywords and count == word[plan + PARAMETERS] and count == word[plan + POSITIONAL]:
        result = _attempt(state, values)
        if result != at.MISSED:
            return result
    bound = c.PyObject_Vectorcall(word[state, STATE_BIND], values, count, keywords)
    if not bound:
        return 0
    result = _attempt(state, bound + at.TUPLE_ITEMS)
    if result == at.MISSED:
        checked = c.PyObject_Vectorcall(word[state, STATE_CHECK], bound + at.TUPLE_ITEMS, word[plan + PARAMETERS], 0)
        result = _attempt(state, checked + at.TUPLE_ITEMS) if checked else 0
        c.Py_DecRef(checked)
    c.Py_DecRef(bound)
    if result != at.MISSED:
        return result
    c.PyErr_SetString(word[c.PyExc_ValueError], "an array was changed while it was being passed")
    return 0
