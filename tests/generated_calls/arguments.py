"""Random arguments for NumPy's functions. A table's rows call the public methods of `Arguments`."""

import math
import random

import numpy as np

DTYPES = {
    "b": [np.bool_],
    "i": [np.int64, np.int64, np.int64, np.int32, np.int16, np.int8],
    "u": [np.uint8, np.uint8, np.uint16, np.uint32, np.uint64],
    "f": [np.float64, np.float64, np.float32],
    "c": [np.complex128, np.complex64],
}
ALL, REAL = "biiuffffc", "biiuffff"  # a kind is as likely as it is frequent here
_PACKED = np.dtype([("x", "f8"), ("n", "i2"), ("v", "f4", (2,)), ("b", "?")])
_PADDED = np.dtype([("n", "i1"), ("p", [("x", "f4"), ("t", "M8[s]")])], align=True)
FAMILIES = {
    "halves": [[np.float16]],
    "times": [["M8[s]"], ["m8[s]"], ["M8[D]", "m8[D]"], ["m8[h]", "m8[m]"], ["M8[M]", "M8[D]", "M8[ms]", "m8[M]"]],
    "records": [[_PACKED], [_PADDED], [_PACKED, _PACKED[["x", "b"]]]],
    "longlong": [[np.longlong]],
    "unaligned": [[]],
}
"""In a call of a family, most arrays that might hold floats have the dtypes of one of its groups."""
LAYOUTS = ("C", "C", "C", "F", "F", "permuted", "strided", "reversed", "broadcast", "read-only")


def _rank_of(a):
    """A Python int may be the operand itself, for which any axis makes as good an invalid call."""
    return min(abs(a), 6) if type(a) is int else np.ndim(a)


def _plain(a):
    """As Python's numbers and lists. Times stay NumPy's, since Python's own are never compiled."""
    if a.dtype.names:
        return np.asarray(a)
    return a.tolist() if a.dtype.kind not in "mM" else list(map(_plain, a)) if a.ndim else a


