"""Runs a graph with NumPy. It is the reference for passes and for native code, so it asserts what they may assume."""

from __future__ import annotations

import importlib
import itertools
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from jitfront.ir import ops, packing, text_functions, words
from jitfront.ir.builder import placeholder
from jitfront.ir.fold import compute, peek
from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.ir.hash_tables import ABSENT, DELETED
from jitfront.ir.ops import Materialisation
from jitfront.ir.outcome import PLAIN, Miss, float_warnings_wanted, special_errors_wanted
from jitfront.ir.text import parse_type
from jitfront.ir.types import I64, PYTHON_TYPES, ArrayType, ScalarType, array_type
from jitfront.records import NamedTuple, dataclass

NDArray = np.ndarray[Any, Any]

_TRY_NESTING: dict[type[Op], int] = {ops.TryBegin: 1, ops.TryEnd: -1}
_KEEPING = 0  # among what a materialisation has made, by `id`: records and lists keep their objects
_POISON_LIMIT = 1 << 20  # elements; touching more would commit memory that the program may never use

_QUESTIONS: dict[type[Op], Callable[..., int]] = {
    ops.Dim: lambda op, array: 0 if array is None else array.data.shape[op.axis],
    ops.Stride: lambda op, array: 0 if array is None else array.data.strides[op.axis],
    ops.Writeable: lambda op, array: array.data.flags.writeable,
    ops.Unchanged: lambda op, array: array is None or array.root is None or _parts(array.root) == _parts(array.data),
    ops.ListLength: lambda op, rows: len(rows),
    ops.Hash: lambda op, value: hash(value.item()) if isinstance(op.value.type, ScalarType) else object.__hash__(value),
    ops.HasType: lambda op, value, cls: type(value) is cls,
    ops.HasOwn: lambda op, holder, key: key in object.__getattribute__(holder, "__dict__"),
    ops.Equals: lambda op, value, constant: type(value) is type(constant) and bool(value == constant),
    ops.Matches: lambda op, value: _matches(value, parse_type(op.type), op),
    ops.RecursionLimit: lambda op: sys.getrecursionlimit(),
    ops.FloatWarningsWanted: lambda op: float_warnings_wanted(),
    ops.SpecialErrorsWanted: lambda op: special_errors_wanted(),
    ops.FloatErrorsIgnored: lambda op: set(np.geterr().values()) <= {"ignore", "warn"},
    **dict.fromkeys((ops.TryEnd, ops.StackIsLow, ops.Outdated), lambda *_: False),
}
"""The operations that only give one bool or i64. An array that is None is a placeholder."""


def evaluate(graph: Graph, *arguments: Any) -> Any:
    """The graph's result, a `Miss`, or `PLAIN`. An argument for an array or scalar parameter is unboxed untested."""
    parameters = graph.body.arguments
    if len(arguments) != len(parameters):
        raise TypeError(f"{graph.name} takes {len(parameters)} arguments, not {len(arguments)}")
    transfer = _Evaluator().run(graph.body, [_unbox(x, parameter) for x, parameter in zip(arguments, parameters)])
    assert transfer.target is None, "a jump has no enclosing target"
    if transfer.kind is ops.Exit:
        function, *rest = transfer.values
        return function(*rest)
    return transfer.values[0]


@dataclass(eq=False)
class _Array:
    """`data` is a private view, so Python code that reshapes `root` does not move it."""

    data: NDArray
    root: NDArray | None = None


class _Rows(list[Any]):
    last: list[Any] | None = None  # the object that a "last_rows" materialisation made of it


@dataclass(eq=False)
class _Record:
    new: ops.RecordNew
    values: list[Any]  # its fields, then the constants
    last: Any = None  # the object that a "last_record" materialisation made of it


class _Transfer(NamedTuple):
    """Control on its way to `target`, or (with none) out of a kernel or the function."""

    kind: type[Op]
    target: Region | None
    values: list[Any]


