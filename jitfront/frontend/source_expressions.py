"""The half of the source front end that reads expressions and assignment targets."""

from __future__ import annotations

import ast
import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import frames, protocol
from jitfront.frontend.builder import NONE, CFGBuilder
from jitfront.frontend.cfg import Immediate, Operand, Register, Unreadable
from jitfront.frontend.find_source import Function, SourceNode, code_name
from jitfront.frontend.symbols import SymbolTable
from jitfront.frontend.syntax import BINARY, COMPARISONS, UNARY
from jitfront.frontend.versions import CONVERSIONS, CONVERTS_BEFORE_FORMAT_SPEC
from jitfront.records import NamedTuple


class Evaluated(ast.expr):
    """Stands for a value that is already in an operand."""

    def __init__(self, operand: Operand, line: int) -> None:
        self.operand, self.lineno = operand, line


class _Result(NamedTuple):
    """An outcome of a test that wants the value itself: it is moved to `register` on the way to `block`."""

    register: Register
    block: int


_Outcome = int | _Result


class _Place(NamedTuple):
    """An attribute or an item whose owner and key have been evaluated, with the functions that access it."""

    get: Callable[..., Any]
    set: Callable[..., Any]
    delete: Callable[..., Any]
    operands: tuple[Operand, Operand]
    line: int


