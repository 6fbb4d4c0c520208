import itertools
import pickle
import sys

import numpy as np
import pytest
from native_graphs import (
    ADD,
    ARRAY,
    CALL_WITH,
    EMPTY,
    NUMBER,
    Compared,
    assert_alike,
    assert_no_leak,
    build,
    malloc_bytes,
    returning,
)

from jitfront.ir.outcome import Miss
from jitfront.ir.types import SCALAR_TYPES


def test_a_new_array_owns_its_data_as_numpys_do():
    add = Compared("f a b", ADD)
    for size in (0, 1, 8, 1000, 100_000):
        a = np.arange(float(size))
        result = add(None, a, a)
        assert result.base is None and result.strides == (a + a).strides
        assert size < 1000 or result.ctypes.data % 64 == 0
        result.resize(size + 50, refcheck=False)
        assert result.tolist() == (2 * a).tolist() + [0] * 50
        result.__setstate__(a.__reduce__()[2])
        np.testing.assert_array_equal(result, a)
    assert add(None, a, a[1:]) == Miss(2)
    small = np.ones(8)
    assert_no_leak(lambda: add.executable.run((None, small, small)), small, small.dtype)


def test_roots_keep_their_identity_and_views_have_their_base():
    text = f"""
        %x: array<f64, 0> = unbox %a {ARRAY}
        %new: array<f64, 1, 0> = alloc 2, 3 [zeroed=True]
        %row: strided<f64, 0> = view %new, 3, 1, 0, 1 [links=((0, 1)), readonly=True]
        %back: strided<f64, 0> = view %x, 2, 3, -2 [links=((0, 0)), readonly=False]
        %known: array<f64, 0> = sized %x, 4
        {returning("%row", "%new", "%back", "%known", "%new")}"""
    run, owner = Compared("a", text), np.arange(5.0)
    a = owner[1:]
    row, new, back, same, again = run(a)
    assert row.base is new is again and same is a and back.base is owner and back.tolist() == [4, 2]
    assert_no_leak(lambda: run.executable.run((a,)), a, owner)


def test_a_view_mentioned_twice_is_one_object():
    text = f"""
        %x: array<c128, 0> = unbox %a {ARRAY}
        %imag: strided<f64, 0> = part %x [imaginary=True]
        {returning("%imag", "%imag")}"""
    first, second = Compared("a", text)(np.array([1 + 2j, 3 + 4j]))
    assert first is second and first.tolist() == [2, 4]


def candidates():
    base = np.arange(24.0).reshape(4, 6)
    readonly = base.copy()
    readonly.flags.writeable = False
    unaligned = np.zeros(49, np.uint8)[1:].view(float).reshape(2, 3)
    yield from (base, base.T, base[::2], base[:, ::2], base.T[::-1], base[:1], base[:, :1], base[:0], base[0])
    yield from (readonly, readonly.T)
    yield from (unaligned, base.astype(">f8"), base.astype(np.float32), np.ma.array(base), base.astype(object), None)
    yield from (pickle.loads(pickle.dumps(base)), base.astype(np.dtype(float, metadata={"a": 1})), base.astype("T"))
    yield from (np.broadcast_to(base[0], (4, 6)), np.broadcast_to(1.0, (2**30, 2**29)), np.empty((0, 2**50)))
    yield np.lib.stride_tricks.as_strided(base, (4, 6), (0, 8))


def test_matches_agrees_with_the_evaluator_on_arrays():
    kinds = list(itertools.product(("array", "strided"), ("0, 1", "1, 0"), (True, False)))
    lines = [
        f'%m{k}: bool = matches %a [type="{kind}<f64, {order}>", python=False, writeable={writeable}]'
        for k, (kind, order, writeable) in enumerate(kinds)
    ]
    run = Compared("a", "\n".join([*lines, returning(*(f"%m{k}" for k in range(len(kinds))))]))
    assert np.array([run(value) for value in candidates()]).any(axis=0).all()


def test_every_element_type_is_loaded_stored_and_boxed():
    lines = []
    for k, type in enumerate(SCALAR_TYPES):
        lines += [
            f"%x{k}: {type} = unbox %a{k} [python=False, writeable=False]",
            f"%b{k}: array<{type}, 0> = alloc 3 [zeroed=True]",
            f"store %b{k}, %x{k}, 1",
            f"%y{k}: {type} = load %b{k}, 1",
        ]
    names = [f"%{stem}{k}" for k in range(len(SCALAR_TYPES)) for stem in "by"]
    run = Compared(" ".join(f"a{k}" for k in range(len(SCALAR_TYPES))), "\n".join([*lines, returning(*names)]))
    values = [type.dtype.type(3 - 2j if type.kind == "c" else 100) for type in SCALAR_TYPES]
    assert list(run(*values)[1::2]) == values


