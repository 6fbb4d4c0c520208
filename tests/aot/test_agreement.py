"""A loaded graph, a built module and a C library each do what the plain function does."""

import ctypes
import re
import sys
import threading

import numpy as np
import pytest
from aot_corpus import CASES, grid
from observe import difference
from oracle import behaviour

from jitfront import jit
from jitfront.export.saved import load_ir, save_ir

IN_C = [name for name, (*_, in_c) in CASES.items() if in_c]


def assert_agrees(name, compiled):
    function, _, calls, _ = CASES[name]
    for number, call in enumerate(calls):
        found = difference(behaviour(function, call), behaviour(compiled, call))
        assert found is None, f"call {number}: {found}"


@pytest.mark.parametrize("name", CASES)
def test_loaded_graph(name, mode, tmp_path):
    function, signature, *_ = CASES[name]
    save_ir(jit(function, mode, signature), tmp_path / "graph")
    assert_agrees(name, load_ir(tmp_path / "graph"))


@pytest.fixture
def module(built_corpus, import_built):
    return import_built(built_corpus)


@pytest.mark.parametrize("name", IN_C)
def test_module(name, module):
    assert_agrees(name, getattr(module, name))


def test_module_gives_the_message_of_the_plain_function(module):
    messages = []
    for function in (CASES["errors"][0], module.errors):
        with pytest.raises(ValueError) as caught:
            function(-1, 0.1)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1.0] * 3], grid(1, 4, "i8")), "'a' must be of type ndarray, not list"),
        ((grid(2, 3).view(np.matrix), grid(2, 4, "i8")), "'a' must be of type ndarray, not matrix"),
        ((grid(2, 3, "f4"), grid(2, 4, "i8")), "'a' must have dtype float64, not float32"),
        ((grid(2, 3, ">f8"), grid(2, 4, "i8")), "'a' must have dtype float64, not >f8"),
        ((grid(2, 3), np.ones(4, "i8")), "'b' must have rank 2, not 1"),
        ((np.zeros(49, "u1")[1:].view("f8").reshape(2, 3), grid(2, 4, "i8")), "'a' must be aligned"),
        ((grid(2, 4), grid(2, 4, "i8")), "'a' has shape (2, 4), but the signature says (n1, 3)"),
        ((grid(0, 3), grid(0, 4, "i8")), "where n1 is 1 or more"),
        ((grid(2, 3), grid(3, 4, "i8")), "'b' has shape (3, 4)"),
        ((grid(2, 3), grid(2, 6, "i8")), "4 to 8 in steps of 4"),
        ((grid(2, 3), grid(2, 12, "i8")), "'b' has shape (2, 12)"),
    ],
)
def test_module_checks_its_arguments(arguments, message, module):
    with pytest.raises(module.SignatureError, match=re.escape(message)) as caught:
        module.constrained(*arguments)
    assert isinstance(caught.value, TypeError) and isinstance(caught.value, ValueError)


def test_module_binds_like_python(module):
    assert module.constrained(b=grid(1, 4, np.longlong), a=grid(1, 3)) == -19
    assert module.errors(4, x=1.0) == 1.25
    for arguments, keywords in [((), {}), ((1, 1.0, 1), {}), ((1, 1.0), {"n": 1}), ((True, 1.0), {}), ((1, 1), {})]:
        with pytest.raises(TypeError, match="errors"):
            module.errors(*arguments, **keywords)
    with pytest.raises(OverflowError):
        module.errors(2**63, 1.0)


def test_module_keeps_no_reference_and_results_keep_theirs(module):
    a = grid(4, 6)
    before = sys.getrefcount(a)
    results = module.views(a)
    assert results[0].base is a and results[2].flags.owndata and results[3] is results[4]
    del results
    module.views(a=a)
    with pytest.raises(ValueError):
        module.product(a, a)
    assert sys.getrefcount(a) == before


def test_module_from_many_threads(module):
    a, results = grid(700, 800), []
    threads = [threading.Thread(target=lambda: results.append(module.elementwise(a, a)[0])) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 6 and all(np.array_equal(result, a * a + 1) for result in results)


# The C library, called with the types that its header declares

RELEASE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Error(ctypes.Structure):
    _fields_ = (("type", ctypes.c_char_p), ("message", ctypes.c_char * 256))


def array_struct(rank):
    axes = [(name, ctypes.c_int64 * rank) for name in ("shape", "strides") if rank]
    fields = [("data", ctypes.c_void_p), *axes, ("buffer", ctypes.c_void_p), ("release", RELEASE)]
    return type("Array", (ctypes.Structure,), {"_fields_": fields})


def to_c(value):
    if not isinstance(value, np.ndarray):
        return {bool: ctypes.c_bool, int: ctypes.c_int64, float: ctypes.c_double}[type(value)](value)
    axes = [value.shape, tuple(stride // value.itemsize for stride in value.strides)] if value.ndim else []
    return array_struct(value.ndim)(value.ctypes.data, *axes)


def dtype_of(c_type):
    if found := re.fullmatch(r"jitfront_([a-z])(\d+)", c_type):
        return np.dtype(f"{found[1]}{int(found[2]) // 8}")
    return np.dtype({"float": "f4"}.get(c_type, c_type.removeprefix("jitfront_").removesuffix("_t")))


def call_c(built, name, arguments):
    """The status, the error and copies of the results."""
    symbol = f"{built.header.stem}_{name}"
    prototype = re.search(rf"{symbol}\(([^)]*)\);", built.header.read_text())[1]
    outputs = re.findall(r"(\w+?)(?:_(\d+)d)? \*result", prototype)
    places = [array_struct(int(rank))() if rank else (ctypes.c_char * 16)() for _, rank in outputs]
    error, results = Error(), []
    function = getattr(ctypes.CDLL(built.library), symbol)
    status = function(*map(to_c, arguments), *map(ctypes.byref, places), ctypes.byref(error))
    for (c_type, rank), place in zip(outputs, places):
        dtype = dtype_of(c_type)
        if status:
            assert not any(bytes(place))
        elif not rank:
            results.append(np.frombuffer(place, dtype)[0])
        else:
            shape, strides = (tuple(getattr(place, field, ())) for field in ("shape", "strides"))
            first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(place.data), dtype)
            results.append(np.lib.stride_tricks.as_strided(first, shape, [x * dtype.itemsize for x in strides]).copy())
            if place.buffer:
                place.release(place.buffer)
    return status, error, results


def leaves(value):
    if isinstance(value, dict | tuple | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [] if value is None else [value]


@pytest.mark.parametrize("name", IN_C)
def test_library(name, built_corpus):
    function, _, calls, _ = CASES[name]
    for call in calls:
        mine, theirs = call(), call()
        if name in ("in_place", "writes_then_fails", "recursive_fill") and not mine[0].flags.writeable:
            continue  # C has no such flag
        status, error, results = call_c(built_corpus, name, theirs)
        try:
            expected = leaves(function(*mine))
        except Exception as raised:
            assert (status, error.type.decode()) == (2, type(raised).__name__)
            if name == "errors" and not isinstance(raised, ZeroDivisionError):
                assert error.message.decode() == str(raised)
        else:
            assert (status, error.type, error.message) == (0, b"", b"")
            for want, have in zip(expected, results, strict=True):
                np.testing.assert_allclose(have, want, rtol=1e-14, strict=isinstance(want, np.ndarray | np.generic))
        np.testing.assert_equal(theirs, mine)