class _Evaluator:
    def __init__(self) -> None:
        self.values: dict[Value, Any] = {}
        self.grid_rank = 0  # inside a kernel a scalar is an array of at most this rank; inner axes come first
        self.finalised = False
        self.error: BaseException | None = None

    def get(self, value: Value) -> Any:
        if not isinstance(value, Constant):
            return self.values[value]
        if not isinstance(type := value.type, ScalarType):
            return value.value
        if type.kind in "mMV":
            return (np.zeros((), type.dtype) if type.kind == "V" else np.array(value.value).view(type.dtype))[()]
        return type.dtype.type(value.value)

    def run(self, region: Region, arguments: Sequence[Any] = ()) -> _Transfer:
        self.values.update(zip(region.arguments, arguments, strict=True))
        rest, depth = iter(region.ops), 0
        for op in rest:
            depth += _TRY_NESTING.get(type(op), 0)
            try:
                if transfer := self.step(op):
                    return transfer
            except BaseException as error:
                if not depth or isinstance(error, AssertionError) or (end := _try_end(rest)) is None:
                    raise
                self.values[end.result], self.error, depth = np.True_, error, depth - 1
        raise AssertionError("a region has no terminator")

    def step(self, op: Op) -> _Transfer | None:
        operands = [self.get(x) for x in op.operands]
        if isinstance(op, ops.ScalarOp):
            outcome = [_scalar(op, operands)]
        elif type(op) in _QUESTIONS:
            outcome = [_unbox(_QUESTIONS[type(op)](op, *operands), op.result)]
        else:
            outcome = getattr(self, f"_{op.name}")(op, *operands)
        if isinstance(outcome, _Transfer):
            return outcome
        self.values.update(zip(op.results, outcome or (), strict=True))
        return None

    # Each method below is the operation of its name. It gives a list of results, None, or a _Transfer.

    # Control

    def _block(self, op: ops.Block) -> Any:
        transfer = self.run(op.body)
        return transfer.values if transfer.target is op.region else transfer

    def _if(self, op: ops.If, condition: Any) -> Any:
        return self.run(op.body) if condition else None

    def _loop(self, op: ops.Loop, *carried: Any) -> Any:
        transfer = self.run(op.body, carried)
        while transfer.target is op.region:
            transfer = self.run(op.body, transfer.values)
        return transfer

    def _for(self, op: ops.For, count: Any, *initial: Any) -> Any:
        assert count >= 0, f"a for loop of {count} iterations"
        carried = list(initial)
        for index in reversed(range(count)) if op.independent else range(count):  # so that a false claim shows
            transfer = self.run(op.body, [np.int64(index), *carried])
            if transfer.target is not op.region:
                return transfer
            carried = transfer.values
        return carried

    def _guard(self, op: ops.Guard, condition: Any) -> Any:
        return None if condition else _Transfer(ops.Return, None, [Miss(op.number)])

    def _break(self, op: Op, *values: Any) -> Any:
        return _Transfer(type(op), op.target, list(values))

    _continue = _yield = _return = _give = _break

    def _call(self, op: ops.Call, *arguments: Any) -> Any:
        transfer = _Evaluator().run(op.function.body, arguments)
        if transfer.kind is ops.Give:
            return [np.True_, *transfer.values]
        function, *rest = transfer.values
        function(*rest)
        return [np.False_, *(self.get(placeholder(result.type)) for result in op.results[1:])]

    def _try_begin(self, op: ops.TryBegin) -> Any:
        return None

    _poll = _check_signals = _defer_signals = _resume_signals = _try_begin  # Python runs signal handlers itself

    def _take_error(self, op: ops.TakeError) -> Any:
        return [self.error]

    def _plain(self, op: ops.Plain) -> Any:
        return _Transfer(ops.Return, None, [PLAIN])

    def _raise(self, op: ops.Raise, *values: Any) -> Any:
        raise _build(op.materialisation, values, {})

    def _exit(self, op: ops.Exit, *values: Any) -> Any:
        made: dict[int, Any] = {}
        return _Transfer(ops.Exit, None, [_build(item, values, made) for item in op.materialisation[1:]])

    # Kernels

    def _grid(self, op: ops.Kernel, sizes: Sequence[Any]) -> NDArray:
        """What the region yields at every index; the axes of the enclosing kernels follow."""
        shape, outer = _shape(sizes), (1,) * self.grid_rank
        if 0 in shape:
            return np.empty(shape + outer, op.yielded.scalar_type.dtype)
        self.grid_rank += len(shape)
        indices = [np.arange(n).reshape(n, *(1,) * (self.grid_rank - axis - 1)) for axis, n in enumerate(shape)]
        (element,) = self.run(op.body, indices).values
        self.grid_rank -= len(shape)
        return np.broadcast_to(element, np.broadcast_shapes(shape + outer, np.shape(element)))

    def _map(self, op: ops.Map, *sizes: Any) -> Any:
        array = _allocate(op.result.array_type, sizes, zeroed=True)
        array.data[...] = self._grid(op, sizes)
        return [array]

    def _fill(self, op: ops.Fill, array: _Array, *sizes: Any) -> None:
        assert array.data.shape == _shape(sizes), f"fill of {_shape(sizes)} into {array.data.shape}"
        array.data[...] = self._grid(op, sizes)

    def _reduce(self, op: ops.Reduce, *sizes: Any) -> Any:
        type, kind = op.result.scalar_type, op.kind
        grid = self._grid(op, sizes)
        rows = grid.reshape(math.prod(_shape(sizes)), *grid.shape[len(sizes) :])
        rows = np.ascontiguousarray(np.moveaxis(rows, 0, -1))  # so that NumPy adds pairwise
        with np.errstate(all="ignore"):
            extreme = {} if rows.shape[-1] or kind in ("add", "multiply") else {"initial": _extreme(type, kind)}
            return [getattr(np, kind).reduce(rows, axis=-1, dtype=type.dtype, **extreme)]

    # Arrays

    def _alloc(self, op: ops.Alloc, *sizes: Any) -> Any:
        array = _allocate(op.result.array_type, sizes, op.zeroed)
        if not op.zeroed and array.data.size <= _POISON_LIMIT and op.result.array_type.element.kind not in "mMV":
            array.data[...] = 113  # repeatable, and unlike the zeros that fresh memory often holds
        return [array]

    def _view(self, op: ops.View, base: _Array, *rest: Any) -> Any:
        data, rank = base.data, op.result.array_type.rank
        shape, starts = _shape(rest[:rank]), [int(start) for start in rest[rank : rank + data.ndim]]
        strides, first, last = [0] * rank, list(starts), list(starts)
        for (axis, base_axis), step in zip(op.links, rest[rank + data.ndim :], strict=True):
            stride = int(step) * data.strides[base_axis]
            strides[axis] += stride if I64.lowest <= stride <= I64.highest else 0  # only one element can be in reach
            (last if step > 0 else first)[base_axis] += int(step) * (shape[axis] - 1)
        if 0 not in shape:
            _check_bounds(data, first)
            _check_bounds(data, last)
            corner: Any = (*(slice(start, None) for start in starts), ...)
            data = data[corner]
        return [_checked(op, as_strided(data, shape, strides, writeable=not op.readonly))]

    def _reshape(self, op: ops.Reshape, array: _Array, *sizes: Any) -> Any:
        return [_checked(op, array.data.reshape(_shape(sizes)))]

    def _part(self, op: ops.Part, array: _Array) -> Any:
        return [_checked(op, array.data.imag if op.imaginary else array.data.real)]

    def _reinterpret(self, op: ops.Reinterpret, base: _Array, *geometry: Any) -> Any:
        type, (address, readonly) = op.result.array_type, base.data.__array_interface__["data"]
        layout = {"shape": _shape(geometry[: type.rank]), "strides": tuple(map(int, geometry[type.rank :]))}
        layout |= {"data": (address + op.offset, readonly)}
        interface = {**layout, "typestr": f"|V{type.element.itemsize}", "version": 3}
        data = np.asarray(SimpleNamespace(__array_interface__=interface, base=base.data)).view(type.element.dtype)
        (low, high), (least, most) = byte_bounds(data), byte_bounds(base.data)
        assert not data.size or least <= low <= high <= most, "a reinterpret reaches outside its base"
        return [_checked(op, data)]

    def _sized(self, op: ops.Sized, array: _Array, *sizes: Any) -> Any:
        assert array is None or array.data.shape == _shape(sizes), f"{array.data.shape} is sized as {_shape(sizes)}"
        return [array]

    def _apart(self, op: ops.Apart, *arrays: _Array) -> Any:
        pairs = ((a, b) for place, a in enumerate(arrays[: op.written]) for b in arrays[place + 1 :])
        return [np.bool_(not any(np.may_share_memory(a.data, b.data) for a, b in pairs))]

    def _load(self, op: ops.Load, array: _Array, *indices: Any) -> Any:
        _check_bounds(array.data, indices)
        return [array.data[indices].copy()]  # or a record would be a view

    def _store(self, op: ops.Store, array: _Array, value: Any, *indices: Any) -> None:
        _check_bounds(array.data, indices)
        array.data[indices] = value

    def _gufunc(self, op: ops.Gufunc, output: _Array, *inputs: _Array) -> Any:
        assert all(x.data.flags.aligned for x in (output, *inputs)), "an operand of a gufunc is not aligned"
        assert not any(np.shares_memory(output.data, x.data) for x in inputs), "a gufunc's output overlaps an input"
        flags: list[str] = []
        with np.errstate(all="ignore", invalid="call", call=lambda kind, _: flags.append(kind)):
            _run_loops(op.ufunc, output.data, [x.data for x in inputs])
        return [np.bool_(bool(flags))]

    # Lists

    def _list_new(self, op: ops.ListNew) -> Any:
        return [_Rows()]

    def _list_get(self, op: ops.ListGet, rows: list[Any], index: Any) -> Any:
        assert 0 <= index < len(rows), f"row {index} of {len(rows)}"
        return list(rows[index])

    def _list_set(self, op: ops.ListSet, rows: list[Any], index: Any, *fields: Any) -> None:
        assert 0 <= index < len(rows), f"row {index} of {len(rows)}"
        rows[index] = fields

    def _list_append(self, op: ops.ListAppend, rows: list[Any], *fields: Any) -> None:
        rows.append(fields)

    def _list_reserve(self, op: ops.ListReserve, rows: list[Any], count: Any) -> None:
        _allocate(ArrayType(I64, (0,)), [max(count, 0)], zeroed=False)

    def _list_remove(self, op: ops.ListRemove, rows: list[Any], index: Any) -> None:
        assert 0 <= index < len(rows), f"row {index} of {len(rows)}"
        del rows[index]

    def _list_insert(self, op: ops.ListInsert, rows: list[Any], index: Any, *fields: Any) -> None:
        assert 0 <= index <= len(rows), f"row {index} of {len(rows)}"
        rows.insert(index, fields)

    def _list_extend(self, op: ops.ListExtend, rows: list[Any], source: list[Any], *walk: Any) -> None:
        start, step, count = map(int, walk)
        places = [start + k * step for k in range(count)]
        assert count >= 0 and all(0 <= place < len(source) for place in places), f"rows {places} of {len(source)}"
        rows.extend([source[place] for place in places])

    def _list_replace(self, op: ops.ListReplace, rows: list[Any], source: list[Any], start: Any, stop: Any) -> None:
        assert rows is not source and 0 <= start <= stop <= len(rows), f"rows {start} to {stop} of {len(rows)}"
        rows[start:stop] = source

    def _list_swap(self, op: ops.ListSwap, rows: list[Any], first: Any, second: Any) -> None:
        assert 0 <= first < len(rows) and 0 <= second < len(rows), f"rows {first} and {second} of {len(rows)}"
        rows[first], rows[second] = rows[second], rows[first]

    def _list_truncate(self, op: ops.ListTruncate, rows: list[Any], length: Any) -> None:
        assert 0 <= length <= len(rows), f"{len(rows)} rows are truncated to {length}"
        del rows[length:]

    # Records

    def _record_new(self, op: ops.RecordNew, *values: Any) -> Any:
        return [_Record(op, list(values))]

    def _record_get(self, op: ops.RecordGet, record: _Record) -> Any:
        assert op.layout == record.new.layout, f"a {record.new.layout} is read as a {op.layout}"
        return record.values[op.place : op.place + len(op.results)]

    def _record_set(self, op: ops.RecordSet, record: _Record, *fields: Any) -> None:
        assert op.layout == record.new.layout, f"a {record.new.layout} is written as a {op.layout}"
        record.values[op.place : op.place + len(fields)] = fields

    # Python objects

    def _same(self, op: ops.Same, a: Any, b: Any) -> Any:
        if not isinstance(op.first.type, ArrayType):
            return [np.bool_(a is b)]
        return [np.bool_(a.root is b.root and (a.root is not None or _parts(a.data) == _parts(b.data)))]

    def _box(self, op: ops.Materialise, *values: Any) -> Any:
        return [_build(op.materialisation, values, {})]

    _pycall = _box

    def _read(self, op: ops.Read, holder: Any, key: Any, default: Any) -> Any:
        if op.kind in ("key", "value"):
            held = holder.values() if op.kind == "value" else holder
            return [default if key == ABSENT else next(itertools.islice(held, key, None), default)]
        assert op.kind != "index" or key >= 0, f"read at index {key}"
        return [peek(op.kind, holder, key, default)]

    def _write(self, op: ops.Write, holder: Any, key: Any, value: Any) -> None:
        self.finalised |= hasattr(type(peek(op.kind, holder, key, None)), "__del__")
        if op.kind == "attribute":
            object.__setattr__(holder, key, _stored(op.value, value))
        else:
            (holder.__globals__ if op.kind == "global" else holder)[key] = _stored(op.value, value)

    def _append(self, op: ops.Append, holder: list[Any], value: Any) -> None:
        holder.append(_stored(op.value, value))

    def _pop(self, op: ops.Pop, holder: list[Any]) -> None:
        self.finalised |= hasattr(type(holder.pop()), "__del__")

    def _splice(self, op: ops.Splice, holder: list[Any], start: Any, stop: Any, source: Any) -> None:
        self.finalised |= any(hasattr(type(item), "__del__") for item in holder[start:stop])
        holder[start:stop] = source or ()

    def _swap(self, op: ops.Swap, holder: list[Any], first: Any, second: Any) -> None:
        holder[first], holder[second] = holder[second], holder[first]

    def _find(self, op: ops.Find, table: Any, code: Any, *parts: Any) -> Any:
        items = tuple(map(_stored, op.parts, parts))
        key = items if op.is_tuple else items[0]
        assert hash(key) == code, f"{code} is not the hash of {key!r}"
        places = (k for k, held in enumerate(table) if hash(held) == code and (held is key or held == key))
        return [np.int64(next(places) if key in table else ABSENT)]

    def _seek(self, op: ops.Seek, table: Any, start: Any) -> Any:
        return [np.int64(start if start < len(table) else ABSENT)]

    def _insert(self, op: ops.Insert, table: Any, code: Any, key: Any, value: Any) -> None:
        self.finalised |= hasattr(type(table.get(key := _stored(op.key, key))), "__del__")
        table[key] = _stored(op.value, value)

    def _delete(self, op: ops.Delete, table: Any, place: Any) -> None:
        self.finalised |= hasattr(type(table.pop(list(table)[place])), "__del__")

    def _length(self, op: ops.Length, value: Any) -> Any:
        base: Any = next(cls for cls in (list, tuple, dict, str, deque, set, frozenset) if issubclass(type(value), cls))
        return [np.int64(base.__len__(value))]

    def _unbox(self, op: ops.Unbox, value: Any) -> Any:
        assert _matches(value, op.result.type, op), f"{type(value)} is unboxed as {op.result.type}"
        return [_unbox(value, op.result)]

    def _unbox_number(self, op: ops.UnboxNumber, value: Any) -> Any:
        is_int = type(value) is int and words.words_for(value, value) == 1
        fits = is_int or type(value) is float
        return [np.bool_(fits), np.bool_(is_int), np.int64(value if is_int else 0), np.float64(value if fits else 0)]

    def _unbox_words(self, op: ops.UnboxWords, value: Any) -> Any:
        count = len(op.results) - 1
        fits = type(value) is int and words.words_for(value, value) <= count
        return [np.bool_(fits), *(np.int64(words.word_at(value if fits else 0, place)) for place in range(count))]

    def _contents(self, op: ops.ObjectMemory, value: Any) -> Any:
        assert type(value) is text_functions.BUFFER_CLASSES[op.cls], f"{type(value)} is no {op.cls}"
        return [_Array(text_functions.items_of(value, op.result.array_type.element.dtype))]

    _elements = _contents

    def _builtin(self, op: ops.TextCall, *arguments: Any) -> Any:
        function = (text_functions.UPDATES if isinstance(op, ops.Update) else text_functions.BUILTINS)[op.function]
        pairs = zip(arguments, op.arguments)
        outcome = function.meaning(*(x.item() if isinstance(like.type, ScalarType) else x for x, like in pairs))
        return list(map(_unbox, outcome if len(op.results) > 1 else [outcome], op.results))

    _update = _direct_call = _builtin

    def _may_finalise(self, op: ops.MayFinalise, value: Any) -> Any:
        self.finalised |= hasattr(type(value), "__del__")
        return [np.bool_(self.finalised)]


