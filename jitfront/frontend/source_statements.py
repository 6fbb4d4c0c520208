"""The source front end: statements, with their loops and handlers."""

from __future__ import annotations
import __future__

import ast
import contextlib
from collections.abc import Callable, Iterator, Sequence
from types import CodeType

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.frontend.builder import NONE
from jitfront.frontend.cfg import BasicBlock, Goto, Handler, Immediate, Operand, ReturnValue, Throw, Unreadable
from jitfront.frontend.find_source import Def, SourceNode
from jitfront.frontend.source_expressions import Evaluated, ExpressionReader
from jitfront.frontend.source_patterns import PatternReader
from jitfront.frontend.syntax import IN_PLACE
from jitfront.frontend.versions import ANNOTATIONS_ARE_LAZY
from jitfront.records import NamedTuple


class _Loop(NamedTuple):
    head: int
    after: int
    iterator: Operand


class _Cleanup(NamedTuple):
    """What leaving a region has to emit, and the handler outside that region."""

    emit: Callable[[], object]
    handler: Handler | None


def read_source(code: CodeType, definition: SourceNode) -> list[BasicBlock]:
    reader, result = _StatementReader(code, definition), None
    out = reader.out
    match node := definition.node:
        case ast.FunctionDef():
            reader.statements(node.body)
        case ast.Lambda():
            result = node.body
        case ast.GeneratorExp():
            with reader.loops(node.generators, out.load(reader.scope.variable(".0"))):
                out.effect(protocol.yield_value, reader.value(node.elt))
    out.terminate(ReturnValue(reader.value(result), out.line))
    return out.finish()


