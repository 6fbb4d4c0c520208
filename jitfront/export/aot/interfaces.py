"""Writes the C header and the type stub. The user's words go into them only as comments and quoted text."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import resources

from jitfront.export.aot import BuildError, results
from jitfront.export.aot.results import Output
from jitfront.export.saved.binding import KINDS
from jitfront.export.saved.program import Holds, Input, Leaf, Program
from jitfront.ir.types import ScalarType

# The lower-case keywords and macros of C, C++ and their standard headers that are not Python's keywords too.
RESERVED = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char co_await co_return co_yield compl complex concept
    const const_cast consteval constexpr constinit decltype default delete do double dynamic_cast enum errno error
    explicit export extern false float friend goto i386 imaginary inline int linux long math_errhandling mutable
    namespace new noexcept noreturn not_eq nullptr operator or_eq private protected public register reinterpret_cast
    requires restrict short signed sizeof static static_assert static_cast stderr stdin stdout struct switch template
    this thread_local throw true typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void
    volatile xor xor_eq
""".split()
_PLAIN_NAME = re.compile(r"(?!jitfront_|result|argument|.*_t$|.*_$)[a-z][a-z0-9_]*")

_ARRAY = """\
#ifndef {guard}
#define {guard}
typedef struct {name} {{
    {element} *data;
{axes}    jitfront_owner owner;
}} {name};

static inline {name} {name}_of({parameters}) {{
    {name} array = {{({element} *)(uintptr_t)data, {values}{{NULL, NULL}}}};
    return array;
}}
#endif
"""


@dataclass(frozen=True)
class Export:
    program: Program
    symbol: str
    outputs: Sequence[Output]

    def prototype(self, names: Sequence[str]) -> str:
        """With these `names` for the parameters, and `result` or `resultN` and `error` for the rest."""
        inputs = [f"{c_type(x.element, x.rank)} {name}" for x, name in zip(self.program.inputs, names)]
        outputs = [f"{c_type(x.element, x.rank)} *{name}" for x, name in zip(self.outputs, self.result_names())]
        return f"jitfront_status {self.symbol}(\n    " + ",\n    ".join([*inputs, *outputs, "jitfront_error *error)"])

    def result_names(self) -> list[str]:
        return ["result"] if len(self.outputs) == 1 else [f"result{k}" for k in range(len(self.outputs))]


def c_source(name: str) -> str:
    try:
        return resources.files(__package__).joinpath("c", name).read_text(encoding="ascii")
    except FileNotFoundError:
        raise BuildError(f"this installation of jitfront lacks its data file aot/c/{name}") from None


def c_type(element: ScalarType, rank: int | None = None) -> str:
    if rank is not None:
        return f"jitfront_{element.name}_{rank}d"
    if element.is_integer:
        return f"{element.dtype.name}_t"
    return {"bool": "bool", "f32": "float", "f64": "double"}.get(element.name, f"jitfront_{element.name}")


def header(name: str, exports: Sequence[Export]) -> str:
    used = [(x.element, x.rank) for export in exports for x in export.program.inputs]
    used += [(x.element, x.rank) for export in exports for x in export.outputs]
    parts = [
        _comment([f"The functions of lib{name}.so, which jitfront built. Link with -l{name}."]),
        f"#ifndef JITFRONT_LIBRARY_{name}\n#define JITFRONT_LIBRARY_{name}\n",
        c_source("interface.h"),
        *(_array_type(element, rank) for element, rank in dict.fromkeys(used) if rank is not None),
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        *map(_declaration, exports),
        "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
    ]
    return "\n".join(parts)


def _array_type(element: ScalarType, rank: int) -> str:
    sizes = [f"size{axis}" for axis in range(rank)]
    strides = [" * ".join(sizes[axis + 1 :]) or "1" for axis in range(rank)]
    return _ARRAY.format(
        name=c_type(element, rank),
        guard=c_type(element, rank).upper(),
        element=c_type(element),
        axes=f"    int64_t shape[{rank}];\n    int64_t strides[{rank}];\n" if rank else "",
        parameters=", ".join([f"const {c_type(element)} *data", *(f"int64_t {size}" for size in sizes)]),
        values=f"{{{', '.join(sizes)}}}, {{{', '.join(strides)}}}, " if rank else "",
    )


