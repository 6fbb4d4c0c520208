"""Instances that the function makes, and keeps in native memory."""

import ctypes
import functools
import gc
import heapq
import math
import sys
from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np
import pytest
from oracle import MODES

from jitfront import jit, switches
from jitfront.dispatch import compiler
from jitfront.ir import ops
from jitfront.ir.evaluate import evaluate
from jitfront.specialise import lattice, record_completion


@pytest.fixture(autouse=True)
def returned_instances_are_records_too(monkeypatch):
    """Otherwise they would be only if the function works on them a lot."""
    monkeypatch.setattr(record_completion, "_are_much_used", lambda *_: True)


class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def moved(self, by):
        return Point(self.x + by, self.y - by)

    @property
    def size(self):
        return math.hypot(self.x, self.y)


class Circle:
    __slots__ = ("radius", "seen")
    sides = 0

    def __init__(self, radius):
        self.radius = radius

    def area(self):
        return 3.0 * self.radius**2


class Square:
    sides, colour = 4, 0

    def __init__(self, side):
        self.side = side

    def area(self):
        return self.side**2


class Node:
    def __init__(self, key, link=None):
        self.key, self.link, self.other = key, link, None


class Branch:
    def __init__(self, parent, load):
        self.parent, self.load, self.children = parent, load, []


@dataclass(order=True, frozen=True)
class Job:
    due: int
    weight: float = 1.0


@dataclass
class Account:
    number: int
    entries: list = field(default_factory=list)


def shape_of(root):
    """All that can be seen of the objects that it reaches: classes, values, the order of attributes, and identity."""
    numbers, found, pending = {}, [], [root]
    while pending:
        value = pending.pop()
        if isinstance(value, int | float | str | None | np.ndarray):
            found.append(repr(value))
        elif id(value) in numbers and type(value) is not tuple:
            found.append(numbers[id(value)])
        elif isinstance(value, list | tuple):
            found.append((type(value), len(value), numbers.setdefault(id(value), len(found)) and None))
            pending += value
        else:
            names = [name for name in getattr(value, "__slots__", None) or vars(value) if hasattr(value, name)]
            found.append((type(value), names, numbers.setdefault(id(value), len(found)) and None))
            pending += [getattr(value, name) for name in names]
    return found


def outcome(function, arguments):
    try:
        return shape_of((function(*(given := arguments() if callable(arguments) else arguments)), given))
    except AttributeError:
        return AttributeError
    except LookupError as error:
        return shape_of(error.args)


def check(function, *calls, records=True, fullgraph=True):
    """It does as in Python, as machine code and in the evaluator. Gives the operations of the last graph."""
    for mode in MODES:
        graphs = []

        def specialise(bound, *rest, graphs=graphs, original=compiler.specialise):
            graphs.append((found := original(bound, *rest)).graph)
            return found

        jitted = jit(function, mode=mode, fullgraph=fullgraph)
        with mock.patch.object(compiler, "specialise", specialise):
            for arguments in calls:
                assert outcome(jitted, arguments) == outcome(function, arguments), mode
        found = [op for each in graphs[-1].with_callees() for op in each.body.walk()]
        assert any(isinstance(op, ops.RecordNew) for op in found) == records
    if fullgraph and len(calls) == 1:
        assert outcome(lambda *given: evaluate(graphs[-1], function, *given), calls[0]) == outcome(function, calls[0])
    return found


def in_a_list(n):
    points = [None] * n
    for k in range(n):
        points[k] = Point(k * 0.5, k)
    for point in points:
        point.x += point.size
    return points, points[0], points[-1].moved(1)


def of_several_classes(n):
    shapes = [Circle(k * 1.0) if k % 3 else Square(k) for k in range(n)]
    return [(shape.area(), shape.sides, isinstance(shape, Square)) for shape in shapes], shapes


def with_fields_set_later(n):
    squares, circles = [Square(k) for k in range(n)], [Circle(k) for k in range(n)]
    for k in range(0, n, 2):
        squares[k].colour = circles[k].seen = k + 1
    return [x.colour for x in squares], [getattr(x, "seen", -1) for x in circles], squares, circles


def lacking_a_field(n):
    circles = [Circle(k) for k in range(n)]
    circles[0].seen = True
    return circles[0].seen, circles[n - 1].seen


def the_best(n):
    best = None
    for k in range(n):
        candidate = Point(k * 7 % 5, k)
        if best is None or candidate.x > best.x:
            best = candidate
    return best, best is candidate


def aliases(n):
    points = [Point(k, 0) for k in range(n)]
    points += points
    for a in points:
        for b in points:
            a.y += 1 if a is b else b.y % 3
    return points


def dataclasses_in_order(n):
    jobs, heap = [Job(k * 5 % 7, k * 0.5) for k in range(n)], []
    for job in jobs:
        heapq.heappush(heap, job)
    return jobs, heapq.heappop(heap), jobs[1] == jobs[2], Job(5, 0.5) in jobs, replace(jobs[n - 1], due=0)


