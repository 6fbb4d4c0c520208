"""Takes Python out of a specialised graph: parameters get types, and captured objects become constants."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from jitfront.errors import CompileError
from jitfront.export.saved.captured import QUESTIONS, Captured, is_known
from jitfront.export.saved.materialise import NeedsPython, Translator, Tree, materialisation_of, tree_of
from jitfront.export.saved.program import PRODUCT, Parameter, rebuilt
from jitfront.ir.builder import FALSE, TRUE, constant, known, placeholder, reference
from jitfront.ir.graph import Constant, Graph, Location, Op, Value
from jitfront.ir.ops import OPS, Effect
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import I64, OBJECT, ArrayType, array_type
from jitfront.specialise.registry import name_of

HINT = "change this line: saved and ahead-of-time code runs without Python"
RECURSION_LIMIT = 1000

_RUN_TIME_OBJECT = "the use of a Python object that is only known when running"
_UNKNOWN = reference(Tree("value", Value(OBJECT)))  # an object that nothing may look at


def refuse(what: str, location: Location) -> NoReturn:
    raise CompileError(f"cannot compile {what} without Python", *location, HINT)


class Detached:
    """The new `graph`, and the constant `arrays` that it takes after the parameters.

    `inputs` says for each of the old graph's parameters what it becomes, or which object it always is.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Parameter | Constant],
        home: Location,
        must_be_writeable: bool,
    ) -> None:
        self.home, self.must_be_writeable = home, must_be_writeable
        self.name = graph.name
        self.arrays: list[np.ndarray[Any, Any]] = []
        self.objects_passed: dict[Graph, list[Value]] = {}  # to each graph that is called
        self.translator = Translator(lambda array: self._detachers[-1].constant_array(array))
        self._detachers: list[_Detacher] = []

        def detach(each: Graph) -> Graph:
            declared = dict(zip(graph.body.arguments, inputs))
            self._detachers.append(_Outermost(each, self, declared) if each is graph else _Detacher(each, self))
            return remove_dead_code(self._detachers[-1].run())

        self.graph = rebuilt(graph, detach)
        self._pass_constants()
        for each in self.graph.with_callees():
            for op in each.body.walk():
                if what := _need_of_python(op):
                    refuse(what, op.location or home)

    def _pass_constants(self) -> None:
        """A graph sees only its arguments, so those that are called get every array that any of them uses."""
        shared = [x for x in self.arrays if any(id(x) in callee.constants for callee in self._detachers[1:])]
        for detacher in self._detachers:
            body = detacher.builder.region
            body.arguments += map(detacher.constant_array, self.arrays if body is self.graph.body else shared)
            for call in (op for op in body.walk() if op.name == "call"):
                call.operands += map(detacher.constant_array, shared)


def _need_of_python(op: Op) -> str | None:
    if op.name == "gufunc" and op.attributes["name"] != PRODUCT:
        return f"NumPy's own routine '{op.attributes['name'].partition(':')[2]}'"
    if op.name in ("box", "raise", "return"):
        unknown = op.name != "return" and any(x.type == OBJECT and not isinstance(x, Constant) for x in op.operands)
    else:
        unknown = any(value.type == OBJECT for value in (*op.operands, *op.results))
    return _RUN_TIME_OBJECT if unknown else None


