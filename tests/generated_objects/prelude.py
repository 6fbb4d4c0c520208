"""The globals of a generated program. Each program runs in a new copy of this module."""

# ruff: noqa: F401
import array
import bisect
import collections
import copy
import dataclasses
import functools
import heapq
import itertools
import math
import operator
import sys
import weakref
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np

Pair = collections.namedtuple("Pair", "left right")
COUNT = 0
EVENTS = []  # what finalisers and other hooks have seen. It is new for each call


class Methods:
    """What all kinds of node can do. Each walk is bounded, since nodes may form cycles."""

    __slots__ = ()
    scale = 2

    def total(self, depth=3):
        return self.value + (0 if self.next is None or not depth else self.next.total(depth - 1))

    def height(self, depth=3):
        low = self.next.height(depth - 1) if depth and self.next is not None else 0
        return 1 + max(low, self.other.height(depth - 1) if depth and self.other is not None else 0)

    def push(self, value):
        self.items.append(value)
        return self

    def cached(self, value):
        if self.cache is None:
            self.cache = value
        return self.cache

    def link(self, node):
        node.other, self.next = self, node
        return node

    def walk(self):
        node = self
        for _ in range(5):
            if node is None:
                break
            yield node.value
            node = node.next

    def __lt__(self, other):
        return self.value < other.value

    def __add__(self, other):
        return type(self)(self.value + other.value, self)

    @property
    def size(self):
        return len(self.items)


class Node(Methods):
    def __init__(self, value, next=None):
        self.value, self.next, self.other, self.cache, self.items = value, next, None, None, []


class Leaf(Node):
    scale = 0.5

    def total(self, depth=3):
        return super().total(depth) * self.scale


class Slotted(Methods):
    __slots__ = ("__weakref__", "cache", "items", "next", "other", "value")
    __init__ = Node.__init__


class Loose(Slotted):
    """Has slots and a dict."""

    def __init__(self, value, next=None):
        super().__init__(value, next)
        self.scale = 3


@dataclasses.dataclass(order=True)
class Data(Methods):
    value: int
    next: object = dataclasses.field(default=None, compare=False, repr=False)
    other: object = dataclasses.field(default=None, compare=False, repr=False)
    cache: object = dataclasses.field(default=None, compare=False, repr=False)
    items: list = dataclasses.field(default_factory=list, compare=False, repr=False)


@dataclasses.dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class SlottedData(Methods):
    value: int
    next: object = None
    other: object = None
    cache: object = None
    items: list = dataclasses.field(default_factory=list)


class Checked(Node):
    @property
    def value(self):
        return self._value

    @value.setter
    def value(self, value):
        if value == 6:
            raise Refused(value)
        self._value = value


class Equal(Node):
    def __eq__(self, other):
        return isinstance(other, Equal) and self.value % 3 == other.value % 3

    def __hash__(self):
        return int(self.value) % 3

    def __bool__(self):
        return self.value != 2


class Mortal(Node):
    def __init__(self, value, next=None):
        self.events = EVENTS
        super().__init__(value, next)

    def __del__(self):
        self.events.append(self.__dict__.get("value"))


class Hooked(Node):
    def __setattr__(self, name, value):
        EVENTS.append(name)
        super().__setattr__(name, value)

    def __getattr__(self, name):
        return 5


@dataclasses.dataclass
class Point:
    value: float
    cache: object = None


@dataclasses.dataclass(frozen=True, order=True)
class Cell:
    row: int
    column: int


class Stack(list):
    def append(self, item):
        self.insert(0, item)


class Table(dict):
    def __missing__(self, key):
        raise Refused(key)


class Refused(Exception):
    pass


class Guard:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        self.log.append(-1)
        return self

    def __exit__(self, cls, error, traceback):
        self.log.append(-2)
        return cls is KeyError


def python(value):
    """Gives its argument back, by way of Python."""
    sys._getframe()  # so that it is not compiled
    return value


def python_append(items, value):
    locals()["items"].append(value)


def python_call(function, *values):
    return locals()["function"](*values)


def double(value, by=2):
    return value * by


def evens(values):
    for value in values:
        if value % 2 == 0:
            yield value
    yield -1


def each(values):
    for value in values:  # noqa: UP028
        yield value


def chain_of(depth):
    return None if depth <= 0 else Node(depth, chain_of(depth - 1))


def ring(*nodes):
    for before, node in zip(nodes, nodes[1:] + nodes[:1]):
        before.link(node)
    return nodes[0]


def insert(tree, node, depth=4):
    if tree is None or not depth:
        return node
    if node.value < tree.value:
        tree.next = insert(tree.next, node, depth - 1)
    else:
        tree.other = insert(tree.other, node, depth - 1)
    return tree


def altered(node, how):
    """Gives an instance one of the unusual layouts that CPython has."""
    sys._getframe()  # so that it is not compiled
    if not hasattr(type(node), "__weakref__") or not type(node).__dictoffset__:
        return node
    if how == 0:
        vars(node)
    elif how == 1:
        node.__dict__ = dict(reversed(vars(node).items()))
    elif how == 2:
        del node.cache
    elif how == 3:
        for k in range(40):
            setattr(node, f"extra{k}", k)
    else:
        node.cached = abs
    return node


def uncached(node, value):
    return 9


NO_LINK = property(lambda node: None, lambda node, link: None)


def thinned(table):
    """Leaves the marks of deleted keys in a dict or set."""
    sys._getframe()
    for key in list(table)[::2]:
        table.pop(key) if isinstance(table, dict) else table.remove(key)
    return table


def descend(depth, value, log):
    if depth <= 0:
        return value
    log.append(depth)
    return descend(depth - 1, value, log)


def adder(amount):
    def add(value):
        nonlocal amount
        amount += 1
        return value + amount

    return add


def count(value):
    global COUNT
    COUNT += 1
    return value