class Arguments:
    """The form of a call (ranks, dtypes, keywords) comes from one stream, and its data from another.

    So one compilation can be run on several sets of data. Symbolic sizes count as data.
    """

    def __init__(self, seed, run, symbolic, mended, family=None):
        self.form, self.data = random.Random(f"form {seed}"), random.Random(f"data {seed} {run}")
        self.sizes = self.data if symbolic else random.Random(f"sizes {seed}")
        self.rng = np.random.default_rng(self.data.getrandbits(32))
        self.invalid = self.form.random() < 0.3
        self.mended = mended  # the same call, without what made it invalid
        self._family, self._dtypes = family, self.one(*FAMILIES[family]) if family else []

    def one(self, *options):
        return self.form.choice(options)

    def chance(self, probability):
        return self.form.random() < probability

    def unless_invalid(self, valid, *invalid):
        """The first argument, or now and then one of the others."""
        spoiled = self.one(*invalid)
        return spoiled if self._spoils(0.35) else valid

    def _spoils(self, probability):
        """At most once for a call, since which of two errors comes first does not matter."""
        spoils = self.invalid and self.chance(probability)
        self.invalid &= not spoils
        return spoils and not self.mended

    def flag(self):
        return self.unless_invalid(self.one(True, True, False), 0, 1, None, np.True_)

    def integer(self, low=-3, high=3):
        value = self.sizes.randint(low, high)
        value = self.one(int, int, int, int, np.int64, np.int32)(value)
        return self.unless_invalid(value, True, 1.0, None, low - 1, high + 1, np.array(value))

    def size(self):
        return self.sizes.choice((0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 3, 4, 4, 5))

    def rank(self, low=0, high=4):
        if self._spoils(0.2):
            low, high = max(low - 1, 0), min(high + 1, 4)
        return self.form.choice([rank for rank in (0, 1, 1, 2, 2, 2, 3, 3, 4) if low <= rank <= high])

    def shape(self, low=0, high=4):
        sizes = [self.size() for _ in range(self.rank(low, high))]
        if sizes and len(sizes) < 3 and self.chance(0.1):  # long enough for the code that works in blocks
            sizes[-1] = self.sizes.choice((17, 64, 130, 600))
        return tuple(sizes)

    def new_shape(self, shape=None):
        """A shape as an argument."""
        shape = self.shape() if shape is None else tuple(shape)
        if shape:
            shape = (self.unless_invalid(shape[0], -1, -2, True, 2.0, None, np.True_), *shape[1:])
        return shape[0] if len(shape) == 1 and self.chance(0.5) else self.one(tuple, tuple, list)(shape)

    def broadcastable(self, shape):
        """A shape that broadcasts to this one."""
        shape = shape[self.one(0, 0, self.form.randint(0, len(shape))) :]
        return self.about(tuple(1 if self.sizes.random() < 0.25 else size for size in shape))

    def about(self, shape):
        """This shape, unless the call is to be invalid."""
        return self.unless_invalid(tuple(shape), (*shape, 2), (1, *shape), tuple(size + 1 for size in shape))

    def dtype(self, kinds=ALL):
        if self._dtypes and "f" in kinds and self.chance(0.85):
            return self.one(*self._dtypes)
        return self.form.choice(DTYPES[self.form.choice(kinds)])

    def dtype_argument(self, kinds=ALL):
        dtype = self.dtype(kinds)
        dtype = self.one(
            dtype,
            dtype,
            dtype,
            np.dtype(dtype),
            np.dtype(dtype).name if np.dtype(dtype).kind != "V" else dtype,
            None,
            float,
            int,
        )
        return self.unless_invalid(dtype, "nonsense", np.float16)

    def order(self):
        return self.unless_invalid(self.one("C", "F", "F", "K", "A"), "X", None, "f")

    def axis(self, a, none=True):
        """An axis of an array, or of one of that rank."""
        rank = _rank_of(a)
        valid = self.form.randrange(-rank, rank) if rank else self.one(0, -1)
        valid = self.one(valid, valid, valid, valid, np.int64(valid), None if none else valid)
        return self.unless_invalid(valid, rank, -rank - 1, True, 0.0, None, (0,))

    def axes(self, a, count=None):
        """One axis, None, or a tuple of them."""
        rank = _rank_of(a)
        if count is None and self.chance(0.6):
            return self.axis(a)
        chosen = self.form.sample(range(rank), self.form.randint(0, rank) if count is None else min(count, rank))
        valid = tuple(axis - rank * self.chance(0.3) for axis in chosen)
        return self.unless_invalid(valid, list(valid), (*valid, 0), (rank, *valid[1:]), (0, -rank), (True, *valid[1:]))

    def values(self, shape, dtype, between=None, special=True):
        """Small multiples of 1/4 add up exactly in any order, and have ties."""
        dtype, rng = np.dtype(dtype), self.rng
        style = self.data.choice(("small", "small", "spread", "special", "special" if special else "small", "same"))
        if dtype.kind == "b":
            return np.asarray(rng.random(shape) < self.data.choice((0, 0.1, 0.5, 0.5, 0.5, 1)))
        if dtype.kind == "c":
            result = np.empty(shape, dtype)
            result.real, result.imag = (self.values(shape, result.real.dtype, between, special) for _ in "ri")
            return result
        if dtype.names:
            result = np.zeros(shape, dtype)
            for name in dtype.names:
                result[name] = self.values(result[name].shape, dtype[name].base, between, special)
            return result
        if dtype.kind in "mM":
            ticks = self.values(shape, np.int64, between, special)
            return np.asarray(ticks * 997 if style == "spread" and between is None else ticks).view(dtype)
        low, high = between or (0 if dtype.kind == "u" else -4, 4)
        if dtype.kind == "f":
            result = rng.uniform(low, high, shape)
            result = result if style == "spread" else np.clip(np.round(result * 4) / 4 + 0.0, low, high)
            extremes = [np.nan, np.nan, np.inf, -np.inf, -0.0, 0.0]
        else:
            result, limits = rng.integers(low, max(low, high) + 1, shape), np.iinfo(dtype)
            extremes = [limits.min, limits.max, limits.max - 1, limits.min + 1]
        result = np.array(result).astype(dtype)
        odd = np.array(extremes, dtype)[rng.integers(0, len(extremes), shape)]
        if style == "special" and special and between is None:
            return np.where(rng.random(shape) < 0.3, odd, result)
        if style == "same" and result.size:
            result[...] = (odd if special and between is None else result).flat[0]
        return result

    def laid_out(self, values, layout=None):
        """An array of these values, in any order in memory. A broadcast one repeats some of them."""
        values = np.asarray(values)
        layout, rank = layout or self.form.choice(LAYOUTS), values.ndim
        if layout == "windows":  # whose elements overlap
            line = np.resize(values, sum(values.shape) + 1)
            return np.lib.stride_tricks.as_strided(line, values.shape, line.strides * rank)
        order = list(range(rank))[:: -1 if layout == "F" else 1]
        if layout == "permuted" or (layout in ("strided", "reversed", "broadcast") and self.chance(0.5)):
            self.form.shuffle(order)
        steps = [self.one(*{"strided": (1, 2, 2), "reversed": (1, -1, -1)}.get(layout, (1,))) for _ in order]
        result = self._zeros([values.shape[axis] * abs(step) for axis, step in zip(order, steps)], values.dtype)
        result = result[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
        result[...] = values
        if layout == "broadcast":
            return np.broadcast_to(result[(*(slice(self.one(1, None)) for _ in order), ...)], values.shape)
        result.flags.writeable = layout != "read-only"
        return result

    def _zeros(self, shape, dtype):
        if self._family != "unaligned":
            return np.zeros(shape, dtype)
        if self.chance(0.5):
            return np.zeros(shape, [("before", "u1"), ("own", dtype)])["own"]
        return np.zeros(math.prod(shape) * dtype.itemsize + 1, np.uint8)[1:].view(dtype).reshape(shape)

    def array(self, low=0, high=4, *, shape=None, kinds=ALL, dtype=None, between=None, special=True, layout=None):
        """One of a rank from `low` to `high`. `special` allows NaN, infinities, -0 and the extreme integers."""
        shape = self.shape(low, high) if shape is None else shape
        return self.laid_out(self.values(shape, dtype or self.dtype(kinds), between, special), layout)

    def target(self, *ranks, **options):
        """An array to write to."""
        layout = self.unless_invalid(self.form.choice(LAYOUTS[:-2]), "read-only", "windows")
        return self.array(*ranks, layout=layout, **options)

    def number(self, kinds=ALL, *, dtype=None, between=None, special=True):
        """A Python number or a NumPy scalar."""
        value = self.values((), dtype or self.dtype(kinds), between, special)[()]
        return _plain(value) if self.chance(0.6) else value

    def like(self, *ranks, shape=None, **options):
        """An array, or now and then a number or a nested list."""
        a = self.array(*ranks, shape=shape, **options)
        if a.ndim == 0:
            return self.one(a, a[()], _plain(a[()]), _plain(a[()]))
        return _plain(a) if self.chance(0.08) and a.size < 20 else a

    def beside(self, a, **options):
        """An operand that broadcasts to `a`, often of its dtype."""
        if not {"kinds", "dtype"} & options.keys() and self.chance(0.5):
            options["dtype"] = np.asarray(a).dtype
        return self.like(shape=self.broadcastable(np.shape(a)), **options)

    def mask(self, a):
        return self.beside(a, kinds=self.unless_invalid("b", "i"))

    def places(self, size, *ranks, shape=None):
        """Indices into an axis of this size."""
        reach, kinds = size + self.unless_invalid(0, 1), self.unless_invalid("iiiiu", "b", "f")
        dtype = self.dtype(kinds)
        between = (0 if np.dtype(dtype).kind == "u" else -min(reach, 100), min(reach, 100) - 1)
        return self.like(*ranks, shape=shape, dtype=dtype, between=(between[0], max(between)))

    def extent(self, a, axis):
        """The size of that axis, or of the whole array if there is no such axis."""
        valid = isinstance(axis, int | np.integer) and -np.ndim(a) <= axis < np.ndim(a)
        return np.shape(a)[axis] if valid else math.prod(np.shape(a))

    def several(self, make, low=1, high=3):
        """A list or tuple of `make()`."""
        count = self.unless_invalid(self.form.randint(low, high), 0)
        return self.one(list, tuple)([make() for _ in range(count)])
