import functools
import gc
import itertools
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from native_graphs import (
    ADD,
    CALL,
    CALL_WITH,
    ROOT,
    assert_no_leak,
    build,
    graph_of,
    malloc_bytes,
    output_of,
    returning,
)

from jitfront.codegen.engine import compile_graph
from jitfront.codegen.entry import Entry, Variants


class Recording(Entry):
    def on_miss(self, bound, args, kwargs):
        return "miss", bound, args, kwargs


def recording(function, *executables):
    variants = Variants()
    variants.replace(executables)
    return Recording(function, variants, cache=False), variants


def echo(count):
    names = [f"p{k}" for k in range(count)]
    return build(" ".join(["f", *names]), returning("%f", "%f", *(f"%{name}" for name in names)))


def everything(a, b=2, /, c=3, *rest, d, e=5, **others):
    return a, b, c, d, e, rest, others


def named(a, b=2, *, c=3):
    return a, b, c


def nothing():
    return ()


@pytest.mark.parametrize("function", [everything, named, nothing])
def test_arguments_bind_as_in_python(function):
    code = function.__code__
    entry, variants = recording(function, echo(len(code.co_varnames)))
    served = 0
    for count, size in itertools.product(range(6), range(4)):
        for names in itertools.combinations("abcdez", size):
            args, kwargs = tuple(range(10, 10 + count)), {name: name.upper() for name in names}
            try:
                expected = function(*args, **kwargs)
            except TypeError as error:
                with pytest.raises(TypeError) as raised:
                    entry(*args, **kwargs)
                assert str(raised.value) == str(error)
            else:
                assert entry(*args, **kwargs) == (function, function, *expected)
                served += 1
    assert variants.hits == served > 0


def test_binding_leaks_nothing():
    (hit, _), (miss, _), token = recording(everything, echo(7)), recording(everything), object()

    def calls():
        for entry in (hit, miss):
            entry(token, token, token, token, d=token, z=token)
            with pytest.raises(TypeError):
                entry(token, token, token, token, z=token)

    assert_no_leak(calls, token, everything, hit, rounds=1000)


def test_defaults_and_code_are_live():
    def function(a=1, *, b=2): ...

    entry, _ = recording(function, echo(2))
    assert entry()[2:] == (1, 2)
    function.__defaults__, function.__kwdefaults__["b"] = (7, 8, 9), 10
    assert entry()[2:] == (9, 10)
    function.__code__ = (lambda x: None).__code__
    assert entry() == ("miss", (function, 9), (), {})
    function.__defaults__ = None
    with pytest.raises(TypeError):
        entry()


def test_variants_are_tried_in_order_and_counted():
    def add(a, b):
        return "plain"

    to_plain = build("f a b", "%ok: bool = same %a, @0\nguard %ok [number=0]\nplain", None)
    entry, variants = recording(add, build("f a b", ADD), to_plain)
    a = np.arange(3.0)
    assert entry(a, a).tolist() == entry.__call__(b=a, a=a).tolist() == [0, 2, 4]
    assert entry(None, 1) == "plain"
    assert entry(1, b=2) == ("miss", (add, 1, 2), (1,), {"b": 2})
    with np.errstate(over="raise"):
        assert entry(a, a) == "plain"
    assert variants.hits == 2
    variants.hits = 0
    variants.replace([])
    assert entry(a, a)[0] == "miss" and variants.hits == 0


def test_a_warm_call_runs_no_python_frame():
    entry, _ = recording(named, echo(3))
    functools.update_wrapper(entry, named)
    entry(1)
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    entry(1), entry(1, 2, c=3), entry(*[1], **{"b": 2})
    sys.setprofile(None)
    assert "call" not in events and entry.__name__ == "named"


def test_a_running_executable_outlives_its_replacement():
    def function(action): ...

    text = f"%ignored: object = pycall %action {CALL}\n{returning('%ignored', '@0')}"
    entry, variants = recording(function, build("f action", text, ["constant"]))

    def drop():
        variants.replace([])
        gc.collect()
        build("", "plain")

    assert entry(drop) == (None, ["constant"])


def test_a_cycle_through_constants_is_collected_and_its_finalisers_can_call():
    results = []

    class Holder:
        def __del__(self):
            results.append(self.entry())

    holder = Holder.__new__(Holder)
    executable = build("f", f"%length: i64 = length @0\n{returning('%length')}", (constant := []))
    library = weakref.ref(executable.record[1][()][0])
    constant.append(holder)
    holder.entry, _ = recording(nothing, executable)
    del holder, executable, constant, _
    gc.collect()
    gc.collect()
    assert results == [1] and library() is None


def test_a_dropped_executable_leaves_little_behind():
    graph = graph_of("f a b", ADD)
    sizes = []
    for _ in range(2):
        for _ in range(10):
            compile_graph(graph, parallel=True, fastmath=False, cache=False)
        gc.collect()
        sizes.append(malloc_bytes())
    assert sizes[1] - sizes[0] < 10 * 20_000


def test_endless_recursion_is_an_error_on_any_thread():
    def function(again): ...

    entry, _ = recording(function, build("f again", f"%r: object = pycall %again, %again {CALL_WITH}\nreturn %r"))
    errors = []

    def recurse():
        with pytest.raises(RecursionError) as raised:
            entry(entry)
        errors.append(raised.type)

    recurse()
    previous = threading.stack_size(256 << 10)
    try:
        thread = threading.Thread(target=recurse)
        thread.start()
    finally:
        threading.stack_size(previous)
    thread.join()
    assert len(errors) == 2


def test_making_an_entry_does_not_import_llvm():
    code = """if True:
        import sys
        from jitfront.codegen.entry import Entry, Variants
        entry = type("Jitted", (Entry,), {})(lambda x: x + 1, Variants(), cache=False)
        print("llvmlite" in sys.modules, entry(1))"""
    process = subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    assert output_of(process) == "False 2"


def test_an_executable_describes_itself():
    executable = build("f a b", ADD)
    assert "define ptr @graph" in executable.llvm and "graph:" in executable.assembly()
    assert executable.seconds["machine code"] > 0
    with pytest.raises(TypeError, match="3 parameters"):
        executable.run((1,))
