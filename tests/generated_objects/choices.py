"""Writes tiny programs that do one thing with a value that is one of two, whether or not that thing makes sense."""

import random

from generated_objects.grammar import Writer
from generated_objects.mixed import MIXED

# Neighbours are alike, and so more likely to share a form.
_VALUES = (
    "None ; n ; x ; 'ab' ; 'c' ; b'x' ; True ; 2**70 ; a ; a[1:] ; a[0] ; np.zeros(()) ; np.zeros((2,2)) ; xs ; "
    "[1,2] ; [] ; [i for i in xs] ; (1,2) ; (x,) ; () ; (x,None) ; Pair(1,x) ; range(n) ; range(3) ; slice(1,n) ; "
    "slice(None) ; d ; e ; {} ; {0:x} ; {'by':2} ; d.keys() ; e.keys() ; d.values() ; e.values() ; d.items() ; "
    "e.items() ; {0:1}.items() ; s ; {1} ; frozenset({1,2}) ; p ; p.next ; Node(x) ; Leaf(1) ; Point(x) ; double ; "
    "count ; abs ; len ; float ; int ; list ; Node ; Leaf ; Pair ; (lambda i: i) ; (lambda i: i+x) ; "
    "(lambda i,j=2: j) ; adder(1) ; p.cached ; p.push ; Node(1).cached ; xs.append ; xs.count ; d.get ; e.get ; "
    "a.sum ; a.dot ; a.flat ; a[1:].flat ; a.flags ; a[::2].flags ; a.dtype ; np.float32 ; np.add ; np.sin ; math ; "
    "np ; math.sqrt ; functools.partial(double,by=3) ; functools.partial(max,1) ; iter(xs) ; iter((1,2)) ; evens(xs) ; "
    "zip(xs,a) ; enumerate(a) ; reversed(xs) ; map(abs,xs) ; collections.deque(xs) ; collections.Counter(xs) ; "
    "collections.defaultdict(int) ; collections.defaultdict(list) ; f'{x}' ; f'{n}a' ; KeyError ; ValueError ; "
    "KeyError(n) ; Guard(log) ; python(xs) ; python(d) ; python(x) ; ... ; 1j ; np.int8(1) ; tuple(xs) ; a.shape"
).split(" ; ")

_USES = (
    "return v ; return [i for i in v] ; return list(v) ; return tuple(v) ; return set(v) ; return dict(v) ; "
    "return len(v) ; return bool(v) ; return v[0] ; return v[1:] ; return v[n] ; v[0] = 1 ; v[1:] = [2] ; del v[0] ; "
    "return xs[v] ; return a[v] ; a[v] = 1 ; a[0] = v ; a[:2] = v ; return d[v] ; d[v] = 1 ; d[1] = v ; "
    "return v in d ; return v in xs ; return v in s ; return len({v, v}) ; return 1 in v ; return v(1) ; return v() ; "
    "return v(x, by=2) ; return double(*v) ; return double(1, **v) ; return {**v} ; return [*v, 1] ; i, j = v ; "
    "i, *j = v ; return v + v ; return v * 2 ; return 2 * v ; return v == v ; return v == 1 ; return v != None ; "
    "return v < v ; return -v ; v += v ; v |= v ; v *= 2 ; log += v ; log.extend(v) ; d.update(v) ; s.update(v) ; "
    "return len(s | v) ; return a + v ; return v is v ; return v is None ; return v is xs ; return type(v) ; "
    "return isinstance(v, (list, int)) ; return isinstance(x, v) ; return v.value ; v.value = 2 ; return v.sqrt(4.0) ; "
    "return v.writeable ; return v.shape ; return v.start ; return v.left ; return v.copy() ; return v.pop() ; "
    "return v.pop(0) ; v.append(1) ; v.clear() ; return v.get(0) ; return list(v.items()) ; return v.total() ; "
    "return hasattr(v, 'items') ; return getattr(p, v, 1) ; return next(v) ; return next(iter(v), None) ; "
    "return list(zip(v, v)) ; return list(enumerate(v)) ; return list(reversed(v)) ; return list(map(v, a)) ; "
    "return sorted(v) ; return sorted(xs, key=v) ; return max(v) ; return sum(v) ; return any(v) ; "
    "return list(range(v)) ; return np.array(v) ; return np.zeros(v) ; return np.zeros(2, v) ; return a.astype(v) ; "
    "return np.sum(v) ; return a.sum(axis=v) ; return np.concatenate([v, v]) ; return np.stack(v) ; "
    "return a.reshape(v) ; return np.where(a > 0, v, 0) ; return float(v) ; raise v ; raise ValueError(v) ; "
    "with v: log.append(1) ; log.append(v) ; p.cache = v ; return [v for _ in xs] ; return [[v for _ in xs][0](1)] ; "
    "return list([v for _ in xs][0]) ; return python(v) ; return descend(n, v, log) ; "
    "return list(descend(n, v, log)) ; return (lambda: v)() ; return list(evens(v)) ; "
    "return list(itertools.chain(v, v)) ; return list(itertools.product(v, v)) ; return collections.Counter(v) ; "
    "return collections.deque(v) ; return functools.reduce(v, xs) ; return functools.partial(v, 1)() ; "
    "return dataclasses.replace(v, value=1) ; return {v: 1} ; return (v, 1) in d ; return [v] == [v] ; "
    "return [v].index(v) ; return Node(v).value ; return divmod(v, 2) ; return min(v, v) ; return v or 1 ; "
    "return Pair(*v) ; return Pair(v, 1)._replace(left=v)"
).split(" ; ")

_MERGES = ["v = {} if a[0] > 0 else {}"] * 4 + ["v = {}\nfor _ in xs: v = {}"]


def program(seed):
    chance = random.Random(seed)
    place = chance.randrange(len(_VALUES))
    others = _VALUES[max(place - 2, 0) : place + 3] if chance.random() < 0.6 else _VALUES
    merge = chance.choice(_MERGES).format(_VALUES[place], chance.choice(others))
    return Writer(MIXED, seed).program(f"{merge}\n{chance.choice(_USES)}", local_share=0)
