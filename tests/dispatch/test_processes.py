"""Threads, fork, spawn, Ctrl-C and the disk cache, each in real processes."""

import os
import pickle
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from jitfront import jit

ROOT = str(Path(__file__).parents[2])


def start(folder, source, **environment):
    (folder / "main.py").write_text("import numpy as np\nfrom jitfront import jit\n" + textwrap.dedent(source))
    environment = {**os.environ, "PYTHONPATH": ROOT, "PYTHONDONTWRITEBYTECODE": "1", **environment}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "main.py"], cwd=folder, env=environment, text=True, **pipes)


def run(folder, source, **environment):
    process = start(folder, source, **environment)
    output, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    return output.split()


def total(a):
    return (a * 2).sum()


def test_a_function_that_kept_its_own_name_pickles_with_its_options(mode):
    copy = pickle.loads(pickle.dumps(jit(total, mode=mode, fullgraph=True)))
    assert copy(np.ones(3)) == 6 and copy.cache_info().entries


def test_many_threads_call_one_function_while_it_compiles(whole):
    f = whole(lambda a: np.exp(a * 0).sum() + a.shape[0])
    sizes = [3, 200_000, 7, 1, 50_000] * 8
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: f(np.ones(n)), sizes)) == [2 * n for n in sizes]
    assert f.cache_info().compiles == 2


def test_long_work_releases_the_gil(tmp_path, mode):
    source = f"""
    import os, threading

    @jit(mode={mode!r}, fullgraph=True)
    def spin(a):
        while a[0] >= 0:
            a[0] = np.sqrt(a[0] + 2)

    a = np.zeros(1)
    threading.Thread(target=spin, args=(a,), daemon=True).start()
    while not a[0]:
        pass
    print("alongside", flush=True)
    os._exit(0)
    """
    assert run(tmp_path, source) == ["alongside"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_process_pools_after_threads_have_started(tmp_path, mode, method):
    source = f"""
    import multiprocessing

    @jit(mode={mode!r}, fullgraph=True)
    def f(n):
        return np.sqrt(np.full(n, 4.0) + np.arange(n) * 0).sum()

    if __name__ == "__main__":
        print(f(2_000_000))
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            print(*pool.map(f, [2_000_000, 3_000_000]))
    """
    assert run(tmp_path, source, JITFRONT_NUM_THREADS="2") == ["4000000.0", "4000000.0", "6000000.0"]


@pytest.mark.parametrize("loop", ["while a[0] >= 0", "for _ in range(10**15)"])
def test_ctrl_c_stops_a_native_loop_and_keeps_its_writes(tmp_path, mode, loop):
    source = f"""
    import signal, threading
    signal.signal(signal.SIGINT, signal.default_int_handler)

    @jit(mode={mode!r}, fullgraph=True)
    def spin(a):
        {loop}:
            a[0] = np.sqrt(a[0] + 2)

    def announce():
        while not a[0]:
            pass
        print("spinning", flush=True)

    a = np.zeros(1)
    threading.Thread(target=announce, daemon=True).start()
    try:
        spin(a)
    except KeyboardInterrupt:
        print(a[0])
    """
    process = start(tmp_path, source)
    try:
        assert process.stdout.readline() == "spinning\n"
        process.send_signal(signal.SIGINT)
        assert float(process.communicate(timeout=60)[0]) == pytest.approx(2)
    finally:
        process.kill()


@pytest.mark.parametrize("loop", ["while a[0] >= 0", "for _ in range(10**15)", "for _ in iter(int, 1)"])
def test_ctrl_c_reaches_the_handlers_around_a_native_loop(tmp_path, mode, loop):
    source = f"""
    import os, signal, threading
    signal.signal(signal.SIGINT, signal.default_int_handler)

    @jit(mode={mode!r})
    def spin(a, lock):
        try:
            with lock:
                {loop}:
                    a[:] = np.sqrt(a + 2)
        except KeyboardInterrupt:
            return "stopped"
        finally:
            a[1] = -1

    def interrupt():
        while a[0] != 2:
            pass
        os.kill(os.getpid(), signal.SIGINT)

    lock = threading.Lock()
    for _ in range(3):
        a = np.zeros(50)
        threading.Thread(target=interrupt, daemon=True).start()
        print(spin(a, lock), a[1], lock.locked())
    print(all("sqrt" in variant.executable.llvm for variant in spin._cache.variants))
    """
    assert run(tmp_path, source) == ["stopped", "-1.0", "False"] * 3 + ["True"]


def test_a_flag_that_another_thread_sets_ends_a_loop(tmp_path, mode):
    source = f"""
    import threading
    running = True

    @jit(mode={mode!r}, fullgraph=True)
    def spin(a):
        while running:
            a[0] = np.sqrt(a[0] + 2)

    a = np.zeros(1)
    thread = threading.Thread(target=spin, args=(a,), daemon=True)
    thread.start()
    while a[0] != 2:
        pass
    running = False
    thread.join(30)
    print(thread.is_alive())
    """
    assert run(tmp_path, source) == ["False"]


def test_the_disk_cache_is_reused_and_sees_an_edited_helper(tmp_path, mode):
    source = f"""
    from helper import step
    f = jit(lambda a: step(a).sum(), mode={mode!r}, fullgraph=True)
    print(f(np.ones(3)), f.cache_info().compiles)
    """
    cache, files = tmp_path / "cache", []
    for body, expected in [("a + 1", "6.0"), ("a + 1", "6.0"), ("a * 7", "21.0")]:
        (tmp_path / "helper.py").write_text(f"def step(a):\n    return {body}\n")
        assert run(tmp_path, source, JITFRONT_CACHE_DIR=str(cache)) == [expected, "1"]
        files.append({(path.name, path.stat().st_ino) for path in cache.rglob("*") if path.is_file()})
    assert files[0] and files[0] == files[1] < files[2]


def test_environment_variables(tmp_path):
    source = """
    import sys
    f = jit(lambda a: a + 1)
    print("llvmlite" in sys.modules, f(1.0), f.cache_info().compiles)
    """
    assert run(tmp_path, source, JITFRONT_DISABLE="1") == ["False", "2.0", "0"]
    output, errors = start(tmp_path, source, JITFRONT_LOG="info").communicate(timeout=60)
    assert output.split() == ["False", "2.0", "1"] and "compiled <lambda>" in errors
