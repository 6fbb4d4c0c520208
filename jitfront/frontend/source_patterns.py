"""The source front end: the patterns of `match`. It asks the subject what CPython asks it, in the same order."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence

from jitfront.frontend import protocol
from jitfront.frontend.builder import NONE
from jitfront.frontend.cfg import Immediate, Operand
from jitfront.frontend.source_expressions import ExpressionReader

Captures = dict[str, Operand]
"""The values that a pattern binds, by name. They are stored only once the whole pattern has matched."""


class PatternReader:
    """Emits the tests of a pattern. One that fails jumps to the block `mismatch`."""

    def __init__(self, expressions: ExpressionReader, mismatch: int) -> None:
        self.expressions, self.out, self.mismatch = expressions, expressions.out, mismatch

    def match(self, node: ast.pattern, subject: Operand) -> Captures:
        out = self.out
        with self.expressions.at(node.lineno):
            match node:
                case ast.MatchValue():
                    self._require(out.call(operator.eq, subject, self.expressions.value(node.value)))
                case ast.MatchSingleton():
                    self._require(out.call(operator.is_, subject, Immediate(node.value)))
                case ast.MatchAs(ast.pattern() as inner, str(name)):
                    return self.match(inner, subject) | {name: subject}
                case ast.MatchAs(None, str(name)) | ast.MatchStar(str(name)):
                    return {name: subject}
                case ast.MatchOr():
                    return self._alternatives(node.patterns, subject)
                case ast.MatchSequence():
                    return self._sequence(node.patterns, subject)
                case ast.MatchMapping():
                    return self._mapping(node, subject)
                case ast.MatchClass():
                    cls, count = self.expressions.value(node.cls), Immediate(len(node.patterns))
                    found = out.call(protocol.match_class, subject, cls, Immediate(tuple(node.kwd_attrs)), count)
                    self._require(out.call(operator.is_not, found, NONE))
                    return self._each([*node.patterns, *node.kwd_patterns], found)
        return {}

    def _require(self, condition: Operand) -> None:
        holds = self.out.new_block()
        self.out.branch(condition, holds, self.mismatch)
        self.out.current = holds

    def _each(self, patterns: Sequence[ast.pattern], items: Operand, star: int | None = None) -> Captures:
        before, after = (len(patterns), None) if star is None else (star, len(patterns) - star - 1)
        captures: Captures = {}
        for pattern, item in zip(patterns, self.out.unpack(items, before, after)):
            captures |= self.match(pattern, item)
        return captures

    def _alternatives(self, patterns: Sequence[ast.pattern], subject: Operand) -> Captures:
        out, registers = self.out, dict[str, str]()
        matched = out.new_block()
        for pattern in patterns:
            following = out.new_block()
            for name, value in PatternReader(self.expressions, following).match(pattern, subject).items():
                out.move(registers.setdefault(name, out.temporary()), value)
            out.jump(matched)
            out.current = following
        out.jump(self.mismatch)
        out.current = matched
        return dict(registers)

    def _sequence(self, patterns: Sequence[ast.pattern], subject: Operand) -> Captures:
        out, size = self.out, len(patterns)
        star = next((place for place, pattern in enumerate(patterns) if isinstance(pattern, ast.MatchStar)), None)
        self._require(out.call(protocol.is_sequence, subject))
        if star is None:
            self._require(out.call(operator.eq, out.call(len, subject), Immediate(size)))
        elif size > 1:
            self._require(out.call(operator.ge, out.call(len, subject), Immediate(size - 1)))
        wanted = {place: pattern for place, pattern in enumerate(patterns) if not _is_wildcard(pattern)}
        if wanted and (star is None or star in wanted):
            return self._each(patterns, subject, star)
        captures: Captures = {}
        for place, pattern in wanted.items():  # beside `*_`, items are taken by index
            index: Operand = Immediate(place)
            if star is not None and place > star:
                index = out.call(operator.sub, out.call(len, subject), Immediate(size - place))
            captures |= self.match(pattern, out.call(operator.getitem, subject, index))
        return captures

    def _mapping(self, node: ast.MatchMapping, subject: Operand) -> Captures:
        out, size = self.out, len(node.keys)
        self._require(out.call(protocol.is_mapping, subject))
        captures: Captures = {}
        keys: list[Operand] = []
        if size:
            self._require(out.call(operator.ge, out.call(len, subject), Immediate(size)))
            keys = [self.expressions.value(key) for key in node.keys]
            found = out.call(protocol.match_keys, subject, out.call(protocol.build_tuple, *keys))
            self._require(out.call(operator.is_not, found, NONE))
            captures = self._each(node.patterns, found)
        if node.rest:
            captures[node.rest] = rest = out.call(protocol.build_dict)
            out.effect(protocol.merge_mapping, rest, subject)
            for key in keys:
                out.effect(operator.delitem, rest, key)
        return captures


def _is_wildcard(pattern: ast.pattern) -> bool:
    return isinstance(pattern, ast.MatchAs | ast.MatchStar) and pattern.name is None