class _StatementReader(ExpressionReader):
    def __init__(self, code: CodeType, definition: SourceNode) -> None:
        super().__init__(code, definition)
        self.enclosing: list[_Loop | _Cleanup] = []

    def statements(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            self.out.line = statement.lineno
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        out = self.out
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(items)) if _pair_up(targets, items):
                for target, value in zip(targets, [self.value(item) for item in items]):
                    self.assign(target, value)
            case ast.Assign():
                value = self.value(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case ast.AugAssign():
                self.update(node)
            case ast.AnnAssign() if node.value:
                self.assign(node.target, self.value(node.value))
            case ast.AnnAssign(ast.Attribute() | ast.Subscript() as target):
                self.place(target)
            case ast.Expr():
                self.value(node.value)
            case ast.If():
                self.conditional(node)
            case ast.Match():
                self.match_cases(node)
            case ast.For() | ast.While():
                self.loop(node)
            case ast.Break() | ast.Continue():
                self.break_or_continue(isinstance(node, ast.Break))
            case ast.Return():
                self.jump_out(0, ReturnValue(self.value(node.value), node.lineno))
            case ast.Raise():
                out.terminate(Throw(tuple(self.value(part) for part in (node.exc, node.cause) if part), node.lineno))
            case ast.Assert() if __debug__:
                self.assertion(node)
            case ast.Delete():
                self.delete(node.targets)
            case ast.Try() if node.finalbody:
                with self.always(lambda: self.statements(node.finalbody), sees_error=True):
                    self.try_except(node)
            case ast.Try():
                self.try_except(node)
            case ast.With():
                self.with_items(node.items, node.body)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() if not getattr(node, "type_params", None):
                self.define(node)
            case ast.Import():
                self.import_modules(node)
            case ast.ImportFrom():
                self.import_members(node)
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign() | ast.Assert():
                pass
            case _:
                raise Unreadable(Reason.CONSTRUCT(f"the statement {type(node).__name__}"), node.lineno)

    # Simple statements

    def update(self, node: ast.AugAssign) -> None:
        function, target = IN_PLACE[type(node.op)], node.target
        if isinstance(target, ast.Name):
            self.assign(target, self.out.call(function, self.value(target), self.value(node.value)))
        else:
            place = self.place(target)
            result = self.out.call(function, self.out.call(place.get, *place.operands), self.value(node.value))
            self.out.effect(place.set, *place.operands, result)

    def delete(self, targets: Sequence[ast.expr]) -> None:
        for target in targets:
            match target:
                case ast.Name():
                    self.out.delete(self.scope.variable(target.id))
                case ast.Attribute() | ast.Subscript():
                    place = self.place(target)
                    self.out.effect(place.delete, *place.operands)
                case ast.Tuple() | ast.List():
                    self.delete(target.elts)

    def assertion(self, node: ast.Assert) -> None:
        out = self.out
        holds, fails = out.new_block(), out.new_block()
        self.test(node.test, holds, fails)
        out.current = fails
        error = out.call(AssertionError, *([self.value(node.msg)] if node.msg else []))
        out.terminate(Throw((error,), node.lineno))
        out.current = holds

    def import_modules(self, node: ast.Import) -> None:
        for alias in node.names:
            package, *path = alias.name.split(".")
            module = self.out.import_name(self.scope.mangle(alias.name), NONE, Immediate(0))
            for part in path if alias.asname else ():
                module = self.out.call(protocol.import_from, module, Immediate(self.scope.mangle(part)))
            self.out.store(self.scope.variable(alias.asname or package), module)

    def import_members(self, node: ast.ImportFrom) -> None:
        names = Immediate(tuple(alias.name for alias in node.names))
        module = self.out.import_name(self.scope.mangle(node.module or ""), names, Immediate(node.level))
        for alias in node.names:
            member = self.out.call(protocol.import_from, module, Immediate(self.scope.mangle(alias.name)))
            self.out.store(self.scope.variable(alias.asname or alias.name), member)

    def define(self, node: Def | ast.ClassDef) -> None:
        decorators = [(self.value(decorator), decorator.lineno) for decorator in node.decorator_list]
        if isinstance(node, ast.ClassDef):
            made = self.build_class(node)
        else:
            made = self.function(self.code_of(node), *self.defaults(node.args), self.annotations(node))
        for decorator, line in reversed(decorators):
            with self.at(line):
                made = self.out.value("call", decorator, made)
        self.out.store(self.scope.variable(node.name), made)

    def build_class(self, node: ast.ClassDef) -> Operand:
        """A call of `__build_class__` with the body as a function, the name, and what stands in the parentheses."""
        builder, body = self.out.load("__build_class__"), self.function(self.scope.nested_code(node, node.name))
        function, *leading = (Evaluated(each, node.lineno) for each in (builder, body, Immediate(node.name)))
        return self.value(ast.Call(function, [*leading, *node.bases], node.keywords, lineno=node.lineno))

    def annotations(self, node: Def) -> Operand:
        signature = node.args
        parameters = (*signature.args, *signature.posonlyargs, signature.vararg, *signature.kwonlyargs, signature.kwarg)
        annotated = [(each.arg, each.annotation) for each in parameters if each and each.annotation]
        annotated += [("return", node.returns)] if node.returns else []
        if not annotated:
            return NONE
        if ANNOTATIONS_ARE_LAZY:
            return self.function(self.scope.nested_code(node, "__annotate__"))
        as_text = self.code.co_flags & __future__.annotations.compiler_flag
        parts: list[Operand] = []
        for name, annotation in annotated:
            value = Immediate(ast.unparse(annotation)) if as_text else self.value(annotation)
            parts += Immediate(self.scope.mangle(name)), value
        return self.out.call(protocol.build_tuple, *parts)

    # Branches and loops

    def conditional(self, node: ast.If) -> None:
        out = self.out
        arms, after = (out.new_block(), out.new_block()), out.new_block()
        self.test(node.test, *arms)
        for arm, body in zip(arms, (node.body, node.orelse)):
            out.current = arm
            self.statements(body)
            out.jump(after)
        out.current = after

    def match_cases(self, node: ast.Match) -> None:
        out, subject = self.out, self.value(node.subject)
        after = out.new_block()
        for case in node.cases:
            out.line, following = case.pattern.lineno, out.new_block()
            for name, value in PatternReader(self, following).match(case.pattern, subject).items():
                out.store(self.scope.variable(name), value)
            if case.guard:
                self.test(case.guard, body := out.new_block(), following)
                out.current = body
            self.statements(case.body)
            out.jump(after)
            out.current = following
        out.fall_into(after)

    def loop(self, node: ast.For | ast.While) -> None:
        out = self.out
        done, after = out.new_block(), out.new_block()
        if isinstance(node, ast.For):
            iterator: Operand = self.iterator(node.iter)
            head, item = out.start_loop(iterator, done)
            self.assign(node.target, item)
        else:
            iterator, head, body = NONE, out.new_block(), out.new_block()
            out.fall_into(head)
            self.test(node.test, body, done)
            out.current = body
        self.enclosing.append(_Loop(head, after, iterator))
        self.statements(node.body)
        self.enclosing.pop()
        out.jump(head)
        out.current = done
        self.statements(node.orelse)
        out.fall_into(after)

    def break_or_continue(self, is_break: bool) -> None:
        depth, loop = [(depth, each) for depth, each in enumerate(self.enclosing) if isinstance(each, _Loop)][-1]
        self.jump_out(depth if is_break else depth + 1, Goto(loop.after if is_break else loop.head, self.out.line))

    def jump_out(self, depth: int, terminator: Goto | ReturnValue) -> None:
        """Cleans up all but the outermost `depth` enclosing constructs, and then ends the block."""
        enclosing, handler = self.enclosing, self.out.handler
        self.enclosing = list(enclosing)
        while len(self.enclosing) > depth:
            innermost = self.enclosing.pop()
            if isinstance(innermost, _Loop):
                self.out.drop(innermost.iterator)
            else:
                self.out.handler = innermost.handler
                innermost.emit()
        self.out.terminate(terminator)
        self.enclosing, self.out.handler = enclosing, handler

    # Exceptions

    @contextlib.contextmanager
    def region(self, cleanup: Callable[[], object] = lambda: None) -> Iterator[Handler]:
        """Errors inside go to the handler. Every other way out runs `cleanup`."""
        outer, handler = self.out.handler, self.out.new_handler()
        self.enclosing.append(_Cleanup(cleanup, outer))
        self.out.handler = handler
        yield handler
        self.enclosing.pop()
        self.out.handler = outer
        cleanup()

    @contextlib.contextmanager
    def aside(self, handler: Handler) -> Iterator[None]:
        """Emits a handler, which joins the normal path if it reaches its end."""
        after = self.out.new_block()
        self.out.jump(after)
        self.out.current = handler.block
        self.out.drop_after_error(handler)
        yield
        self.out.fall_into(after)

    @contextlib.contextmanager
    def always(self, cleanup: Callable[[], object], sees_error: bool = False) -> Iterator[None]:
        with self.region(cleanup) as handler:
            yield
        with self.aside(handler):
            with self.handling(handler) if sees_error else contextlib.nullcontext():
                cleanup()
            self.out.reraise(handler.target)

    def handling(self, handler: Handler) -> contextlib.AbstractContextManager[None]:
        """Inside, the handler's exception is the one being handled."""
        previous = self.out.call(protocol.push_exception, handler.target)
        return self.always(lambda: self.out.effect(protocol.pop_exception, previous))

    def try_except(self, node: ast.Try) -> None:
        if not node.handlers:
            return self.statements(node.body)
        out = self.out
        with self.region() as handler:
            self.statements(node.body)
        self.statements(node.orelse)
        with self.aside(handler), self.handling(handler):
            handled = out.new_block()
            for clause in node.handlers:
                out.line, matched, unmatched = clause.lineno, out.new_block(), out.new_block()
                matches: Operand = Immediate(True)
                if clause.type:
                    matches = out.call(protocol.exception_matches, handler.target, self.value(clause.type))
                out.branch(matches, matched, unmatched)
                out.current = matched
                with self.bound(clause.name, handler.target) if clause.name else contextlib.nullcontext():
                    self.statements(clause.body)
                out.jump(handled)
                out.current = unmatched
            out.reraise(handler.target)
            out.current = handled

    def bound(self, name: str, error: Operand) -> contextlib.AbstractContextManager[None]:
        """`except ... as name`."""
        variable = self.scope.variable(name)

        def forget() -> None:
            self.out.store(variable, NONE)
            self.out.delete(variable)

        self.out.store(variable, error)
        return self.always(forget)

    def with_items(self, items: Sequence[ast.withitem], body: Sequence[ast.stmt]) -> None:
        if not items:
            return self.statements(body)
        out, item, line = self.out, items[0], items[0].context_expr.lineno

        def exit_normally() -> None:
            with self.at(line):
                out.emit("call", None, exit_method, NONE, NONE, NONE)

        out.line, manager = line, self.value(item.context_expr)
        exit_method, value = out.call(protocol.exit_method, manager), out.call(protocol.enter_context, manager)
        with self.region(exit_normally) as handler:
            if item.optional_vars:
                self.assign(item.optional_vars, value)
            self.with_items(items[1:], body)
        with self.at(line), self.aside(handler), self.handling(handler):
            suppressed, propagated = out.new_block(), out.new_block()
            out.branch(out.exit_with_error(exit_method, handler.target), suppressed, propagated)
            out.current = propagated
            out.reraise(handler.target)
            out.current = suppressed


def _pair_up(targets: Sequence[ast.expr], items: Sequence[ast.expr]) -> bool:
    return len(targets) == len(items) and not any(isinstance(node, ast.Starred) for node in (*targets, *items))
