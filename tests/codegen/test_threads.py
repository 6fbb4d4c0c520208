import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_graphs import ADD, ARRAY, CALL, build, graph_of, output_of, returning, start_python

from jitfront.codegen.engine import compile_graph
from jitfront.codegen.entry import Entry, Variants
from jitfront.codegen.system.threads import cpu_quotas, thread_count

ENDLESS = {
    "loop": "loop ^again {\ncontinue ^again\n}",
    "for": f"""
        %x: f64 = for 4611686018427387904, 0.5 ^again (%i: i64, %old: f64) {{
          %new: f64 = add %old, 0.1
          continue ^again %new
        }}
        {returning("%x")}""",
    "kernel": f"""
        %x: f64 = reduce 1000000, 20000 [kind="add"] (%i: i64, %j: i64) {{
          %k: i64 = multiply %i, %j
          %y: f64 = cast %k
          yield %y
        }}
        {returning("%x")}""",
    "kernel with more work than an i64 counts": f"""
        %object: object = pycall @0 {CALL}
        %zero: i64 = unbox %object [python=True, writeable=False]
        %rows: i64 = add %zero, {2**44}
        %x: f64 = reduce %rows, {2**20} [kind="add"] (%i: i64, %j: i64) {{
          %k: i64 = multiply %i, %j
          %y: f64 = cast %k
          yield %y
        }}
        {returning("%x")}""",
    "calls": f"loop ^again {{\n%x: object = pycall @0 {CALL}\ncontinue ^again\n}}",
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_ctrl_c_stops_a_loop_that_lets_other_threads_run(kind):
    child = start_python(
        f"""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        executable = build("", {ENDLESS[kind]!r}, int)
        def announce():
            print("running", flush=True)
            if sys.platform == "win32":  # only a console could send it, and that too raises it on another thread
                signal.raise_signal(signal.SIGINT)
        threading.Timer(0.2, announce).start()
        try:
            executable.run(())
        except KeyboardInterrupt:
            print("stopped")""",
        JITFRONT_NUM_THREADS=2,
    )
    watchdog = threading.Timer(60, child.kill)
    watchdog.start()
    try:
        assert child.stdout.readline() == "running\n"
        if sys.platform != "win32":
            child.send_signal(signal.SIGINT)
        assert output_of(child) == "stopped"
    finally:
        watchdog.cancel()
        child.kill()


def test_python_objects_are_safe_between_stretches_of_long_work():
    text = f"""
        %last: object = for 20, %token ^outer (%i: i64, %previous: object) {{
          %made: object = pycall %make {CALL}
          %x: array<f64, 0> = unbox %made {ARRAY}
          for 300000 ^inner (%j: i64) {{
            store %x, 1.0, %j
            continue ^inner
          }}
          continue ^outer %token
        }}
        return %last"""
    executable, token = build("token make", text), object()
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: executable.run((token, lambda: np.empty(300000))), range(6)))
    assert results == [token] * 6


def test_many_threads_compile_replace_and_share_the_pool():
    variants, graph = Variants(), graph_of("f a b", ADD)

    class Compiling(Entry):
        def on_miss(self, bound, args, kwargs):
            executable = compile_graph(graph, parallel=True, fastmath=False, cache=False)
            variants.replace([executable])
            return executable.run(bound)

    entry = Compiling(lambda a, b: None, variants, cache=False)

    def work(seed):
        a = np.random.default_rng(seed).random(400_000 + seed)
        for step in range(20):
            if step == 2 * seed:
                variants.replace([])
            if not np.array_equal(entry(a, a), a + a):
                return False
            time.sleep(0.001 * (step % 2))
        return True

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(4)))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_the_pool_works_on_both_sides_of_a_fork():
    child = start_python(
        """
        others = len(os.listdir("/proc/self/task")) - 1  # an emulator has one of its own
        executable, a = build("f a b", ADD), np.arange(2e6)
        def threads_after_work():
            assert np.array_equal(executable.run((None, a, a)), a + a)
            return len(os.listdir("/proc/self/task")) - others
        assert threads_after_work() == 3
        if not (pid := os.fork()):
            os._exit(0 if threads_after_work() == 3 and build("a", "return %a").run((1,)) == 1 else 1)
        print(os.waitpid(pid, 0)[1], threads_after_work())""",
        JITFRONT_NUM_THREADS=3,
        OPENBLAS_NUM_THREADS=1,
    )
    assert output_of(child) == "0 3"


def test_thread_count_follows_the_environment(monkeypatch):
    monkeypatch.setenv("JITFRONT_NUM_THREADS", "5")
    assert thread_count() == 5
    monkeypatch.setenv("JITFRONT_NUM_THREADS", "-1")
    with pytest.warns(UserWarning, match="JITFRONT_NUM_THREADS"):
        assert 1 <= thread_count() <= os.cpu_count()


def test_quotas_of_control_groups(tmp_path):
    files = {
        "membership": "0::/pod/app\n3:cpu,cpuacct:/old\n2:memory:/pod\n",
        "pod/app/cpu.max": "max 100000\n",
        "pod/cpu.max": "250000 100000\n",
        "cpu,cpuacct/old/cpu.cfs_quota_us": "50000\n",
        "cpu,cpuacct/old/cpu.cfs_period_us": "100000\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quotas(tmp_path / "membership", tmp_path) == [3, 1]
    assert cpu_quotas(tmp_path / "missing", tmp_path) == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_fork_while_another_thread_compiles_and_works():
    child = start_python("""
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Python's advice against forking with threads
        a, done = np.arange(1e6), threading.Event()
        def work():
            return np.array_equal(build("f a b", ADD).run((None, a, a)), a + a)
        def keep_busy():
            while work() and not done.is_set():
                pass
        work()
        (thread := threading.Thread(target=keep_busy)).start()
        for _ in range(4):
            if not (pid := os.fork()):
                os._exit(0 if work() else 1)
            print(os.waitpid(pid, 0)[1], end="", flush=True)
        done.set()
        thread.join()""")
    assert output_of(child) == "0000"
