"""Calls of the functions in `jitfront/library/arrays/`."""

import math
import operator

import numpy as np

from generated_calls.arguments import REAL  # noqa: F401 - the rows use it

_UFUNCS = sorted({x.__name__ for x in vars(np).values() if isinstance(x, np.ufunc) and not x.signature} - {"isnat"})
_EXTREMES = ("maximum", "minimum", "fmax", "fmin")  # which of two zeros they give depends on the processor
UNARY, BINARY, PAIRS = (
    " ".join(f"np.{x}" for x in _UFUNCS if wanted(getattr(np, x)) and x not in _EXTREMES)
    for wanted in (lambda f: f.nargs == 2, lambda f: (f.nin, f.nout) == (2, 1), lambda f: (f.nin, f.nout) == (1, 2))
)
SCALARS = " ".join(
    f"np.{x}"
    for x in "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128".split()
    + ["float16"]
)
_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()
_COMPARISONS = "eq ne lt le gt ge".split()
OPERATORS = " ".join(f"operator.{getattr(operator, f'__{x}__').__name__}" for x in _ARITHMETIC + _COMPARISONS)
IN_PLACE = " ".join(f"operator.i{x}" for x in _ARITHMETIC if x != "pow")
REDUCERS = (np.add, np.add, np.multiply, np.subtract, np.logical_xor, np.logical_or, np.bitwise_and, np.hypot, np.gcd)
REDUCERS += tuple(getattr(np, name) for name in _EXTREMES)


def unset(result):
    """An array without its elements."""
    return result.shape, result.dtype


def bounds(d, size):
    ends = (d.one(None, d.sizes.randint(-size - 1, size + 1)) for _ in "ab")
    return slice(*ends, d.unless_invalid(d.one(None, None, 1, 2, -1, -2), 0, 1.0))


def span(d):
    return slice(d.one(None, 0, -1, 0.5), d.one(3, 2.5, 0, np.int64(2)), d.one(None, 2, 0.5, 3j, 1j, -1))


def index(d, a):
    entries, axis, common = [], 0, d.shape(0, 2)
    if d.chance(0.2):
        return d.array(shape=d.about(a.shape[: d.one(a.ndim, a.ndim, 1)]), kinds="b")
    while axis < a.ndim + d.unless_invalid(0, 1) and d.chance(0.85):
        size, kind = d.extent(a, axis), d.one("slice", "slice", "int", "array", "array", "mask", None, ...)
        if kind == "mask":
            entries.append(d.array(shape=d.about((size,)), kinds="b"))
        elif kind in ("int", "array"):
            entries.append(d.places(size, shape=d.broadcastable(common) if kind == "array" else ()))
        else:
            entries.append(bounds(d, size) if kind == "slice" else kind)
        axis += kind is not None
    return entries[0] if len(entries) == 1 and d.chance(0.5) else tuple(entries)


def assigned(d, a, where):
    try:
        return d.beside(a[where], special=a.dtype.kind in "fc")
    except (IndexError, TypeError, ValueError):
        return 1


def overlapping(d, a):
    """Another view of the same elements."""
    return d.one(a, a[(slice(None, None, -1),) * a.ndim + (...,)], a[(slice(1),) * a.ndim + (...,)], a[...])


def slices_of_one(d, kinds):
    """Two arrays of one length, which may overlap."""
    base, count = d.array(shape=(16,), kinds=kinds, special=False, layout="C"), d.size()
    return [base[:: d.one(1, 1, -1, 2, -2)][d.data.randrange(4) :][:count] for _ in "ab"]


def joinable(d, shape, axis):
    """Arrays whose sizes differ only on that axis."""
    dtype, axis = d.dtype(), axis % len(shape) if isinstance(axis, int) and shape else None

    def part():
        sizes = d.about([d.size() if place == axis else size for place, size in enumerate(shape)])
        return d.like(shape=sizes, dtype=d.one(dtype, dtype, d.dtype()))

    return d.several(part, 1, 4)


