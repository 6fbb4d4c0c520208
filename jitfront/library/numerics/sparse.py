"""SciPy's CSR, CSC and COO arrays and matrices. SciPy is never imported: each is an `External` that holds arrays.

SciPy's own loops trust the indices. These test each one, and raise `ValueError` where SciPy would touch other memory.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.cfg import Immediate
from jitfront.library.language.objects import MODELS
from jitfront.library.primitives import at, cast, constant, guard_if_possible, put, require_type, unsupported
from jitfront.specialise import calls, class_attributes, containers, externals
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.keep_alive import is_variable
from jitfront.specialise.materialise import box
from jitfront.specialise.naming import unsupported_call
from jitfront.specialise.registry import intrinsic, rule
from jitfront.specialise.sources import Attribute, Item, size_of
from jitfront.specialise.values import (
    MISSING,
    Abstract,
    Const,
    External,
    Object,
    Virtual,
    concrete,
    example_of,
    made_by,
    tuple_items,
)

_DAMAGED = "the sparse matrix has an index that is out of range, or arrays of the wrong length"

Parts = tuple[str, Any, Any, Any, Any]
"""The format, the shape, the data, and then `indptr` and `indices`, or `row` and `col`."""


# Attributes


@rule(calls.sparse_attribute)
def attribute(ctx: Context, matrix: External, name: Const) -> Abstract:
    cls = type(matrix.example)
    if name.value == "format":
        return Const(cls.__name__[:3])
    if class_attributes.class_attribute(cls, name.value) is MISSING:
        _expect_any_count(ctx, matrix)
        return externals.read_attribute(ctx, matrix, name.value)
    if name.value == "T":
        return _transpose(ctx, matrix)
    if name.value not in _PROPERTIES:
        raise Unsupported(Reason.SPARSE_MATRIX(f"the attribute {name.value!r} of a {cls.__name__}"))
    return ctx.call(Const(_PROPERTIES[name.value]), matrix)


def _expect_any_count(ctx: Context, matrix: External) -> None:
    """Nothing gains from a constant number of entries."""
    if matrix.source is not None:
        data, indices, coords = (Attribute(matrix.source, name) for name in ("data", "indices", "coords"))
        ctx.decisions.varying.update(size_of(x, 0) for x in (data, indices, Item(coords, 0), Item(coords, 1)))


def _coordinates(matrix: Any) -> Any:
    if len(matrix.coords) != 2:
        unsupported(Reason.SPARSE_MATRIX, "a sparse array that is not 2-d")
    return matrix.coords


def _count(matrix: Any) -> int:
    if matrix.format != "coo":
        return int(matrix.indptr[-1])
    if any([len(x) != len(matrix.data) for x in matrix.coords]):
        raise ValueError(_DAMAGED)
    return len(matrix.data)


_PROPERTIES: dict[str, Callable[[Any], Any]] = {
    "shape": lambda matrix: matrix._shape,
    "ndim": lambda matrix: len(matrix._shape),
    "dtype": lambda matrix: matrix.data.dtype,
    "row": lambda matrix: _coordinates(matrix)[0],
    "col": lambda matrix: _coordinates(matrix)[1],
    "nnz": _count,
    "size": _count,
}


def _stored_parts(matrix: Any) -> Parts:
    if matrix.ndim != 2:
        unsupported(Reason.SPARSE_MATRIX, "a sparse array that is not 2-d")
    first, second = (matrix.row, matrix.col) if matrix.format == "coo" else (matrix.indptr, matrix.indices)
    return _of_usual_types((matrix.format, matrix.shape, matrix.data, first, second))


def _of_usual_types(parts: Parts) -> Parts:
    _, _, data, first, second = parts
    for array, kinds in ((data, "biufc"), (first, "i"), (second, "i")):
        if not isinstance(array, np.ndarray) or array.ndim != 1 or array.dtype.kind not in kinds or array.dtype == "e":
            unsupported(Reason.SPARSE_MATRIX, "a sparse matrix that holds such arrays")
    return parts


@intrinsic
def _parts(ctx: Context, matrix: Abstract) -> Abstract:
    if made_by(matrix, _rebuilt_transpose):
        return ctx.call(Const(_flipped), matrix.items[1])
    if made_by(matrix, _constructed):
        return ctx.call(Const(_given_parts), Const(concrete(matrix.items[0]).__name__[:3]), *matrix.items[1:4])
    return ctx.call(Const(_stored_parts), matrix)


@intrinsic
def _is_matrix(ctx: Context, matrix: Abstract) -> Abstract:
    """As opposed to an array."""
    cls = example_of(matrix.items[0]) if made_by(matrix, _rebuilt_transpose, _constructed) else type(example_of(matrix))
    return Const(cls.__name__.endswith("matrix"))


# Transposes


def _flipped(parts: Parts) -> Parts:
    format, (rows, columns), data, first, second = parts
    if format == "coo":
        return format, (columns, rows), data, second, first
    return "csc" if format == "csr" else "csr", (columns, rows), data, first, second


def _rebuilt_transpose(cls: Any, parts: Parts) -> Any:
    """The maker for a transpose that is only an operand."""
    format, shape, data, first, second = parts
    return cls((data, (first, second)) if format == "coo" else (data, second, first), shape=shape).T


def _transpose_of(matrix: Any) -> Any:
    return matrix.T


def _transpose(ctx: Context, matrix: External) -> Abstract:
    """SciPy makes it, unless the next thing to use it is a product or a sum. It could be changed, or kept."""
    parts = ctx.call(Const(_well_formed), ctx.call(Const(_stored_parts), matrix))
    if _is_only_an_operand(ctx):
        return Virtual(_rebuilt_transpose, (Const(type(matrix.example)), parts))
    try:
        example = ctx.decisions.stand_ins.setdefault(ctx.site, matrix.example.T)
    except (ValueError, AttributeError):
        raise Unsupported(Reason.SPARSE_MATRIX("the transpose of a damaged sparse matrix")) from None
    return External(box(ctx, Virtual(_transpose_of, (matrix,))), example, None)


def _well_formed(parts: Parts) -> Parts:
    """With the tests of SciPy's constructors that take no loop."""
    format, shape, data, first, second = parts
    if format == "coo":
        is_sound = len(first) == len(data)
    else:
        is_sound = len(first) == shape[format == "csc"] + 1 and first[0] == 0 and first[-1] <= len(data)
    if not is_sound or len(second) != len(data):
        raise ValueError(_DAMAGED)
    return parts


