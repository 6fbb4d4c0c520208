"""The vectorcall function of an `Entry`."""

from __future__ import annotations

from jitfront.codegen.runtime import frames, objects
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import c, c_int, call, inline, stack, word
from jitfront.codegen.system import routines as system

COUNT_MASK = (1 << 63) - 1
MOST_STACK = 1 << 26
ASSUMED_STACK = 1 << 19  # where the system does not say


def enter(entry: int, arguments: int, flagged_count: int, keywords: int) -> int:
    here = stack(1)
    floor = system.stack_floor()
    if frames.is_below_floor(here, floor):
        c.PyErr_SetString(word[c.PyExc_RecursionError], "maximum recursion depth exceeded")
        return 0
    if not floor:
        find_stack_floor()
    state = word[entry + at.FIRST_SLOT]
    items = state + at.TUPLE_ITEMS
    function = word[items, at.STATE_FUNCTION]
    if word[function + at.FUNCTION_CODE] != word[items, at.STATE_CODE]:
        done = _call_method(entry, "_read_signature", 0, 0)
        c.Py_DecRef(done)
        return enter(entry, arguments, flagged_count, keywords) if done else 0
    frames.retain_mortal(state)
    result: int = at.RUN_PLAIN
    if objects.errstate_is_quiet():
        result = _dispatch(entry, items, arguments, flagged_count & COUNT_MASK, keywords)
    if result == at.RUN_PLAIN:
        result = c.PyObject_Vectorcall(function, arguments, flagged_count, keywords)
    frames.release_mortal(state)
    return result


def find_stack_floor() -> None:
    if not system.stack_floor():
        system.set_stack_floor(_stack_floor(stack(1)))


def _stack_floor(here: int) -> int:
    """Calls are refused in the last quarter of the thread's stack, which is left for whatever they would call."""
    bounds = stack(2)
    if system.find_stack(bounds):
        floor: int = word[bounds] + word[bounds, 1] - min(word[bounds, 1], MOST_STACK) // 4 * 3
        return floor
    return here - ASSUMED_STACK // 4 * 3


def _call_method(entry: int, name: int | str, arguments: int, count: int) -> int:
    method = c.PyObject_GetAttrString(entry, name)
    result: int = c.PyObject_Vectorcall(method, arguments, count, 0) if method else 0
    c.Py_DecRef(method)
    return result


@inline
def _dispatch(entry: int, state: int, arguments: int, count: int, keywords: int) -> int:
    signature = word[state, at.STATE_SIGNATURE] + at.BYTES_DATA
    parameters = word[signature + at.PARAMETERS]
    in_order = not keywords and count == parameters and count == word[signature + at.POSITIONAL]
    if in_order:
        result = _try_variants(state, arguments, parameters)
        if result != at.MISSED:
            return result
    bound = c.PyTuple_New(1 + parameters)
    if not bound:
        return 0
    _put(bound + at.TUPLE_ITEMS, word[state, at.STATE_FUNCTION])
    values = bound + at.TUPLE_ITEMS + 8
    if not _bind(state, values, arguments, count, keywords):
        result = 0 if c.PyErr_Occurred() else at.RUN_PLAIN
    else:
        result = at.MISSED if in_order else _try_variants(state, values, parameters)
        if result == at.MISSED:
            result = _report_miss(entry, bound, arguments, count, keywords)
            if result and word[result + at.TYPE] == word[state, at.STATE_INSTEAD]:
                instead = result
                result = c.PyObject_Vectorcall(word[instead + at.TUPLE_ITEMS], arguments, count, keywords)
                c.Py_DecRef(instead)
    c.Py_DecRef(bound)
    return result