def _stored(operand: Value, value: Any) -> Any:
    return value.item() if isinstance(operand.type, ScalarType) else value


def _try_end(rest: Iterator[Op]) -> Op | None:
    """Skip to the end of the innermost open `try_begin`."""
    depth = 1
    for op in rest:
        if not (depth := depth + _TRY_NESTING.get(type(op), 0)):
            return op
    return None


def _scalar(op: Op, operands: Sequence[Any]) -> Any:
    value, type = op.result, op.result.scalar_type
    if isinstance(op, ops.WideWord):
        exactly = np.vectorize(lambda *each: words.wide_word(op.operator, op.split, op.place, *map(int, each)), "q")
        return exactly(*operands).astype(np.int64)[()]
    result = compute(op.name, operands, type)
    if type.is_integer:
        low, high = (op.low, op.high) if isinstance(op, ops.Bounded) else (value.low, value.high)
        least, most = (result.min(), result.max()) if result.ndim else (result, result)
        assert low <= int(least) and int(most) <= high, f"{op.name} gave {least}..{most}, outside {low}..{high}"
    return result


def _shape(sizes: Sequence[Any]) -> tuple[int, ...]:
    shape = tuple(map(int, sizes))
    assert min(shape, default=0) >= 0, f"a negative size in {shape}"
    return shape


