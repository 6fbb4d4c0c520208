"""Reads the filters of Python's `warnings`, and what `scipy.special` does about errors."""

from __future__ import annotations

from jitfront.codegen.runtime import frames, objects
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import c, c_int, inline, provided, stack, word

NAMESPACE, NAME, SEEN, ANSWER = range(4)  # the words of `provided.filters`. SEEN is a tuple of those last read
ACTION, MESSAGE, CATEGORY, MODULE, LINE, FIELDS = range(6)


def float_warnings_wanted(frame: int) -> int:
    frames.hold_gil(frame)
    memo = provided.filters
    filters = c.PyDict_GetItemWithError(word[memo, NAMESPACE], word[memo, NAME])
    if not filters or word[filters + at.TYPE] != c.PyList_Type:
        return 0
    count, seen = word[filters + at.LENGTH], word[memo, SEEN]
    answer = word[memo, ANSWER]
    if count != word[seen + at.LENGTH] or c_int.memcmp(word[filters + at.LIST_ITEMS], seen + at.TUPLE_ITEMS, 8 * count):
        answer = _read_again(filters)
    return objects.errstate_modes() if answer else 0


def special_errors_wanted(frame: int) -> int:
    """SciPy exports no symbol for its thread-local state, so this calls `geterr`."""
    frames.hold_gil(frame)
    module = c.PyDict_GetItemString(c.PyImport_GetModuleDict(), "scipy.special._ufuncs")
    geterr = c.PyDict_GetItemString(c.PyModule_GetDict(module), "geterr") if module else 0
    actions = c.PyObject_CallNoArgs(geterr) if geterr else 0
    if not actions:
        c.PyErr_Clear()
        return 1
    place, kind, action = stack(1), stack(1), stack(1)
    word[place] = wanted = 0
    while c_int.PyDict_Next(actions, place, kind, action):
        if not _is(word[action], "ignore") and not _is(word[kind], "memory"):
            wanted = 1
    c.Py_DecRef(actions)
    return wanted


def _read_again(filters: int) -> int:
    answer = 0
    for index in range(word[filters + at.LENGTH]):
        entry = word[word[filters + at.LIST_ITEMS], index]
        if _concerns_numpy(entry):
            fields = entry + at.TUPLE_ITEMS
            action = word[fields, ACTION]
            answer = _is(action, "error") or _is(action, "always") or _is(action, "all")
            is_general = word[fields, MESSAGE] == word[fields, MODULE] == c._Py_NoneStruct
            if answer or (is_general and not c_int.PyObject_IsTrue(word[fields, LINE])):
                break
    memo, now = provided.filters, c.PyList_AsTuple(filters)
    if not now:
        c.PyErr_Clear()
        return answer
    before, word[memo, SEEN], word[memo, ANSWER] = word[memo, SEEN], now, answer
    c.Py_DecRef(before)
    return answer


def _concerns_numpy(entry: int) -> int:
    if not objects.type_flags(entry) & at.IS_TUPLE or word[entry + at.LENGTH] != FIELDS:
        return 0
    fields = entry + at.TUPLE_ITEMS
    if not objects.type_flags(word[fields, ACTION]) & at.IS_STR:
        return 0
    concerns: int = c_int.PyErr_GivenExceptionMatches(word[c.PyExc_RuntimeWarning], word[fields, CATEGORY])
    return concerns


@inline
def _is(text: int, wanted: int | str) -> int:
    return not c_int.PyUnicode_CompareWithASCIIString(text, wanted)
