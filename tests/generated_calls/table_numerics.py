"""How to call the functions of `library/numerics/`."""

import itertools

import numpy as np

from generated_calls.arguments import REAL

FACTORS = "iffffc"


def stack(d):
    return tuple(d.size() for _ in range(d.one(0, 0, 0, 1, 1, 2, 2)))


def matrices(d, rows=None, columns=None, **options):
    shape = (*stack(d), d.size() if rows is None else rows, d.size() if columns is None else columns)
    return d.like(shape=d.unless_invalid(shape, shape[-1:], (), (*shape, 2)), **options)


def squares(d, **options):
    return matrices(d, n := d.size(), n, **options)


def well_posed(d, rows=None, columns=None):
    """Hermitian and positive definite if square, and with distinct singular values."""
    rows = d.size() if rows is None else rows
    columns, dtype = rows if columns is None else columns, d.dtype(FACTORS)
    a = d.values((*stack(d), rows, columns), dtype, (-1, 1))
    a = (a + a.conj().mT if rows == columns else a) + np.eye(rows, columns) * (15 + 9 * np.arange(columns))
    return d.laid_out(a.astype(dtype))


def factors(d):
    """Operands of `matmul`."""
    rows, inner, columns = (d.sizes.choice((9, 12)) if d.chance(0.15) else d.size() for _ in range(3))
    outer = stack(d)
    left = d.one((inner,), (rows, inner), (*outer, rows, inner), (*d.broadcastable(outer), rows, inner))
    right = d.one((inner,), (inner, columns), (*outer, inner, columns), (*d.broadcastable(outer), inner, columns))
    return operands(d, d.unless_invalid(left, ()), d.about(right))


def operands(d, *shapes):
    """Complex products of infinities, and those that BLAS skips, are NaN or not by chance."""
    dtype, special = d.dtype(), d.chance(0.3)
    dtypes = [d.one(dtype, dtype, d.dtype()) for _ in shapes]
    special &= np.result_type(*dtypes).kind in "biu"
    return [d.like(shape=shape, dtype=dtype, special=special) for shape, dtype in zip(shapes, dtypes)]


def contraction(d):
    """The subscripts and operands of `einsum`."""
    sizes, outer = {label: d.size() for label in "ijkL"}, stack(d) if d.chance(0.25) else None
    terms = ["".join(d.one(*sizes) for _ in range(d.rank(0, 3))) for _ in range(d.one(1, 2, 2, 2, 3, 4))]
    shapes = [tuple(1 if d.chance(0.03) else sizes[label] for label in term) for term in terms]
    labels = sorted(set("".join(terms)))
    output = "".join(d.form.sample(labels, d.form.randint(0, len(labels))))
    if outer is not None:
        terms, output = [f"...{term}" for term in terms], d.one(f"...{output}", f"{output}...")
        shapes = [(*d.broadcastable(outer), *shape) for shape in shapes]
    subscripts = ",".join(terms) + d.unless_invalid(d.one("", f"->{output}", f" -> {output}"), "->ii", "->z", ",i")
    return subscripts, *operands(d, *shapes[:-1], d.about(shapes[-1]))


def coarsest(arrays):
    """How much more than the result's precision a step in single precision may lose."""
    dtypes = [np.asarray(a).dtype for a in arrays]
    single = [dtype in (np.float32, np.complex64) for dtype in (*dtypes, np.result_type(*dtypes))]
    return 1e6 if any(single) and not single[-1] else 1


def summed_over(d):
    """The operands and axes of `tensordot`."""
    shared = d.shape(0, 2)
    left, right = (*stack(d), *shared), (*shared, *stack(d))
    if d.chance(0.4):
        return *operands(d, left, d.about(right)), d.unless_invalid(len(shared), -1, 5, True)
    of_left, of_right = list(range(-len(shared), 0))[::-1], list(range(len(shared)))[::-1]
    axes = d.one((of_left, of_right), [tuple(of_left), tuple(of_right)], (-1, 0))
    return *operands(d, left, right), d.unless_invalid(axes, (9, 0), ((0, 0), (0, 0)), (None, None), ([0], []))


def chain(d):
    sizes = [d.size() for _ in range(d.one(3, 4, 4, 5))]
    shapes = list(itertools.pairwise(sizes))
    shapes[0], shapes[-1] = shapes[0][d.one(0, 0, 1) :], d.about(shapes[-1][: d.one(2, 2, 1)])
    dtype = d.dtype()
    return d.one(list, tuple)([d.array(shape=shape, dtype=dtype, special=False) for shape in shapes])


