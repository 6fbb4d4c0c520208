import gc
import os
import sys
import weakref

import pytest

from jitfront.codegen.collector import collecting_rarely


@pytest.fixture(autouse=True)
def own_thresholds():
    before = gc.get_threshold()
    gc.set_threshold(123, 4)
    yield
    gc.set_threshold(*before)


def test_thresholds_come_back_after_nesting_and_errors():
    with pytest.raises(KeyError), collecting_rarely():
        with collecting_rarely():
            pass
        assert gc.get_threshold()[0] > 100_000
        raise KeyError
    assert gc.get_threshold()[:2] == (123, 4)


def test_a_threshold_that_is_set_meanwhile_stays():
    with collecting_rarely():
        gc.set_threshold(77)
    assert gc.get_threshold()[0] == 77


def test_collection_that_is_off_stays_off():
    gc.set_threshold(0)
    with collecting_rarely():
        assert gc.get_threshold()[0] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_of_a_process_that_is_compiling_collects_as_usual():
    with collecting_rarely():
        if not (child := os.fork()):
            os._exit(gc.get_threshold()[0])
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 123


class Cycle:
    def __init__(self):
        self.itself = self


def drop_a_cycle_while_loading(modules, monkeypatch):
    with collecting_rarely():
        for number in range(modules):
            monkeypatch.setitem(sys.modules, f"loaded_while_compiling{number}", os)
        return weakref.ref(Cycle())


@pytest.mark.skipif(gc.get_freeze_count(), reason="this Python starts with frozen objects")
@pytest.mark.parametrize("modules", [1, 100])
def test_young_collections_are_spared_only_what_loading_many_modules_has_made(modules, monkeypatch):
    dropped = drop_a_cycle_while_loading(modules, monkeypatch)
    gc.collect(0)
    assert (dropped() is not None) == (modules == 100)
    gc.collect()
    assert dropped() is None


def test_what_the_program_has_frozen_stays_frozen(monkeypatch):
    gc.freeze()
    try:
        drop_a_cycle_while_loading(100, monkeypatch)
        assert gc.get_freeze_count() > 1000
    finally:
        gc.unfreeze()
