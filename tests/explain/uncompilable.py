"""Programs that need Python, each with the code of its reason. They are bodies of a function of `ARGUMENTS`."""

import datetime
import decimal

import numpy as np

PRELUDE = """
import bisect, cmath, collections, copy, dataclasses, functools, heapq, itertools, json, math, operator, os, random
import re, sys, time, warnings
import numpy as np

def helper(a, b):
    return a + b

def with_a_class():
    class Inner:
        pass

def counting(n):
    try:
        yield n
    finally:
        pass

async def coroutine():
    pass

def starred(*items):
    yield from items
"""


class Point:
    def __getattr__(self, name):
        return 0


ARGUMENTS = {
    "v": np.arange(5.0),
    "m": np.eye(3),
    "k": np.array([0, 1]),
    "z": np.arange(3) * 1j,
    "wide": np.ones(3, np.longdouble),
    "days": np.arange(3).astype("datetime64[D]"),
    "words": np.array(["a", "b"]),
    "masked": np.ma.array([1.0]),
    "matrix": np.ones((2, 2)).view(np.matrix),
    "money": decimal.Decimal(1),
    "today": datetime.date(2000, 1, 1),
    "thing": object(),
    "point": Point(),
    "table": {"a": 1.0},
    "rng": np.random.default_rng(0),
    "x": 1.5,
}

PROGRAMS = """
output               print(v)
output               print(*[v], **{'sep': ''})
output               warnings.warn('a')
output               sorted([x, 2.0], key=print)
output               sum(print(y) for y in v)
output               functools.partial(print, v)()
files                json.dumps(x)
files                os.getpid()
files                np.loadtxt('a')
clock                time.time()
clock                today.year
exit                 sys.exit(1)
text                 re.sub('a', 'b', 'c')
text                 str(x).format_map({})
text                 np.sum(v, axis='a')
exact-number         money * 2
exact-number         -money
exact-number         float(money)
exact-number         sum([money, 1])
exact-number         divmod(money, 2)
vectorize            np.vectorize(helper)(v, v)
nditer               np.nditer(v)
errstate             np.seterr(all='raise')
masked-array         np.mean(masked)
masked-array         np.concatenate([v, masked])
masked-array         np.take_along_axis(masked, k, 0)
masked-array         len(masked)
array-subclass       matrix.T
float-width          wide[0]
float-width          wide[0] = 1
float-width          v[0] = wide
float-width          v += wide
float-width          1 if wide else 2
float-width          [y for y in wide]
float-width          a, b, c = wide
float-width          a, *b = wide
float-width          np.longdouble(x)
float-width          v.astype(np.longdouble)
datetime             np.median(days[1:] - days[:-1])
dtype                words == 'a'
dtype                np.zeros(3, object)
wide-int             v[2**70]
numpy-function       np.i0(v)
numpy-function       v.tobytes()
numpy-function       np.linalg.tensorinv(m, 1)
numpy-function       np.random.bytes(1)
function             sys.getsizeof(x)
function             x.hex()
function             itertools.tee(v)
function             collections.OrderedDict()
not-constant         v.sum(axis=k[0])
not-constant         np.round(v, k[0])
not-constant         np.diff(v, k[1])
unknown              np.zeros(tuple(v[v > 1].tolist()))
not-callable         x()
not-callable         v(1)
missing-argument     helper(v)
missing-argument     list(map(helper, v))
signature            helper(v, v, v)
signature            helper(v, c=1)
signature            np.sum(v, foo=1)
signature            v.mean(foo=1)
signature            v.std(foo=1)
signature            np.add(v)
signature            len(v, v)
signature            math.sqrt(x, x)
signature            rng.normal(foo=1)
signature            collections.deque().append(1, 2)
signature            np.fft.fft(v, foo=1)
signature            max(x, x, default=1)
option               np.dot(v)
option               np.pad(v, 1, 'median')
option               np.sort(v, kind='other')
option               v.reshape(5, order='A')
option               np.quantile(v, 0.5, method='hazen')
option               np.einsum('i->ii', v)
option               np.add(v, v, where=v > 0)
option               isinstance(x, 3)
argument-type        np.median(z)
argument-type        z.argmax()
argument-type        np.clip(z, 0, 1)
argument-type        reversed(table)
in-place-of          heapq.heappush(v, x)
argument-type        v @= v
argument-shape       np.kron(x, v)
argument-shape       np.array([[x], x])
argument-shape       np.linalg.matrix_rank(v)
in-place-of          np.sum(table)
in-place-of          v[table]
in-place-of          v[0] = [x]
in-place-of          np.zeros(thing)
in-place-of          helper(**thing)
in-place-of          {**thing}
in-place-of          math.sqrt(table)
in-place-of          cmath.sqrt([x])
in-place-of          copy.deepcopy([v])
in-place-of          np.fill_diagonal([[x]], 0)
complex-to-real      z.astype(float)
complex-to-real      v[:3] = z
operator             thing + 1
operator             {1} + thing
operator             (v > 0) ** 2
operator             point @ thing
operand              -thing
operand              1 in thing
operand              del thing[0]
operand              thing[0] = 1
operand              next(v)
operand              type(thing)
operand              str(v)
operand              f'{v}'
operand              dataclasses.replace(v)
operand              list(thing)
operand              helper(*thing)
indexing             thing[0]
key                  {v: 1}
key                  {v}
attribute            thing.size
attribute            v.base
attribute            rng.bytes(1)
attribute            v.flags.aligned
module-attribute     np.nothing
computed-attribute   point.y
set-attribute        thing.y = 1
set-shape            v.shape = (5, 1)
iteration            for y in thing: pass
changed-in-loop      for key in table: table[key + 'b'] = table.pop(key)
identity             id(x + 1)
identity             (x + 1) is (x + 2)
frame                locals()
class-definition     with_a_class()
import               import this
bare-raise           raise
with                 with thing: pass
generator            list(counting(1))
generator            list(starred(1))
construct            global gone; del gone
construct            flat = v.flat; return flat
construct            coroutine()
no-side-exit         list(map(lambda y: v.fill(y) or np.take(v[v > 9], 0), v))
"""