def ordered(d, size=None, **options):
    """A vector that nearly always rises."""
    size = d.sizes.choice((0, 1, 2, 3, 4, 5, 7, 12, 200)) if size is None else size
    values = d.values((size,), d.dtype(options.pop("kinds", REAL)), **options)
    return d.laid_out(d.unless_invalid(np.sort(values), values, np.sort(values)[::-1]))


def coordinates(d, size):
    values = np.cumsum(d.values((size,), np.int64, (1, 3)))
    return d.laid_out(values.astype(d.dtype("iuff") if size < 40 else float))


def spacings(d, f, axis):
    sizes = [d.extent(f, k) for k in (range(np.ndim(f)) if axis is None else np.ravel(axis).tolist())]
    each = [d.one(d.number("if", between=(1, 4)), coordinates(d, n + d.unless_invalid(0, 1))) for n in sizes]
    return d.one([], [d.number("if", between=(1, 4))], each, each)


def shares(d, whole):
    limits = (0, whole + d.unless_invalid(0, 1))
    return d.like(shape=d.one((), (), (d.size(),), (3,)), dtype=d.one(*[float] * 5, int, np.float32), between=limits)


def limits(d):
    low, high = d.number("iff", between=(-4, 1)), d.number("iff", between=(1, 4))
    return d.unless_invalid(d.one(tuple, list)((low, high)), (high, low), (low, np.inf), (low,), (np.nan, high))


def bins(d):
    return d.one(d.integer(1, 6), d.integer(1, 6), ordered(d), ordered(d, 4, special=False).tolist())


def norm_order(d):
    return d.unless_invalid(d.one(None, 1, 2, -1, -2, np.inf, -np.inf, 0, 3, 0.5, "fro", "nuc"), "x", True)


def signals(d, rank):
    """NumPy's `irfft` reads outside an empty one."""
    return d.like(shape=[max(size, 1) for size in d.shape(rank)], special=False)


def lengths(d, axes):
    valid = tuple(d.integer(1, 6) for _ in (axes if isinstance(axes, tuple | list) else "ab"))
    return d.unless_invalid(valid, (-1, *valid[1:]), (None, *valid[1:]), (*valid, 2))


def scaling(d):
    return d.unless_invalid(d.one(None, "backward", "ortho", "forward"), "none")


def sort_kind(d):
    return d.unless_invalid(d.one(None, "quicksort", "stable", "mergesort", "heapsort"), "x", "Q")


def generator(d):
    bits = d.one(np.random.PCG64, np.random.PCG64, np.random.MT19937, np.random.Philox)
    return np.random.Generator(bits(d.data.getrandbits(8)))


def parameters(d, *ranges, kinds="iff"):
    """Those of a distribution, and then its `size`. They are finite, since some of NumPy's samplers hang otherwise."""
    shape = d.one((), (), d.shape(0, 3))
    given = [d.like(shape=d.broadcastable(shape), kinds=kinds, between=d.unless_invalid(x, (-1, 0))) for x in ranges]
    return *given, *d.one((), (), [None], [d.new_shape(shape)], [d.new_shape((2, *shape))])


def chances(d, count):
    weights = d.values((count,), float, (1, 4))
    return d.unless_invalid(d.laid_out(weights / weights.sum()), weights, -weights)


def covariance(d, count):
    a = d.values((count, count), float, special=False)
    return d.laid_out(d.one(a @ a.T + np.eye(count), a @ a.T + np.eye(count), a + a.T))


ANY, POSITIVE, SHARE = (-4, 4), (1, 4), (0, 1)
DISTRIBUTIONS = {
    "standard_cauchy": "",
    "chisquare exponential pareto poisson power rayleigh standard_t weibull standard_gamma": "POSITIVE",
    "zipf": "(2, 4)",
    "geometric logseries": "(0.25, 0.75), kinds='f'",
    "beta f gamma noncentral_chisquare wald": "POSITIVE, POSITIVE",
    "gumbel laplace logistic lognormal normal vonmises": "ANY, (0, 4)",
    "uniform": "ANY, (0, 9)",
    "noncentral_f": "POSITIVE, POSITIVE, POSITIVE",
    "triangular": "(-4, 0), SHARE, (2, 4)",
    "hypergeometric": "(2, 5), (2, 5), POSITIVE, kinds='i'",
}