def _run_loops(name: str, output: Any, inputs: list[Any]) -> None:
    def find(name: str) -> Any:
        module, attribute = name.split(":")
        return getattr(importlib.import_module(module), attribute)

    def run(function: Any, operands: list[Any]) -> None:
        signature = tuple(x.dtype for x in operands)
        function(*operands[: function.nin], out=tuple(operands[function.nin :]), signature=signature)

    function = find(name)
    if name not in packing.BLOCKS:
        return run(
            function, inputs + ([output[row, ...] for row in range(function.nout)] if function.nout > 1 else [output])
        )
    (matrix,), rows, blocks = inputs, output if output.ndim == 2 else output[:, None], []
    for start, shape in packing.blocks(name, (*matrix.shape, min(matrix.shape)), int, int.__add__):
        height, width = (1, 1, *shape)[-2:]
        blocks.append(rows[start : start + height, :width][(0,) * (2 - len(shape)) + (...,)])
    if name == packing.QR:
        blocks[1][...] = matrix
        for step, places in packing.QR_STEPS:
            run(find(step), [blocks[place] for place in places])
    else:
        codes = packing.loop_types(function.types, matrix.dtype.char)[1:]
        run(function, [matrix, *(x if x.dtype.char == code else x.real for x, code in zip(blocks, codes))])