def _is_only_an_operand(ctx: Context) -> bool:
    own, *later = ctx.position.basic_block.instructions[ctx.position.step :]
    if ctx.position.activation.library or not own.calls(getattr) or is_variable(own.target or ""):
        return False
    if (use := next((x for x in later if own.target in x.operands), None)) is None:
        return False
    names = [x.value for x in use.operands[2:] if isinstance(x, Immediate)]
    return use.calls(operator.matmul) or use.calls(operator.mul) or (use.calls(getattr) and names in (["dot"], ["sum"]))


# Construction, where a derivative may flow through the entries. Elsewhere it is left to SciPy.


def _constructed(cls: Any, arrays: Any, shape: Any, is_transposed: bool, _token: list[Any]) -> Any:
    """The maker. The token escapes if Python ever sees the matrix, which it could then change."""
    matrix = cls(arrays, shape=shape)
    return matrix.T if is_transposed else matrix


@rule(calls.construct_sparse)
def construct(ctx: Context, cls: Const, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    given = [*arguments, *keywords.values()]
    is_plain = len(given) == 2 and keywords.keys() <= {"shape"} and all(map(tuple_items, given))
    if not is_plain or containers.creation_site(ctx) in ctx.decisions.escaped:
        raise Unsupported(unsupported_call(cls.value))
    token = containers.new_list(ctx, [])
    arrays, shape = tuple_items(ctx.call(Const(_checked_arguments), Const(cls.value.__name__[:3]), *given)) or ()
    return Virtual(_constructed, (cls, arrays, shape, Const(False), token))


def _checked_arguments(format: str, arrays: Any, shape: Any) -> Any:
    """`(data, (row, col))`, whose data SciPy copies to compress it, or `(data, indices, indptr)`."""
    if len(shape) != 2 or not ((len(arrays) == 2 and len(arrays[1]) == 2) or (len(arrays) == 3 and format != "coo")):
        unsupported(Reason.SPARSE_MATRIX, "a sparse matrix of such arguments")
    data, shape = np.asarray(arrays[0]), (operator.index(shape[0]), operator.index(shape[1]))
    if len(arrays) == 3:
        arrays = data, np.asarray(arrays[1]), np.asarray(arrays[2])
    elif format == "coo":
        arrays = data, (np.asarray(arrays[1][0]), np.asarray(arrays[1][1]))
    else:
        arrays = data.copy(), (np.array(arrays[1][0]), np.array(arrays[1][1]))
    _well_formed(_given_parts(format, arrays, shape, False))
    return arrays, shape


def _given_parts(format: str, arrays: Any, shape: Any, is_transposed: bool) -> Parts:
    if len(arrays) == 2:
        parts = _of_usual_types(("coo", shape, arrays[0], arrays[1][0], arrays[1][1]))
    else:
        parts = _of_usual_types((format, shape, arrays[0], arrays[2], arrays[1]))
    return _flipped(parts) if is_transposed else parts


@intrinsic
def _transposed(ctx: Context, matrix: Virtual) -> Abstract:
    cls, arrays, shape, is_transposed, token = matrix.items
    return matrix.with_items([cls, arrays, shape, Const(not concrete(is_transposed)), token])


@intrinsic
def _compressed(ctx: Context, matrix: Virtual, format: Const) -> Abstract:
    """`tocsr` or `tocsc`."""
    cls, arrays, shape, is_transposed, token = matrix.items
    name = concrete(cls).__name__
    if not name.startswith("coo") or concrete(is_transposed):
        raise Unsupported(Reason.SPARSE_MATRIX("an operation that makes a sparse matrix"))
    copies, _ = tuple_items(ctx.call(Const(_checked_arguments), format, arrays, shape)) or ()
    compressed = getattr(sys.modules["scipy.sparse"], format.value + name[3:])
    return matrix.with_items([Const(compressed), copies, shape, is_transposed, token])


# Loops over the entries


def _index(indices: Any, place: Any, limit: Any) -> Any:
    index = int(at(indices, (place,)))
    if cast(index, np.uint64) >= cast(limit, np.uint64):
        raise ValueError(_DAMAGED)
    return index


def _span(parts: Parts, line: Any) -> Any:
    """The places of the entries of one row of a CSR matrix, or one column of a CSC matrix."""
    _, _, data, indptr, indices = parts
    start, stop = int(at(indptr, (line,))), int(at(indptr, (line + 1,)))
    if (start < 0) | (start > stop) | (stop > min(len(data), len(indices))):
        raise ValueError(_DAMAGED)
    return range(start, stop)


def _lines(parts: Parts) -> Any:
    format, shape, _, indptr, _ = parts
    if len(indptr) <= (count := shape[format == "csc"]):
        raise ValueError(_DAMAGED)
    return range(count)


def _each_entry(parts: Parts, visit: Callable[[int, int, Any], object]) -> None:
    """Call `visit(row, column, value)`, in the order in which they are stored."""
    format, (rows, columns), data, first, second = parts
    if format == "coo":
        for place in range(len(_well_formed(parts)[2])):
            visit(_index(first, place, rows), _index(second, place, columns), at(data, (place,)))
        return
    for line in _lines(parts):
        for place in _span(parts, line):
            if format == "csr":
                visit(line, _index(second, place, columns), at(data, (place,)))
            else:
                visit(_index(second, place, rows), line, at(data, (place,)))


def _add_to(out: Any, index: Any, value: Any) -> None:
    put(out, index, at(out, index) + cast(value, out.dtype))


def _product(parts: Parts, dense: Any) -> Any:
    require_type(dense, np.ndarray, "a dense array")
    if dense.ndim not in (1, 2) or dense.dtype.kind not in "biufc" or dense.dtype == "e":
        unsupported(Reason.SPARSE_MATRIX, "the product of a sparse matrix and such an array")
    format, (rows, columns), data, _, indices = parts
    if len(dense) != columns:
        raise ValueError("matmul: dimension mismatch")
    dtype = np.result_type(data.dtype, dense.dtype)

    def times(value: Any, index: Any) -> Any:
        return cast(value, dtype) * cast(at(dense, index), dtype)

    def add_row(row: int, column: int, value: Any) -> None:
        for k in range(dense.shape[1]):
            _add_to(out, (row, k), times(value, (column, k)))

    out = np.zeros((rows, *dense.shape[1:]), dtype)
    if dense.ndim == 2:
        _each_entry(parts, add_row)
    elif format != "csr":
        _each_entry(parts, lambda row, column, value: _add_to(out, (row,), times(value, (column,))))
    else:
        for row in _lines(parts):
            total = cast(0, dtype)
            for place in _span(parts, row):
                total = total + times(at(data, (place,)), (_index(indices, place, columns),))
            put(out, (row,), total)
    return out


def _is_canonical(parts: Parts) -> Any:
    """Whether the indices of each line ascend."""
    format, shape, _, _, indices = parts
    ascend = True
    for line in _lines(parts):
        before = -1
        for place in _span(parts, line):
            index = _index(indices, place, shape[format == "csr"])
            ascend, before = ascend & (index > before), index
    return ascend


@intrinsic
def _as_matrix(ctx: Context, array: Abstract) -> Abstract:
    return Object(box(ctx, Virtual(np.ndarray.view, (array, Const(np.matrix)))), Reason.ARRAY_SUBCLASS("an np.matrix"))


@intrinsic
def _is_transpose(ctx: Context, matrix: Abstract) -> Abstract:
    return Const(made_by(matrix, _rebuilt_transpose))


def _checked_product(matrix: Any, parts: Parts, dense: Any) -> Any:
    if parts[0] == "coo" and not _is_matrix(matrix) and isinstance(dense, np.ndarray) and dense.ndim == 1:
        guard_if_possible(parts[1][0] != 1, Reason.SHAPES)  # some versions of SciPy then give a scalar
    return _product(parts, dense)


class _Sparse:
    def __matmul__(self: Any, other: Any) -> Any:
        return _checked_product(self, _parts(self), other)

    def __rmatmul__(self: Any, other: Any) -> Any:
        require_type(other, np.ndarray, "a dense array")
        return _checked_product(self, _flipped(_well_formed(_parts(self))), other.T).T

    def __mul__(self: Any, other: Any) -> Any:
        if not _is_matrix(self):
            unsupported(Reason.SPARSE_MATRIX, "an operation that makes a sparse matrix")
        return self @ other

    def transpose(self: Any) -> Any:
        return self.T

    def dot(self: Any, other: Any) -> Any:
        return self @ other

    def diagonal(self: Any, k: Any = 0) -> Any:
        parts = _, (rows, columns), data, _, _ = _parts(self)
        offset = operator.index(k)
        out = np.zeros(max(min(rows + min(offset, 0), columns - max(offset, 0)), 0), data.dtype)

        def visit(row: int, column: int, value: Any) -> None:
            if column - row == offset:
                _add_to(out, (min(row, column),), value)

        _each_entry(parts, visit)
        return out

    def sum(self: Any, axis: Any = None) -> Any:
        parts = format, shape, data, first, _ = _well_formed(_parts(self))
        if axis is None:
            # SciPy first merges duplicates and sorts the entries, in the caller's matrix. That is left to it.
            if format != "coo":
                guard_if_possible(_is_canonical(parts) & (first[-1] == len(data)), Reason.UNSORTED)
            else:
                guard_if_possible(not _is_transpose(self) and self.has_canonical_format, Reason.UNSORTED)
            return np.sum(data)
        if type(along := constant(axis, "the axis")) is not int or not -2 <= along < 2:
            unsupported(Reason.OPTION, "such an axis")
        out = np.zeros(shape[1 - along % 2], np.sum(data[:0]).dtype)
        _each_entry(parts, lambda row, column, value: _add_to(out, (row if along % 2 else column,), value))
        return _as_matrix(np.expand_dims(out, along)) if _is_matrix(self) else out

    def toarray(self: Any) -> Any:
        parts = format, shape, data, _, _ = _parts(self)
        out = np.zeros(shape, data.dtype, "F" if format == "csc" else "C")
        _each_entry(parts, lambda row, column, value: _add_to(out, (row, column), value))
        return out

    def tocsr(self: Any) -> Any:
        return _in_format(self, "csr")

    def tocsc(self: Any) -> Any:
        return _in_format(self, "csc")

    def tocoo(self: Any) -> Any:
        return _in_format(self, "coo")


def _in_format(matrix: Any, format: str) -> Any:
    if matrix.format != format:
        unsupported(Reason.SPARSE_MATRIX, "an operation that makes a sparse matrix")
    return matrix


class _Constructed(_Sparse):
    def __getattr__(self: Any, name: str) -> Any:
        if name not in ("T", "shape"):
            unsupported(Reason.SPARSE_MATRIX, "this attribute of a new sparse matrix")
        return _transposed(self) if name == "T" else _parts(self)[1]

    def tocsr(self: Any) -> Any:
        return _compressed(self, "csr")

    def tocsc(self: Any) -> Any:
        return _compressed(self, "csc")


MODELS[calls.sparse_attribute] = MODELS[_rebuilt_transpose] = _Sparse
MODELS[_constructed] = _Constructed