def reshaped(d, a):
    sizes = list(np.shape(a))
    d.form.shuffle(sizes)
    cut = d.form.randint(0, len(sizes))
    sizes = d.one(sizes, [math.prod(sizes[:cut]), *sizes[cut:]], [-1, *sizes[cut:]], [*sizes[:cut], 1, -1], [-1])
    return d.new_shape(sizes)


def along(d, a, axis):
    """The shape of `a` on these axes."""
    return d.about([d.extent(a, x) for x in axis] if isinstance(axis, tuple) else [d.extent(a, axis)])


def windows(d, a):
    """The shape and strides of a view within `a`. Several of its axes may go along one of the array's."""
    room, shape, strides = [size - 1 for size in a.shape], [], []
    for _ in range(d.rank() if a.ndim else 0):
        axis, step = d.form.randrange(a.ndim), d.one(0, 1, 1, 1, 2)
        shape.append(min(d.size(), room[axis] // max(step, 1) + 1))
        strides.append(a.strides[axis] * step)
        room[axis] -= max(shape[-1] - 1, 0) * step
    return tuple(shape), d.unless_invalid(tuple(strides), (*strides, 0), None)


def pairs(d, rank, make):
    return d.one(make(), (make(), make()), [(make(), make()) for _ in range(rank)], ((make(),),), [make()])


TABLE = f"""
{UNARY} | a := like(), out=OUT, where=mask(a), dtype=dtype_argument("fffc"), _slack=4
{BINARY} | a := like(), beside(a), out=OUT, where=mask(a), dtype=dtype_argument("fffc"),
    casting=one("unsafe", "same_kind", "safe"), _slack=4
{BINARY} | beside(a := array()), beside(a), _slack=4
np.maximum np.minimum np.fmax np.fmin | a := like(), beside(a), out=OUT, where=mask(a), _zeros=False
{PAIRS} | like()
np.divmod builtins.divmod | a := array(), beside(a)
{SCALARS} | like(special=False, between=(0, 4))
{OPERATORS} | *one(list, reversed)([a := array(), beside(a)]), _slack=4
{IN_PLACE} | a := target(), one(beside(a), beside(a), overlapping(d, a)), _slack=4
operator.ipow | a := target(), beside(a), _slack=4
operator.neg operator.pos operator.invert operator.abs operator.truth builtins.len | array()
operator.contains | a := array(), beside(a)
operator.getitem | a := array(), index(d, a)
operator.setitem | a := target(), i := index(d, a), assigned(d, a, i)
operator.setitem | a := target(1, 1), one(array(shape=a.shape, kinds="b"), np.ones(a.shape, bool), ..., bounds(d, 3)),
    overlapping(d, a)
operator.setitem | (p := slices_of_one(d, "bif"))[0], one(array(shape=p[0].shape, kinds="b"), p[1] != 0,
    p[1] if p[1].dtype == bool else ..., np.arange(len(p[0]))[::-1]), one(p[1], p[1][:1], 1)
np.place np.putmask | (p := slices_of_one(d, "bif"))[0], one(p[1], array(shape=p[0].shape, kinds="b")), one(p[1], 1)
np.put | (p := slices_of_one(d, "i"))[0], one(p[1], np.arange(len(p[0]))), p[1]
np.copyto | *(p := slices_of_one(d, "bf")), where=p[1] if p[1].dtype == bool else mask(p[0])
np.negative np.cumsum np.round | (p := slices_of_one(d, "if"))[0], out=always(p[1])
np.concatenate | [(p := slices_of_one(d, "f"))[0][1:], p[0][:1]], out=always(p[1])
np.fill_diagonal | a := target(shape=(size(),) * 2), one(a[0:1], a.diagonal()[::-1], a[:, -1:])

np.prod .prod np.nanprod | a := array(kinds="c", special=False), axis=axes(a), initial=number(special=False), _slack=99
np.sum .sum np.prod .prod np.nansum np.nanprod | a := array(kinds=REAL), axis=axes(a), dtype=dtype_argument("f"),
    out=OUT, keepdims=flag(), initial=one(number(), number(), None), where=mask(a), _slack=10
np.sum np.prod | a := like(special=False), axis=axes(a), dtype=dtype_argument("biuf"), _slack=10
np.max np.amax .max np.min np.amin .min np.nanmax np.nanmin | a := array(), axis=axes(a), out=OUT, keepdims=flag(),
    initial=one(number(), number(), None), where=mask(a), _zeros=False
np.any .any np.all .all | a := array(), axis=axes(a), out=OUT, keepdims=flag(), where=mask(a)
np.mean .mean np.nanmean | a := one(array(kinds="fffc"), array(special=False)), axis=axes(a),
    dtype=dtype_argument("fffc"), out=OUT,
    keepdims=flag(), where=mask(a), _slack=10
np.var .var np.std .std np.nanvar np.nanstd | a := array(special=chance(0.5), kinds="fffc"), axis=axes(a),
    dtype=dtype_argument("fffc"), out=OUT, ddof=one(0, 1, 1, 2, 0.5, -1), keepdims=flag(), where=mask(a), _slack=100
np.var np.std np.nanvar np.nanstd | a := like(special=False), axis=axes(a), ddof=integer(0, 2), _slack=100
np.average | a := like(), axis=(k := axes(a)), weights=like(shape=np.shape(a), special=False), returned=flag(),
    keepdims=flag(), _slack=100
np.average | a := array(1), axis=always(k := axes(a)), weights=always(like(shape=along(d, a, k), between=(1, 4))),
    returned=flag(), keepdims=flag(), _slack=100
np.ptp | a := like(), axis=axes(a), out=OUT, keepdims=flag(), _zeros=False
np.count_nonzero | a := like(), axis=axes(a), keepdims=flag()
np.trace .trace | a := array(2), offset=integer(), axis1=axis(a, False), axis2=axis(a, False),
    dtype=dtype_argument("fffc"), out=OUT
np.argmax .argmax np.argmin .argmin np.nanargmax np.nanargmin | a := array(), axis=axis(a), out=OUT, keepdims=flag()
np.cumsum .cumsum np.cumprod .cumprod np.nancumsum np.nancumprod | a := array(), axis=axis(a),
    dtype=dtype_argument("fffc"), out=OUT, _slack=10
np.ufunc.reduce | one(*REDUCERS), a := like(), axis=axes(a), dtype=dtype_argument("fffc"), out=OUT, keepdims=flag(),
    initial=one(number(), None), where=mask(a), _zeros=False, _slack=10
np.ufunc.accumulate | one(*REDUCERS), a := like(1), axis=axis(a), dtype=dtype_argument("fffc"), out=OUT, _zeros=False,
    _slack=10
np.ufunc.reduceat | one(*REDUCERS), a := like(1), like(1, 1, kinds="iiu", between=(0, 2)), axis=axis(a, False),
    dtype=dtype_argument("fffc"), out=OUT, _zeros=False, _slack=10
np.ufunc.at | one(np.add, np.add, np.multiply, np.maximum, np.fmin, np.logical_or),
    a := target(1, special=False), i := index(d, a),
    assigned(d, a, i), _zeros=False
np.ufunc.at | one(np.negative, np.square), a := target(1), index(d, a)

np.array | like(), dtype=dtype_argument("bfffc"), copy=one(True, None, False), order=order(), subok=flag(),
    ndmin=integer(0, 4)
np.array np.asarray | joinable(d, shape(0, 2), None), dtype=dtype_argument("bfffc")
np.asarray np.asanyarray | like(between=(0, 4)), dtype=dtype_argument(), order=order()
np.ascontiguousarray np.asfortranarray | like(between=(0, 4)), dtype=dtype_argument()
np.astype | like(between=(0, 4)), dtype_argument(), copy=flag()
.astype | one(array(between=(0, 4)), array(kinds="biu")), dtype_argument(), order=order(), copy=flag()
np.copy np.ravel | like(), order=order()
.copy .ravel .flatten | array(), order=order()
.item | a := array(), *one((), [places(a.size, shape=())], [places(n, shape=()) for n in a.shape])
.tolist .T .mT .real .imag .shape .size .ndim .dtype .itemsize .nbytes .strides .conj .conjugate .nonzero | array()
.flags | array(), _then="{{}}." + one("c_contiguous", "f_contiguous", "writeable")
.flat | array(), _then=one("list({{}})", "{{}}[1]", "{{}}[-2]", "{{}}[1::2]")
.view | a := one(array(kinds="iiuf", special=False), number("if")), dtype=one(dtype("iu"), np.uint8, dtype("if"))
np.lib.stride_tricks.as_strided | a := array(shape=(4, 5, 3)[: rank(1, 3)]), *windows(d, a), writeable=flag()
np.dtype | Source(one("[('x', 'f8'), ('n', np.int8, (2,))]", "[('p', [('x', float)]), ('t', 'm8[s]')]")), align=flag()
np.datetime64 np.timedelta64 | one(integer(-99, 99), number(dtype="m8[h]"), number(dtype="M8[h]"), "NaT", "2024-02-29"),
    *one([], ["s"], ["D"], ["D"], ["M"], ["25us"])
np.isnat | like(dtype=one("M8[D]", "m8[s]"))
np.shape np.ndim np.real np.imag np.isreal np.isscalar np.isrealobj np.iscomplexobj np.sinc np.isposinf np.isneginf
    np.nonzero np.flatnonzero np.argwhere np.where np.fliplr np.flipud np.matrix_transpose | like()
np.size | a := like(), axis=axis(a)
np.result_type | *several(lambda: one(array(), number(), dtype()))
np.can_cast | one(array(), dtype()), dtype()
np.finfo np.iinfo | dtype(), _then="{{}}.max"

np.zeros np.ones | new_shape(), dtype=dtype_argument(), order=order()
np.empty np.ndarray | new_shape(), dtype=dtype_argument(), order=order(), _view=unset
np.full | new_shape(s := shape()), like(shape=broadcastable(s), between=(0, 4)), dtype=dtype_argument(), order=order()
np.zeros_like np.ones_like | like(), dtype=dtype_argument(), order=order(), subok=flag(), shape=new_shape()
np.empty_like | like(), dtype=dtype_argument(), order=order(), subok=flag(), shape=new_shape(), _view=unset
np.full_like | a := like(), beside(a, between=(0, 4)), dtype=dtype_argument(), order=order(), subok=flag(),
    shape=new_shape()
.fill | target(), number(special=False)
np.arange | *[number(REAL, special=False) for _ in range(one(1, 2, 3))], dtype=dtype_argument(REAL)
np.linspace | number(), number(), num=integer(0, 5), endpoint=flag(), retstep=flag(), dtype=dtype_argument("fffc")
np.linspace | number(REAL, special=False), number("if", special=False), num=integer(0, 5), dtype=dtype("if")
np.logspace | number(special=False), number(special=False), num=integer(0, 5), endpoint=flag(),
    base=number("if", between=(1, 4)), dtype=dtype_argument("fc"), _slack=10
np.geomspace | number("if", between=(0, 9)), number("if"), num=integer(0, 5), _slack=100
np.hanning np.hamming np.blackman | integer(-1, 6), _zeros=False
np.eye np.tri | integer(0, 4), M=integer(0, 4), k=integer(), dtype=dtype_argument()
np.identity | integer(0, 4), dtype=dtype_argument()
np.fromiter | like(1, 1, between=(0, 4)), dtype(), count=integer(-1, 3)
np.fromfunction | Source("lambda *i: sum(i) * 2"), shape(), dtype=dtype_argument()
np.apply_along_axis | Source(one("np.sum", "lambda x: x[::-1] * 2", "np.diag")), axis(a := array(1)), a
np.piecewise | a := array(special=False), [array(shape=about(a.shape), kinds="b") for _ in "ab"],
    [Source("lambda x: x * 2"), number(between=(0, 4)), *one((), [1])]

np.transpose | a := like(), axes=axes(a, 4)
.transpose | a := array(), *one((), [k := axes(a, 4)], k)
np.swapaxes .swapaxes | a := array(1), axis(a, False), axis(a, False)
np.moveaxis | a := like(1), *one([axis(a, False), axis(a, False)], [axes(a, 2), axes(a, 2)])
np.reshape | a := like(), reshaped(d, a), order=order()
.reshape | a := array(), *one([s := reshaped(d, a)], s if isinstance(s, tuple) else [s]), order=order()
np.expand_dims | a := like(), one(axis(np.ndim(a) + 1, False), axes(np.ndim(a) + 2, 2))
np.squeeze .squeeze | a := array(shape=[one(1, size()) for _ in range(rank())]), axis=axes(a)
np.flip | a := like(), axis=axes(a)
np.rot90 | a := like(2), k=integer(-4, 5), axes=axes(a, 2)
np.broadcast_to | like(shape=broadcastable(s := shape())), new_shape(s)
np.broadcast_arrays | *[like(shape=broadcastable(s)) for s in [shape()] * one(0, 1, 2, 2, 3)]
np.broadcast_shapes | *[new_shape(broadcastable(s)) for s in [shape()] * one(0, 1, 2, 3)]
np.atleast_1d np.atleast_2d np.atleast_3d | *several(like, 1, 2)
np.diagonal .diagonal | a := array(2), offset=integer(), axis1=axis(a, False), axis2=axis(a, False)
np.lib.stride_tricks.sliding_window_view | a := like(1), *one([integer(0, 3), axis(a)], [(1, 2), axes(a, 2)],
    [tuple(integer(1, 2) for _ in np.shape(a))])

np.concatenate | joinable(d, s := shape(1), k := axis(len(s))), axis=always(k), out=OUT, dtype=dtype_argument("fffc")
np.concatenate np.vstack np.hstack np.dstack np.column_stack | one(array(1), joinable(d, shape(), None))
np.stack | joinable(d, s := shape(0, 3), None), axis=axis(len(s) + 1, False),
    **one(dict(out=OUT), dict(dtype=dtype_argument()))
np.vstack np.hstack | joinable(d, shape(), one(0, 1)), dtype=dtype_argument()
np.block | one(list(joinable(d, s := shape(0, 2), -1)), [[like(shape=s) for _ in "ab"] for _ in "ab"])
np.r_[...] np.c_[...] | *several(lambda: one(like(0, 1), like(shape=(3,)), like(shape=(3, 3)), span(d))) or [1]
np.append | a := like(), like(shape=about(np.shape(a))), axis=axis(a)
np.insert | a := like(), places(extent(a, k := axis(a)), 0, 1), one(number(between=(0, 4)), like(0, 2, between=(0, 4))),
    axis=always(k)
np.delete | a := like(), one(places(n := extent(a, k := axis(a)), 0, 2), bounds(d, n), array(shape=(n,), kinds="b")),
    axis=always(k)
np.split np.array_split | a := array(1), one(integer(1, 3), like(1, 1, kinds="i")), axis=axis(a, False)
np.hsplit np.vsplit | array(1), one(integer(1, 3), [integer(), integer()])
np.roll | a := like(), one(integer(-7, 7), (integer(), integer())), axis=axes(a)
np.diff | a := like(1), n=integer(0, 3), axis=axis(a, False), prepend=one(number(), a), append=one(number(), a)
np.tile | like(0, 3), new_shape(shape(0, 3)[:3] if chance(0.7) else (1,))
np.repeat .repeat | a := array(), like(shape=one((), (1,), along(d, a, k := axis(a))), kinds="biiiu",
    between=(0, 6)), axis=always(k)
np.resize | like(), new_shape()
np.pad | a := like(1), pairs(d, np.ndim(a), lambda: integer(0, 4)),
    mode=one("constant", "edge", "reflect", "symmetric", "wrap")
np.pad | a := like(1), pairs(d, np.ndim(a), lambda: integer(0, 2)),
    constant_values=pairs(d, np.ndim(a), lambda: number(REAL, special=False))

np.diag | like(1, 2), k=integer()
np.diagflat | like(shape=(size(),) * rank(0, 2)), k=integer()
np.tril np.triu | like(1), k=integer()
np.tril_indices_from np.triu_indices_from | array(2, 2), k=integer()
np.tril_indices np.triu_indices | integer(0, 4), k=integer(), m=integer(0, 4)
np.diag_indices | integer(0, 4), ndim=integer(0, 3)
np.diag_indices_from | array(shape=about((size(),) * rank(2)))
np.fill_diagonal | target(shape=one(shape(2, 2), (size(),) * 3)), like(0, 1, special=False)
np.meshgrid | *several(lambda: like(0, 1)), copy=flag(), sparse=flag(), indexing=unless_invalid(one("xy", "ij"), "x")
np.mgrid[...] np.ogrid[...] np.s_[...] | *[span(d) for _ in range(one(1, 2, 3))]
np.indices | new_shape(), dtype=dtype_argument(), sparse=flag()
np.ix_ | *several(lambda: like(1, 1, kinds="bii"))
np.ndindex | *one([s := shape()], s, [new_shape()]), _then="list({{}})"
np.ndenumerate | like(), _then="list({{}})"
np.unravel_index | like(kinds="biiu", between=(0, 3)), new_shape(), order=order()
np.ravel_multi_index | tuple(like(shape=broadcastable(s), kinds="biiu", between=(0, 1)) for s in [shape()] * 2),
    new_shape(shape(2, 2)), mode=one("raise", "wrap", "clip"), order=order()

np.where | beside(a := array(), kinds="bbbif"), beside(a), beside(a)
np.take .take | a := array(), places(extent(a, k := axis(a)), 0, 2), axis=always(k), out=OUT,
    mode=one("raise", "wrap", "clip")
np.take_along_axis | a := array(1), np.asarray(places(extent(a, k := axis(a)), shape=about(a.shape))), k
np.put_along_axis | a := target(1), np.asarray(places(extent(a, k := axis(a)), shape=about(a.shape))),
    beside(a, special=False), k
np.compress | like(shape=along(d, a := array(), k := axis(a)), kinds="bbi"), a, axis=always(k), out=OUT
.compress | a := array(), like(shape=along(d, a, k := axis(a)), kinds="bbi"), axis=always(k), out=OUT
np.extract | like(shape=about(s := shape()), kinds="bbf"), like(shape=s)
np.select | [mask(a := array()), mask(a)], [beside(a), beside(a)], default=one(number(), beside(a))
np.choose .choose | a := array(kinds="biiu", between=(0, 1)), one([beside(a), beside(a)], array(shape=(2, *a.shape)))
np.copyto | a := target(), beside(a, special=False),
    casting=one("no", "safe", "same_kind", "unsafe"), where=mask(a)
np.copyto | a := target(), overlapping(d, a), where=array(shape=a.shape, kinds="b")
np.putmask np.place | a := target(), like(shape=about(a.shape), kinds="bbi"),
    like(0, 2, dtype=one(a.dtype, dtype()), special=False)
np.put .put | a := target(), places(a.size, 0, 2), like(0, 2, dtype=one(a.dtype, dtype()), special=False)
np.isin | a := like(), like(0, 2, dtype=one(np.asarray(a).dtype, dtype())), assume_unique=chance(0.1), invert=flag()

np.clip | a := like(), one(beside(a), number(), None), one(beside(a), number(), None), out=OUT, _zeros=False
np.clip .clip | a := array(), min=one(beside(a), None), max=one(number(), None), out=OUT, _zeros=False
np.round np.around .round | array(special=chance(0.5), kinds="fffc"), decimals=integer(-2, 3), out=OUT
np.round | like(special=False), decimals=integer(-2, 3)
np.angle | like(), deg=flag()
np.nan_to_num | like(), copy=flag(), nan=number(REAL), posinf=one(None, number(REAL)), neginf=one(None, number(REAL))
np.isclose np.allclose | a := like(), one(a, beside(a)), rtol=one(0.3, 0, beside(a, kinds="f", between=(0, 1))),
    atol=one(0.3, 0, number("f")), equal_nan=flag()
np.array_equal | a := like(), one(a, beside(a)), equal_nan=flag()
"""