def _check_bounds(data: NDArray, indices: Sequence[Any]) -> None:
    for axis, (index, size) in enumerate(zip(indices, data.shape, strict=True)):
        assert np.all((index >= 0) & (index < size)), f"index {index} on axis {axis} of shape {data.shape}"


def _extreme(type: ScalarType, kind: ops.Reducer) -> Any:
    if type.kind in "biu":
        return type.lowest if kind == "maximum" else type.highest
    infinity = -math.inf if kind == "maximum" else math.inf
    return complex(infinity, infinity) if type.kind == "c" else infinity


def _allocate(type: ArrayType, sizes: Sequence[Any], zeroed: bool) -> _Array:
    shape, new = _shape(sizes), np.zeros if zeroed else np.empty
    try:
        if type.order in (tuple(sorted(type.order)), tuple(sorted(type.order, reverse=True))):
            root = new(shape, type.element.dtype, "C" if type.c_contiguous else "F")
        else:
            root = new([shape[axis] for axis in type.order], type.element.dtype).transpose(np.argsort(type.order))
    except ValueError as error:  # the number of bytes overflows
        raise MemoryError(str(error)) from None
    return _Array(root.view(), root)


def _checked(op: Op, data: NDArray) -> _Array:
    type = op.result.array_type
    assert not type.dense or data.transpose(type.order).flags.c_contiguous, f"this {op.name} is no {type}"
    return _Array(data)


