"""Writes programs over instances, dicts, sets, lists, `None`, closures, generators and calls that only Python can make.

The grammar is a table. `<sort>` stands for one of that sort's forms, and in a statement for a line or a block.
Each variable keeps to one sort, so that most programs run, but a sort holds values of many types.
"""

import random
import re

PRELUDE = """
import collections, dataclasses, functools, heapq, itertools, math, operator, sys
import numpy as np

Pair = collections.namedtuple("Pair", "left right")
COUNT = 0

class Node:
    scale = 2

    def __init__(self, value, next=None):
        self.value, self.next, self.cache, self.items = value, next, None, []

    def total(self):
        return self.value + (0 if self.next is None else self.next.total())

    def push(self, value):
        self.items.append(value)
        return self

    def cached(self, value):
        if self.cache is None:
            self.cache = value
        return self.cache

    def walk(self):
        node = self
        while node:
            yield node.value
            node = node.next

    @property
    def size(self):
        return len(self.items)

class Leaf(Node):
    scale = 0.5

    def total(self):
        return super().total() * self.scale

@dataclasses.dataclass
class Point:
    value: float
    cache: object = None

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
    '''Gives its argument back, by way of Python.'''
    sys._getframe()  # so that it is not compiled
    return value

def python_append(items, value):
    locals()["items"].append(value)

def python_call(function, value):
    return locals()["function"](value)

def double(value, by=2):
    return value * by

def evens(values):
    for value in values:
        if value % 2 == 0:
            yield value
    yield -1

def chain_of(depth):
    return None if depth <= 0 else Node(depth, chain_of(depth - 1))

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
"""

HEADER = "def f(n, x, a, xs, d, e, s, p, o, log):\n"

_LOCALS = {
    "m": "<int>",
    "y": "<number>",
    "b": "<array>",
    "ys": "<list>",
    "t": "<dict>",
    "r": "<set>",
    "q": "<node>",
    "w": "<optional>",
    "z": "<iterable>",
    "g": "<function>",
    "u": "<any>",
    "v": "<any>",
}

