"""Writes the C that joins the compiled graphs to `c/library.c` or `c/module.c`."""

from __future__ import annotations

import importlib.util
import marshal
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from jitfront.codegen import process
from jitfront.codegen.runtime import arguments, layout
from jitfront.codegen.standalone import plans
from jitfront.codegen.standalone.cpus import Cpu
from jitfront.codegen.standalone.in_process import FAST_CALL_WITH_KEYWORDS
from jitfront.codegen.standalone.objects import Compiled
from jitfront.export.aot import interfaces
from jitfront.export.aot.interfaces import Export, c_source
from jitfront.export.saved import binding
from jitfront.export.saved.program import ALIGNMENT, Name
from jitfront.ir.graph import Graph
from jitfront.ir.types import SCALAR_TYPES

_STATUSES = {"SignatureError": "BAD_ARGUMENT", "MemoryError": "OUT_OF_MEMORY", "NeedsPython": "NEEDS_PYTHON"}
# The routines that the C files declare as RUNTIME and as REPLACES
_CALLED = {
    "support.c": "pool.stop_workers pool.before_fork pool.after_fork_in_parent pool.after_fork_in_child"
    " memory.free_kept",
    "library.c": "arguments.place_array arguments.launch memory.allocate memory.free strides.copy",
    "module.c": "arguments.enter memory.numpy_malloc memory.numpy_calloc memory.numpy_realloc memory.numpy_free",
}
_REPLACED = {"jf.materialise.box", "jf.materialise.throw", "jf.arrays.box"}
_PREPARE = """
SignatureError = type("SignatureError", (TypeError, ValueError), {"__doc__": "A call does not fit the signature."})
inf, nan = float("inf"), float("nan")

def prepare(module, number, plan, data):
    module.SignatureError, SignatureError.__module__ = SignatureError, module.__name__
    return state_for(DESCRIPTIONS[number], bytes(plan), data, SignatureError)
"""


class CompiledExport(NamedTuple):
    export: Export
    graph: Graph  # as it was compiled
    compiled: Compiled


def data_file(number: int) -> str:
    return f"data{number}.bin"


def runtime_for(side: str, imports: set[str]) -> set[str]:
    """The run-time's symbols that the graphs and this side's C need, less those that the C replaces."""
    called = {f"jf.{name}" for file in ("support.c", side) for name in _CALLED[file].split()}
    return (imports | called) - (_REPLACED if side == "library.c" else set())


def _string(text: str) -> str:
    encoded = text.encode("utf-8", "backslashreplace")
    return '"' + "".join(chr(x) if 32 <= x < 127 and chr(x) not in '"\\?' else f"\\{x:03o}" for x in encoded) + '"'


def _braced(items: Iterable[object], empty: str = "0") -> str:
    return "{" + (", ".join(map(str, items)) or empty) + "}"


def _shared(functions: Sequence[CompiledExport], cpus: Sequence[Cpu]) -> list[str]:
    numbers = {name: x for unit in (layout, arguments) for name, x in vars(unit).items() if type(x) is int}
    lines = [
        "#define _GNU_SOURCE",
        *(f"#define AT_{name} {number}" for name, number in numbers.items()),
        *(f"#define ELEMENT_{type.name} {type.dtype.num}" for type in SCALAR_TYPES),
        f"#define LEAST_LEVEL {cpus[0].level}",
        f"#define LEAST_CPU {_string(cpus[0].name)}",
        c_source("support.c"),
    ]
    for number, (export, graph, compiled) in enumerate(functions):
        plan = plans.plan(graph, export.program.positional, len(export.program.inputs))
        code = (f"[{level}] = {_braced(pair)}" for level, pair in compiled.entries.items())
        data = f'.pushsection .rodata\n.balign {ALIGNMENT}\ndata{number}:\n.incbin "{data_file(number)}"\n.popsection'
        lines += [
            *(f"void {symbol}(void);" for pair in compiled.entries.values() for symbol in pair),
            f"static code_table code{number} = {_braced(code)};",
            f"static word plan{number}[] = {_braced([0, 0, *plan])};",
            f"__asm__({_string(data)});",
            f'extern const char data{number}[] __attribute__((visibility("hidden")));',
        ]
    filling = "".join(f" fill_plan(plan{k}, code{k}, level);" for k in range(len(functions)))
    return [*lines, f"static void choose_code(int level) {{{filling} }}"]