def _parts(data: NDArray) -> tuple[Any, ...]:
    moving = [stride for stride, size in zip(data.strides, data.shape) if size > 1 and data.size]
    return data.__array_interface__["data"], data.dtype, data.shape, moving


def _unbox(value: Any, like: Value) -> Any:
    if isinstance(like.type, ArrayType):
        return _Array(value.view(), value)
    return like.type.dtype.type(value) if isinstance(like.type, ScalarType) and not like.type.is_logical else value


def _matches(value: Any, wanted: Any, op: ops.Matches | ops.Unbox) -> bool:
    if isinstance(wanted, ScalarType):
        if not op.python:
            return type(value) is wanted.dtype.type and value.dtype.str == wanted.dtype.str
        fits = type(value) is not int or I64.lowest <= value <= I64.highest
        return PYTHON_TYPES.get(type(value)) is wanted and fits
    found = array_type(value, isinstance(op, ops.Unbox) or bool(op.unaligned)) if type(value) is np.ndarray else None
    if found is None or (found.element, found.rank) != (wanted.element, wanted.rank):
        return False
    ordered = value.transpose(wanted.order)
    moving = [abs(stride) for stride, size in zip(ordered.strides, ordered.shape) if size > 1 and stride]
    laid_out = ordered.flags.c_contiguous if wanted.dense else moving == sorted(moving, reverse=True)
    return bool(laid_out and value.flags.writeable == op.writeable)