# For each sort, the forms that need no other, and then the rest. Both are separated by " ; ".
_EXPRESSIONS = {
    "int": (
        "n ; n ; m ; m ; k ; 0 ; 1 ; 2 ; -1",
        "(<int> + <int>) ; (<int> % 3) ; len(<sized>) ; <node>.size ; int(<number>) ; <list>.count(<number>)",
    ),
    "number": (
        "x ; y ; y ; n ; m ; 1 ; 0.5 ; True ; a[0] ; p.value ; COUNT",
        "(<number> + <number>) ; (<number> * 2) ; (1 / <number>) ; <list>[<int>] ; <dict>[<key>] ; <node>.value"
        " ; <dict>.get(<key>, <number>) ; sum(<iterable>) ; max(<iterable>, default=<number>) ; <node>.total()"
        " ; <function>(<number>) ; next(iter(<iterable>), <number>) ; (<optional> or <number>) ; <list>.pop()"
        " ; <node>.cached(<number>) ; <dict>.setdefault(<key>, <number>) ; <dict>.pop(<key>, <number>)"
        " ; <node>.scale ; python_call(<function>, <number>) ; min(<iterable>, key=<function>) ; <pair>[<int> % 2]"
        " ; <array>.sum() ; <sequence>[<int>] ; <record>.value ; double(*<pair>) ; double(<number>, **{'by': <int>})",
    ),
    "key": ("n ; m ; k ; 0 ; 1 ; 2", "<int> ; <int> ; <number> ; <optional> ; 'a' ; (<int>, 1)"),
    "optional": (
        "w ; w ; o ; None ; p.cache",
        "<number> ; <dict>.get(<key>) ; <record>.cache ; next(iter(<iterable>), None) ; getattr(<any>, 'value', None)",
    ),
    "array": (
        "a ; b ; b ; a[1:]",
        "<array>[::-1] ; (<array> * <number>) ; np.array(<list>) ; np.zeros(<int> % 3) ; np.asarray(<sequence>)"
        " ; np.arange(3) ; np.unwrap(<array>)",
    ),
    "list": (
        "xs ; ys ; ys ; [] ; [1, 2] ; [x] ; p.items",
        "[<number>, <number>] ; list(<iterable>) ; [i + <number> for i in <iterable>] ; <list>[<int>:]"
        " ; [i for i in <iterable> if i > <number>] ; (<list> + <list>)[:5] ; ([<number>] * (<int> % 3)) ; <node>.items"
        " ; sorted(<iterable>) ; <list>.copy() ; [*<iterable>, <number>] ; sorted(<iterable>, key=<function>)"
        " ; [<list>, <list>][<int> % 2] ; <array>.tolist() ; heapq.nsmallest(2, <iterable>)",
    ),
    "pair": ("(n, x) ; (1, 2) ; Pair(m, y)", "(<number>, <number>) ; Pair(<number>, <int>) ; divmod(<number>, 2)"),
    "dict": (
        "d ; e ; t ; t ; {} ; {0: x, 1: 2}",
        "{<key>: <number>} ; dict(<dict>) ; {i: <number> for i in <iterable>} ; {**<dict>, 1: <number>}"
        " ; dict(enumerate(<iterable>)) ; dict(zip(<iterable>, <iterable>)) ; collections.defaultdict(int)"
        " ; collections.Counter(<iterable>) ; <dict>.copy() ; (<dict> | <dict>)",
    ),
    "set": (
        "s ; r ; r ; set() ; {1, n}",
        "set(<iterable>) ; (<set> | <set>) ; (<set> - <set>) ; {i % 3 for i in <iterable>} ; <set>.copy()",
    ),
    "sequence": ("xs ; ys ; a ; (1, x) ; () ; range(n)", "<list> ; <pair> ; <array> ; tuple(<iterable>)"),
    "sized": (
        "xs ; ys ; d ; t ; r ; t.values()",
        "<sequence> ; <dict> ; <set> ; <dict>.keys() ; <dict>.values() ; collections.deque(<iterable>)",
    ),
    "iterable": (
        "z ; z ; xs ; ys ; d ; s ; range(n) ; e.values()",
        "<sized> ; <sized> ; <sized> ; <sized> ; iter(<iterable>) ; reversed(<sequence>) ; evens(<iterable>)"
        " ; (i * 2 for i in <iterable>) ; map(<function>, <iterable>) ; <node>.walk() ; filter(None, <iterable>)"
        " ; itertools.chain(<iterable>, <iterable>) ; (j for i, j in <pairs>) ; <optional>",
    ),
    "pairs": (
        "d.items() ; t.items() ; enumerate(z)",
        "<dict>.items() ; zip(<iterable>, <iterable>) ; enumerate(<iterable>) ; [<pair>, <pair>]"
        " ; list(<pairs>) ; itertools.product(<sequence>, (0, 1))",
    ),
    "node": (
        "p ; p ; q ; q ; Node(x)",
        "Node(<number>, <link>) ; Leaf(<number>) ; (<link> or <node>) ; <node>.push(<number>) ; <link>"
        " ; [<node>, <node>][<int> % 2] ; max([<node>, <node>], key=lambda node: node.value)",
    ),
    "link": ("None ; p.next ; q.next", "<node> ; <node>.next ; chain_of(<int> % 3)"),
    "record": ("p ; q ; Point(x)", "<node> ; Point(<number>, <optional>)"),
    "function": (
        "g ; g ; double ; abs ; float ; (lambda i: i + y) ; (lambda i: -i)",
        "adder(<number>) ; <node>.cached ; functools.partial(double, by=<number>) ; (lambda i, j=<number>: i * j)"
        " ; count ; python ; <list>.count ; <list>.index",
    ),
    "any": (
        "u ; u ; v ; v ; None ; 'a' ; '' ; n ; x ; xs ; p",
        "<number> ; <optional> ; <list> ; <dict> ; <set> ; <sized> ; <link> ; <record> ; <array> ; <pair> ; <condition>"
        " ; (<any>, <any>) ; [<any>] ; {'a': <any>} ; <dict>.items() ; type(<any>) ; f'{<number>}' ; <any>[0]",
    ),
    "condition": (
        "n > 1 ; x > 0 ; a[0] > 0 ; a[1] > 0 ; k % 2 ; o is None ; w is None",
        "<number> < <number> ; <optional> is None ; <link> is not None ; <sized> ; not <any> ; <key> in <dict>"
        " ; <number> in <iterable> ; <key> in <set> ; <node> is <node> ; <list> is <list> ; <dict> is <dict>"
        " ; <array> is a ; u is v ; isinstance(<any>, (int, list)) ; <list> == <list> ; <optional> == <number>"
        " ; (<condition> and <condition>) ; any(i > <number> for i in <iterable>) ; <node> in [<node>, None]"
        " ; isinstance(<node>, Leaf) ; hasattr(<any>, 'items') ; <function> is g ; <any> == <any>",
    ),
}

# What a value of any sort may pass through.
_DETOURS = (
    "(<> if <condition> else <>) ; (<> if a[0] > 0 else <>) ; (<> if x > 0 else <>) ; (<> if a[1] > 0 else <>)"
    " ; python(<>) ; descend(n % 3, <>, log) ; (<>, <>)[k % 2] ; count(<>)"
)

