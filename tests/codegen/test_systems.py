"""What differs by system and architecture. `tests/emulated.py` runs this on Arm and on Windows too."""

import concurrent.futures
import math
from array import array

import numpy as np
import pytest
from native_graphs import output_of, start_python
from oracle import agree

from jitfront import Spec, aot, jit, load_ir, save_ir
from jitfront.codegen.system.host import LINUX
from jitfront.ir.evaluate import evaluate
from jitfront.ir.text import parse
from jitfront.ir.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_results_have_the_same_bits_with_any_number_of_threads(tmp_path):
    program = """
    import hashlib
    from jitfront import grad, jit

    def loss(w, a):
        return np.log1p(np.tanh(a @ w) ** 2).mean()

    def work(a, single, out):
        for i in range(len(out)):
            for x in a[i, :200]:
                out[i] = out[i] * 0.9 + np.sin(x)
        e = np.exp(a - a.max(axis=1, keepdims=True))
        sums = a.sum(), single.sum(), a.var(), a.sum(axis=0), a[:, :7].sum(axis=0), (a @ a[0]) @ a
        return *sums, e / e.sum(axis=1, keepdims=True), a.argmax(), out, grad(loss)(a[1].copy() / 30, a)

    a = np.random.default_rng(0).standard_normal((3001, 701))
    for mode in ("PSJit", "PIJit"):
        results = jit(work, mode=mode, fullgraph=True)(a, a.astype(np.float32), np.zeros(len(a)))
        print(hashlib.sha256(b"".join(x.tobytes() for x in results)).hexdigest())
    from jitfront.codegen.system.threads import thread_count
    assert sys.platform != "linux" or len(os.listdir("/proc/self/task")) >= thread_count()
    """
    settings = {"OPENBLAS_NUM_THREADS": 1, "JITFRONT_CACHE_DIR": tmp_path}
    outputs = {output_of(start_python(program, JITFRONT_NUM_THREADS=n, **settings)) for n in (1, 3, 16, 64)}
    assert len(outputs) == 1


def test_a_function_goes_to_a_spawned_process_and_back(tmp_path):
    (script := tmp_path / "main.py").write_text("""
import multiprocessing, numpy as np
from jitfront import jit

@jit(fullgraph=True)
def total(n):
    return np.sqrt(np.arange(n) ** 2.0).sum()

if __name__ == "__main__":
    assert total(1_000_001) == 500_000_500_000
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(total, [4, 1_000_001]))
""")
    launch = f"import subprocess; subprocess.run([sys.executable, {str(script)!r}], check=True)"
    assert output_of(start_python(launch)) == "6.0 500000500000.0"


def test_a_graph_with_windows_other_int32_means_the_same_elsewhere():
    graph = parse("""
    graph f(%x: array<intc, 0>) {
      %y: intc = load %x, 0
      %z: i32 = cast %y
      %r: object = box %z [materialisation=("value", 0)]
      return %r
    }""")
    verify(graph)
    assert repr(evaluate(graph, np.array([7], np.intc))) == "np.int32(7)"


def test_a_saved_graph_runs(mode, tmp_path):
    def spectrum(z):
        return np.sin(z) * np.frexp(z.real)[1]

    save_ir(jit(spectrum, mode=mode), tmp_path / "f.jfir", [Spec((None,), np.complex128)])
    save_ir(jit(spectrum, mode=mode), tmp_path / "f.jfir", [Spec((None,), np.complex128)])  # over the first
    z = np.arange(5) * (1 + 0.5j)
    np.testing.assert_allclose(load_ir(tmp_path / "f.jfir")(z), spectrum(z), rtol=1e-15)


@pytest.mark.skipif(LINUX, reason="Linux builds")
def test_a_build_is_refused_in_one_line(tmp_path):
    with pytest.raises(aot.BuildError, match=r"^cannot build k.py, since ahead-of-time builds need Linux[^\n]*$"):
        aot.build("k.py", tmp_path)