class _Detacher(Rebuilder):
    def __init__(self, graph: Graph, whole: Detached) -> None:
        super().__init__(graph)
        self.whole = whole
        self.constants: dict[int, Value] = {}  # the arrays, by their objects' ids
        self.for_exits: set[Op] = set()  # calls that only prepare Python's taking over
        for region in (graph.body, *(op.region for op in graph.body.walk() if op.region)):
            for op in reversed(region.ops[:-1]) if region.ops[-1].name == "exit" else ():
                if op.name not in ("box", "pycall") and OPS[op.name].effect is not Effect.PURE:
                    break
                self.for_exits.add(op)

    def run(self) -> Graph:
        self.builder.region.arguments = self.parameters()
        self.copy(self.graph.body.ops)
        return Graph(self.graph.name, self.builder.region)

    def parameters(self) -> list[Value]:
        objects = [old for old in self.graph.body.arguments if old.type == OBJECT]
        self.new.update(zip(objects, self.whole.objects_passed.get(self.graph, [_UNKNOWN] * len(objects))))
        return [self._fresh(old) for old in self.graph.body.arguments if old.type != OBJECT]

    def constant_array(self, array: np.ndarray[Any, Any]) -> Value:
        layout = array_type(array)
        assert layout is not None
        if not any(array is other for other in self.whole.arrays):
            self.whole.arrays.append(array)
        return self.constants.setdefault(id(array), Value(ArrayType(layout.element, layout.order)))

    def build(self, op: Op) -> Sequence[Value]:
        try:
            return self.translate(op, self.values(op.operands))
        except NeedsPython as error:
            refuse(str(error), op.location or self.whole.home)

    def translate(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        builder, translator = self.builder, self.whole.translator
        match op.name:
            case "pycall" if op in self.for_exits:
                return [_UNKNOWN]
            case "box":
                return [reference(tree_of(op.attributes["materialisation"], operands))]
            case "return":
                result = self.emit("box", translator.result(tree_of(("value", 0), operands)))
                builder.emit("return", result.results)
            case "raise":
                self.raise_one_of(translator.error(tree_of(op.attributes["materialisation"], operands)))
            case "exit" | "plain":
                self.emit("raise", self.needs_python(op))
            case "call":
                objects = [x if is_known(x) else _UNKNOWN for x in operands if x.type == OBJECT]
                if self.whole.objects_passed.setdefault(op.attributes["function"], objects) != objects:
                    raise NeedsPython("a recursive function that is given different Python objects")
                return self._verbatim(op, [value for value in operands if value.type != OBJECT])
            case "pycall":
                raise NeedsPython(_call_text(tree_of(op.attributes["materialisation"], operands)))
            case "matches" | "unbox" if isinstance(made := known(operands[0]), Tree) and made.kind == "call":
                if op.name == "matches" or not _is_wide_arithmetic(made):
                    raise NeedsPython(_call_text(made))
                self.require(FALSE, self.needs_python(op))
                return [placeholder(op.result.type)]
            case "store" | "fill" | "gufunc" if _root(operands[0]) in self.constants.values():
                raise NeedsPython("a write to a captured array, which becomes a constant,")
            case "unchanged" | "float_errors_ignored":
                return [TRUE]
            case "recursion_limit":
                return [constant(RECURSION_LIMIT, I64)]
            case name if name in QUESTIONS and (answer := Captured(builder, self.constant_array).answer(op, operands)):
                return [answer]
            case _:
                return super().build(op)
        return []

    def needs_python(self, op: Op) -> Tree:
        file, line = op.location or self.whole.home
        where = f"{os.path.basename(file)}, line {line}"
        return self.whole.translator.failure("NeedsPython", f"{self.whole.name}(): these values need Python at {where}")

    def emit(self, name: str, tree: Tree) -> Op:
        materialisation, operands = materialisation_of(tree)
        return self.builder.emit(name, operands, [OBJECT] if name == "box" else [], materialisation=materialisation)

    def raise_one_of(self, error: Tree) -> None:
        if error.kind != "choice":
            self.emit("raise", error)
            return
        assert error.value is not None
        for number, option in enumerate(error.items[:-1]):
            with self.builder.when(self.builder.apply("equal", error.value, number)):
                self.raise_one_of(option)
        self.raise_one_of(error.items[-1])

    def require(self, condition: Value, error: Tree) -> None:
        if self.builder.decided(condition) != TRUE:
            with self.builder.when(self.builder.invert(condition)):
                self.emit("raise", error)


def _is_wide_arithmetic(call: Tree) -> bool:
    """The library leaves these to Python only for integers that are rarely so large."""
    function, *arguments = call.items
    on_integers = all(type(x.held) is int or (x.value and x.value.type is I64) for x in arguments)
    return on_integers and (function.held is operator.truediv or function.held is pow)


def _call_text(call: Tree) -> str:
    held = [item.held for item in call.items if item.held is not item] if call.kind == "call" else []
    if not held:
        return _RUN_TIME_OBJECT
    function = next((x for x in held if isinstance(x, np.ufunc)), held[0])
    return f"this line, which comes down to a call of {name_of(function)}(),"


def _root(array: Value) -> Value:
    while maker := array.made_by("view", "part", "sized", "reshape"):
        array = maker.operands[0]
    return array


def _measured_objects(value: Value) -> Iterator[Value]:
    """The objects of the arrays from whose sizes it is computed."""
    if size := value.made_by("dim"):
        yield from unboxing.operands if (unboxing := _root(size.operands[0]).made_by("unbox")) else ()
    elif value.op is not None:
        for operand in value.op.operands:
            yield from _measured_objects(operand)


class _Outermost(_Detacher):
    """The specialiser took the arguments to be writeable, so their checks are put back here."""

    def __init__(self, graph: Graph, whole: Detached, inputs: Mapping[Value, Parameter | Constant]) -> None:
        super().__init__(graph, whole)
        self.new.update({old: x if isinstance(x, Constant) else _UNKNOWN for old, x in inputs.items()})
        self.declared = {old: x for old, x in inputs.items() if isinstance(x, Parameter)}
        self.typed = {old: Value(x.type) for old, x in self.declared.items()}

    def parameters(self) -> list[Value]:
        for old, value in self.typed.items():
            if isinstance(value.type, ArrayType):
                writeable = self.builder.writeable(value)  # here, so that it is outside every loop
                if self.whole.must_be_writeable:
                    self.require(writeable, self.mismatch(old, "must be writeable, since the function reads that flag"))
        return list(self.typed.values())

    def mismatch(self, old: Value, *parts: str | Sequence[Value]) -> Tree:
        where = f"{self.whole.name}(): argument {self.declared[old].name!r} "
        return self.whole.translator.failure("SignatureError", where, *parts)

    def translate(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        builder = self.builder
        if op.name in ("matches", "unbox") and op.operands[0] in self.typed:
            return [TRUE if op.name == "matches" else self.typed[op.operands[0]]]
        if op.name == "guard":
            self.require(operands[0], self.failed_guard(op))
            return []
        if op.name in ("store", "fill", "gufunc") and _root(operands[0]) in self.typed.values():
            error = self.whole.translator.failure("ValueError", "assignment destination is read-only")
            self.require(builder.writeable(operands[0]), error)
        results = super().translate(op, operands)
        if op.name == "reshape":
            builder.writeable(results[0])
        return results

    def failed_guard(self, op: Op) -> Tree:
        """Only the signature puts a guard on a parameter's sizes. Of two that must agree, the later is to blame."""
        measured = set(_measured_objects(op.operands[0]))
        for old, parameter in reversed(self.declared.items()):
            if old in measured:
                shape = self.builder.shape(self.typed[old])
                return self.mismatch(old, "has shape ", shape, f", but the signature says {parameter.shape}")
        return self.needs_python(op)
