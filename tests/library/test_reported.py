"""Idioms from whole programs, each reduced to a row."""

import numpy as np
import pytest
from array_tables import check, groups
from oracle import MODES, agree

NUMERICS = """
np.setdiff1d(np.arange(9), i), np.setdiff1d(holes, a)
np.union1d(i, [1, 7]), np.intersect1d(k, u), np.setxor1d(k, i), np.intersect1d(v, v[1:], True)
np.unique(k % 2, True, True, True, axis=1)
np.unique(t > 0, axis=1, return_counts=True)
np.unique(a.round()[:, :1], axis=0)
np.vander(v, 3), np.vander(u), np.vander(s, two, increasing=True), np.vander(v, 0)
np.polyder(v), np.polyder(i, 2), np.polyfit(v, v**3, 1, w=abs(v))
np.unwrap(a * 3), np.unwrap(s * 9), np.unwrap(k, period=7.5, axis=0), np.unwrap(f, 4.0), np.ediff1d(k)
np.cov(a, aweights=abs(v)), np.cov(a, rowvar=False, aweights=w, bias=True), np.cov(z, aweights=u, ddof=2)
np.linalg.cond(a), np.linalg.cond(t)
np.histogram2d(a.ravel(), k.ravel(), 3), np.histogram2d(s, s * s, (2, 3), density=True, weights=v)
np.histogram2d(v, s, [-2, 0, 1]), np.histogram2d(u, i, 4, [[0, 99], [1, 3]])
np.nanpercentile(holes, [10, 90], axis=0), np.nanquantile(t, [0.1, 0.5], axis=1)
r = np.random.default_rng(1); r.choice(v, (2, 3)), r.choice(a), r.choice(v), r.permutation(a)
r = np.random.default_rng(1); r.multivariate_normal(w, a @ a.T, 3), r.multivariate_normal([0, 1], np.eye(2))
q = list(range(len(long))); np.random.default_rng(1).shuffle(q); np.random.seed(2); np.random.shuffle(q); q
random.seed(two); [(random.randint(-3, 4), random.randrange(len(v))) for _ in range(20)]
random.seed(3); random.gauss(0, x), random.gauss(x, 1), random.expovariate(x), random.choice([x, 2.0])
random.seed(4); q = list(v); random.shuffle(q); random.shuffle(i); q, random.random()
"""

LANGUAGE = r"""
h = []\nfor n, e in enumerate(k.ravel() % 4): heapq.heappush(h, (e, n % 3)); [heapq.heappop(h) for _ in v], h
h = list(holes[1]); heapq.heappush(h, v[0]); heapq.heappushpop(h, v[1]), heapq.heapreplace(h, v[2]), h
h = k.ravel().tolist(); heapq.heapify(h); h, heapq.nlargest(two, v), heapq.nsmallest(3, i, key=abs)
q = sorted(v); bisect.insort(q, v[1]); q, bisect.bisect_left(q, v[1]), bisect.bisect(v, x, 1)
q = collections.deque(maxlen=3); q.extend(v); sum(q), list(q), bool(q)
d = collections.defaultdict(int)\nfor e in i: d[e] += x; sorted(d.items()), d.pop(9, 1), 9 in d
c = collections.Counter(i.tolist()); c[7] += two; c.most_common(2), c[9], c.total(), list(c)
list(itertools.combinations(v, 2)), [n * p[0] for n, p in enumerate(itertools.permutations(i, 2))]
list(itertools.accumulate(v)), list(map(sum, itertools.product(i, repeat=2)))
next(n for n, e in enumerate(v) if e == v.max()), next((e for e in v if e > 99), None)
sorted(map(tuple, k[:, :2] % 3)), sorted(zip(i, v), reverse=True)
p, q = zip(*[(n, e) for n, e in enumerate(long) if e > 2]); p, np.mean(q), max(q), np.array(p)
["GATTACA"[e] == "A" for e in i], [{"0": x, "1": 2.0}["01101"[-e]] for e in i]
[int(e[1:]) for e in "B3/S23".split("/")]
copy.deepcopy(f), copy.copy(a[::2]), copy.deepcopy(list(v)), copy.copy([v])
np.fromiter((e * e for e in v), float), np.fromiter(map(abs, i), np.uint8, len(i))
np.apply_along_axis(np.cumsum, 1, t), np.apply_along_axis(lambda r, p: r.max() ** p, 0, k, 2)
np.apply_along_axis(sum, 0, v)
np.piecewise(a, [a < 0, a > 2], [np.sin, 1, lambda e: 2 * e]), np.piecewise(k, [k > 0], [2.5])
a.flat[::6] += x; f.flat[-2] = 1; f.flat[1:4] = 2.0; a.flat[np.argmax(a)], f.flat[::-3], sum(f.flat)
for p, r in itertools.product(range(len(w)), [-1, two]):\n a[p, r] += 1\n a[0, 0] += np.linalg.norm(a, np.inf); a
tuple(e for e in v if e > 0), tuple([e for e in i if e > 9]), a[np.diag_indices_from(a[:3, :3])]
np.resize(a, (3, 9)), np.geomspace(x, 100, 5), a[np.s_[1:, ::2]], np.zeros(np.array(a.shape) + 2)
"""

UNSORTED = """
[np.searchsorted(long, e) for e in long[:99]], [v.searchsorted(e, "right") for e in long[:99]]
np.searchsorted(long, v), np.searchsorted(long, a, "right")
q = long.copy(); q[0], q[-1] = -2, 2; [np.interp(e, q, long) for e in long[:99]], np.interp(a, q, long)
[np.interp(e, q[:n], q[1 : n + 1]) for q in long.reshape(-1, 20)[:30] for n in range(1, 14) for e in v]
"""


GROUPS = groups(NUMERICS, 4) + groups(LANGUAGE, 4) + groups(UNSORTED)


@pytest.mark.parametrize("number", range(len(GROUPS)))
def test_idioms(number):
    """The modes alternate, since they share the library."""
    check(GROUPS[number], sizes=((4, 5), (3, 3)), modes=[MODES[number % 2]], dynamic=True)


def test_rounded_integers_go_straight_to_an_out_that_overlaps():
    agree(lambda a: np.round(a[:5], out=a[::2]), (np.arange(10),))


def test_a_negative_count_means_what_it_does_in_this_numpy():
    agree(lambda a, count: np.fromiter(a, float, count), (np.ones(3), -1), (np.ones(3), -2))


@pytest.mark.filterwarnings("ignore")
def test_an_infinite_complex_number_keeps_its_other_part():
    agree(lambda z: (np.isclose(z, z), np.linspace(0, z, 3)[-1]), (complex(np.inf, -1.5),))


def test_an_empty_read_only_array_may_be_copied_to_itself():
    agree(lambda a: np.copyto(a, a, where=a > 0), lambda: (np.broadcast_to(1.0, (2, 0)),))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.cumsum(a, axis=0.0),
        lambda a: np.concatenate((a, a), axis=0.0),
        lambda a: np.fromiter(a.sum(), float, 0),
        lambda a: np.negative.at(a > 0, 9),
        lambda a: np.linalg.norm(a, "fro", 2),
    ],
)
def test_a_wrong_argument_gives_the_error_of_numpy(function):
    agree(function, (np.ones((2, 3)),))
