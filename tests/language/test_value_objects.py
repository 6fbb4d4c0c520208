"""Programs of small instances that hold numbers: they compile with little work, and keep Python's identities."""

import math
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from optimised import outline
from oracle import MODES

from jitfront import jit
from jitfront.specialise import interpreter


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y)

    def dot(self, other):
        return self.x * other.x + self.y * other.y


Vector.ZERO = Vector(0, 0)


class Ray:
    def __init__(self, start, depth):
        self.start, self.depth = start, depth


class Disc:
    def __init__(self, centre, radius):
        self.centre, self.radius = centre, radius

    def distance(self, point):
        gap = point - self.centre
        return math.sqrt(gap.dot(gap)) - self.radius


class Floor:
    def __init__(self, level):
        self.level = level

    def distance(self, point):
        return point.y - self.level


class Scene:
    def __init__(self):
        self.shapes = [Disc(Vector(k, 2.5), 1 if k % 2 else 0.5) for k in range(4)] + [Floor(-3)]
        self.eye, self.rays = Vector(0, 1.5), 0

    def march(self, ray):
        self.rays += 1
        nearest = math.inf
        for shape in self.shapes:
            nearest = min(nearest, shape.distance(ray.start))
        if ray.depth == 0:
            return nearest
        return nearest + self.march(Ray(ray.start - Vector(nearest, 1), ray.depth - 1))

    def render(self, size):
        total = 0.0
        for row in range(size):
            for column in range(size):
                total += self.march(Ray(self.eye, (row + column) % 3))
        return total, self.rays


def copies_made(function, make, mode):
    """How often each of the user's functions was specialised. It must do as in Python."""
    counts, original = Counter(), interpreter.run_inlined

    def counting(ctx, activation, parameters):
        counts[activation.code.co_qualname] += 1
        return original(ctx, activation, parameters)

    with mock.patch.object(interpreter, "run_inlined", counting):
        assert repr(jit(function, mode=mode, fullgraph=True)(*make())) == repr(function(*make()))
    return counts


def nearest_shape(shapes, point):
    best, nearest = None, math.inf
    for shape in shapes:
        if (distance := shape.distance(point)) < nearest:
            best, nearest = shape, distance
    return shapes[0] is best, best.distance(Vector.ZERO)


@pytest.mark.parametrize("mode", MODES)
def test_a_short_list_of_instances_gets_one_copy_of_each_method(mode):
    counts = copies_made(nearest_shape, lambda: (Scene().shapes, Vector(3, 3)), mode)
    assert counts["Floor.distance"] == counts["Disc.distance"] <= 3  # for two tries of the loop, and after it


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor


def through(steps, x):
    for step in steps:
        x = step(x)
    return x


def test_steps_on_an_array_are_still_unrolled_and_fused():
    assert outline(through, [Scale(2.0), Scale(0.25), Scale(3.0)], np.ones(100)) == "map"


@pytest.mark.parametrize("mode", MODES)
def test_a_recursion_with_a_counter_is_specialised_few_times(mode):
    counts = copies_made(Scene.render, lambda: (Scene(), 20), mode)
    assert counts["Scene.march"] <= 4


class Sums:
    def __init__(self):
        self.axis, self.is_fixed = 1, True

    def of(self, a):
        if not self.is_fixed:
            self.axis = 0
        return a.sum(axis=self.axis)


def sums_often(sums, a):
    total = 0.0
    for _ in range(50):
        total += sums.of(a)[0]
    return total


@pytest.mark.parametrize("mode", MODES)
def test_a_field_that_is_not_assigned_after_all_stays_constant(mode):
    assert copies_made(sums_often, lambda: (Sums(), np.ones((2, 3))), mode)["Sums.of"]


def shares_at_an_exit(n, given):
    point, pair = Vector(n, 0.5), (n, [n])
    maybe = given if n % 2 else (n, n)
    ray, held = Ray(point, pair), [point, pair, maybe]
    big = n**5
    point.x = big
    return ray.start is held[0], ray.depth is held[1], ray.start.x, pair[1] is held[1][1], held[2] is given


@pytest.mark.parametrize("mode", MODES)
def test_a_side_exit_makes_each_shared_object_once(mode):
    jitted, given = jit(shares_at_an_exit, mode=mode, dynamic=True), (1, 2)
    for n in (2, 3, 2**20, 2**20 + 1):
        assert jitted(n, given) == shares_at_an_exit(n, given)
    assert jitted.cache_info().compiles


def walks(kept, first, second, depth):
    """Only a call that has swapped them changes what began as `second`."""
    if depth == 0:
        first.x += kept.y
        return 1
    return walks(kept, second, first, depth - 1) + walks(kept, first, second, depth - 1)


def walks_often(depth):
    kept, first, second, total = Vector(0, 2), Vector(1, 0), Vector(5, 0), 0
    for _ in range(40):
        total += walks(kept, first, second, depth)
    return total, kept.x, kept.y, first.x, second.x


@pytest.mark.parametrize("mode", MODES)
def test_a_recursion_changes_some_of_its_callers_instances(mode):
    assert copies_made(walks_often, lambda: (5,), mode)["walks"]
