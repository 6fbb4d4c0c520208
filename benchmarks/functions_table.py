"""The calls that `functions.py` times, and the arrays that they work on."""

import math

import numpy as np

# Each is made for a size `n`, with the generator `rng`, and may use the others. `side` is the square root of `n`.
DATA = {
    "x y": "rng.uniform(0.1, 0.9, n)",
    "x32 y32": "rng.uniform(0.1, 0.9, n).astype(np.float32)",
    "z w": "rng.uniform(0.1, 0.9, n) + 1j * rng.uniform(0.1, 0.9, n)",
    "z64 w64": "rng.uniform(0.1, 0.9, 2 * n).astype(np.float32).view(np.complex64)",
    "i j": "rng.integers(1, 30, n)",
    "i32": "rng.integers(1, 30, n, np.int32)",
    "u8": "rng.integers(0, 256, n, np.uint8)",
    "b c": "rng.random(n) < 0.5",
    "yes": "np.ones(n, bool)",
    "no": "np.zeros(n, bool)",
    "rare": "rng.random(n) < 0.01",
    "gaps": "np.where(rng.random(n) < 0.01, np.nan, x)",
    "ones": "rng.uniform(0.999, 1.001, n)",
    "above": "x + 1",
    "rising": "np.sort(x)",
    "dates": "i.astype('M8[D]')",
    "places others": "rng.integers(0, n, n)",
    "lines columns": "rng.integers(0, side, n)",
    "bits": "rng.integers(0, 2, n)",
    "starts": "np.arange(0, n, 10)",
    "edges": "np.linspace(0, 1, 33)",
    "five": "rng.random(5)",
    "four": "rng.random(4)",
    "one": "rng.random(1)",
    "m k": "rng.uniform(0.1, 0.9, (side, side))",
    "m32": "m.astype(np.float32)",
    "mz": "z.reshape(side, side)",
    "mi": "i.reshape(side, side)",
    "mb": "b.reshape(side, side)",
    "mgaps": "gaps.reshape(side, side)",
    "orders": "np.argsort(m)",
    "definite": "m + m.T + 2 * side * np.eye(side)",
    "v": "rng.random(side)",
    "vz": "v + 1j",
    "vi": "rng.integers(0, side, side)",
    "tall": "x.reshape(-1, 4)",
    "tall32": "x32.reshape(-1, 4)",
    "tallz": "z.reshape(-1, 4)",
    "talli": "i.reshape(-1, 4)",
    "tallb": "b.reshape(-1, 4)",
    "tallgaps": "gaps.reshape(-1, 4)",
    "picks": "rng.integers(0, n // 4, n // 4)",
    "rows": "x.reshape(-1, 20)",
    "rowsi": "i.reshape(-1, 20)",
    "rowsb": "b.reshape(-1, 20)",
    "wide": "x.reshape(4, -1)",
    "widei": "i.reshape(4, -1)",
    "points": "rng.random((n // 3, 3))",
    "cube": "x.reshape(side // 5, 5, side)",
    "stack": "rng.random((n // 9, 3, 3)) + 3 * np.eye(3)",
    "numbers": "x.tolist()",
    "chances": "np.full(4, 0.25)",
    "unit": "np.eye(4)",
    "quarter": "n // 4",
    "generator": "np.random.default_rng(0)",
    # These are written to.
    "out": "x.copy()",
    "records": "np.zeros(n, [('a', float), ('b', int)])",
    "outi": "i.copy()",
    "outm": "m.copy()",
}

