"""Takes Python out of a specialised graph: parameters get types, and captured objects become constants."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from jitfront.diagnostics.reasons import BY_CODE, Diagnostic, Reason
from jitfront.errors import CompileError
from jitfront.export.saved.captured import Captured, MadeOfInput, Question, input_in, is_known
from jitfront.export.saved.copying import Copier
from jitfront.export.saved.materialise import NeedsPython, ObjectTree, Translator, leaf_of, numbered, tree_of
from jitfront.export.saved.program import GUFUNCS, Input
from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.builder import FALSE, TRUE, constant, known, placeholder, reference
from jitfront.ir.graph import Constant, Effect, Graph, Location, Op, Value
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import rebuilt
from jitfront.ir.types import BOOL, I64, OBJECT, ArrayType, array_type
from jitfront.ir.words import from_words
from jitfront.specialise.packages import name_of

RECURSION_LIMIT = 1000

_RUN_TIME_OBJECT = Reason.NEEDS_PYTHON("the use of a Python object that is only known when running")
_UNKNOWN = reference(ObjectTree("value", Value(OBJECT)))  # an object that nothing may look at


def refuse(why: Diagnostic, location: Location) -> NoReturn:
    raise CompileError(Reason.STANDALONE(why), *location) from None


class Arguments:
    """What stands for the objects that the specialised graph takes."""

    def __init__(self) -> None:
        self.objects: list[object] = []
        self.inputs: dict[Value, Input] = {}
        self.containers: set[int] = set()  # by their ids

    def leaf(self, input: Input) -> ObjectTree:
        self.inputs[value := Value(input.type)] = input
        return MadeOfInput("python" if input.rank is None else "value", value)


class Detached:
    """The new `graph`, and the constant `arrays` that it takes after the inputs."""

    def __init__(self, graph: Graph, arguments: Arguments, home: Location, must_be_writeable: bool) -> None:
        self.name, self.home, self.must_be_writeable = graph.name, home, must_be_writeable
        self.arrays: list[np.ndarray[Any, Any]] = []
        self.objects_passed: dict[Graph, list[Value]] = {}  # to each graph that is called
        self.translator = Translator(lambda array: self._detachers[-1].constant_array(array), arguments.containers)
        self._detachers: list[_Detacher] = []

        def detach(each: Graph) -> Graph:
            self._detachers.append(_Outermost(each, self, arguments) if each is graph else _Detacher(each, self))
            return remove_dead_code(self._detachers[-1].run())

        self.graph = rebuilt(graph, detach)
        self._pass_constants()
        for each in self.graph.with_callees():
            for op in each.body.walk():
                if why := _need_of_python(op):
                    refuse(why, op.location or home)

    def _pass_constants(self) -> None:
        """A graph sees only its arguments, so those that are called get every array that any of them uses."""
        shared = [x for x in self.arrays if any(id(x) in callee.constants for callee in self._detachers[1:])]
        for detacher in self._detachers:
            body = detacher.builder.region
            body.arguments += map(detacher.constant_array, self.arrays if body is self.graph.body else shared)
            for call in (op for op in body.walk() if isinstance(op, ops.Call)):
                call.arguments = [*call.arguments, *map(detacher.constant_array, shared)]


def _need_of_python(op: Op) -> Diagnostic | None:
    match op:
        case ops.Gufunc() if op.ufunc not in GUFUNCS:
            return Reason.NEEDS_PYTHON(f"NumPy's own routine '{op.ufunc.partition(':')[2]}'")
        case ops.Return():
            return None
        case ops.Box() | ops.Raise():
            values = [x for x in op.values if not isinstance(x, Constant)]
        case _:
            values = [*op.operands, *op.results]
    return _RUN_TIME_OBJECT if any(value.type == OBJECT for value in values) else None


class _Detacher(Copier):
    def __init__(self, graph: Graph, whole: Detached) -> None:
        super().__init__(graph)
        self.whole = whole
        self.constants: dict[int, Value] = {}  # the arrays, by their objects' ids
        self.captured = Captured(self.builder, self.constant_array)
        self.for_exits: set[Op] = set()  # what only prepares a side exit, which becomes an error
        for region in (graph.body, *(op.region for op in graph.body.walk() if op.region)):
            for op in reversed(region.ops[:-1]) if isinstance(region.ops[-1], ops.Exit) else ():
                if not isinstance(op, ops.Box | ops.Pycall) and op.effect is not Effect.PURE:
                    break
                self.for_exits.add(op)

    def parameters(self) -> list[Value]:
        objects = [old for old in self.graph.body.arguments if old.type == OBJECT]
        self.new.update(zip(objects, self.whole.objects_passed.get(self.graph, [_UNKNOWN] * len(objects))))
        return [self._fresh(old) for old in self.graph.body.arguments if old.type != OBJECT]

    def constant_array(self, array: np.ndarray[Any, Any]) -> Value:
        layout = array_type(array, unaligned=True)
        assert layout is not None
        if not any(array is other for other in self.whole.arrays):
            self.whole.arrays.append(array)
        return self.constants.setdefault(id(array), Value(ArrayType(layout.element, layout.order)))

    def build(self, op: Op) -> Sequence[Value]:
        try:
            return self.translate(op, op.copy(self.values(op.operands)))
        except NeedsPython as error:
            refuse(error.why, op.location or self.whole.home)

    def translate(self, old: Op, op: Op) -> Sequence[Value]:
        """`op` is a copy of `old` on the new operands."""
        builder, translator = self.builder, self.whole.translator
        match op:
            case ops.Pycall() if old in self.for_exits:
                return [_UNKNOWN]
            case ops.Pycall():
                raise NeedsPython(_why_called(tree_of(op)))
            case ops.Box():
                made = tree_of(op)
                is_keys = _is_call_of(tuple, made) and type(made.items[-1].held) is dict  # as the entry guards them
                return [reference(tuple(made.items[-1].held) if is_keys else made)]
            case ops.Return():
                box = ops.Box(*numbered(translator.result(leaf_of(op.value))))
                builder.emit(ops.Return(builder.emit(box, OBJECT).result))
            case ops.Raise():
                self.throw(translator.error(tree_of(op)))
            case ops.Exit() | ops.Plain():
                self.throw(self.needs_python(old))
            case ops.Call():
                objects = [x if is_known(x) else _UNKNOWN for x in op.arguments if x.type == OBJECT]
                if self.whole.objects_passed.setdefault(op.function, objects) != objects:
                    raise NeedsPython(
                        Reason.NEEDS_PYTHON("a recursive function that is given different Python objects")
                    )
                return self._verbatim(old, [x for x in op.arguments if x.type != OBJECT])
            case ops.Matches() | ops.Unbox() if isinstance(made := known(op.value), ObjectTree) and made.kind == "call":
                if isinstance(op, ops.Matches) or not _is_wide_arithmetic(made):
                    raise NeedsPython(_why_called(made))
                self.require(FALSE, self.needs_python(old))
                return [placeholder(old.result.type)]
            case ops.Same() if _is_call_of(np.shares_memory, test := known(op.first)):  # as a gradient tests its arrays
                return [builder.invert(builder.pure(ops.Apart([x.value for x in test.items[1:]], 1), BOOL))]
            case ops.Unchanged() | ops.FloatErrorsIgnored():
                return [TRUE]
            case ops.RecursionLimit():
                return [constant(RECURSION_LIMIT, I64)]
            case _:
                if isinstance(op, ops.ArrayWrite) and _root(op.array) in self.constants.values():
                    raise NeedsPython(Reason.NEEDS_PYTHON("a write to a captured array, which becomes a constant,"))
                answer = self.captured.answer(op, old.result.type) if isinstance(op, Question) else None
                return super().build(old) if answer is None else [answer]
        return []

    def needs_python(self, op: Op) -> ObjectTree:
        file, line = op.location or self.whole.home
        where = f"{os.path.basename(file)}, line {line}"
        if isinstance(op, ops.Exit) and op.reason:
            where += f", because of {BY_CODE[op.reason].message}"
        return self.whole.translator.failure("NeedsPython", f"{self.whole.name}(): these values need Python at {where}")

    def throw(self, error: ObjectTree) -> None:
        if error.kind != "choice":
            self.builder.emit(ops.Raise(*numbered(error)))
            return
        assert error.value is not None
        for number, option in enumerate(error.items[:-1]):
            with self.builder.when(self.builder.equal(error.value, number)):
                self.throw(option)
        self.throw(error.items[-1])

    def require(self, condition: Value, error: ObjectTree) -> None:
        if self.builder.decided(condition) != TRUE:
            with self.builder.when(self.builder.invert(condition)):
                self.throw(error)


def _is_call_of(function: object, made: object) -> bool:
    return isinstance(made, ObjectTree) and made.kind == "call" and made.items[0].held is function


def _is_wide_arithmetic(call: ObjectTree) -> bool:
    """Whether it is arithmetic on ints that the library leaves to Python only in the rare case of huge ones."""
    function, *arguments = call.items
    if any(_is_call_of(from_words, x) for x in arguments):
        return True
    on_integers = all(type(x.held) is int or (x.value and x.value.type is I64) for x in arguments)
    return on_integers and (function.held is operator.truediv or function.held is pow)


def _why_called(call: ObjectTree) -> Diagnostic:
    held = [item.held for item in call.items if item.held is not item] if call.kind == "call" else []
    if not held:
        return _RUN_TIME_OBJECT
    function = next((x for x in held if isinstance(x, np.ufunc)), held[0])
    return Reason.NEEDS_CALL(name_of(function))


def _root(array: Value) -> Value:
    array = underlying(array)
    return _root(array.op.array) if isinstance(array.op, ops.Reshape) else array


def _measured_objects(value: Value) -> Iterator[Value]:
    """The objects of the arrays from whose sizes it is computed."""
    if isinstance(value.op, ops.Dim):
        if unboxing := _root(value.op.array).made_by(ops.Unbox):
            yield unboxing.value
    elif value.op is not None:
        for operand in value.op.operands:
            yield from _measured_objects(operand)


class _Outermost(_Detacher):
    """Also turns the entry guards into errors, and checks each write, since any argument may be read-only."""

    def __init__(self, graph: Graph, whole: Detached, arguments: Arguments) -> None:
        super().__init__(graph, whole)
        self.new.update(zip(graph.body.arguments, map(reference, arguments.objects)))
        self.inputs = arguments.inputs

    def parameters(self) -> list[Value]:
        for value in self.inputs:
            if isinstance(value.type, ArrayType):
                writeable = self.builder.writeable(value)  # here, so that it is outside every loop
                if self.whole.must_be_writeable:
                    error = self.mismatch(value, "must be writeable, since the function reads that flag")
                    self.require(writeable, error)
        return list(self.inputs)

    def mismatch(self, value: Value, *parts: str | Sequence[Value]) -> ObjectTree:
        where = f"{self.whole.name}(): argument {self.inputs[value].leaf.place} "
        return self.whole.translator.failure("SignatureError", where, *parts)

    def translate(self, old: Op, op: Op) -> Sequence[Value]:
        if isinstance(old, ops.Guard):
            self.require(self.value(old.condition), self.failed_guard(old))
            return []
        if isinstance(op, ops.ArrayWrite) and _root(op.array) in self.inputs:
            error = self.whole.translator.failure("ValueError", "assignment destination is read-only")
            self.require(self.builder.writeable(op.array), error)
        results = super().translate(old, op)
        if isinstance(op, ops.Reshape):
            self.builder.writeable(results[0])  # computed here, so that later writes in loops share it
        return results

    def failed_guard(self, op: ops.Guard) -> ObjectTree:
        """Only the signature puts a guard on a parameter's sizes. Of two that must agree, the later is to blame."""
        measured = {input_in(known(self.value(found))) for found in _measured_objects(op.condition)}
        for value, input in reversed(self.inputs.items()):
            if value in measured:
                shape = self.builder.shape(value)
                return self.mismatch(value, "has shape ", shape, f", but the signature says {input.leaf.shape}")
        return self.needs_python(op)