def library(header: str, functions: Sequence[CompiledExport], cpus: Sequence[Cpu]) -> str:
    lines = [*_shared(functions, cpus), header, c_source("messages.c"), c_source("library.c")]
    for number, (export, _, compiled) in enumerate(functions):
        program, names = export.program, [f"argument{k}" for k in range(len(export.program.inputs))]
        constants = (
            [f"(word)(data{number} + {x.offset})", *x.shape, *(step // x.type.element.itemsize for step in x.strides())]
            for x in program.constants()
        )
        outputs = ([x.element.dtype.num, -1 if x.rank is None else x.rank, x.element.itemsize] for x in export.outputs)
        fields = [
            _string(program.graph.name),
            f"plan{number}",
            f"(const char *const[]){_braced(_string(x.leaf.place) for x in program.inputs)}",
            f"(const word *const[]){_braced(f'(const word[]){_braced(x)}' for x in constants)}",
            f"(const struct object[]){_braced(map(_object, compiled.objects), '{0}')}",
            f"(const struct output[]){_braced(map(_braced, outputs), '{0}')}",
            str(len(export.outputs)),
        ]
        passed = f"(const void *[]){_braced(f'&{name}' for name in names)}, (void *[]){_braced(export.result_names())}"
        lines += [
            f"static const struct function function{number} = {_braced(fields)};",
            f"{export.prototype(names)} {{ return enter(&function{number}, {passed}, error); }}",
        ]
    return "\n".join(lines) + "\n"


def _object(held: object) -> str:
    if not isinstance(held, Name) or held.kind == "namedtuple":  # whose items are all that C gets
        return _braced(["STRING" if isinstance(held, str) else "NONE", _string(str(held)), 0])
    if held.kind == "text":
        return _braced(["REPR" if held.name == "ascii" else held.name.upper(), '""', 0])
    return _braced(["ERROR", _string(held.name), f"JITFRONT_{_STATUSES.get(held.name, 'EXCEPTION')}"])


def _binding_script() -> str:
    """Python that runs `binding.py` from bytecode: its source may be missing, and a module suits one Python anyway."""

    def without_path(code: CodeType) -> CodeType:
        constants = tuple(without_path(x) if isinstance(x, CodeType) else x for x in code.co_consts)
        return code.replace(co_filename="<jitfront>", co_consts=constants)

    spec: Any = importlib.util.find_spec(binding.__name__)
    data = marshal.dumps(without_path(spec.loader.get_code(spec.name)), 2)  # 2 gives the same bytes each time
    return f"import marshal\nexec(marshal.loads({data!r}))\n"


def module(name: str, functions: Sequence[CompiledExport], cpus: Sequence[Cpu]) -> str:
    of_numpy = " ".join(f"DO({routine}, {index})" for routine, index in process.NUMPY_API.items())
    descriptions = [export.program.description(compiled.objects) for export, _, compiled in functions]
    script = f"{_binding_script()}{_PREPARE}\nDESCRIPTIONS = {descriptions!a}\n"
    states = (
        _braced([f"plan{k}", f"sizeof plan{k}", f"data{k}", len(function.export.program.data), "NULL"])
        for k, function in enumerate(functions)
    )
    lines = [
        *_shared(functions, cpus),
        f"#define EACH_OF_NUMPY(DO) {of_numpy}",
        c_source("module.c"),
        f"static struct function functions[] = {_braced(states)};",
    ]
    methods = []
    for number, program in enumerate(function.export.program for function in functions):
        lines.append(
            f"static object call{number}(object module, object *values, word count, object keywords) "
            f"{{ return enter(functions[{number}].state, values, count, keywords); }}"
        )
        doc = f"{program.graph.name}{interfaces.python_parameters(program)}\n--\n\n{program.doc}"
        methods.append(_braced([_string(program.graph.name), f"call{number}", FAST_CALL_WITH_KEYWORDS, _string(doc)]))
    lines += [
        f"static struct method methods[] = {_braced([*methods, '{0}'])};",
        f"static struct definition definition = {{1, .name = {_string(name)}, .size = -1, .methods = methods}};",
        f"object PyInit_{name}(void) {{ return create(&definition, functions, {len(functions)}, {_string(script)}); }}",
    ]
    return "\n".join(lines) + "\n"
