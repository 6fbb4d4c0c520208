"""The pool among floating-point modes, forks and signal handlers."""

import platform
import sys

import pytest
from native_graphs import output_of, start_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")

LOOP = """
    import signal, threading, time, warnings
    from jitfront import jit
    warnings.simplefilter("ignore", DeprecationWarning)  # Python's advice against forking with threads

    @jit(dynamic=True, fullgraph=True)
    def f(out, n):
        for i in range(len(out)):
            x = 0.5
            for _ in range(n):
                x = x * 0.999 + 1 / (1 + x)
            out[i] += x

    def works_in_threads():
        out = np.zeros(64)
        f(out, 100_000)
        return out.min() == out.max() > 0 and len(os.listdir("/proc/self/task")) >= 3

    assert works_in_threads()
"""


def run(code):
    return output_of(start_python(code, JITFRONT_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets bits of MXCSR")
def test_workers_compute_in_the_mode_of_each_caller():
    output = run("""
    import ctypes
    from jitfront import jit
    libm, a = ctypes.CDLL(None), np.tile([1e-310, 1.0, 0.7], 1_000_000)
    f, usual = jit(lambda a, b: a / b, fullgraph=True), (ctypes.c_uint32 * 8)()
    b = np.full_like(a, 3.0)
    libm.fegetenv(usual)
    for bits in (0x8040, 0, 0x4000, 0):  # flush to zero; round upwards
        libm.fesetenv((ctypes.c_uint32 * 8)(*usual[:7], usual[7] | bits))
        with np.errstate(all="ignore"):
            print(all(f(a, b).tobytes() == (a / b).tobytes() for _ in range(5)))""")
    assert output.split() == ["True"] * 4


def test_a_fork_does_not_wait_for_the_loop_of_another_thread():
    output = run(f"""{LOOP}
    threading.Thread(target=f, args=(np.zeros(8), 10**15), daemon=True).start()
    time.sleep(0.3)
    if not (pid := os.fork()):
        os._exit(not works_in_threads())
    print(os.waitpid(pid, 0)[1], flush=True)
    os._exit(0)""")
    assert output == "0"


def test_both_sides_finish_the_loop_in_which_a_signal_handler_forked():
    output = run(f"""{LOOP}
    out, forks = np.zeros(400), []
    def fork(*_):
        forks.append((os.fork(), out.min()))
    signal.signal(signal.SIGALRM, fork)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    f(out, 500_000)
    ((pid, least),) = forks
    is_right = least == 0 and out.min() == out.max() > 0 and works_in_threads()
    if not pid:
        os._exit(not is_right)
    print(os.waitpid(pid, 0)[1], is_right)""")
    assert output == "0 True"


def test_a_signal_handler_forks_although_iterations_never_end():
    output = run(f"""{LOOP}
    def fork(*_):
        forks.append(os.fork())
        raise KeyboardInterrupt
    forks = []
    signal.signal(signal.SIGALRM, fork)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        f(np.zeros(8), 10**15)
    except KeyboardInterrupt:
        assert works_in_threads()
    if not forks[0]:
        os._exit(0)
    print(os.waitpid(forks[0], 0)[1])""")
    assert output == "0"
