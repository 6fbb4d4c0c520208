"""Builds Python objects from a materialisation's table and the words of its operands. 0 stands for an exception."""

from __future__ import annotations

from jitfront.codegen.runtime import arrays, frames, objects
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import as_double, byte, c, c_int, call, inline, optimised, provided, stack, word
from jitfront.codegen.system import routines as system

FEW_ITEMS = 8
ROWS_AT_ONCE = 4096  # that a list which is consumed gives back
_BATCHES_PER_TRIM = 2


def box(frame: int, materialisation: int, words: int) -> int:
    frames.hold_gil(frame)
    if word[materialisation + at.NODE_KIND] == at.MAKE_HOLDING:
        result = _holding(frame, materialisation, words)
    else:
        result = build(frame, materialisation, words)
    if word[frame + at.SHARED_OBJECTS]:
        c.Py_DecRef(word[frame + at.SHARED_OBJECTS])
        word[frame + at.SHARED_OBJECTS] = 0
    if word[frame + at.HEAP]:
        call(word[word[frame + at.HEAP] + at.HEAP_FORGET], frame)
    return result


def pycall(frame: int, materialisation: int, words: int) -> int:
    # A function written in C may take any time, and never look for signals itself.
    return box(frame, materialisation, words) if frames.check_signals(frame) else 0


def recheck(frame: int, materialisation: int, words: int) -> int:
    """2 if what the materialisation builds is true, and 1 if not. The GIL is left as it was."""
    released = word[frame + at.THREAD_STATE]
    answer = box(frame, materialisation, words)
    if not answer:
        return 0
    outcome: int = 1 + c_int.PyObject_IsTrue(answer)
    c.Py_DecRef(answer)
    if released:
        word[frame + at.THREAD_STATE] = c.PyEval_SaveThread()
    return outcome


def prepare_call(frame: int, materialisation: int, words: int) -> int:
    """From a tuple's materialisation, the result that has `frames.finish` make the call."""
    items = box(frame, materialisation, words) if frames.commit(frame) else 0
    return items + at.PENDING_CALL if items else 0


def throw(frame: int, materialisation: int, words: int) -> int:
    error = box(frame, materialisation, words) if frames.commit(frame) else 0
    if not error:
        return 0
    if objects.type_flags(error) & at.IS_EXCEPTION:
        c.PyErr_SetObject(word[error + at.TYPE], error)
    elif objects.type_flags(error) & at.IS_TYPE and word[error + at.TYPE_FLAGS] & at.IS_EXCEPTION:
        c.PyErr_SetNone(error)
    else:
        c.PyErr_SetString(word[c.PyExc_TypeError], "exceptions must derive from BaseException")
    c.Py_DecRef(error)
    return 0


def build(frame: int, node: int, words: int) -> int:
    kind = word[node + at.NODE_KIND]
    place = words + word[node + at.NODE_PLACE]
    detail = word[node + at.NODE_DETAIL]
    result: int = c._Py_NoneStruct  # what a placeholder becomes
    if kind == at.MAKE_CALL and detail <= FEW_ITEMS:
        return _call(frame, node, words)
    if kind >= at.MAKE_TUPLE:
        return _collect(frame, node, words)
    if kind == at.MAKE_INT and detail:  # a wide one, whose node holds the routine as a table's does
        wide: int = call(word[node + at.NODE_ITEMS], node + at.NODE_ITEMS + 8, detail, words)
        return wide
    if kind == at.MAKE_ARRAY:
        return arrays.box(frame, place, detail, word[node + at.NODE_RANK])
    if kind == at.MAKE_CONSTANT:
        result = word[word[frame + at.CONSTANTS], detail]
    elif kind == at.MAKE_OBJECT:
        result = word[place]
    elif kind < at.MAKE_CHOICE:
        return _number(frame, kind, place, detail)
    elif kind == at.MAKE_CHOICE:
        node += at.NODE_ITEMS
        for _ in range(word[place]):
            node += word[node + at.NODE_BYTES]
        return build(frame, node, words)
    elif kind == at.MAKE_SHARED:
        if detail and word[frame + at.KEEPS_OBJECTS] & at.CONSUMES:  # so the list itself has its object
            return build(frame, node + at.NODE_ITEMS, words)
        return _shared(frame, word[place] if detail else place, node + at.NODE_ITEMS, words)
    elif kind == at.MAKE_RECORD and word[place]:
        word[frame + at.KEEPS_OBJECTS] |= word[node + at.NODE_RANK]
        made: int = call(word[word[frame + at.HEAP] + at.HEAP_BOX], frame, word[place])
        return made
    elif word[place]:
        result = word[word[place] + at.ROWS_OBJECT]
        if not result:
            if kind == at.MAKE_TABLE:  # the node holds the routine, so that only code with tables has to load it
                result = call(word[node + at.NODE_ITEMS], frame, node, words)
            else:
                result = _rows(frame, word[place], words + detail, node + at.NODE_ITEMS, words)
            if not result or not (word[node + at.NODE_RANK] or word[frame + at.KEEPS_OBJECTS]):
                word[word[place] + at.ROWS_OBJECT] = 0
                return result
    c.Py_IncRef(result)
    return result