def _draws(names, arguments):
    """Rows for the functions of `np.random`, and for the methods of a generator."""
    functions, methods = (" ".join(f"np.random.{owner}{x}" for x in names.split()) for owner in ("", "Generator."))
    return f"{functions} | {arguments}\n{methods} | generator(d), {arguments}\n"


TABLE = """
np.matmul | *factors(d), out=OUT, _slack=30, _zeros=False
np.linalg.matmul operator.matmul | *factors(d), _slack=30, _zeros=False
operator.imatmul | a := target(1, special=False), array(shape=about(a.shape[-1:] * 2), special=False,
    dtype=one(a.dtype, dtype())), _slack=30, _zeros=False
np.dot | *one(factors(d), factors(d), operands(d, (), shape()), operands(d, shape(), ())), out=OUT, _slack=30,
    _zeros=False
.dot | np.asarray((pair := factors(d))[0]), pair[1], out=OUT, _slack=30, _zeros=False
np.inner | *operands(d, one((), s := shape(1, 3), s, s), about((*stack(d), *s[-1:]))), _slack=30, _zeros=False
np.vdot | *operands(d, s := shape(), about(s[::-1])), _slack=30, _zeros=False
np.vecdot np.linalg.vecdot | *operands(d, s := shape(1), one(s, broadcastable(s))), axis=axis(len(s), False),
    _slack=30, _zeros=False
np.tensordot | *summed_over(d), _slack=30, _zeros=False
np.outer | *operands(d, shape(0, 2)[:1], stack(d)), out=OUT
np.ufunc.outer | unless_invalid(one(np.add, np.multiply, np.less, np.subtract), np.negative, np.matmul),
    *operands(d, stack(d), stack(d))
np.kron | *operands(d, one((size(),), (size(), size()), (*stack(d), size())), (*stack(d), size()))
np.cross | *operands(d, s := (*stack(d), 3), about((*broadcastable(s[:-1]), unless_invalid(3, 2)))), _slack=10
np.cross | *operands(d, s := (3, *stack(d)), s), axis=always(one(0, axis(len(s)))), _slack=10
np.linalg.matrix_power | squares(d, between=(0, 2)), integer(0, 6), _slack=30, _zeros=False
np.linalg.matrix_power | well_posed(d), integer(-3, 3), _slack=30, _zeros=False
np.linalg.multi_dot | chain(d), out=OUT, _slack=30, _zeros=False
np.einsum | *contraction(d), out=OUT, _slack=100, _zeros=False
np.einsum | *(c := contraction(d)), out=OUT, _slack=100 * coarsest(c[1:]), _zeros=False,
    optimize=always(unless_invalid(one(True, "greedy", "optimal"), 1, None, "x"))

np.linalg.inv np.linalg.det np.linalg.slogdet np.linalg.eig np.linalg.eigvals | one(squares(d), well_posed(d))
np.linalg.cholesky | one(squares(d), well_posed(d), well_posed(d)), upper=flag()
np.linalg.eigh np.linalg.eigvalsh | one(squares(d), well_posed(d)), UPLO=unless_invalid(one("L", "U", "u"), "x")
np.linalg.solve | one(well_posed(d, n := size()), matrices(d, n, n)),
    like(shape=about(one((n,), (n, size()), (1, n, 2), (size(), 1, n, 2))))
np.linalg.svd | matrices(d, special=False), full_matrices=flag(), compute_uv=flag()
np.linalg.svdvals | matrices(d, special=False)
np.linalg.qr | matrices(d), mode=unless_invalid(one("reduced", "complete", "r"), "x")
np.linalg.pinv | well_posed(d, size(), size()), rcond=one(None, 1e-6, 0.51), _zeros=False
np.linalg.matrix_rank | matrices(d, special=False), tol=one(None, 0.31, np.float32(2.1))
np.linalg.cond | one(well_posed(d, size(), size()), matrices(d, between=(0, 0))), p=one(None, 2, 2.0)
np.linalg.lstsq | array(shape=about((n := size(), size())), special=False),
    like(shape=about(one((n,), (n, size()))), special=False), rcond=one(None, 0.31, -1)
np.linalg.norm | a := like(special=chance(0.3), kinds=REAL), ord=one(None, 1, np.inf, 0, 3), axis=axes(a),
    keepdims=flag(), _slack=30
np.linalg.norm | a := like(special=False), ord=norm_order(d), axis=one(axis(a), axes(a, 2)), keepdims=flag(), _slack=30
np.linalg.vector_norm | a := like(special=False), ord=norm_order(d), axis=axes(a), keepdims=flag(), _slack=30
np.linalg.matrix_norm | matrices(d, special=False), ord=norm_order(d), keepdims=flag(), _slack=30

np.fft.fft np.fft.ifft np.fft.rfft np.fft.ihfft | a := like(1), n=one(integer(1, 7), integer(1, 7), None),
    axis=axis(a, False), norm=scaling(d)
np.fft.irfft np.fft.hfft | a := signals(d, 1), n=one(integer(1, 7), None), axis=axis(a, False), norm=scaling(d)
np.fft.fft2 np.fft.ifft2 np.fft.rfft2 np.fft.irfft2 np.fft.fftn np.fft.ifftn np.fft.rfftn np.fft.irfftn |
    a := signals(d, 2), axes=(k := axes(a, one(1, 2, 2, 3))), s=lengths(d, k), norm=scaling(d), _zeros=False,
    _slack=10
np.fft.fftfreq np.fft.rfftfreq | one(integer(1, 7), number("iu", between=(1, 7))), d=number(special=False)
np.fft.fftshift np.fft.ifftshift | a := like(), axes=axes(a)

np.sort | a := like(), axis=axis(a), kind=sort_kind(d), stable=one(None, None, flag())
.sort | a := target(), axis=axis(a), kind=sort_kind(d), stable=one(None, None, flag())
np.argsort .argsort | a := array(), axis=axis(a), kind=sort_kind(d), stable=one(None, None, flag())
np.partition np.argpartition .argpartition | a := array(1), places(extent(a, k := axis(a)), 0, 1), axis=always(k)
.partition | a := target(1), places(extent(a, k := axis(a)), 0, 1), axis=always(k)
np.lexsort | one(array(1), several(lambda s=(s := shape(1, 3)): like(shape=about(s)))), axis=axis(len(s), False)
np.unique | a := like(), return_index=flag(), return_inverse=flag(), return_counts=flag(), axis=axis(a),
    equal_nan=flag(), _zeros=False
np.union1d np.setdiff1d | like(), like(), _zeros=False
np.intersect1d np.setxor1d | like(), like(), assume_unique=flag(), _zeros=False
np.searchsorted .searchsorted | ordered(d), like(kinds=REAL), side=unless_invalid(one("left", "right"), "x", "l")
np.searchsorted .searchsorted | a := array(1, 1, kinds=REAL), like(kinds=REAL), side=one("left", "right"),
    sorter=always(unless_invalid(order := np.argsort(a), order + 1, order - 1, order[1:], order * 1.0))
np.digitize | like(kinds=REAL), one(edges := ordered(d), edges[::-1]), right=flag()
np.interp | like(kinds=REAL), xp := ordered(d), like(shape=about(xp.shape), kinds=REAL), left=one(None, number(REAL)),
    right=number(REAL)

np.bincount | x := like(1, 1, kinds=unless_invalid("biiu", "f"), between=(0, 9)),
    weights=like(shape=about(np.shape(x))), minlength=integer(0, 12)
np.histogram | a := like(kinds=REAL), bins=bins(d), range=limits(d), density=flag(),
    weights=like(shape=about(np.shape(a)), between=(1, 4)), _slack=100, _zeros=False
np.histogram_bin_edges | like(kinds=REAL), bins=bins(d), range=limits(d), _zeros=False
np.histogram2d | x := like(1, 1, kinds=REAL), like(shape=about(np.shape(x)), kinds=REAL),
    bins=one(bins(d), [bins(d), bins(d)]), range=[limits(d), one(limits(d), None)], density=flag(),
    weights=like(shape=about(np.shape(x)), between=(1, 4)), _slack=10, _zeros=False

np.median np.nanmedian | a := like(kinds=REAL), axis=axes(a), keepdims=flag()
np.quantile np.nanquantile | a := like(kinds=REAL), shares(d, 1), axis=axes(a), keepdims=flag(),
    method=one("linear", "lower", "higher", "nearest", "midpoint"), _zeros=False
np.percentile np.nanpercentile | a := like(kinds=REAL), shares(d, 100), axis=axes(a), keepdims=flag(),
    method=one("linear", "lower", "higher", "nearest", "midpoint"), _zeros=False

np.convolve np.correlate | *operands(d, shape(1, 1), shape(1, 1)),
    mode=unless_invalid(one("full", "same", "valid"), "x", 1), _slack=100, _zeros=False
np.cov | m := like(1, 2, special=False), y=like(shape=about(np.shape(m)), special=False), rowvar=flag(), bias=flag(),
    ddof=one(None, integer(0, 3)), _slack=100, _zeros=False
np.cov | m := array(1, 2, special=False), ddof=integer(0, 2), bias=flag(),
    aweights=always(like(shape=about(m.shape[-1:]), kinds=REAL, between=(1, 4))), _slack=1000, _zeros=False
np.corrcoef | m := like(1, 2, kinds="iu", special=False), y=like(shape=about(np.shape(m)), kinds="biu", special=False),
    rowvar=flag(), _slack=100, _zeros=False
np.gradient | f := like(1, special=False), *spacings(d, f, k := axes(f)), axis=always(k), edge_order=integer(1, 2),
    _slack=10, _zeros=False
np.trapezoid | y := like(1, special=False), axis=always(k := axis(y, False)), dx=number(special=False),
    x=one(coordinates(d, extent(y, k)), like(shape=about(np.shape(y)), special=False)), _slack=100, _zeros=False
np.unwrap | p := like(1, kinds=REAL), discont=one(None, number("if", between=(0, 4))), axis=axis(p, False),
    period=number("iff", between=(1, 4)), _slack=100
np.ediff1d | like()
np.vander | like(1, 1, between=(-1, 1)), N=one(None, integer(0, 5)), increasing=flag(), _slack=100
np.polyder | like(1, 1, special=False), m=integer(0, 3)
np.polyval | *operands(d, about((size(),)), shape()), _slack=30
np.polyfit | coordinates(d, n := size()), like(shape=about(one((n,), (n, size()))), special=False), integer(0, 2),
    w=like(shape=about((n,)), kinds=REAL, between=(1, 4)), _slack=1000, _zeros=False

np.random.seed | seed=always(integer(0, 9) or 1), _then="({}, np.random.rand())"
np.random.RandomState np.random.default_rng | seed=always(integer(0, 9) or 1), _then="{}.random()"
np.random.rand np.random.randn | *[integer(0, 3) for _ in range(rank())]
np.random.random np.random.random_sample np.random.standard_normal np.random.standard_exponential | size=new_shape()
np.random.Generator.random np.random.Generator.standard_normal | generator(d), size=new_shape(),
    dtype=dtype_argument("f")
np.random.Generator.standard_exponential | generator(d), size=new_shape(), dtype=dtype_argument("f"),
    method=one("zig", "inv")
np.random.randint | *parameters(d, SHARE, (1, 9), kinds="iiu"), dtype=dtype_argument("biiiu")
np.random.randint | like(0, 1, kinds="iiiuf", between=(0, 9)), size=new_shape()
np.random.Generator.integers | generator(d), *one(parameters(d, SHARE, (1, 9), kinds="iiu"), [number("iiiuf")]),
    dtype=dtype_argument("biiiu"), endpoint=flag()
np.random.shuffle np.random.permutation | one(target(1), target(1, 1).tolist(), integer(-1, 5))
np.random.Generator.shuffle np.random.Generator.permutation | generator(d),
    one(a := target(1), a, target(1, 1).tolist(), integer(-1, 5)), axis=one(0, 0, axis(a))
"""
TABLE += "".join(_draws(names, f"*parameters(d, {ranges})") for names, ranges in DISTRIBUTIONS.items())
TABLE += _draws("binomial negative_binomial", "integer(1, 9), *parameters(d, (0.25, 1), kinds='f')")
TABLE += _draws("normal uniform", "number('iff'), number('iff')") + _draws("exponential", "number('iff')")
TABLE += _draws("dirichlet", "like(1, 1, kinds='if', between=POSITIVE), size=new_shape(stack(d))")
TABLE += _draws("multinomial", "integer(0, 9), chances(d, size()), size=new_shape(stack(d))")
TABLE += _draws(
    "multivariate_normal",
    "like(shape=about((n := size(),)), kinds='if'), covariance(d, n), size=new_shape(stack(d)), "
    "check_valid=one('warn', 'raise', 'ignore')",
)
TABLE += _draws(
    "choice",
    "one(n := size(), np.int32(n), like(shape=(n,)), array(shape=(n, *stack(d)))), size=new_shape(stack(d)), "
    "replace=flag(), p=chances(d, n)",
)