def test_recursion_ends_before_a_small_stack_does():
    program = """
    import threading
    from jitfront import jit

    @jit(fullgraph=True)
    def depth(n):
        return depth(n - 1) + 1 if n else 0

    @jit
    def through_python(n):
        return sorted([n], key=through_python)

    def dive():
        print(depth(100))
        pytest.raises(RecursionError, through_python, 1)
        print("stopped")

    depth(3), depth(4), pytest.raises(RecursionError, through_python, 1)
    sys.setrecursionlimit(10**6)
    threading.stack_size(1 << 20)
    (thread := threading.Thread(target=dive)).start()
    thread.join()
    """
    assert output_of(start_python(program)).split() == ["100", "stopped"]


def test_a_frame_of_several_pages_touches_each():
    """Windows grows a stack only through its guard page. The totals of a sum down columns are such a frame."""
    total, a = jit(lambda a: (a.sum(axis=0), a.astype(complex).sum(axis=0)), fullgraph=True), np.ones((40, 3000))
    total(a)
    with concurrent.futures.ThreadPoolExecutor(1) as new_thread:
        assert all((x == 40).all() for x in new_thread.submit(total, a).result())


# NumPy's rules

ODD_FLOATS = [math.nan, math.inf, -math.inf, -1.5, -300.0, 300.0, 7e4, 3e9, -3e9, 5e9, 1e19, -1e19, 2e19]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]


def test_floats_out_of_range_become_the_integers_that_they_do_in_numpy(mode):
    """One at a time. NumPy's own vectors give yet other values, which depend on an element's place."""
    convert = jit(lambda a, b: [(a.astype(x), b.astype(x)) for x in tuple(INTEGERS)], mode=mode, fullgraph=True)
    given = [np.array(ODD_FLOATS * 5, dtype) for dtype in (np.float32, np.float64)]
    for dtype, results in zip(INTEGERS, convert(*given)):
        for floats, result in zip(given, results):
            assert result.tolist() == [x.astype(dtype).item() for x in floats], (floats.dtype, dtype)


def test_the_extremes_of_two_zeros(mode):
    def extremes(a, b):
        return np.signbit(np.maximum(a, b)), np.signbit(np.minimum(a, b)), np.fmax(a + 1, b), np.fmin(a + 1, b)

    a, b = np.tile([0.0, -0.0, 0.0, -0.0, np.nan, 1], 9), np.tile([0.0, -0.0, -0.0, 0.0, 1, np.nan], 9)
    agree(extremes, (a, b), modes=[mode])


def test_the_exponent_of_what_is_not_finite(mode):
    agree(lambda a: np.frexp(a), (np.array([0.0, 5e-324, 3.0, np.inf, -np.inf, np.nan]),), modes=[mode])


def test_a_duration_that_is_scaled_out_of_range(mode):
    agree(lambda a, b: a * b, (np.array([5, 5, -5, 5], "m8[s]"), np.array([1e30, np.inf, 1e30, np.nan])), modes=[mode])


def test_complex_functions_at_their_special_values(mode):
    def functions(z):
        return np.exp(z), np.log(z), np.sqrt(z), np.tanh(z), np.arccos(z), np.arcsinh(z), z ** (0.5 + 1j)

    parts = [0.0, -0.0, 0.5, -2.0, 800.0, math.inf, -math.inf, math.nan]
    z = np.array([complex(x, y) for x in parts for y in parts])
    for found, expected in zip(jit(functions, mode=mode, fullgraph=True)(z), functions(z)):
        np.testing.assert_allclose(found.view(float), expected.view(float), rtol=1e-14, atol=1e-15)


def test_the_integers_of_c(mode):
    """`long` has 32 bits on Windows, where it is also what the old random functions give."""

    def integers(ints, longs, longer, state):
        made = state.randint(9, size=2), state.permutation(3), state.choice(4, 2), state.poisson(2.0, 2)
        mixed = (
            ints + longs,
            longs + longer,
            ints * 2,
            np.frexp(ints * 1.0)[1],
            ints.sum(),
            ints[0],
            longs[0],
            longer[0],
        )
        items = array("l", [1, -2, 3])
        items[1] += state.randint(1000) + state.choice(7)
        return [(x.dtype.char, type(x), x.tolist()) for x in (*made, *mixed)], items, items.itemsize

    given = [np.arange(3, dtype=code) for code in "ilq"]
    compiled = jit(integers, mode=mode, fullgraph=True)
    assert compiled(*given, np.random.RandomState(1)) == integers(*given, np.random.RandomState(1))