def _holding(frame: int, node: int, words: int) -> int:
    """An operand may be borrowed from a holder that is consumed, or that Python changes while something is built."""
    first, count = node + at.NODE_ITEMS, word[node + at.NODE_DETAIL]
    word[frame + at.KEEPS_OBJECTS] |= word[node + at.NODE_RANK]
    for held in range(first, first + at.NODE_ITEMS * count, at.NODE_ITEMS):
        value = word[words + word[held + at.NODE_PLACE]]
        if word[held + at.NODE_KIND] == at.MAKE_OBJECT:
            c.Py_IncRef(value)
        elif value:
            word[value + at.COUNT] += 1
    result = build(frame, first + at.NODE_ITEMS * count, words)
    for held in range(first, first + at.NODE_ITEMS * count, at.NODE_ITEMS):
        if word[held + at.NODE_KIND] == at.MAKE_OBJECT:
            c.Py_DecRef(word[words + word[held + at.NODE_PLACE]])
        else:
            frames.release(frame, word[words + word[held + at.NODE_PLACE]])
    return result


@inline
def _number(frame: int, kind: int, place: int, element: int) -> int:
    if kind == at.MAKE_SCALAR:
        result: int = provided.PyArray_Scalar(place, arrays.dtype_of(frame, element), 0)
    elif kind == at.MAKE_BOOL:
        result = c.PyBool_FromLong(byte[place])
    elif kind == at.MAKE_INT:
        result = c.PyLong_FromLongLong(word[place])
    elif kind == at.MAKE_FLOAT:
        result = c.PyFloat_FromDouble(as_double(word[place]))
    else:
        result = c.PyComplex_FromDoubles(as_double(word[place]), as_double(word[place, 1]))
    return result


def _call(frame: int, node: int, words: int) -> int:
    """With the function and its arguments on the stack, which saves a tuple."""
    count, items = word[node + at.NODE_DETAIL], stack(FEW_ITEMS)
    node += at.NODE_ITEMS
    built = 0
    while built < count:
        word[items, built] = build(frame, node, words)
        if not word[items, built]:
            break
        built += 1
        node += word[node + at.NODE_BYTES]
    result: int = _invoke(frame, items, count) if built == count else 0
    while built:  # in the order in which a tuple releases them
        built -= 1
        c.Py_DecRef(word[items, built])
    return result


@inline
def _invoke(frame: int, items: int, count: int) -> int:
    """Call the first item with the others. Every call of a materialisation comes through here, for a trial to see."""
    if word[frame + at.TRIAL] and not frames.ask_trial(frame, at.TRIAL_CALL, items, count):
        return 0
    result: int = c.PyObject_Vectorcall(word[items], items + 8, count - 1, 0)
    return result