def _try_variants(state: int, values: int, count: int) -> int:
    variants = word[state, at.STATE_VARIANTS]
    records = word[variants + at.FIRST_SLOT]
    if not word[records + at.LENGTH]:
        return at.MISSED
    frames.retain_mortal(records)  # keeps their code alive, whatever replaces them meanwhile
    result = at.MISSED
    for index in range(word[records + at.LENGTH]):
        record = word[records + at.TUPLE_ITEMS, index] + at.TUPLE_ITEMS
        code = word[record, at.RECORD_CODE] + at.BYTES_DATA
        if word[code + at.CODE_PARAMETERS] == 1 + count:
            constants = record + 8 * at.RECORD_CONSTANTS
            outcome = call(word[code + at.CODE_ADDRESS], word[state, at.STATE_FUNCTION], values, constants, 0)
            if outcome & at.TAG_MASK != at.MISSED:
                word[variants + at.RAW_WORD] += outcome != at.RUN_PLAIN
                result = outcome
                break
    frames.release_mortal(records)
    return result


def _put(place: int, value: int) -> None:
    c.Py_IncRef(value)
    word[place] = value


def _tuple_of(values: int, count: int) -> int:
    result: int = c.PyTuple_New(count)
    for index in range(count if result else 0):
        _put(result + at.TUPLE_ITEMS + 8 * index, word[values, index])
    return result


def _bind(state: int, values: int, arguments: int, count: int, keywords: int) -> int:
    """Fill `values` with new references. Returns 0 if the call does not bind, or with an exception."""
    signature = word[state, at.STATE_SIGNATURE] + at.BYTES_DATA
    names = word[state, at.STATE_NAMES] + at.TUPLE_ITEMS
    positional = word[signature + at.POSITIONAL]
    named = word[signature + at.NAMED]
    for index in range(min(count, positional)):
        _put(values + 8 * index, word[arguments, index])
    if word[signature + at.HAS_ARGS]:
        word[values, named] = _tuple_of(arguments + 8 * positional, max(count - positional, 0))
        if not word[values, named]:
            return 0
    elif count > positional:
        return 0
    others = 0
    if word[signature + at.HAS_KWARGS]:
        others = c.PyDict_New()
        word[values, word[signature + at.PARAMETERS] - 1] = others
        if not others:
            return 0
    for keyword in range(word[keywords + at.LENGTH] if keywords else 0):
        name = word[keywords + at.TUPLE_ITEMS, keyword]
        value = word[arguments, count + keyword]
        if word[name + at.TYPE] != c.PyUnicode_Type:
            return 0
        index = word[signature + at.POSITIONAL_ONLY]
        while index < named and c_int.PyUnicode_Compare(name, word[names, index]):
            index += 1
        if index < named and not word[values, index]:
            _put(values + 8 * index, value)
        elif index < named or not others or c_int.PyDict_SetItem(others, name, value):
            return 0
    function = word[state, at.STATE_FUNCTION]
    for index in range(named):
        if not word[values, index]:
            value = _default(function, index - positional, word[names, index])
            if not value:
                return 0
            _put(values + 8 * index, value)
    return 1


def _default(function: int, past_positional: int, name: int) -> int:
    if past_positional >= 0:
        defaults = word[function + at.FUNCTION_KEYWORD_DEFAULTS]
        return c.PyDict_GetItem(defaults, name) if defaults else 0
    defaults = word[function + at.FUNCTION_DEFAULTS]
    index = word[defaults + at.LENGTH] + past_positional if defaults else -1
    return word[defaults + at.TUPLE_ITEMS, index] if index >= 0 else 0


def _report_miss(entry: int, bound: int, arguments: int, count: int, keywords: int) -> int:
    positional = _tuple_of(arguments, count)
    named = c.PyDict_New() if positional else 0
    failed = not named
    for keyword in range(word[keywords + at.LENGTH] if keywords else 0):
        name = word[keywords + at.TUPLE_ITEMS, keyword]
        failed = failed or c_int.PyDict_SetItem(named, name, word[arguments, count + keyword])
    passed = stack(3)
    word[passed, 0] = bound
    word[passed, 1] = positional
    word[passed, 2] = named
    result = 0 if failed else _call_method(entry, "on_miss", passed, 3)
    c.Py_DecRef(positional)
    c.Py_DecRef(named)
    return result
