"""The user's source, with what became of each line."""

from __future__ import annotations

import ast
import functools
import linecache
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.diagnostics.report.steps import UNROLLED, GraphStep, KernelSummary, numbered
from jitfront.frontend.find_source import parse_quietly
from jitfront.ir.graph import Location
from jitfront.specialise.context import Fallback
from jitfront.specialise.packages import package_of
from jitfront.user_code import is_ours

NATIVE, PYTHON, SKIPPED = "native", "Python", "skipped"

_MOST_NAMED = 3  # kernels beside one line
_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_ALWAYS_COMPILED = (ast.Call, ast.Subscript, ast.Attribute, ast.Compare, ast.AugAssign, ast.Raise, ast.Return)


class Tag(NamedTuple):
    text: str
    kernel: int = 0  # the first that it speaks of, for a link to the drawing
    is_main: bool = True


@dataclass
class Line:
    number: int
    text: str
    status: str = ""  # none for a line with no code of its own
    tags: list[Tag] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    """Why it runs in Python, with the hints."""


@dataclass
class Listing:
    """One function, with those defined inside it."""

    name: str
    file: str
    lines: list[Line]
    has_source: bool


def listings(
    root: CodeType,
    reached: Mapping[Location, CodeType],
    fallbacks: Sequence[Fallback],
    kernels: Sequence[KernelSummary],
    steps: Sequence[GraphStep],
    is_plain: bool,
    in_parts: Iterable[Location],
) -> list[Listing]:
    """For the jitted function, then its helpers. Those from other packages are left out.

    Where the function runs in Python, the lines `in_parts` are native all the same.
    """
    found: list[Listing] = []
    lines: dict[Location, Line] = {}
    every = {identity(code): code for code in (root, *reached.values())} | {identity(root): root}
    codes = [code for code in every.values() if not is_ours(code.co_filename)] or [root]
    own = (None, package_of(codes[0].co_filename))
    for code in codes:
        is_inner = any(x is not code and identity(code) in map(identity, _with_inner(x)) for x in codes)
        if not is_inner and package_of(code.co_filename) in own:
            compiled = {line for file, line in reached if file == code.co_filename}
            found.append(listing := _listing(code, compiled, is_plain))
            listing.lines = [lines.setdefault(Location(listing.file, x.number), x) for x in listing.lines]
    for place in in_parts if is_plain else ():
        if (line := lines.get(place)) and line.status:
            line.status = NATIVE
    for fallback in fallbacks:
        if line := lines.get(Location(fallback.file, fallback.line)):
            line.status = PYTHON
            if not (line.reasons and fallback.code == Reason.PYTHON_OBJECT.code):  # which an earlier one returned
                line.reasons[f"Cannot compile {fallback.reason}."] = advice(fallback.why)
    for place, tag in _tags(kernels, steps):
        if (line := lines.get(place)) and tag not in line.tags:
            line.tags.append(tag)
    return found


def advice(why: Diagnostic) -> str:
    return f"Hint: {why.hint} [{why.code}]"


def _tags(kernels: Sequence[KernelSummary], steps: Sequence[GraphStep]) -> Iterator[tuple[Location, Tag]]:
    for step in (inner for outer in steps for inner in outer.walk()):
        if step.place and step.kind == "loop" and step.how:
            yield step.place, Tag(f"loop: {step.how}")
        elif step.place and step.kind == "call":
            yield step.place, Tag(f"calls {step.title}", is_main=False)
        if step.place and step.kind == "loop":
            for place in step.places - {step.place}:
                yield place, Tag(f"timed with the loop of line {step.place.line}", is_main=False)
    launched: dict[Location, dict[int, KernelSummary]] = defaultdict(dict)
    fused: dict[Location, list[int]] = defaultdict(list)
    for number, kernel in enumerate(kernels, 1):
        launched[home := Location(kernel.file, kernel.line)][number] = kernel
        for place in kernel._places - {home}:
            fused[place].append(number)
    for place, found in launched.items():
        yield from ((place, tag) for tag in _launches(found))
    for place, numbers in fused.items():
        yield place, Tag(f"fused into {_named(numbers)}", numbers[0], is_main=False)


def _launches(kernels: Mapping[int, KernelSummary]) -> Iterator[Tag]:
    if len(kernels) > _MOST_NAMED:
        vectors, threads = sum(x.lanes > 1 for x in kernels.values()), sum(x.threads for x in kernels.values())
        uses = ", ".join(f"{n} with {what}" for n, what in ((vectors, "vectors"), (threads, "threads")) if n)
        yield Tag(f"{_named(list(kernels))}: {uses or 'scalar'}", min(kernels))
        return
    for how in dict.fromkeys(kernel._how for kernel in kernels.values()):
        numbers = [number for number, kernel in kernels.items() if kernel._how == how]
        yield Tag(f"{_named(numbers)}: {how}", 0 if how == UNROLLED else numbers[0])


def _named(numbers: Sequence[int]) -> str:
    text = numbered(numbers)
    if len(numbers) == 1:
        return f"kernel {text}"
    return f"{len(numbers)} kernels" if text.count(",") >= _MOST_NAMED else f"kernels {text}"


def identity(code: CodeType) -> tuple[str, str, int]:
    """The Python tier makes several code objects of one function."""
    return code.co_filename, code.co_qualname, code.co_firstlineno


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _listing(code: CodeType, compiled: set[int], is_plain: bool) -> Listing:
    status = PYTHON if is_plain else NATIVE
    source = linecache.getlines(code.co_filename)
    node = _definitions("".join(source)).get((code.co_name, code.co_firstlineno))
    if node is None:
        numbers = sorted({line for each in _with_inner(code) for *_, line in each.co_lines() if line})
        rows = [Line(number, "", status if is_plain or number in compiled else "") for number in numbers]
        return Listing(code.co_qualname, code.co_filename, rows, False)
    first, last = code.co_firstlineno, node.end_lineno or node.lineno
    texts = textwrap.dedent("".join(source[first - 1 : last]).expandtabs(4)).split("\n")
    lines = {number: Line(number, text.rstrip()) for number, text in zip(range(first, last + 1), texts)}
    for statement in [node.body] if isinstance(node, ast.Lambda) else _statements(node):
        span = range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
        if is_plain or not compiled.isdisjoint(span):
            lines[span.start].status = status
        elif any(isinstance(part, _ALWAYS_COMPILED) for part in ast.walk(statement)):
            lines[span.start].status = lines[span.start].status or SKIPPED
    return Listing(code.co_qualname, code.co_filename, list(lines.values()), True)


def _statements(function: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.walk(function):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.stmt) and node is not function and not is_docstring:
            yield node


@functools.lru_cache(maxsize=4)
def _definitions(source: str) -> dict[tuple[str, int], ast.FunctionDef | ast.Lambda]:
    """By name and first line, as their code objects have them. A file that has changed since will lack them."""
    try:
        nodes = [node for node in ast.walk(parse_quietly(source)) if isinstance(node, _FUNCTIONS)]
    except (SyntaxError, ValueError, RecursionError):
        return {}
    return {_name_and_line(node): node for node in nodes}


def _name_and_line(node: ast.FunctionDef | ast.Lambda) -> tuple[str, int]:
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, node.decorator_list[0].lineno if node.decorator_list else node.lineno
