"""Instances that compiled code creates and keeps."""

import numpy as np
from numerics_oracle import agree_natively
from oracle import agree

from jitfront import jit


class Walker:
    def __init__(self, place):
        self.place = place

    def move(self, step):
        self.place = self.place + step


class Contrary(Walker):
    def move(self, step):
        self.place = self.place - step


class Centring:
    def fit(self, a):
        self.mean = a.mean()
        return self


def test_a_class_needs_no_init():
    agree_natively(lambda a: a - Centring().fit(a).mean, (np.arange(3.0),))
    agree(lambda a: Centring(a), (1,), fullgraph=False)


def test_a_list_of_any_length_holds_instances_of_several_classes():
    def walk(starts):
        walkers = [(Walker if start > 0 else Contrary)(start) for start in starts]
        for walker in walkers + walkers[:1]:
            walker.move(sum(other.place for other in walkers if other is not walker))
        return [walker.place for walker in walkers]

    agree_natively(walk, (np.linspace(-1, 2, 40),), (np.linspace(2, -1, 7),))


def test_python_sees_the_same_instance():
    def walk(start):
        walker = Walker(start)
        walker.move(1)
        vars(walker)["place"] *= 2.5
        walker.move(1)
        return walker.place

    agree(walk, (1,), (1,), (2.0,), fullgraph=False)


def test_changing_an_instances_class_or_a_functions_defaults():
    class Idle:
        def speed(self):
            return 0

    class Running(Idle):
        def speed(self):
            return 5

    def started(a):
        machine = Idle()
        machine.__class__ = Running
        return a * machine.speed()

    def redefaulted(a):
        def scaled(by=1):
            return a * by

        scaled.__defaults__ = (5,)
        return scaled()

    agree(started, (np.ones(2),), fullgraph=False)
    agree(redefaulted, (np.ones(2),), fullgraph=False)


def test_guards_do_not_call_getattr(mode):
    asked = []

    def missing(_, name):
        asked.append(name)
        raise KeyError(name)

    meta = type("Meta", (type,), {"__getattr__": missing})

    class Settings(metaclass=meta):
        rate = 2.0
        __getattr__ = missing

    class Model(metaclass=meta):
        settings = Settings()

    rate = jit(lambda model: model.settings.rate, mode=mode, fullgraph=True)
    assert rate(Model()) == 2.0
    assert asked == []