_SIMPLE = (
    "<assignment> ; <assignment> ; <assignment> ; <assignment> ; <assignment> ; <assignment> ; y += <number>"
    " ; log.append(<any>) ; log.append(<number>) ; <list>.append(<number>) ; <list>.extend(<pair>) ; ys += <pair>"
    " ; <list>[<int>] = <number> ; <list>.insert(<int>, <number>) ; <list>.sort() ; del <list>[<int>]"
    " ; <list>.remove(<number>) ; <list>[1:] = <sized> ; <list>.clear() ; <dict>[<key>] = <number> ; del <dict>[<key>]"
    " ; <dict>[<key>] += 1 ; <dict>.update(<dict>) ; <set>.add(<key>) ; <set>.discard(<key>) ; r |= <set>"
    " ; <record>.cache = <optional> ; <record>.value += <number> ; <node>.next = Node(<number>) ; <node>.next = None"
    " ; <node>.items = <list> ; <node>.push(<number>) ; <array>[0] = <int> ; m, y = <pair> ; y, *ys = <iterable>"
    " ; y, w = <iterable> ; u, v = v, u ; python_append(<list>, <number>) ; heapq.heappush(<list>, <number>)"
    " ; assert <condition> ; if <condition>: return <any> ; if <condition>: raise KeyError(<number>) ; <list>.reverse()"
)
_JUMPS = "if <condition>: break ; if <condition>: continue"
_FUEL = "    k += 1\n    if k > 9: break\n"
_COMPOUND = [
    "if <condition>:\n<block>",
    "if <condition>:\n<block>\nelse:\n<block>",
    "if w is not None:\n<block>",
    f"for y in <iterable>:\n{_FUEL}<loop>",
    f"for y in <iterable>:\n{_FUEL}<loop>\nelse:\n<block>",
    f"for m in range(<int>):\n{_FUEL}<loop>",
    f"for w, y in <pairs>:\n{_FUEL}<loop>",
    f"for q in [<node>, <node>]:\n{_FUEL}<loop>",
    f"while <condition>:\n{_FUEL}<loop>",
    "try:\n<block>\nexcept (LookupError, TypeError):\n<block>",
    "try:\n<block>\nexcept Exception as error:\n    u = type(error)\nelse:\n<block>",
    "try:\n<block>\nfinally:\n    log.append(<any>)",
    "with Guard(log):\n<block>",
    "match <any>:\n  case [u, *_] | Node(cache=u) | {0: u}:\n<block>\n  case Pair(_, u) if <condition>:\n<block>",
]


class _Writer:
    def __init__(self, seed):
        self.random, self.bound = random.Random(seed), []

    def pick(self, forms):
        """A form that reads no variable before it is bound."""
        forms = forms.split(" ; ") if isinstance(forms, str) else forms
        unbound = _LOCALS.keys() - self.bound
        return self.random.choice([form for form in forms if unbound.isdisjoint(re.findall(r"\b\w+\b(?!['])", form))])

    def expression(self, sort, depth):
        leaves, others = _EXPRESSIONS[sort]
        luck = self.random.random()
        if depth <= 0 or luck < 0.35:
            return self.pick(leaves)
        form = self.pick(_DETOURS).replace("<>", f"<{sort}>") if luck < 0.6 else self.pick(others)
        return re.sub(r"<(\w+)>", lambda hole: self.operand(hole[1], depth - 1), form)

    def operand(self, sort, depth):
        text = self.expression(sort, depth)
        return f"({text})" if sort == "condition" else text

    def statement(self, depth, in_loop):
        def fill(hole):
            if hole[1] == "assignment":
                name = self.random.choice(self.bound)
                return f"{name} = {self.expression(_LOCALS[name][1:-1], 2)}"
            if hole[1] not in ("block", "loop"):
                return self.operand(hole[1], self.random.choice([1, 1, 2]))
            inner = (self.statement(depth - 1, in_loop or hole[1] == "loop") for _ in range(self.random.randint(1, 2)))
            return _indented("\n".join(inner))

        luck = self.random.random()
        forms = _COMPOUND if depth and luck < 0.55 else _JUMPS if in_loop and luck > 0.9 else _SIMPLE
        return re.sub(r"<(\w+)>", fill, self.pick(forms))

    def function(self):
        lines = ["k = 0"]
        for name in self.random.sample(list(_LOCALS), self.random.randint(2, 5)):
            lines.append(f"{name} = {self.expression(_LOCALS[name][1:-1], self.random.choice([0, 1, 1, 2]))}")
            self.bound.append(name)
        lines += [self.statement(2, False) for _ in range(self.random.randint(1, 3))]
        shown = [name for name in self.bound if name not in "zg" and self.random.random() < 0.7]
        lines.append(f"return [{', '.join([*shown, self.expression('any', 2)])}]")
        return HEADER + _indented("\n".join(lines)) + "\n"


def _indented(text):
    return "\n".join(f"    {line}" for line in text.splitlines())


def program(seed):
    """The source of a function `f`, which needs the `PRELUDE`."""
    return _Writer(seed).function()


def arguments(namespace, seed):
    """Those of one call. They have the same classes for every seed, apart from `o` and what `p` holds."""
    pick, node = random.Random(seed).choice, namespace["Node"]
    numbers = [pick([1, 2, 3, 0.5]) for _ in range(pick([0, 2, 3, 3]))]
    first = {key: pick([1, 2.5]) for key in pick([(0, 1), (1, 2, 0), ()])}
    root = node(pick([1, 2.5]), pick([None, node(3), namespace["Leaf"](4.0)]))
    root.cache, root.items = pick([None, None, 7]), pick([[], [4], numbers])
    array = namespace["np"].array([pick([-1.0, 2.0]), pick([-3.0, 1.0]), 4.0])
    second, members = pick([first, {2: 1.0}, {0: 3, 5: 4}]), pick([{1, 2}, {0}, set()])
    return pick([0, 1, 2, 3]), pick([-1.5, 2.0]), array, numbers, first, second, members, root, pick([None, 1, 2.5]), []