class ExpressionReader:
    def __init__(self, code: CodeType, definition: SourceNode) -> None:
        self.code, self.out = code, CFGBuilder(code)
        self.scope = SymbolTable(code, definition, self.out)

    @contextlib.contextmanager
    def at(self, line: int) -> Iterator[None]:
        outer, self.out.line = self.out.line, line
        yield
        self.out.line = outer

    def value(self, node: ast.expr | None) -> Operand:
        if node is None:
            return NONE
        outer, self.out.line = self.out.line, node.lineno
        result = self._evaluate(node)
        self.out.line = outer
        return result

    def constant(self, value: Any) -> Immediate:
        return Immediate(self.scope.running_constant(value, value))

    def _evaluate(self, node: ast.expr) -> Operand:
        out = self.out
        match node:
            case ast.Name("__debug__"):
                return Immediate(__debug__)
            case ast.Name():
                return out.load(self.scope.variable(node.id))
            case ast.Constant():
                return self.constant(node.value)
            case Evaluated():
                return node.operand
            case ast.Attribute() | ast.Subscript():
                place = self.place(node)
                out.line = place.line
                return out.call(place.get, *place.operands)
            case ast.BinOp():
                return out.call(BINARY[type(node.op)], self.value(node.left), self.value(node.right))
            case ast.Call():
                return self._call(node)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() | complex() as number)):
                return self.constant(-number)
            case ast.UnaryOp():
                return out.call(UNARY[type(node.op)], self.value(node.operand))
            case ast.Compare(left, [relation], [right]):
                return self._compare(self.value(left), relation, self._comparand(relation, right))
            case ast.Compare() | ast.BoolOp() | ast.IfExp():
                result = _Result(out.temporary(), out.new_block())
                self.test(node, result, result)
                out.current = result.block
                return result.register
            case ast.Slice():
                bounds = [node.lower, node.upper, node.step] if node.step else [node.lower, node.upper]
                return out.call(slice, *map(self.value, bounds))
            case ast.Tuple():
                return self.build_tuple(node.elts)
            case ast.List():
                return self._display(node.elts, protocol.build_list, list.append, list.extend)
            case ast.Set():
                return self._set(node)
            case ast.Dict():
                return self._mapping(list(zip(node.keys, node.values)), protocol.merge_mapping)
            case ast.ListComp():
                return self._comprehension(node.generators, protocol.build_list, list.append, node.elt)
            case ast.SetComp():
                return self._comprehension(node.generators, protocol.build_set, set.add, node.elt)
            case ast.DictComp():
                return self._comprehension(node.generators, protocol.build_dict, operator.setitem, node.key, node.value)
            case ast.GeneratorExp():
                function = self.function(self.code_of(node))
                return out.value("call", function, self.iterator(node.generators[0].iter))
            case ast.Lambda():
                return self.function(self.code_of(node), *self.defaults(node.args))
            case ast.NamedExpr():
                value = self.value(node.value)
                self.assign(node.target, value)
                return value
            case ast.JoinedStr([only]):
                return self.value(only)
            case ast.JoinedStr():
                return out.call(protocol.join_strings, *map(self.value, node.values))
            case ast.FormattedValue():
                return self._formatted(node)
        raise Unreadable(Reason.CONSTRUCT(f"the expression {type(node).__name__}"), node.lineno)

    # Conditions

    def test(self, node: ast.expr, if_true: _Outcome, if_false: _Outcome) -> None:
        """Jumps by the truth of `node`, asking for the truth of each operand at most once."""
        out = self.out
        with self.at(node.lineno):
            match node:
                case ast.UnaryOp(ast.Not()) if isinstance(if_true, int) and isinstance(if_false, int):
                    self.test(node.operand, if_false, if_true)
                case ast.BoolOp():
                    for operand in node.values[:-1]:
                        rest = out.new_block()
                        self.test(operand, *((rest, if_false) if isinstance(node.op, ast.And) else (if_true, rest)))
                        out.current = rest
                    self.test(node.values[-1], if_true, if_false)
                case ast.IfExp():
                    arms = out.new_block(), out.new_block()
                    self.test(node.test, *arms)
                    for block, arm in zip(arms, (node.body, node.orelse)):
                        out.current = block
                        self.test(arm, if_true, if_false)
                case ast.Compare():
                    left = self.value(node.left)
                    for relation, comparator in zip(node.ops[:-1], node.comparators):
                        right, rest = self.value(comparator), out.new_block()
                        self._decide(self._compare(left, relation, right), rest, if_false)
                        left, out.current = right, rest
                    right = self._comparand(node.ops[-1], node.comparators[-1])
                    self._decide(self._compare(left, node.ops[-1], right), if_true, if_false)
                case _:
                    self._decide(self.value(node), if_true, if_false)

    def _decide(self, value: Operand, if_true: _Outcome, if_false: _Outcome) -> None:
        out = self.out
        edges = {each: each if isinstance(each, int) else out.new_block() for each in (if_true, if_false)}
        if isinstance(if_true, _Result) and if_true == if_false:
            out.jump(edges[if_true])
        else:
            out.branch(value, edges[if_true], edges[if_false])
        for outcome, edge in edges.items():
            if isinstance(outcome, _Result):
                out.current = edge
                out.move(outcome.register, value)
                out.jump(outcome.block)

    def _comparand(self, relation: ast.cmpop, node: ast.expr) -> Operand:
        frozen = self._frozen(node) if isinstance(relation, ast.In | ast.NotIn) else None
        return frozen or self.value(node)

    def _compare(self, left: Operand, relation: ast.cmpop, right: Operand) -> Register:
        if isinstance(relation, ast.In | ast.NotIn):
            return self.out.contains(right, left, isinstance(relation, ast.NotIn))
        return self.out.call(COMPARISONS[type(relation)], left, right)

    # Targets

    def place(self, node: ast.Attribute | ast.Subscript) -> _Place:
        owner = self.value(node.value)
        if isinstance(node, ast.Attribute):
            name = Immediate(self.scope.mangle(node.attr))
            return _Place(getattr, setattr, delattr, (owner, name), node.end_lineno or node.lineno)
        key = self.value(node.slice)
        return _Place(operator.getitem, operator.setitem, operator.delitem, (owner, key), node.lineno)

    def assign(self, target: ast.expr, value: Operand) -> None:
        with self.at(target.lineno):
            match target:
                case ast.Name():
                    self.out.store(self.scope.variable(target.id), value)
                case ast.Starred():
                    self.assign(target.value, value)
                case ast.Attribute() | ast.Subscript():
                    place = self.place(target)
                    self.out.line = place.line
                    self.out.effect(place.set, *place.operands, value)
                case ast.Tuple(parts) | ast.List(parts):
                    before = _first_star(parts)
                    after = len(parts) - before - 1 if before < len(parts) else None
                    for part, item in zip(parts, self.out.unpack(value, before, after)):
                        self.assign(part, item)

    # Containers

    def build_tuple(self, items: Sequence[ast.expr]) -> Operand:
        if _first_star(items) < len(items):
            return self.out.call(tuple, self._display(items, protocol.build_list, list.append, list.extend))
        values = [self.value(item) for item in items]
        constants = tuple(value.value for value in values if isinstance(value, Immediate))
        if len(constants) == len(values):
            return self.constant(constants)
        return self.out.call(protocol.build_tuple, *values)

    def _display(
        self, items: Sequence[ast.expr], build: Callable[..., Any], add: Callable[..., Any], extend: Callable[..., Any]
    ) -> Register:
        plain = _first_star(items)
        container = self.out.call(build, *map(self.value, items[:plain]))
        for item in items[plain:]:
            if isinstance(item, ast.Starred):
                self.out.effect(extend, container, self.value(item.value))
            else:
                self.out.effect(add, container, self.value(item))
        return container

    def _set(self, node: ast.Set) -> Register:
        frozen = self._frozen(node) if len(node.elts) > 2 else None
        if frozen is None:
            return self._display(node.elts, protocol.build_set, set.add, set.update)
        container = self.out.call(protocol.build_set)
        self.out.effect(set.update, container, frozen)
        return container

    def _frozen(self, node: ast.expr) -> Immediate | None:
        """The frozenset that CPython made of a set of constants. Its order of iteration may be another."""
        if not isinstance(node, ast.Set) or any(isinstance(part, ast.Name) for part in ast.walk(node)):
            return None
        try:
            frozen = self.scope.running_constant(frozenset(map(ast.literal_eval, node.elts)), None)
        except (ValueError, TypeError):
            raise Unreadable(Reason.CONSTRUCT("a set that the compiler may have folded"), node.lineno) from None
        return None if frozen is None else Immediate(frozen)

    def _mapping(self, pairs: Sequence[tuple[ast.expr | None, ast.expr]], merge: Callable[..., Any]) -> Register:
        """A pair with no key is `**mapping`."""
        result = None
        for is_unpacked, run in itertools.groupby(pairs, lambda pair: pair[0] is None):
            if is_unpacked:
                result = result or self.out.call(protocol.build_dict)
                for _, mapping in run:
                    self.out.effect(merge, result, self.value(mapping))
                continue
            entries = self.out.call(protocol.build_dict, *(self.value(part) for pair in run for part in pair))
            if result:
                self.out.effect(merge, result, entries)
            result = result or entries
        return result or self.out.call(protocol.build_dict)

    def iterator(self, node: ast.expr) -> Register:
        return self.out.call(iter, self._frozen(node) or self.value(node))

    def _comprehension(
        self, generators: list[ast.comprehension], build: Callable[..., Any], add: Callable[..., Any], *parts: ast.expr
    ) -> Register:
        first, container = self.iterator(generators[0].iter), self.out.call(build)
        with self.loops(generators, first):
            self.out.effect(add, container, *map(self.value, parts))
        return container

    @contextlib.contextmanager
    def loops(self, generators: list[ast.comprehension], first: Operand) -> Iterator[None]:
        """Surrounds what is emitted inside with the `for` and `if` clauses of a comprehension."""
        out = self.out
        with self.scope.comprehension(generators):
            head = done = out.new_block()
            for generator in generators:
                if generator.is_async:
                    raise Unreadable(Reason.CONSTRUCT("an asynchronous comprehension"), out.line)
                iterator = first if generator is generators[0] else self.iterator(generator.iter)
                head, item = out.start_loop(iterator, head)
                self.assign(generator.target, item)
                for condition in generator.ifs:
                    passed = out.new_block()
                    self.test(condition, passed, head)
                    out.current = passed
            yield
            out.jump(head)
            out.current = done

    def _formatted(self, node: ast.FormattedValue) -> Register:
        def converted(value: Operand) -> Operand:
            return value if node.conversion < 0 else self.out.call(CONVERSIONS[chr(node.conversion)], value)

        value = self.value(node.value)
        value = converted(value) if CONVERTS_BEFORE_FORMAT_SPEC else value
        spec = self.value(node.format_spec) if node.format_spec else Immediate("")
        return self.out.call(format, value if CONVERTS_BEFORE_FORMAT_SPEC else converted(value), spec)

    # Functions

    def _call(self, node: ast.Call) -> Register:
        function, names = self.value(node.func), tuple(keyword.arg for keyword in node.keywords if keyword.arg)
        if _first_star(node.args) < len(node.args) or len(names) < len(node.keywords):
            return self._call_unpacked(function, node)
        arguments = [self.value(argument) for argument in (*node.args, *(keyword.value for keyword in node.keywords))]
        match node.func:
            case ast.Attribute():
                self.out.line = node.func.end_lineno or node.lineno
            case ast.Name("super") if not arguments and self.scope.variable("super") == "super":
                arguments += self._super_arguments()
        return frames.emit_call(self.out, function, arguments, names, self.scope.frame_variables)

    def _super_arguments(self) -> list[Register]:
        if "__class__" not in self.code.co_freevars or not self.code.co_argcount:
            return []
        return [self.out.load(self.scope.own[name]) for name in ("__class__", self.code.co_varnames[0])]

    def _call_unpacked(self, function: Operand, node: ast.Call) -> Register:
        match node.args:
            case [ast.Starred(only)]:
                arguments = self.value(only)  # CPython iterates over it only after the keywords.
            case _:
                arguments = self.build_tuple(node.args)
        pairs = [(ast.Constant(x.arg, lineno=x.lineno) if x.arg else None, x.value) for x in node.keywords]
        return self.out.call(protocol.call_unpacked, function, arguments, self._mapping(pairs, protocol.merge_keywords))

    def code_of(self, node: Function) -> CodeType:
        return self.scope.nested_code(node, code_name(node))

    def defaults(self, signature: ast.arguments) -> tuple[Operand, Operand]:
        positional = self.build_tuple(signature.defaults) if signature.defaults else NONE
        named = [
            part
            for parameter, default in zip(signature.kwonlyargs, signature.kw_defaults)
            if default
            for part in (Immediate(self.scope.mangle(parameter.arg)), self.value(default))
        ]
        return positional, self.out.call(protocol.build_dict, *named) if named else NONE

    def function(
        self, code: CodeType, defaults: Operand = NONE, keyword_defaults: Operand = NONE, annotations: Operand = NONE
    ) -> Register:
        cells = self.out.call(protocol.build_tuple, *self.scope.cells_for(code)) if code.co_freevars else NONE
        return self.out.make_function(Immediate(code), defaults, keyword_defaults, cells, annotations)


def _first_star(nodes: Sequence[ast.expr]) -> int:
    return next((index for index, node in enumerate(nodes) if isinstance(node, ast.Starred)), len(nodes))
