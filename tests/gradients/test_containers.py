"""Derivatives through deques, dicts, and instances that are linked or in lists of run-time length."""

import heapq
from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np
import pytest
from gradients.differences import central_differences, sample
from gradients.routes import each_route, hessian_times

from jitfront import CompileError, grad, jacobian, jit, vmap


class Particle:
    def __init__(self, name, position, mass):
        self.name, self.position, self.velocity, self.mass, self.kicks = name, position, np.zeros(2), mass, 0

    def kick(self, force):
        self.velocity += force / self.mass
        self.kicks += 1


@dataclass
class Node:
    value: float
    next: "Node | None" = None


def delay_line(x):
    line, history, y = deque([0.0] * 5, maxlen=5), deque(), 0.0
    for t in range(40):
        y = 0.5 * y + np.sin(x[t % 6] * line[0]) + x[0] * line[-2] / 4 + 0.1
        line.append(y)
        history.appendleft(x * y)
        if len(history) > 3:
            y += history.pop()[t % 6] / 9
        if t % 7 == 0:
            line.rotate(2)
    return y + sum(line) + sum(row.sum() for row in history)


def particles(x):
    bodies = [Particle("p", x[k : k + 2] * (k + 1), x[5 - k]) for k in range(int(x[0] > 0) + 3)]
    for _ in range(20):
        for a in bodies:
            for b in bodies[::2]:
                if a is not b:
                    gap = b.position - a.position
                    a.kick(0.05 * gap * b.mass / (1 + gap @ gap))
        for a in bodies:
            a.position = a.position + 0.1 * a.velocity
            a.mass *= 1.01
    return sum(a.position @ a.position * a.mass / a.kicks for a in bodies if a.name == "p")


def linked(x):
    head = None
    for k in range(30):
        head = Node(np.sin(x[k % 6] * (head.value if head else 1.0)) + 0.5, head)
    head.next.next = head.next.next.next
    total = 0.0
    while head is not None:
        total, head = total * 0.9 + head.value**2, head.next
    return total


def sums_by_key(x):
    totals = defaultdict(float)
    for k in range(40):
        key = k * k % 11
        totals[key] += x[k % 6] * np.cos(totals[key])
    return sum(key * value**2 for key, value in totals.items())


def splices(x):
    items = [x[k % 6] * k for k in range(int(x[0] > 0) + 20)]
    items.insert(3, items.pop(0) + items.pop(5) ** 2)
    items[2:5] = [np.sin(item) for item in items[10:16]]
    heap = items + items[::-2]
    heapq.heapify(heap)
    return sum(heapq.heappop(heap) * np.cos(k) for k in range(15))


def written_after_it_is_kept(x):
    kept, u = deque(), x * 1
    for t in range(20):
        kept.append(u)
        kept.append(frozen := np.sin(u))
        u *= np.cos(frozen) * 0.9
        if t % 3 == 0:
            u = u + kept.popleft() / 2
    return sum(row @ x for row in kept)


PROGRAMS = {f.__name__: f for f in (delay_line, particles, linked, sums_by_key, splices, written_after_it_is_kept)}
X = sample(6)


@each_route(PROGRAMS)
def test_gradient(name, route, mode):
    expected = central_differences(PROGRAMS[name], [X], 0)
    np.testing.assert_allclose(route(PROGRAMS[name], mode)(X), expected, rtol=1e-5, atol=1e-6)


def test_compositions():
    gradient, points = grad(linked), sample(2, 6)
    np.testing.assert_array_equal(vmap(gradient)(points), [gradient(x) for x in points])
    np.testing.assert_allclose(vmap(jit(linked, fullgraph=True))(points), list(map(linked, points)))
    np.testing.assert_allclose(jacobian(linked)(X), gradient(X))
    expected = central_differences(lambda x: gradient(x) @ X, [X], 0)
    np.testing.assert_allclose(hessian_times(linked, "PSJit")(X, X), expected, rtol=1e-5)


def test_instances_from_before_the_gradient_may_be_read():
    @jit(fullgraph=True)
    def f(x, n):
        bodies = [Particle("p", np.full(2, k + 1.0), 2.0) for k in range(n + int(x[0] > 0))]

        def loss(x):
            u, kept = bodies[1].position, []
            for body in bodies:
                kept.append(u := u * x[:2] + body.position * body.mass)
            return kept[-2].sum()

        return grad(loss)(x)

    np.testing.assert_allclose(f(X, 2), [*(4 * X[:2] + 2), 0, 0, 0, 0])


def test_an_instance_with_too_many_floats_is_refused():
    with pytest.raises(CompileError, match="so many floats"):
        grad(lambda x: sum(item.value[7] for item in [Node((value,) * 20) for value in x[x > 0]]))(X)
