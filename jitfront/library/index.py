"""What each module of the library gives a meaning, by name. Written by tests/write_library_index.py."""

# fmt: off
INDEX = {
    "arrays.applying": "apply_along_axis fromiter piecewise",
    "arrays.averages": "average mean nanmax nanmean nanmin nanprod nanstd nansum nanvar std var",
    "arrays.conversion": (
        "array asanyarray asarray ascontiguousarray asfortranarray astype bool complex128 complex64 copy float16"
        " float32 float64 int16 int32 int64 int8 item tolist uint16 uint32 uint64 uint8"
    ),
    "arrays.creation": (
        "arange blackman empty empty_like eye fill full full_like geomspace hamming hanning identity linspace ndarray"
        " ones ones_like zeros zeros_like"
    ),
    "arrays.foreign_ufuncs": "__call__",
    "arrays.grids": (
        "flat fromfunction indices ix_ logspace meshgrid ndenumerate ndindex ravel_multi_index unravel_index"
    ),
    "arrays.joining": (
        "append array_split block column_stack concatenate delete dstack hsplit hstack insert split stack vsplit"
        " vstack"
    ),
    "arrays.locating": "argmax argmin argwhere flatnonzero isin nanargmax nanargmin nonzero",
    "arrays.numerics": (
        "allclose angle around array_equal clip conj conjugate divmod frexp isclose isneginf isposinf isreal ldexp"
        " modf nan_to_num round sinc"
    ),
    "arrays.padding": "pad",
    "arrays.rearranging": "diff fliplr flipud repeat resize roll rot90 tile",
    "arrays.reductions": "all amax amin any count_nonzero max min prod ptp reduce sum trace",
    "arrays.scans": "accumulate at cumprod cumsum nancumprod nancumsum reduceat",
    "arrays.selecting": "choose compress copyto extract place put put_along_axis putmask select take take_along_axis",
    "arrays.shapes": (
        "atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_shapes mT matrix_transpose sliding_window_view"
    ),
    "arrays.triangles": (
        "diag diag_indices diag_indices_from diagflat fill_diagonal tri tril tril_indices tril_indices_from triu"
        " triu_indices triu_indices_from"
    ),
    "arrays.ufuncs": (
        "absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_count bitwise_or"
        " bitwise_xor cbrt ceil clip conjugate copysign cos cosh deg2rad degrees divide equal exp exp2 expm1 fabs"
        " float_power floor floor_divide fmax fmin fmod gcd greater greater_equal heaviside hypot invert isfinite"
        " isinf isnan lcm left_shift less less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not"
        " logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive power rad2deg radians"
        " reciprocal remainder right_shift rint sign signbit sin sinh spacing sqrt square subtract tan tanh trunc"
        " where"
    ),
    "arrays.views": (
        "T broadcast_to can_cast diagonal dtype expand_dims finfo flags flatten flip iinfo imag iscomplexobj"
        " isrealobj isscalar itemsize moveaxis nbytes ndim ravel real reshape result_type shape size squeeze strides"
        " swapaxes transpose"
    ),
    "declarations": "__call__ mutable",
    "dtypes.admission": "admit",
    "dtypes.reinterpreting": "as_strided view",
    "dtypes.structured": "__getitem__ __setitem__ view_of_records",
    "dtypes.times": "datetime64 isnat timedelta64",
    "language.attributes": "__setattr__ getattr hasattr method_of setattr super",
    "language.binary": "calcsize from_bytes pack pack_into size to_bytes unpack unpack_from",
    "language.buffers": (
        "__contains__ __delitem__ __getitem__ __iadd__ __len__ __setitem__ append array bytearray bytes byteswap cast"
        " clear count extend frombytes fromhex fromlist index insert itemsize memoryview nbytes pop readonly release"
        " remove reverse tobytes tolist typecode"
    ),
    "language.builtin_functions": "all any complex enumerate float index int iter map max min next reversed sum zip",
    "language.classes": "__init__ construct isinstance issubclass replace type",
    "language.comparing": "count index remove",
    "language.copy_module": "copy deepcopy",
    "language.counters": (
        "Counter __add__ __and__ __delitem__ __eq__ __ge__ __gt__ __iadd__ __isub__ __le__ __lt__ __ne__ __neg__"
        " __or__ __pos__ __sub__ default_factory defaultdict elements most_common subtract total update"
    ),
    "language.deques": (
        "__add__ __contains__ __copy__ __delitem__ __eq__ __ge__ __getitem__ __gt__ __iadd__ __le__ __len__ __lt__"
        " __ne__ __setitem__ append appendleft clear copy count deque extend extendleft index insert"
        " keep_order_of_finalisers maxlen pop popleft remove reverse rotate"
    ),
    "language.dicts": (
        "__contains__ __delitem__ __eq__ __getitem__ __ior__ __ne__ __or__ build_dict clear copy dict fromkeys get"
        " items keys merge_keywords merge_mapping pop popitem setdefault update values"
    ),
    "language.exceptions": "enter_context errstate exception_matches exit_method pop_exception push_exception throw",
    "language.functions": (
        "call_unpacked globals import_from import_name load_cell make_cell make_function partial peek_cell store_cell"
    ),
    "language.hash_tables": "copy_slots empty hash_code remove reset search seek store trim",
    "language.hashing": "hash",
    "language.heapq_module": "heapify heappop heappush heappushpop heapreplace nlargest nsmallest",
    "language.identity": "is_ is_not",
    "language.itertools_module": (
        "accumulate chain combinations combinations_with_replacement compress count cycle dropwhile filter"
        " filterfalse from_iterable groupby islice pairwise permutations product reduce repeat starmap takewhile"
        " zip_longest"
    ),
    "language.lists": "append build_list clear copy extend insert list pop reverse",
    "language.math_module": (
        "acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees dist erf erfc exp exp2 expm1"
        " fabs factorial floor fmod frexp fsum gamma gcd hypot isclose isfinite isinf isnan isqrt lcm ldexp lgamma log"
        " log10 log1p log2 modf perm pow prod radians sin sinh sqrt tan tanh trunc"
    ),
    "language.numba_helpers": "call_numba",
    "language.number_methods": "bit_count bit_length conjugate is_integer pow round",
    "language.objects": "call_instance",
    "language.operator_module": "attrgetter call_getter itemgetter",
    "language.operators": (
        "abs add and_ bool contains delitem divmod eq floordiv ge getitem gt iadd iand ifloordiv ilshift imod imul"
        " invert ior ipow irshift isub itruediv ixor le len lshift lt matmul mod mul ne neg not_ or_ pos pow rshift"
        " setitem sub truediv truth xor"
    ),
    "language.patterns": "is_mapping is_sequence match_class match_keys",
    "language.python_only": (
        "__build_class__ breakpoint build_interpolation build_template eval exec frame_locals make_type_alias"
        " merge_groups split_group"
    ),
    "language.running_iterators": "reopen",
    "language.sequences": "__getitem__ build_tuple indices range slice tuple unpack unpack_starred",
    "language.sets": (
        "__and__ __eq__ __ge__ __gt__ __iand__ __ior__ __isub__ __ixor__ __le__ __lt__ __ne__ __or__ __sub__ __xor__"
        " add build_set check_key clear copy difference difference_update discard frozenset intersection"
        " intersection_update isdisjoint issubset issuperset pop put remove set symmetric_difference"
        " symmetric_difference_update take_over union update"
    ),
    "language.sorting": "bisect_left bisect_right call_key insort_left insort_right sort sorted",
    "language.strings": "__contains__ __getitem__ __len__ chr operate ord parse",
    "language.text": "__add__ __mod__ ascii bin format hex join_strings oct repr str",
    "language.text_methods": (
        "__contains__ capitalize casefold center copy count decode encode endswith expandtabs find hex index isalnum"
        " isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join"
        " ljust lower lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition"
        " rsplit rstrip split splitlines startswith strip swapcase title translate upper zfill"
    ),
    "numerics.calculus": "ediff1d gradient trapezoid unwrap",
    "numerics.correlation": "convolve corrcoef correlate cov",
    "numerics.distinct": "intersect1d setdiff1d setxor1d union1d unique",
    "numerics.einsum": "einsum",
    "numerics.fourier": (
        "fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn rfft rfft2 rfftfreq"
        " rfftn"
    ),
    "numerics.histograms": "bincount histogram histogram2d histogram_bin_edges",
    "numerics.linalg": "cholesky det eig eigh eigvals eigvalsh inv lstsq matrix_rank pinv qr slogdet solve svd svdvals",
    "numerics.norms": "cond matrix_norm norm vector_norm",
    "numerics.polynomials": "polyder polyfit polyval vander",
    "numerics.products": "cross dot imatmul inner kron matmul matrix_power multi_dot outer tensordot vdot vecdot",
    "numerics.python_random": "choice expovariate gauss normalvariate randint random randrange seed shuffle uniform",
    "numerics.quantiles": "median nanmedian nanpercentile nanquantile percentile quantile",
    "numerics.scipy_linalg": "call_scipy_linalg",
    "numerics.searching": "digitize interp searchsorted",
    "numerics.sorting": "argpartition argsort lexsort partition sort",
    "numerics.sparse": "construct_sparse sparse_attribute",
    "numerics.special": "call_special",
    "language.cmath_module": (
        "acos acosh asin asinh atan atanh cos cosh exp isfinite isinf isnan log log10 phase polar rect sin sinh sqrt"
        " tan tanh"
    ),
    "numerics.distributions": (
        "RandomState beta binomial chisquare choice default_rng dirichlet exponential f gamma geometric gumbel"
        " hypergeometric integers laplace logistic lognormal logseries multinomial multivariate_normal"
        " negative_binomial noncentral_chisquare noncentral_f normal pareto permutation poisson power rand randint"
        " randn random random_sample rayleigh seed shuffle standard_cauchy standard_exponential standard_gamma"
        " standard_normal standard_t triangular uniform vonmises wald weibull zipf"
    ),
}
