import sys
import threading
from types import SimpleNamespace

import numpy as np

from jitfront import jit


def test_an_import_waits_for_the_thread_that_is_making_it(tmp_path, monkeypatch, mode):
    gate = SimpleNamespace(started=threading.Event(), compiled=threading.Event())
    (tmp_path / "slow.py").write_text("import gate\ngate.started.set()\ngate.compiled.wait(60)\nK = 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "gate", gate)

    @jit(mode=mode)
    def f(a):
        gate.compiled.set()
        import slow

        return a * slow.K

    (thread := threading.Thread(target=__import__, args=("slow",))).start()
    try:
        assert gate.started.wait(60) and f(np.ones(3))[0] == 2
    finally:
        thread.join()
        del sys.modules["slow"]