def _declaration(export: Export) -> str:
    program = export.program
    names, notes = _parameter_names([x.leaf for x in program.inputs]), []
    for name, (leaf, _) in zip(names, program.inputs):
        facts = [f"Python's {leaf.parameter}{leaf.path}"] * bool(leaf.path) + [f"shape {leaf.shape}"] * bool(leaf.shape)
        notes += [f"{name}: {', '.join(facts)}"] if facts else []
    notes += [f"{name}: Python's result{x.path}" for name, x in zip(export.result_names(), export.outputs) if x.path]
    lines = [f"{program.graph.name}{python_parameters(program)}"]
    for paragraph in filter(None, [program.doc.splitlines(), notes]):
        lines += ["", *paragraph]
    return f"{_comment(lines)}{export.prototype(names)};\n"


def _parameter_names(leaves: Sequence[Leaf]) -> list[str]:
    """An item is named by the words in its keys. Of equal names, a whole parameter or else the first keeps its own."""
    wanted = []
    for place, leaf in enumerate(leaves):
        words = re.findall("[A-Za-z0-9]+", " ".join(map(str, (leaf.parameter, *leaf.keys))))
        wanted.append(_parameter_name("_".join(words) if leaf.keys else leaf.parameter, place))
    names: dict[int, str] = {}
    for place in sorted(range(len(leaves)), key=lambda place: bool(leaves[place].keys)):
        name, number = wanted[place], 1
        while name in names.values() or (number > 1 and name in wanted):
            number += 1
            name = _parameter_name(f"{wanted[place].removesuffix('_')}_{number}", place)
        names[place] = name
    return [names[place] for place in range(len(leaves))]


def _parameter_name(name: str, place: int) -> str:
    if _PLAIN_NAME.fullmatch(name) and name not in RESERVED:
        return name
    return f"{name}_" if re.fullmatch(r"[A-Za-z]\w*(?<!_)", name, re.ASCII) else f"argument{place}"


def _comment(lines: Sequence[str]) -> str:
    """Nothing in the lines can end the comment, open another, form a trigraph or hide from the reader."""
    plain = (re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], line.expandtabs()) for line in lines)
    safe = (re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", line) for line in plain)
    return "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in safe) + " */\n"


class _Code(str):
    """Text that a signature prints without quotes."""

    __repr__ = str.__str__


def python_parameters(program: Program, annotated: bool = False) -> str:
    parameters, inputs = [], iter(program.inputs)
    for x in program.parameters:
        parameter = inspect.Parameter(x.name, KINDS[x.kind])
        if x.default is not None:
            parameter = parameter.replace(default=x.default if math.isfinite(x.default) else _Code("..."))
        if annotated:
            parameter = parameter.replace(annotation=_Code(_annotation(x.holds, inputs)))
        parameters.append(parameter)
    return str(inspect.Signature(parameters))


def _annotation(holds: Holds, inputs: Iterator[Input]) -> str:
    """A list or dict is invariant in its items, so a union of theirs would refuse what the function takes."""
    if isinstance(holds, str):
        return results.type_annotation(next(inputs).type, True)

    def common(annotations: Sequence[str]) -> str:
        return annotations[0] if len(set(annotations)) == 1 else "_typing.Any"

    container, keys, items = holds[0], holds[1], [_annotation(item, inputs) for item in holds[2]]
    if container == "dict":
        return f"_builtins.dict[{common([f'_builtins.{type(key).__name__}' for key in keys])}, {common(items)}]"
    return f"_builtins.list[{common(items)}]" if container == "list" else f"_builtins.tuple[{', '.join(items) or '()'}]"


def stub(programs: Sequence[Program]) -> str:
    lines = [
        "import builtins as _builtins",
        "import typing as _typing",
        "",
        "import numpy as _numpy",
        "from numpy.typing import NDArray as _NDArray",
        "",
        "class SignatureError(_builtins.TypeError, _builtins.ValueError): ...",
    ]
    for program in programs:
        signature = f"{program.graph.name}{python_parameters(program, True)} -> {results.annotation(program)}"
        lines += ["", f"def {signature}:", f"    {ascii(program.doc) if program.doc else '...'}"]
    return "\n".join(lines) + "\n"
