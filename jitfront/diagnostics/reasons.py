"""What a user can do about each reason for which code does not compile."""

from __future__ import annotations

import re

_OUTSIDE = "outside the jitted function"
_NATIVE_DTYPES = "bool, integers, float32, float64, complex64 and complex128"

# The first pattern that is found in the reason decides, so those about a value come before those about its use.
_REMEDIES = {
    r"\b(print|input)\(|logging\.|warnings\.|sys\.std": f"return the values, and report them {_OUTSIDE}",
    r"\bopen\(|numpy\.(save|load|genfromtxt|fromfile)|\b(json|pickle|csv|pathlib|os|posix|io)\.": (
        f"read and write {_OUTSIDE}, and pass arrays in and out"
    ),
    r"\btime\.|\bdatetime\.": f"read the clock {_OUTSIDE}, and pass a number in if it is needed",
    r"sys\.exit": "raise an exception, or return a status",
    r"numpy\.testing": "use an `assert` statement, as in `assert np.allclose(a, b)`",
    r"pandas|xarray|DataFrame|Series": f"take the arrays out with .to_numpy() {_OUTSIDE}, and pass those",
    r"of another package|the code of": f"call it {_OUTSIDE}, or give it a version that compiles with @overload",
    r"scipy\.sparse": "pass the matrix's data, indices and indptr arrays, and loop over those",
    r"MaskedArray": "pass the data and the mask as two arrays",
    r"numpy\.(matrix|memmap|recarray)": "pass np.asarray() of it",
    r"float16|float128|longdouble|complex256": "use float32 or float64, for instance through .astype(np.float32)",
    r"datetime64|timedelta64": 'pass the times as integers, through .view("int64")',
    r"structured array": 'pass each field as an array of its own, as in a["x"]',
    r"unaligned|byte-swapped": 'pass a copy, as from a.astype(a.dtype.newbyteorder("="))',
    r"elements overlap": "pass a copy, or a read-only view as from np.broadcast_to",
    r"\b[Tt]ensors?\b": "keep side effects and conversions out of functions that take tensors, or pass tensor.data",
    r"this iterator is shared": "make a list of it first, or loop over it where it is made",
    r"keys of this dict": "give the dict the same keys in every call, or pass keys and values as arrays",
    r"(object|string) array|the dtype": f"compiled arrays hold {_NATIVE_DTYPES}: convert to one of those",
    r"past 64 bits": "compiled ints have 64 bits: use a float, or reduce the number first",
    r"Fraction|Decimal": "convert it with float() before the call",
    r"lru_cache": "call the undecorated function, and keep results in an array or a dict",
    r"numpy\.(vectorize|frompyfunc)": "call the function in a plain loop, which compiles",
    r"numpy\.nditer": "loop over np.ndindex(a.shape) or a.flat",
    r"errstate|seterr": "test for the bad values yourself, for instance with np.isfinite, and raise",
    r"running frame": "name the variables directly, or pass them in a dict",
    r"class definition": "move the class to the top of the module",
    r"match statement": "use if and elif with isinstance() and len()",
    r"the import of": "move the import to the top of the module",
    r"bare raise": "name the exception to raise",
    r"generator with": "move the `try` or `with` to the loop that uses the generator, or return a list",
    r"`with` on": f"put the `with` {_OUTSIDE}",
    r"\bstring|\bstr\b|a format|\bre\.": f"work on text {_OUTSIDE}, and pass numbers or arrays in and out",
    r"known when compiling": "make it a constant, or an int argument, and not a value that is computed from data",
    r"^(cannot compile )?(the argument '|\w+\(\) with(out its argument| \d+ arguments))": (
        "check the call against the function's parameters, since Python would refuse it too"
    ),
    r"the attribute '\w+' of a module": "check the spelling, or import that submodule at the top of the file",
    r"iterating over|a loop over": "pass a list, a tuple or an array, for instance through list()",
    r"Python object and a tuple": "collect the items in a list, since a tuple's length cannot vary",
    r"do not settle|depends? on the run|changes? (its|their) kind|changing their kind|more deeply each time": (
        "keep each variable to one type, dtype and number of axes"
    ),
    r"Python object": "give this value one type, dtype and number of axes, and make it without a call to Python",
    r"changes size while|grows while": "loop over a copy, as from list()",
    r"steps to compile|nested (more than|this deeply)": "mark helpers with @lazy_inline, or split the function",
    r"recursi": "pass the same types at every depth, or write it as a loop",
    r"a call of an? ": "check that this is a function; compiled code calls plain Python functions and methods",
    r"\(\)(:| with) |the operator|as an index": (
        "check the arguments, and if Python takes them, use the usual types and options or write it as a loop"
    ),
    r"numpy\.|scipy\.|ndarray\.": f"write it with supported functions or a loop, or call it {_OUTSIDE}",
    r"\(\)$": f"call it {_OUTSIDE} and pass the result in, or give it a Python version with @overload",
}
_OTHERWISE = f"do this {_OUTSIDE}, and pass numbers, arrays, or tuples, lists and dicts of them"


def remedy_for(reason: str) -> str:
    return next((remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, reason)), _OTHERWISE)
