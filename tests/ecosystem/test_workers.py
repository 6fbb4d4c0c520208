"""Jitted functions that are sent to other processes: by cloudpickle, Dask and joblib."""

import copy
import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from jitfront import jit
from jitfront.codegen.system import threads

ROOT = Path(__file__).parents[2]

MAIN = """
import numpy as np
from jitfront import Spec, jit

SCALE = 2.0

def scaled(a):
    return a * SCALE

def make(mode):
    return jit(lambda a: scaled(a) + np.roll(a, 1), mode=mode, fullgraph=True)

@jit(fullgraph=True)
def from_source(a):
    "Its text."
    return scaled(a) + np.roll(a, 1)

@jit(mode="PIJit", fullgraph=True)
def from_bytecode(a):
    return scaled(a) + np.roll(a, 1)

@jit(fullgraph=True, input_signature=[int])
def factorial(n, one=1):
    return n * factorial(n - 1) if n else one

def observed(function, a):
    import os
    from jitfront.codegen.system.threads import thread_count
    return function(a), os.getpid(), function.cache_info().compiles, thread_count()

def check(found, expected):
    results, pids, compiles, threads = zip(*found)
    assert all(np.array_equal(x, expected) for x in results)
    assert os.getpid() not in pids and set(compiles) == {1}, found
    assert 2 * max(threads) <= max(os.cpu_count(), 2), threads

import os
"""


def run(*arguments, folder=None, **settings):
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    command = [sys.executable, "-W", "error::UserWarning", *arguments]
    environment.update(settings, PYTHONPATH=str(ROOT))
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0 and "RecompileWarning" not in done.stderr, done.stderr
    return done.stdout


def run_main(folder, body):
    (folder / "main.py").write_text(f"{MAIN}\nif __name__ == '__main__':{textwrap.indent(body, ' ')}")
    return run("main.py", folder=folder)


def test_copies_sent_by_value_share_their_variants_but_not_their_globals(tmp_path):
    pytest.importorskip("cloudpickle")
    sender = """
    import cloudpickle, dataclasses, pickle
    assert all(pickle.loads(pickle.dumps(from_source, protocol)) is from_source for protocol in (2, 5))

    @dataclasses.dataclass
    class Model:
        offset: float = 0.0

        def __call__(self, a):
            return self.shifted(a) * SCALE

        def shifted(self, a):
            return a + self.offset

        @jit
        def forward(self, a):
            return a * globals()["SCALE"] * SCALE

    frozen, model, messages = jit(scaled, compile_once=True), jit(Model(1.0), fullgraph=True), []
    for SCALE in (2.0, 3.0, 4.0):
        if SCALE == 4:
            frozen.cache_clear()
        messages.append(cloudpickle.dumps((from_source, make("PIJit"), factorial, frozen, model, Model.forward)))
    pickle.dump(messages, open("messages", "wb"))
    """
    receiver = """if True:
    import gc, pickle, numpy as np
    for message, scale, kept in zip(pickle.load(open("messages", "rb")), (2, 3, 4), (2, 2, 4)):
        named, made, factorial, frozen, model, method = pickle.loads(message)
        assert named(np.ones(1)) == made(np.ones(1)) == scale + 1 and factorial(5) == 120
        assert frozen(1.0) == kept and model(1.0) == 2 * scale and method(None, np.ones(1)) == scale**2
        assert [f.cache_info().compiles for f in (named, made, factorial, model)] == [1] * 4
        assert (named.__qualname__, named.py_func.__qualname__, named.__doc__) == ("from_source",) * 2 + ("Its text.",)
        del named, made, factorial, frozen, model, method
        gc.collect()
    named = pickle.loads(message)[0]
    assert named(np.ones(2)).sum() == 10
    """
    run_main(tmp_path, sender)
    run("-c", receiver, folder=tmp_path)


def test_dask_on_worker_processes(tmp_path):
    pytest.importorskip("distributed")
    body = """
    import dask.array as da
    from distributed import Client, LocalCluster

    local = dict(host="127.0.0.1", dashboard_address=None)
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        whole = np.arange(64.0)
        blocks, like = da.from_array(whole, 8), {"meta": np.empty(0)}
        for f in (from_source, from_bytecode):
            expected = np.concatenate([f.py_func(x) for x in whole.reshape(8, 8)])
            assert np.array_equal(blocks.map_blocks(f, **like).compute(), expected)
            tasks = [client.submit(observed, f, whole[:8].copy(), pure=False) for _ in range(6)]
            check(client.gather(tasks), expected[:8])
        f = make("PSJit")
        for SCALE in (2.0, 5.0):
            found = blocks.map_overlap(f, depth=1, boundary="periodic", **like).compute()
            assert np.array_equal(found, f.py_func(whole))
        check([client.submit(observed, f, np.ones(10), pure=False).result() for _ in range(4)], np.full(10, 6))
        assert from_source.cache_info().compiles == 0
    """
    run_main(tmp_path, body)


@pytest.mark.parametrize(
    ("early", "late", "own"), [("import jitfront", "", ""), ("", "import jitfront", ""), ("", "import jitfront", "1")]
)
def test_a_dask_client_keeps_the_share_that_it_had(early, late, own):
    pytest.importorskip("distributed")
    script = f"""
import os
from distributed import LocalCluster
{early}
with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None):
    {late}
    from jitfront.codegen.system import threads
    print(repr(threads._share_of_cores()), os.environ["OMP_NUM_THREADS"])"""
    settings = {"OMP_NUM_THREADS": own} if own else {}
    assert run("-c", script, **settings).split() == [repr(own), "1"]


def test_joblib_with_no_source_file():
    pytest.importorskip("joblib")
    body = """
from joblib import Parallel, delayed
with Parallel(2, batch_size=1) as parallel:
    for SCALE in (2.0, 5.0):
        for f in (from_source, from_bytecode):
            check(parallel(delayed(observed)(f, np.ones(4)) for _ in range(6)), np.full(4, SCALE + 1))
"""
    run("-c", MAIN + body)


def test_the_dask_example():
    pytest.importorskip("distributed")
    assert "same as NumPy's: True" in run(ROOT / "examples" / "on_dask.py")


class Layer:
    @jit
    def forward(self, a):
        return a + 1


def test_a_function_of_a_module_goes_by_name():
    assert pickle.loads(pickle.dumps(Layer.forward)) is copy.copy(Layer.forward) is Layer.forward
    assert pickle.loads(pickle.dumps(jit(Layer())))(np.ones(1)) == 2


@pytest.mark.parametrize(
    ("own", "shared", "expected"),
    [("", "1", 1), ("", "3,2", 3), ("", "64", 8), ("", "0", 8), ("", "all", 8), ("5", "1", 5)],
)
def test_a_worker_takes_its_share_of_the_cores(own, shared, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(threads, "cpu_quotas", lambda *_: [])
    monkeypatch.setenv("JITFRONT_NUM_THREADS", own)
    monkeypatch.setattr(threads, "_share_at_import", shared)
    assert threads.thread_count() == expected


def test_the_example_says_what_to_install():
    script = "import runpy, sys; sys.modules['dask'] = None; runpy.run_path('examples/on_dask.py')"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "pip install" in done.stderr
