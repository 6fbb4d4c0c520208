"""A program as bytes. Every release must read every earlier version, so a change here means a new `VERSION`."""

from __future__ import annotations

import hashlib
import json
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from jitfront.export.saved import binding, checking, migrations
from jitfront.export.saved.program import Holds, Name, Parameter, Program
from jitfront.ir import text
from jitfront.ir.graph import Value
from jitfront.signature import DEEPEST

MAGIC = b"JITFRONT"
VERSION = 5
MOST_DESCRIPTION_BYTES = 1 << 22
MOST_DATA_BYTES = 1 << 30

_HEAD = struct.Struct("<8sIIQ")  # the magic, the version, and the sizes of the description and the data
_CHECKSUM_BYTES = 32
_FIELDS = {
    "graph": str,
    "objects": list,
    "parameters": list,
    "constants": list,
    "doc": str,
    "parallel": bool,
    "fastmath": bool,
}
_PARAMETER_FIELDS = {"name": str, "kind": str, "holds": str, "default": str}
_READ_NUMBER: dict[str, Callable[[str], Any]] = {
    "bool": lambda word: bool(["False", "True"].index(word)),
    "i64": int,
    "f64": float,
}

assert sys.byteorder == "little", "the constants would need swapping"


def encode(program: Program) -> bytes:
    description = {
        "graph": text.to_text(program.graph),
        "objects": text.objects(program.graph),
        "parameters": [
            {"name": x.name, "kind": x.kind, "holds": x.holds, "default": "" if x.default is None else repr(x.default)}
            for x in program.parameters
        ],
        "constants": program.shapes,
        "doc": program.doc,
        "parallel": program.parallel,
        "fastmath": program.fastmath,
    }
    written = json.dumps(description, separators=(",", ":")).encode("ascii")
    _check_sizes(len(written), len(program.data))
    content = _HEAD.pack(MAGIC, VERSION, len(written), len(program.data)) + written + program.data
    return content + hashlib.sha256(content).digest()


def read(file: BinaryIO) -> Program:
    """The checked program, or `ValueError`."""
    head = file.read(_HEAD.size)
    if not head or not MAGIC.startswith(head[: len(MAGIC)]):
        raise ValueError("it is not a saved graph" if head else "it is empty")
    if len(head) < _HEAD.size:
        raise ValueError("it is cut short")
    _, version, description_size, data_size = _HEAD.unpack(head)
    if not 1 <= version <= VERSION:
        raise ValueError(
            f"it is of version {version}, and this jitfront reads up to {VERSION}: a newer one may read it"
        )
    _check_sizes(description_size, data_size)
    written, data, checksum = (file.read(size) for size in (description_size, data_size, _CHECKSUM_BYTES))
    if len(checksum) < _CHECKSUM_BYTES:
        raise ValueError("it is cut short")
    digest = hashlib.sha256(head + written)
    digest.update(data)
    if digest.digest() != checksum or file.read(1):
        raise ValueError("it is damaged: the checksum does not match")
    try:
        description = json.loads(written.decode("ascii"))
        for earlier in range(version, VERSION):
            description = migrations.MIGRATIONS[earlier](_record(description, _FIELDS))
        program = _program(_record(description, _FIELDS), data)
        checking.check(program)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    for graph in program.graph.with_callees() if version <= 4 else ():
        migrations.unmask_products(graph)
    return program


def _check_sizes(description: int, data: int) -> None:
    for what, size, most in (("graph", description, MOST_DESCRIPTION_BYTES), ("constants", data, MOST_DATA_BYTES)):
        if size > most:
            raise ValueError(f"it is too large: {size} bytes of {what}, where the limit is {most}")


def _record(found: Any, fields: dict[str, Any]) -> dict[str, Any]:
    if type(found) is not dict or {key: type(value) for key, value in found.items()} != fields:
        raise ValueError(f"its description lacks a record with exactly the fields {', '.join(fields)}")
    return found


def _program(description: dict[str, Any], data: bytes) -> Program:
    graph = text.parse(description["graph"], [_object(entry) for entry in description["objects"]])
    parameters, count = [], 0
    for entry in description["parameters"]:
        parameter = _parameter(entry, graph.body.arguments[count : count + 1])
        parameters.append(parameter)
        count += len(parameter.leaves())
    if not all(type(shape) is list and all(type(n) is int for n in shape) for shape in description["constants"]):
        raise ValueError("a constant's shape is not a list of integers")
    shapes = tuple(map(tuple, description["constants"]))
    options = {key: description[key] for key in ("doc", "parallel", "fastmath")}
    return Program(graph, tuple(parameters), shapes, data, **options)


def _parameter(entry: Any, first_input: Sequence[Value]) -> Parameter:
    is_nested = type(entry) is dict and type(entry.get("holds")) is list
    fields, default = _record(entry, _PARAMETER_FIELDS | {"holds": list if is_nested else str}), None
    _check_nesting(fields["holds"], 0)
    if fields["default"]:
        if is_nested or not first_input or (read_number := _READ_NUMBER.get(str(first_input[0].type))) is None:
            raise ValueError("only a number can have a default")
        default = read_number(fields["default"])
    return Parameter(fields["name"], fields["kind"], fields["holds"], default)


def _check_nesting(holds: Holds, depth: int) -> None:
    match holds:
        case str():
            return
        case [str(container), list(keys), list(items)] if container in binding.CONTAINERS and depth < DEEPEST:
            are_distinct = all(type(key) in (str, int) for key in keys) and len(set(keys)) == len(keys) == len(items)
            if container == "namedtuple":
                are_distinct = are_distinct and all(type(key) is str and key.isidentifier() for key in keys)
            if are_distinct and (container in ("dict", "namedtuple") or keys == list(range(len(keys)))):
                for item in items:
                    _check_nesting(item, depth + 1)
                return
    raise ValueError(f"a parameter cannot hold {holds!r:.80}")


def _object(entry: Any) -> object:
    match entry:
        case None | str():
            return entry
        case ["error" | "text" | "namedtuple" as kind, str(name)] if Name(kind, name).is_allowed:
            return Name(kind, name)
    raise ValueError(f"the object {entry!r:.80} is not allowed")
