"""What a user reads when code does not compile."""

import array
import functools
import logging
import pickle
import re
import runpy
import time
import traceback
from fractions import Fraction

import numpy as np
import pytest

from jitfront import CompileError, jit
from jitfront.diagnostics.reasons import Reason

V = np.arange(5.0)
LOG = logging.getLogger("user")
OUR_WORDS = re.compile(
    r"pycall|Unsupported|Abstract|Virtual|Built|External|protocol|jitfront\.|__\w+__|specialis|\ba [aeio]"
)


def helper(a, b):
    return a + b


@functools.lru_cache
def cached(n):
    return n


def with_a_class(a):
    b = a + 1

    class Point:  # here
        pass

    return b


def with_a_match(pair):
    match pair:
        case (x, _):  # here
            return x


def with_a_growing_tuple(a):
    items = ()
    for _ in a[a > 1]:
        items = items + (items,)  # here
    return items


def with_errstate(a):
    with np.errstate(divide="raise"):  # here
        return 1 / a


CASES = [
    (lambda a: print(a), [V], "print()", "return the values"),
    (lambda a: LOG.info("%s", a), [V], "logging.Logger", "return the values"),
    (lambda a: a * time.perf_counter(), [V], "time.perf_counter()", "read the clock"),
    (lambda a: open("data").read(), [V], "compile open()", "read and write"),
    (lambda a: np.save("data", a), [V], "numpy.save()", "read and write"),
    (lambda s: re.split(",", s), ["a,b"], "re.split()", "plain methods of str"),
    (lambda a: np.i0(a), [V], "numpy.i0()", "supported"),
    (lambda a: np.summ(a), [V], "'summ'", "spelling"),
    (lambda a: np.sum(a, foo=1), [V], "numpy.sum() with the argument 'foo'", "check the arguments"),
    (lambda a: np.testing.assert_allclose(a, a), [V], "numpy.testing.assert_allclose()", "`assert`"),
    (lambda a: a * 2, [V.astype(np.longdouble)], "`*` on a float128 array and an int", "float32"),
    (lambda a: a.sum(), [V.astype(object)], "an object array", "convert"),
    (lambda a: a["x"], [np.zeros(3, [("x", "O")])], "indexing a structured array", "each field"),
    (lambda a: a + 1, [V.astype(">f8")], "byte-swapped array", "newbyteorder"),
    (lambda a: np.sqrt(a), [np.ma.array(V)], "numpy.sqrt() with a numpy.ma.MaskedArray", "the mask"),
    (lambda a, k: a.sum(axis=k[0]), [V, np.array([0])], "sum(): the axis must be known", "a constant"),
    (lambda a: a + 1, [np.lib.stride_tricks.as_strided(V, (3,), (0,))], "elements overlap", "a copy"),
    (lambda x: x + 1, [Fraction(1, 2)], "`+` on a fractions.Fraction", "float()"),
    (lambda x: x + 1, [2**200], "an int past 64 bits", "use a float"),
    (lambda a: helper(a), [V], "helper() without its argument 'b'", "Python would refuse"),
    (lambda n: cached(n), [3], "lru_cache", "undecorated"),
    (lambda a: eval("a"), [V], "eval()", "name the variables"),
    (with_a_class, [V], "compile a class definition", "top of the module"),
    (with_a_match, [array.array("d", [1, 2])], "match statement", "elif"),
    (with_a_growing_tuple, [V], "tuple", "in a list"),
    (with_errstate, [V], "np.errstate()", "isfinite"),
]


def refusal(function, *arguments, mode="PSJit"):
    with pytest.raises(CompileError) as caught:
        jit(function, mode=mode, fullgraph=True)(*arguments)
    return caught.value


@pytest.mark.parametrize(("function", "arguments", "reason", "remedy"), CASES, ids=[case[2] for case in CASES])
def test_an_error_has_file_line_text_reason_and_remedy(function, arguments, reason, remedy, mode):
    error = refusal(function, *arguments, mode=mode)
    first, place, text, *hint = lines = str(error).splitlines()
    assert len(lines) < 12 and reason in first and remedy in error.hint and hint[0].startswith("  Hint: ")
    assert place == f'  File "{__file__}", line {error.line}' and ("# here" in text or "(lambda" in text)
    assert not OUR_WORDS.search(first + error.hint)


def test_an_error_in_a_helper_names_the_calls_that_led_there(mode):
    def inner(a):
        print(a)

    def outer(a):
        inner(a)

    error = refusal(outer, V, mode=mode)
    assert error.line == inner.__code__.co_firstlineno + 1
    assert f'Called from "{__file__}", line {outer.__code__.co_firstlineno + 1}' in str(error)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_try_around_a_call_is_not_said_to_be_inside_it(mode):
    def guarded(n, log):
        try:
            return np.ones(n).sum()
        finally:
            log.append(n)

    with pytest.raises(CompileError, match=r"`try` or `with` in a generator, or in a function that is passed on \["):
        jit(lambda n, log: sum(guarded(k, log) for k in range(n)), mode=mode, fullgraph=True)(3, [])


def test_an_error_inside_an_installed_package_is_put_at_the_users_line(tmp_path, mode):
    (file := tmp_path / "site-packages" / "plotting" / "axes.py").parent.mkdir(parents=True)
    file.write_text("def draw(a):\n    print(a)\n")
    draw = runpy.run_path(str(file))["draw"]
    error = refusal(lambda a: draw(a), V, mode=mode)
    assert error.file == __file__ and "the code of plotting" in error.reason
    assert refusal(draw, V, mode=mode).file == str(file)  # unless the package itself uses jit


def test_no_error_reaches_twelve_lines():
    for reason in Reason:
        why = Reason.FULLGRAPH(Reason.INSIDE(reason(1, 2, 3), "many\n" * 50))
        assert len(str(CompileError(why, __file__, 1, [(__file__, line) for line in range(40)])).splitlines()) < 12


def test_the_traceback_of_an_error_leaves_out_the_compiler(mode):
    text = "".join(traceback.format_exception(refusal(lambda a: print(a), V, mode=mode)))
    assert text.count("Traceback") == 1 and "specialise" not in text and text.count("  File ") <= 5


def test_a_function_with_tensor_in_its_name_gets_no_hint_about_tensors():
    with pytest.raises(CompileError, match="tensorinv") as caught:
        jit(lambda a: np.linalg.tensorinv(a, 1), fullgraph=True)(np.eye(2))
    assert "tensor.data" not in caught.value.hint
