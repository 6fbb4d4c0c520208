"""Compares a jitted function with the plain one by the text of all that it gives, the words of its errors included."""

import copy
import warnings

from jitfront import RecompileWarning, jit
from jitfront.dispatch.definition import clear_unfrozen


def _shown(value):
    if isinstance(value, list | tuple):
        return type(value).__name__, [_shown(item) for item in value]
    if type(value) is memoryview:
        return "released" if "released" in repr(value) else (value.format, value.readonly, value.tobytes())
    return type(value).__name__, ascii(value)


def _outcome(function, arguments):
    arguments = arguments() if callable(arguments) else copy.deepcopy(arguments)
    try:
        result = function(*arguments)
    except Exception as error:
        result = error
    return _shown(result), _shown(arguments), [result is x for x in arguments if isinstance(x, bytearray)]


def agree_exactly(function, mode, *calls, fullgraph=True):
    """A call is a tuple of arguments, or a function that makes one. Gives the jitted function."""
    clear_unfrozen()
    jitted = jit(function, mode=mode, fullgraph=fullgraph, dynamic=True)
    for arguments in calls:
        with warnings.catch_warnings(action="ignore", category=RecompileWarning):
            got, want = _outcome(jitted, arguments), _outcome(function, arguments)
        assert got == want, f"for {arguments!a}:\n got {got}\nwant {want}"
    assert jitted.cache_info().compiles
    return jitted