def test_reshape_copies_exactly_when_numpy_does():
    sizes = "\n".join(f"%n{k}: i64 = unbox %s{k} {NUMBER}" for k in range(3))
    shapes = [shape for shape in itertools.product((1, 2, 3, 4, 6, 8, 12, 24), repeat=3) if np.prod(shape) == 24]
    text = f"""
        %x: strided<i16, 0, 1, 2> = unbox %a {ARRAY}
        {sizes}
        %y: strided<i16, 0, 1, 2> = reshape %x, %n0, %n1, %n2
        {returning("%y")}"""
    executable, base = build("a s0 s1 s2", text), np.arange(2000, dtype=np.int16)
    sources = [
        base[:48].reshape(2, 3, 8)[..., ::2],
        base[:48].reshape(2, 3, 8)[..., :4],
        base[:48].reshape(4, 3, 4)[::-2],
        base[:24].reshape(4, 3, 2).T,
        base[:72].reshape(6, 3, 4)[:, :1],
    ]
    for source, shape in itertools.product(sources, shapes):
        result, expected = executable.run((source, *shape)), source.reshape(shape)
        assert_alike(result, expected)
        assert np.shares_memory(result, base) == np.shares_memory(expected, base)
    assert executable.run((sources[0][:0], 3, 0, 5)).shape == (3, 0, 5)
    assert_no_leak(lambda: executable.run((sources[3], 1, 1, 24)), base, sources[3])


@pytest.mark.parametrize("dtype", ["u8", "f32", "f64", "c128"])
def test_reshape_copies_elements_of_any_size(dtype):
    text = f"""
        %x: array<{dtype}, 1, 0> = unbox %a {ARRAY}
        %y: strided<{dtype}, 0> = reshape %x, 12
        {returning("%y")}"""
    source = np.arange(12).astype(next(type.dtype for type in SCALAR_TYPES if type.name == dtype)).reshape(3, 4).T
    assert_alike(build("a", text).run((source,)), source.reshape(12))


def test_memory_error_leaks_nothing():
    text = f"""
        %n: i64 = unbox %size {NUMBER}
        %first: array<f64, 0> = alloc 100 [zeroed=True]
        %huge: array<f64, 0, 1> = alloc %n, %n {EMPTY}
        {returning("%first", "%huge")}"""
    executable = build("size", text)

    def fail(size=2**32):
        with pytest.raises(MemoryError):
            executable.run((size,))

    for size in (2**24, 2**31, 2**48):
        fail(size)
    assert_no_leak(fail)


def test_large_blocks_are_reused_zeroed_and_bounded():
    text = f"%n: i64 = unbox %size {NUMBER}\n%x: array<u8, 0> = alloc %n [zeroed=True]\n{returning('%x')}"
    zeros = build("size", text)
    first = zeros.run((1 << 20,))
    first[:] = 1
    address = first.ctypes.data
    del first
    second = zeros.run((1 << 20,))
    assert second.ctypes.data == address and not second.any()
    before = malloc_bytes()
    for megabytes in (40, 60, 80, 50):
        zeros.run((megabytes << 20,))
        assert malloc_bytes() - before < (megabytes + 45) << 20
    many = [zeros.run((50 << 20,)) for _ in range(10)]
    del many
    assert malloc_bytes() - before < 260 << 20


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda a: a.fill(1), True),
        (lambda a: a.resize((2, 2), refcheck=False), False),
        (lambda a: a.resize(100_000, refcheck=False), False),
        (lambda a: a.setflags(write=False), False),
    ],
)
def test_unchanged_sees_what_python_did_to_a_root(change, expected):
    text = f"""
        %x: array<f64, 0> = alloc 4 [zeroed=True]
        %ignored: object = pycall %change, %x {CALL_WITH}
        %ok: bool = unchanged %x
        {returning("%ok")}"""
    executable = build("change", text)
    assert executable.run((change,)) == expected
    assert_no_leak(lambda: executable.run((change,)), rounds=500)