def _build(materialisation: Materialisation, values: Sequence[Any], made: dict[int, Any]) -> Any:
    """`made` holds the object for each list and view so far: within a materialisation there is only one."""
    kind, *rest = materialisation
    match kind:
        case "value":
            value = values[rest[0]]
            if type(value) is _Array:
                return made.setdefault(id(value), value.data.view()) if value.root is None else value.root
            return value
        case "python":
            return values[rest[0]].item()
        case "choice":
            chosen = values[rest[0]]
            assert 0 <= chosen < len(rest) - 1, f"choice {chosen} of {len(rest) - 1}"
            return _build(rest[1 + chosen], values, made)
        case "once":
            if (key := id(values[rest[0]])) not in made:
                made[key] = _build(rest[1], values, made)
            return made[key]
        case "rows" | "last_rows":
            rows = values[rest[0]]
            if rows.last is None and id(rows) not in made:
                found: list[Any] = made.setdefault(id(rows), [])  # first, since a record among its items may hold it
                if kind == "last_rows" or _KEEPING in made:
                    rows.last = found
                found += [_build(rest[1], [*values, *row], made) for row in rows]
            return made[id(rows)] if rows.last is None else rows.last
        case "table":
            return _build_table(rest[1], rest[2], values, made)
        case "record" | "last_record":
            if kind == "last_record":
                made[_KEEPING] = True
            return _build_record(values[rest[0]], made)
    items = [_build(item, values, made) for item in rest]
    if kind == "call":
        return items[0](*items[1:])
    return dict(zip(items[::2], items[1::2])) if kind == "dict" else tuple(items) if kind == "tuple" else items


def _build_table(empty: Materialisation, entries: Materialisation, values: Sequence[Any], made: dict[int, Any]) -> Any:
    """Unlike native code it cannot put a set's members into chosen slots, so their order may be another."""
    kind, number, entry = entries
    if (rows := values[number]).last is None and id(rows) not in made:
        table = made[id(rows)] = _build(empty, values, made)
        found = [_build(entry, [*values, *row], made) for row in rows if row[0] != DELETED]
        if isinstance(table, dict):
            dict.update(table, found)
        elif isinstance(table, set):
            table.update(key for (key,) in found)
        else:
            made[id(rows)] = frozenset(key for (key,) in found)
        if kind == "last_rows" or _KEEPING in made:
            rows.last = made[id(rows)]
    return made[id(rows)] if rows.last is None else rows.last


def _build_record(record: _Record | None, made: dict[int, Any]) -> Any:
    if record is None or record.last is not None:
        return record and record.last
    if id(record) not in made:
        assert record.new.make is not None
        made[id(record)] = shell = _build(record.new.make, record.values, made)
        if _KEEPING in made:
            record.last = shell
        if record.new.fill:
            built = _build(record.new.fill, [*record.values, shell], made)
            for name in filter(None, built) if record.new.fill[0] == "dict" else ():
                object.__setattr__(shell, name, built[name])
    return made[id(record)]