# A row is `names | arguments; arguments; ...`, and may go on in indented lines. A method, such as `.sum`, takes its
# receiver first. Where `{}` stands for the name, the whole expression is given. `ufunc_calls` adds the ufuncs.
TABLE = """
# Reductions
np.sum | x; x32; i; b; z; u8; m, 0; m, 1; tall, 0; tall, 1; tall32, 0; talli, 1; tallb, 1; rows, 0; rows, 1; cube, 1;
    tall[:, :2], 0; x[::2]
np.max | x; x32; i; u8; m, 0; m, 1; tall, 0; tall, 1; rows, 1; talli, 0
np.mean np.var | x; x32; i; z; m, 0; tall, 0; tall, 1
np.prod | ones; i; tall, 1; m, 0
np.any | no; b; x; mb, 0; mb, 1; tallb, 0; tallb, 1; rowsb, 1
np.all | yes; b; mb, 1; tallb, 1
np.count_nonzero | x; b; i; mb, 0; tallb, 1
np.argmin | x; x32; i; u8; b; yes; m, 0; m, 1; tall, 0; tall, 1; talli, 1; rows, 1; rowsi, 1; mb, 1; tallb, 1; rowsb, 1
np.min np.amin np.amax np.std np.ptp np.argmax np.average .sum .max .min .mean .var .std .argmin .argmax | x
.prod np.nanprod | ones
.any | no
.all | yes
np.average | x, weights=y
np.nansum np.nanmax np.nanmin np.nanmean np.nanstd np.nanvar np.nanargmin np.nanargmax | gaps
np.nansum np.nanmax np.nanmean np.nanargmin | tallgaps, 0
np.trace .trace | m
np.ufunc.reduce | np.add, x; np.bitwise_xor, i; np.logical_and, yes; np.hypot, x; np.fmax, gaps; np.bitwise_or, mi
np.allclose np.array_equal np.isclose | x, y
np.array_equal | i, i
np.trapezoid | x; x, y

# Scans, scatters and histograms
np.cumsum | x; x32; i; b; z; m, 0; m, 1; tall, 0; tall, 1; m.T, 0
np.cumprod .cumprod np.nancumprod | ones
.cumsum np.nancumsum | x
np.ufunc.accumulate | np.maximum, x; np.minimum, i; np.logical_or, b; np.maximum, m
np.ufunc.reduceat | np.add, x, starts; np.maximum, x, starts; np.add, m, vi[:3]
np.ufunc.at | np.add, out, places, x; np.add, outi, i, 1; np.maximum, out, places, x; np.add, outm, (lines, columns), x
np.bincount | i; places; i, x; u8
np.histogram | x; x, edges; i; x, 50, (0, 1), weights=y
np.histogram2d | x, y
np.histogram_bin_edges | x
np.put .put | out, places, x
np.put_along_axis | outm, orders, m, 1
np.putmask np.place | out, b, x
np.copyto | out, x; out, x, where=b
operator.setitem | out, places, x; out, places, 0.0; out, b, 0.0; outm, (lines, columns), x; outm, vi, m
.fill np.fill_diagonal | outm, 1.0

# Gathers and selections
operator.getitem | x, places; x32, places; x, i32; x, b; x, rare; m, vi; m, (lines, columns); tall, picks;
    m, (slice(None), vi); tall, (slice(None), [0, 2]); tall, tallb[:, 0]
np.take | x, places; u8, i; tall, picks, 0; m, vi, 1; x, places, mode="wrap"
.take | x, places
np.take_along_axis | m, orders, 1; m, orders, 0
np.compress np.extract | b, x
.compress | x, b
np.choose .choose | bits, (x, y)
np.where | b, x, y; b; b, i, 0
np.select | [b, c], [x, y]
np.piecewise | x, [b], [1.0, 2.0]
np.nonzero | b; x; rare; mb
.nonzero np.flatnonzero np.argwhere | b
np.delete | x, 3; x, starts; tall, 1, 1
np.insert | x, 3, 1.0; tall, 1, 0.0, 1

# Sorting and searching
np.sort np.argsort | x; x32; places; u8; m; tall; x, kind="stable"; rising
.argsort | x
.sort | x.copy()
.partition | x.copy(), 50
np.partition np.argpartition .argpartition | x, 50
np.lexsort | (i, j); (x, i)
np.median | x; i; m, 0; tall, 1
np.nanmedian | gaps
np.percentile np.nanpercentile | x, 30
np.quantile np.nanquantile | x, 0.3
np.searchsorted | rising, y; edges, x; rising, rising; rising, 0.5
.searchsorted | edges, x
np.digitize | x, edges
np.interp | x, edges, edges; rising, rising, y
np.unique | x; i; places; i, return_counts=True; places, return_inverse=True
np.isin | places, others; x, five; x, y; i, vi
np.intersect1d np.union1d np.setdiff1d np.setxor1d | places, others

# Elementwise
np.clip np._core.umath.clip | x, 0.3, 0.6; i, 5, 20
.clip np._core.umath.clip | x, 0.3, 0.6
np.round | x; x, 2; i; z, 2
np.around .round np.sinc np.nan_to_num np.isposinf np.isneginf np.unwrap np.ediff1d | x
np.angle np.isreal np.real np.imag .conj .conjugate | z
np.diff np.gradient | x; m; tall
np.polyval | five, x
np.polyder | x
np.polyfit | x, y, 3
np.power | x, 2; x, 3; x, 0.5; i, 2
np.add | x, 1.0; m, v; m, k.T; tall, four; x, i; x, y, out=out
np.multiply | z64, w64
np.floor_divide np.remainder | places, 7
np.isnat | dates
np.ufunc.__call__ | np.add, x, y

# Products
np.matmul | x, y; x32, y32; z, w; i, j; m, v; v, m; mz, vz; vz, mz; mz, v; m32, m32[0]; mi, vi; m, k; m, m.T;
    tall, four; tallz, vz[:4]; tall, unit; tall.T, tall; stack, stack; rows.T, rows
np.dot .dot np.inner np.linalg.matmul np.linalg.vecdot | m, v
np.vdot np.vecdot | x, y; z, w; z64, w64
np.vecdot | tall, tall
np.outer np.kron | v, v
np.outer | vz, vz
np.ufunc.outer | np.subtract, v, v
np.tensordot | m, k
np.einsum | "ij,ij->i", m, k; "ij,j", m, v; "bij,bjk->bik", stack, stack; "i,i", z, w; "ij->j", tall
np.cross | points, points
np.convolve np.correlate | x, five; x, edges
np.convolve | z, vz[:8]
np.cov | wide; widei; x, y; i, j; rows, rowvar=False; rowsi, rowvar=False; mi
np.corrcoef | x, y; rows, rowvar=False

# Linear algebra and Fourier transforms
np.linalg.norm | x; z; x32; m, axis=0; tall, axis=1; x, 1
np.linalg.vector_norm np.linalg.matrix_norm | m
np.linalg.cholesky np.linalg.inv np.linalg.slogdet np.linalg.eigvalsh | definite; stack
np.linalg.det np.linalg.eigh np.linalg.eig np.linalg.eigvals np.linalg.cond | stack
np.linalg.solve | definite, v; stack, stack
np.linalg.qr np.linalg.svdvals np.linalg.pinv np.linalg.matrix_rank | tall
np.linalg.svd | tall, full_matrices=False
np.linalg.lstsq | tall, x[::4]
np.linalg.matrix_power | stack, 3
np.linalg.multi_dot | [m, k, v]
np.fft.fft np.fft.ifft np.fft.irfft np.fft.hfft | mz
np.fft.fft np.fft.rfft np.fft.ihfft | x
np.fft.fft2 np.fft.ifft2 np.fft.fftn np.fft.ifftn np.fft.irfft2 np.fft.irfftn | mz
np.fft.rfft2 np.fft.rfftn np.fft.fftshift np.fft.ifftshift | m
np.fft.fftfreq np.fft.rfftfreq | n

# Copying and joining
np.copy | x; u8; z; m.T; x[::2]
.copy np.array .flatten | m
np.array np.asarray | numbers
np.fromiter | numbers, float
np.ascontiguousarray np.ravel | m.T; tall.T; wide.T
np.asfortranarray | m
.astype | x, np.float32; x, int; i, float; b, float; x, np.float16; x, complex; x, np.uint8
np.astype | x, np.float32
.tolist | x; i; b; z; m; tall
np.concatenate | (x, y); (u8, u8); (m, k), 1; (tall, tall), 1; (tall, tall)
np.stack | (x, y); (x, y), 1
np.hstack np.vstack np.dstack np.column_stack | (x, y)
np.append | x, y; x, 1.0
np.block | [[m, k], [k, m]]
np.r_ np.c_ | {}[x, y]
np.roll | x, 3; u8, 3; m, 1, 0; m, 1, 1; m, (1, 2), (0, 1); tall, 1, 1; tall, (1, 1), (0, 1); cube, (1, 1, 1), (0, 1, 2)
np.repeat | x, 2; x, bits; tall, 2, 0
.repeat | x, 2
np.tile | x, 2; four, quarter; v, (side, 1)
np.resize | five, n
np.pad | x, 2; m, 1; m, 1, "edge"; m, 2, "reflect"; m, 2, "wrap"; tall, 1
np.tril np.triu | m
np.diag np.diagflat | v
np.meshgrid | v, v
np.vander | x, 3
np.apply_along_axis | np.sum, 1, m

# New arrays
np.empty np.zeros np.ones np.ndarray np.arange np.hanning np.hamming np.blackman | n
np.empty_like np.zeros_like np.ones_like | x
np.full | n, 1.5
np.full_like | x, 1.5
np.linspace np.logspace np.geomspace | 1.0, 2.0, n
np.eye np.identity np.tri np.tril_indices np.triu_indices np.diag_indices | side
np.tril_indices_from np.triu_indices_from np.diag_indices_from | m
np.indices | (side, side)
np.mgrid np.ogrid | {}[:side, :side]
np.fromfunction | lambda p, q: p + q, (side, side)
np.ravel_multi_index | (lines, columns), (side, side)
np.unravel_index | places, (side, side)
np.ix_ | vi, vi

# Views, and facts about arrays
np.asarray np.asanyarray np.atleast_1d np.atleast_2d np.atleast_3d np.flip np.fliplr np.flipud np.rot90 np.squeeze
    np.transpose np.matrix_transpose np.diagonal .diagonal .squeeze .transpose .ravel np.shape np.ndim np.size
    np.iscomplexobj np.isrealobj np.isscalar np.result_type | m
.T .mT .dtype .itemsize .nbytes .ndim .shape .size .strides .real .imag | mz{}
.flags | m{}.c_contiguous
.flat | m{}[7]
.item | one
np.void.__getitem__ | records[3], "a"
np.void.__setitem__ | records[3], "a", 1.0
.view | x, np.int64
np.reshape .reshape | x, (side, side)
np.expand_dims | x, 0
np.moveaxis np.swapaxes .swapaxes | m, 0, 1
np.split np.array_split np.hsplit np.vsplit | m, 2
np.broadcast_to | v, (side, side)
np.broadcast_arrays | m, v
np.broadcast_shapes | m.shape, v.shape
np.lib.stride_tricks.sliding_window_view | x, 5
np.lib.stride_tricks.as_strided | x, (side, side), (8, 8)
np.s_ | x[{}[1:]]
np.can_cast | x.dtype, np.float32
np.dtype np.finfo | x.dtype
np.iinfo | i.dtype
np.errstate | {}(all="ignore")
np.ndindex | sum(p + q for p, q in {}(m.shape))
np.ndenumerate | sum(value for _, value in {}(m))
np.bool np.int8 np.int16 np.int32 np.int64 np.uint8 np.uint16 np.uint32 np.uint64 np.float16 np.float32 np.float64
    np.complex64 np.complex128 | i
np.datetime64 np.timedelta64 | n, "s"

# Random numbers. The names that start with `random.` stand for both `np.random` and a generator.
random.random random.standard_normal random.standard_exponential random.standard_cauchy random.normal random.uniform
    random.exponential random.gumbel random.laplace random.logistic random.lognormal random.poisson random.rayleigh
    np.random.random_sample | size=n
random.chisquare random.pareto random.power random.standard_gamma random.standard_t random.weibull random.zipf | 3.0, n
random.geometric random.logseries | 0.4, n
random.beta random.f random.gamma random.noncentral_chisquare random.vonmises random.wald | 2.0, 3.0, n
random.binomial random.negative_binomial | 10, 0.4, n
random.noncentral_f random.triangular | 1.0, 2.0, 3.0, n
random.hypergeometric | 10, 10, 5, n
random.dirichlet | chances, quarter
random.multinomial | 10, chances, quarter
random.multivariate_normal | four, unit, quarter
random.choice | x, n; 4, n, p=chances
random.permutation np.random.rand np.random.randn | n
random.shuffle | out
np.random.randint | 0, 100, n
np.random.Generator.integers | generator, 0, 100, n
np.random.seed np.random.default_rng np.random.RandomState | n
"""

_OPERANDS = {"d": ("x", "y"), "f": ("x32", "y32"), "l": ("i", "j"), "?": ("b", "c"), "D": ("z", "w")}


def ufunc_calls(ufunc):
    """The arguments for each of the main dtypes that an elementwise ufunc has a loop for."""
    if ufunc is np.arccosh:
        return ["above"]
    if ufunc is np.ldexp:
        return ["x, i32"]
    loops = {types.partition("->")[0] for types in ufunc.types}
    return [", ".join(pair[: ufunc.nin]) for code, pair in _OPERANDS.items() if code * ufunc.nin in loops]


class Data(dict):
    """The arguments for one size, each made when it is first asked for."""

    RECIPES = {name: recipe for names, recipe in DATA.items() for name in names.split()}

    def __init__(self, n):
        super().__init__(n=n, side=math.isqrt(n))

    def __missing__(self, name):
        recipe = self.RECIPES[name]
        self[name] = eval(recipe, {"np": np, "rng": np.random.default_rng(list(name.encode()))}, self)
        return self[name]
