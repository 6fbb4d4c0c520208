"""What the names, constants and nested definitions in a function's source refer to."""

from __future__ import annotations

import ast
import contextlib
import marshal
from collections import ChainMap
from collections.abc import Iterator
from types import CodeType
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.builder import UNBOUND, CFGBuilder, Variable
from jitfront.frontend.cfg import Unreadable, parameter_names
from jitfront.frontend.find_source import SourceNode, Span, placed_children, span

_INLINED = ("<listcomp>", "<setcomp>", "<dictcomp>")


class SymbolTable:
    """Creating one emits the function's prologue.

    The code object alone does not say which names are cells or even local: up to 3.11 a comprehension captures the
    variables it uses, and from 3.12 its own are listed with the function's.
    """

    def __init__(self, code: CodeType, definition: SourceNode, out: CFGBuilder) -> None:
        self._out, self._class_name = out, definition.class_name.lstrip("_")
        self._nested: dict[tuple[Span, str], CodeType] = {}
        self._constants: dict[bytes, Any] = {}
        self._frame_names = code.co_varnames + code.co_cellvars + code.co_freevars
        self._index(code)
        self._captured = {name for nested in self._nested.values() for name in nested.co_freevars}

        bound, declared_global = self._bindings(definition.node)
        local = (bound - declared_global - set(code.co_freevars)) | set(parameter_names(code))
        self.own = {name: Variable(name, name, name in self._captured) for name in sorted(local)}
        for name, variable in self.own.items():
            if variable.is_cell:
                out.make_cell(name, name if name in parameter_names(code) else UNBOUND)
        for name in code.co_freevars:
            self.own[name] = Variable(name, name, is_cell=True, is_free=True)
            out.emit("free_cell", name, name=name)
        self._visible = ChainMap(self.own)

    def mangle(self, name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and "." not in name
        return f"_{self._class_name}{name}" if is_private and self._class_name else name

    def variable(self, name: str) -> Variable | str:
        name = self.mangle(name)
        return self._visible.get(name, name)

    @contextlib.contextmanager
    def comprehension(self, generators: list[ast.comprehension]) -> Iterator[None]:
        targets = (node for generator in generators for node in ast.walk(generator.target))
        stored = (node.id for node in targets if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        variables = {
            name: Variable(name, self._out.comprehension_variable(name), name in self._captured)
            for name in dict.fromkeys(map(self.mangle, stored))
        }
        for variable in variables.values():
            if variable.is_cell:
                self._out.make_cell(variable.register, UNBOUND)
        self._visible = self._visible.new_child(variables)
        yield
        self._visible = self._visible.parents
        for variable in variables.values():
            self._out.drop(variable.register)

    def frame_variables(self) -> dict[str, Variable | None]:
        if len(self._visible.maps) > 1:  # whether a comprehension has a frame of its own depends on the version
            raise Unreadable(Reason.CONSTRUCT("the frame of a comprehension"), self._out.line)
        return {name: self.own.get(name) for name in self._frame_names}

    def nested_code(self, node: ast.expr | ast.stmt, name: str) -> CodeType:
        if (span(node), name) not in self._nested:
            raise Unreadable(Reason.CONSTRUCT("nested code that the compiler left out"), node.lineno)
        return self._nested[span(node), name]

    def cells_for(self, nested: CodeType) -> list[str]:
        if not all(name in self._visible for name in nested.co_freevars):
            raise Unreadable(Reason.CONSTRUCT("a closure over an unknown variable"), nested.co_firstlineno)
        return [self._visible[name].register for name in nested.co_freevars]

    def running_constant(self, value: Any, default: Any) -> Any:
        """The code's own copy of a constant, with the identity and, for a set, the order that CPython would use."""
        return self._constants.get(_fingerprint(value), default)

    def _index(self, code: CodeType) -> None:
        for constant in code.co_consts:
            with contextlib.suppress(ValueError):
                if not isinstance(constant, CodeType):
                    self._constants.setdefault(_fingerprint(constant), constant)
        for place, nested in placed_children(code):
            if nested.co_name in _INLINED:
                self._index(nested)
            else:
                self._nested[place, nested.co_name] = nested

    def _bindings(self, function: ast.AST) -> tuple[set[str], set[str]]:
        """The names that the function assigns to, and those it declares global."""
        bound: list[str] = []
        declared_global: list[str] = []
        body = getattr(function, "body", [])  # A generator expression binds only its own variables.
        waiting: list[ast.AST] = list(body) if isinstance(body, list) else [body]
        while waiting:
            node = waiting.pop()
            match node:
                case ast.Name(name, ast.Store() | ast.Del()) | ast.ExceptHandler(_, str(name)):
                    bound.append(name)
                case ast.MatchAs(_, str(name)) | ast.MatchStar(str(name)) | ast.MatchMapping(rest=str(name)):
                    bound.append(name)
                case ast.alias(name, alias):
                    bound.append(alias or name.partition(".")[0])
                case ast.Global(names):
                    declared_global += names
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    bound.append(node.name)
                    waiting += [node.args, *node.decorator_list, *([node.returns] if node.returns else [])]
                case ast.ClassDef():
                    bound.append(node.name)
                    waiting += [*node.decorator_list, *node.bases, *node.keywords]
                case ast.Lambda():
                    waiting.append(node.args)
                case ast.comprehension():
                    waiting += node.ifs
                case _:
                    waiting += ast.iter_child_nodes(node)
        return set(map(self.mangle, bound)), set(map(self.mangle, declared_global))


def _fingerprint(value: Any) -> bytes:
    """Unlike equality, this tells 1 from 1.0 and 0.0 from -0.0. Later formats also record which strings are shared."""
    return marshal.dumps(value, 2)