def holding_lists_and_arrays(n):
    accounts = [Account(k) for k in range(n)]
    for k in range(3 * n):
        accounts[k % n].entries.append(Point(np.full(2, k), (k, None)))
    accounts[0].entries[0].x += 1
    return accounts[1].entries, accounts


class Ring:
    def __init__(self, key):
        self.key, self.before, self.after = key, self, self


def rings(n):
    rings = [Ring(k) for k in range(n)]
    for ring in rings[1::2]:
        one, other = Ring(-1), Ring(-2)
        one.after, other.before = other, (one, ring)
        ring.after = one
    return rings


def used_after_it_is_stored(n):
    points, same = [], 0
    for k in range(n):
        point = Point(k, 0)
        if k % 3:
            points.append(point)
            point.y += 1
            points[-1].y *= 5
            same += (points[-1] is point) * point.y
    return points, same, [Point(1, 2)] * n


def insert(node, key):
    if node is None:
        return Node(key)
    if key < node.key:
        node.link = insert(node.link, key)
    else:
        node.other = insert(node.other, key)
    return node


def search_tree(n):
    root = None
    for k in range(n):
        root = insert(root, k * 7 % 11)
    return root


def parents_and_children(n):
    branches = [Branch(None, 0)]
    for k in range(1, n):
        branches.append(Branch(branches[k // 3], k))
        branches[k // 3].children.append(branches[k])
    return branches[0].children, branches[n - 1]


def test_instances_that_are_only_made_and_returned_are_objects(monkeypatch):
    def walked(n):
        head = None
        for k in range(n):
            head = node = Node(k, head)
            while node is not None:
                node.key, node = node.key + 1, node.link
        return head

    monkeypatch.undo()
    check(lambda n: parents_and_children(n), (40,), records=False)
    check(lambda n: [Point(k, k) for k in range(n)], (40,), records=False)
    check(walked, (40,))


def test_a_profile_does_not_make_objects_of_a_recursions_nodes(monkeypatch):
    def f(n):
        return search_tree(n).other.key

    monkeypatch.setattr(switches, "observing", True)
    check(f, (40,), (40,), (40,), fullgraph=False)


def test_a_tuple_on_a_cycle_has_all_its_items():
    def f(n):
        group = tuple([Node(k) for k in range(n)])
        for node in group:
            node.link = group
        return group

    for mode in MODES:
        assert {len(node.link) for node in jit(f, mode=mode)(40)} == {40}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("exits", [False, True])
def test_what_is_borrowed_outlasts_the_list_that_is_consumed(mode, exits):
    def f(n, power):
        accounts = [Account(k, [Point(k, 0.5)]) for k in range(n)]
        account = accounts[n // 5]
        entries = accounts[n // 7].entries
        point = accounts[n // 9].entries[0]
        root = (-1.0 - point.y) ** power
        return accounts, account, entries, point, accounts, root == 0

    jitted, arguments = jit(f, mode=mode), (20_000, 0.5 if exits else 2.0)
    jitted(40, 2.0)
    assert outcome(jitted, arguments) == outcome(f, arguments)


@pytest.mark.parametrize(
    "function",
    [
        in_a_list,
        of_several_classes,
        with_fields_set_later,
        lacking_a_field,
        the_best,
        aliases,
        dataclasses_in_order,
        rings,
        used_after_it_is_stored,
        holding_lists_and_arrays,
        search_tree,
        parents_and_children,
    ],
)
def test_records_do_what_instances_do(function):
    check(function, (40,))


def test_they_mix_with_the_callers_instances():
    def f(given, n):
        points = [Point(k, k) if k % 2 else given for k in range(n)]
        for point in points:
            point.x += 1
        return points, points[1] is given

    check(f, lambda: (Point(5, 6), 40))


def test_an_instance_that_is_only_rebound_stays_virtual():
    def f(n):
        point = Point(0, 0)
        for k in range(n):
            point = point.moved(k)
        return point

    check(f, (40,), records=False)


def test_an_instance_that_python_gets_is_no_record():
    def stored(out, n):
        points = [Point(k, k) for k in range(n)]
        out.append(points[n // 2])
        points[n // 2].x = -1
        return points

    def shown(n):
        points = [Point(k, k) for k in range(n)]
        vars(points[1])["x"] = -1
        return points[1].x, points

    check(stored, lambda: ([], 40), records=False)
    check(shown, (40,), records=False, fullgraph=False)


def test_attributes_keep_the_order_in_which_they_were_set():
    def f(n):
        points = [Point(k, k) for k in range(n)]
        for k, point in enumerate(points):
            if k % 2:
                point.first = 1
            point.second = 2
            point.first = 3
        return points

    check(f, (40,))


def test_an_instance_that_registers_itself_keeps_its_identity():
    class Member:
        def __init__(self, everyone):
            everyone.append(self)
            self.number = len(everyone)

    def f(n):
        everyone = []
        return [Member(everyone) for _ in range(n)], everyone

    check(f, (40,))


def test_a_side_exit_deep_in_a_recursion_keeps_identities():
    def scale(node, factor):
        if node is not None:
            node.key *= factor
            scale(node.link, factor * 1000)
            node.other = node.link

    def f(n):
        nodes = [Node(1)]
        for k in range(n):
            nodes.append(Node(k, nodes[-1]))
        scale(nodes[-1], 1)
        return nodes

    check(f, (40,), fullgraph=False)


def test_an_error_carries_its_instance():
    def f(n):
        points = [Point(k, [k]) for k in range(n)]
        raise LookupError(points[n - 1], points[n - 1])

    check(f, (40,))


def test_a_long_chain_takes_no_stack():
    def f(n):
        for _ in range(2):  # the first is freed
            head = None
            for k in range(n):
                head = Node(k, head)
        return head

    for mode in MODES:
        node, keys = jit(f, mode=mode, fullgraph=True)(150_000), []
        while node is not None:
            keys.append(node.key)
            node = node.link
        assert keys == list(reversed(range(150_000)))


@pytest.mark.parametrize("mode", MODES)
def test_cycles_are_freed_during_the_call_and_after_it(mode):
    def f(token, count, n):
        kept, most = Branch(None, token), 0
        for k in range(n):
            parent = Branch(kept, token)
            parent.children.append(Branch(parent, token))
            if k % 1000 == 0:
                kept.children.append(parent)
            most = max(most, count[k >> 40])
        return most, sum([child.children[0].parent.parent is kept for child in kept.children])

    token, jitted = Square(1), jit(f, mode=mode, fullgraph=True)
    count = np.frombuffer(ctypes.c_ssize_t.from_address(id(token)), np.intp)  # of its references, as it changes
    jitted(token, count, 50_000)
    gc.collect()
    before = count[0]
    most, intact = jitted(token, count, 50_000)
    assert intact == 50 and before + 100 < most < 5000 and count[0] == before


def test_instances_are_equal_only_to_themselves_unless_their_class_says_otherwise():
    def f(given, n):
        points = [Point(k, k) for k in range(n)]
        others = given[0], given[-1], points[3], Square(1), None, 3
        table = [(x == y, x != y, y == x) for x in (points[3], given[0]) for y in others]
        return table, points.index(points[n - 2]), given.count(given[1]), Job(1) == Job(1), Job(1) != Job(1)

    check(f, lambda: ([Point(1, 1), Point(1, 1)], 40))


class Agreeable(Point):
    def __eq__(self, other):
        return True


class Contrary(Point):
    def __ne__(self, other):
        return False


@pytest.mark.parametrize("cls", [Agreeable, Contrary])
def test_either_operand_may_have_its_own_equality(cls):
    def f(a, b):
        return a == b, a != b, b == a, b != a

    check(f, lambda: (Point(1, 1), cls(2, 2)), lambda: (Square(1), cls(2, 2)), records=False, fullgraph=False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("name", ["value", "__del__"])
def test_a_class_may_gain_a_property_or_a_finaliser_while_it_has_instances(mode, n, name):
    def run(wrap):
        class Leaf:
            def __init__(self, value):
                self.value = value

        def f(patch, n):
            leaves = [Leaf(k) for k in range(n)]
            patch()
            first = leaves[1].value
            leaves.clear()
            return first, len(freed)

        freed, added = [], property(lambda self: 77) if name == "value" else lambda self: freed.append(self.value)
        return wrap(f)(functools.partial(setattr, Leaf, name, added), n), freed

    assert run(jit(mode=mode)) == run(lambda f: f)


@pytest.mark.parametrize("mode", MODES)
def test_a_return_frees_objects_in_the_order_of_their_variables_and_containers(mode):
    class Mortal:
        def __init__(self, name):
            self.name = name

        def __del__(self):
            freed.append(self.name)

    def f(n):
        table, row = {0: Mortal("first value"), 3: Mortal("second value")}, [Mortal("first item"), Mortal("last item")]
        z, a = Mortal("z"), Mortal("a")
        return n + len(table) + len(row) + (z is a)

    freed = []
    f(1), jit(f, mode=mode)(1)
    by_variable = [["first value", "second value"], ["last item", "first item"], ["z"], ["a"]]
    in_order = by_variable[::-1] if sys.version_info >= (3, 14) else by_variable
    assert freed[:6] == freed[6:] == [name for names in in_order for name in names]


class Tree:
    def __init__(self, low, high):
        self.low, self.high, self.left, self.right = low, high, None, None
        self.keys = []

    def add(self, key):
        if self.left is None and len(self.keys) < 3:
            return self.keys.append(key)
        if self.left is None:
            middle = (self.low + self.high) // 2
            self.left = Tree(self.low, middle)
            self.right = Tree(middle, self.high)
            self.keys = []
        (self.left if key < self.left.high else self.right).add(key)


def test_the_sites_of_a_tree_need_no_restarts_of_their_own():
    def f(n):
        tree = Tree(0, 64)
        for k in range(n):
            tree.add(k * 7 % 64)
        return tree.keys, tree.left.left.keys, tree.right.right.right.keys

    with mock.patch.object(lattice, "restart_for", wraps=lattice.restart_for) as restart_for:
        check(f, (60,))
    assert restart_for.call_count <= 2 * len(MODES)