def _collect(frame: int, node: int, words: int) -> int:
    kind = word[node + at.NODE_KIND]
    count = word[node + at.NODE_DETAIL]
    items: int = c.PyTuple_New(count)
    if not items:
        return 0
    first = items + at.TUPLE_ITEMS
    node += at.NODE_ITEMS
    for index in range(count):
        item = build(frame, node, words)
        if not item:
            c.Py_DecRef(items)
            return 0
        word[first, index] = item
        node += word[node + at.NODE_BYTES]
    if kind == at.MAKE_TUPLE:
        return items
    if kind == at.MAKE_CALL:
        returned = _invoke(frame, first, count)
        c.Py_DecRef(items)
        return returned
    result: int = c.PySequence_List(items) if kind == at.MAKE_LIST else c.PyDict_New()
    if kind == at.MAKE_DICT:
        for index in range(0, count, 2):
            if result and c_int.PyDict_SetItem(result, word[first, index], word[first, index + 1]):
                c.Py_DecRef(result)
                result = 0
    c.Py_DecRef(items)
    return result


def _rows(frame: int, rows: int, fields: int, node: int, words: int) -> int:
    kind = word[node + at.NODE_KIND]
    is_number = kind >= at.MAKE_BOOL and kind <= at.MAKE_COMPLEX and not word[node + at.NODE_DETAIL]
    if is_number and words + word[node + at.NODE_PLACE] == fields:
        return _numbers(frame, rows, kind)
    result: int = c.PyList_New(0)
    word[rows + at.ROWS_OBJECT] = result  # at once, since a record among the items may hold the list
    size, row = 8 * frames.row_words(rows), 0
    while result and row < word[rows + at.ROW_COUNT]:
        c.memcpy(fields, word[rows + at.ROWS] + size * row, size)
        item = build(frame, node, words)
        failed = not item or c_int.PyList_Append(result, item)
        c.Py_DecRef(item)
        if failed:
            c.Py_DecRef(result)
            return 0
        row += 1
        if row == ROWS_AT_ONCE and word[frame + at.KEEPS_OBJECTS] & at.CONSUMES:
            give_back(frame, rows, row)
            row = 0
    return result


@optimised
def _numbers(frame: int, rows: int, kind: int) -> int:
    """`_rows` for Python's numbers. Making them runs no other code, so the list can have its full length at once."""
    count, size, row = word[rows + at.ROW_COUNT], 8 * frames.row_words(rows), 0
    result: int = c.PyList_New(count)
    word[rows + at.ROWS_OBJECT] = result
    for index in range(count if result else 0):
        item = _number(frame, kind, word[rows + at.ROWS] + size * row, 0)
        if not item:
            c.Py_DecRef(result)
            return 0
        word[word[result + at.LIST_ITEMS], index] = item
        row += 1
        if row == ROWS_AT_ONCE and word[frame + at.KEEPS_OBJECTS] & at.CONSUMES:
            give_back(frame, rows, row)
            row = 0
    return result


def give_back(frame: int, rows: int, count: int) -> None:
    """Drop the first rows of a list, so that it and its object are never both held in full."""
    frames.release_rows(frame, rows, 0, count)
    start = word[rows + at.ROWS]
    word[rows + at.ROWS] += 8 * frames.row_words(rows) * count
    word[rows + at.ROW_COUNT] -= count
    word[rows + at.ROW_ROOM] -= count
    if count >= ROWS_AT_ONCE:
        system.give_back(max(start - system.PAGE + 1, word[rows + at.ROWS_BLOCK]), word[rows + at.ROWS])
        is_due = not word[rows + at.ROW_COUNT] // ROWS_AT_ONCE % _BATCHES_PER_TRIM
        if is_due and frames.holds_references(rows):
            system.trim_heap()  # the lists that the rows held


def _shared(frame: int, address: int, node: int, words: int) -> int:
    """What `node` builds, once for each address within a materialisation."""
    if not word[frame + at.SHARED_OBJECTS]:
        word[frame + at.SHARED_OBJECTS] = c.PyDict_New()
    known = word[frame + at.SHARED_OBJECTS]
    key = c.PyLong_FromLongLong(address) if known else 0
    if not key:
        return 0
    result: int = c.PyDict_GetItem(known, key)
    c.Py_IncRef(result)
    if not result:
        result = build(frame, node, words)
        if result and c_int.PyDict_SetItem(known, key, result):
            c.Py_DecRef(result)
            result = 0
    c.Py_DecRef(key)
    return result