def test_a_root_that_comes_back_from_python_is_the_same():
    text = f"""
        %x: array<f64, 0> = alloc 4 [zeroed=True]
        %back: object = pycall %f, %x {CALL_WITH}
        %y: array<f64, 0> = unbox %back {ARRAY}
        %whole: array<f64, 0> = view %x, 4, 0, 1 [links=((0, 0)), readonly=False]
        %roots: bool = same %x, %y
        %mixed: bool = same %x, %whole
        %views: bool = same %whole, %whole
        {returning("%roots", "%mixed", "%views")}"""
    run = Compared("f", text)
    assert run(lambda a: a) == (True, False, True)
    assert run(lambda a: a[:]) == (False, False, True)


def test_gufuncs_run_numpys_own_loops():
    text = f"""
        %x: strided<f64, 0, 1> = unbox %a {ARRAY}
        %y: array<f64, 0, 1> = unbox %b {ARRAY}
        %product: array<f64, 0, 1> = alloc 3, 2 {EMPTY}
        %unused: bool = gufunc %product, %x, %y [ufunc="numpy:matmul"]
        %solved: array<f64, 0, 1> = alloc 3, 2 {EMPTY}
        %singular: bool = gufunc %solved, %x, %y [ufunc="numpy.linalg._umath_linalg:solve"]
        {returning("%product", "%solved", "%singular")}"""
    executable, random = build("a b", text), np.random.default_rng(0)
    a, b = random.random((6, 3))[::2], random.random((3, 2))
    assert executable.run((0 * a, b))[2]
    assert_alike(executable.run((a, b)), (a @ b, np.linalg.solve(a, b), np.False_))


def test_a_gufunc_packs_several_outputs_and_runs_along_one_more_axis():
    text = f"""
        %x: strided<c128, 0, 1> = unbox %a {ARRAY}
        %svd: array<c128, 0, 1> = alloc 9, 2 [zeroed=True]
        %failed: bool = gufunc %svd, %x [ufunc="numpy.linalg._umath_linalg:svd_s"]
        %qr: array<c128, 0, 1> = alloc 7, 2 [zeroed=True]
        %unused: bool = gufunc %qr, %x [ufunc="numpy.linalg._umath_linalg:qr_reduced"]
        %squares: array<c128, 0> = alloc 3 {EMPTY}
        %invalid: bool = gufunc %squares, %x, %x [ufunc="numpy:vecdot"]
        {returning("%svd", "%qr", "%squares")}"""
    a = (np.random.default_rng(0).random((6, 4)) + 1j)[::2, ::2]
    svd, qr, squares = Compared("a", text)(a)
    (u, s, vh), (q, r) = np.linalg.svd(a, False), np.linalg.qr(a)
    np.testing.assert_allclose(np.vstack([svd[:6], qr[:3], np.triu(qr[3:5])]), np.vstack([u, s, vh, q, r]))
    np.testing.assert_allclose(squares, np.vecdot(a, a))


def test_a_gufuncs_name_imports_nothing():
    text = f"""
        %x: array<f64> = alloc {EMPTY}
        %unused: bool = gufunc %x, %x [ufunc="this:s"]
        plain"""
    with pytest.raises(ValueError, match="not a ufunc"):
        build("", text)
    assert "this" not in sys.modules


def test_a_small_array_that_goes_nowhere_is_not_allocated_and_is_new_on_each_iteration():
    text = f"""
        %total: i64 = for 5, 0 ^again (%i: i64, %sum: i64) {{
          %x: array<i64, 0> = alloc 4 [zeroed=True]
          %back: strided<i64, 0> = view %x, 4, 3, -1 [links=((0, 0)), readonly=False]
          %old: i64 = load %x, 3
          %new: i64 = add %old, %i
          store %back, %new, 0
          %stored: i64 = load %x, 3
          %next: i64 = add %sum, %stored
          continue ^again %next
        }}
        {returning("%total")}"""
    run = Compared("", text)
    assert run() == 10 and "arrays.new" not in run.executable.llvm


def test_a_long_function_without_loops():
    lines = [f"%x0: array<f64, 0> = unbox %a {ARRAY}", "%n: i64 = dim %x0 [axis=0]"]
    for k in range(20):
        body = f"%p{k}: f64 = load %x{k}, %i{k}\n%q{k}: f64 = add %p{k}, {k}.5\nyield %q{k}"
        lines.append(f"%x{k + 1}: array<f64, 0> = map %n (%i{k}: i64) {{\n{body}\n}}")
    run = Compared("a", "\n".join([*lines, returning("%x20")]))
    assert run(np.zeros(11))[0] == 200 and "optnone" in run.executable.llvm
