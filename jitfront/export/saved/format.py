"""A program as bytes. Every release must read every earlier version, so a change here means a new `VERSION`."""

from __future__ import annotations

import hashlib
import json
import struct
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

from jitfront.export.saved import checking
from jitfront.export.saved.program import Name, Program, TypedParameter
from jitfront.ir import text
from jitfront.ir.types import ArrayType, ScalarType

MAGIC = b"JITFRONT"
VERSION = 4
MOST_DESCRIPTION_BYTES = 1 << 22
MOST_DATA_BYTES = 1 << 30

MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {
    1: lambda description: description,  # version 2 only has more operations
    2: lambda description: {
        **description,
        "graph": description["graph"].replace("[recipe=", "[materialisation=").replace("[name=", "[ufunc="),
    },
    3: lambda description: description,  # version 4 only has more operations
}
"""For each earlier version, what turns its description (with the graph still as text) into the next version's."""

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
_PARAMETER_FIELDS = {"name": str, "kind": str, "shape": str, "default": str}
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
            {"name": x.name, "kind": x.kind, "shape": x.shape, "default": "" if x.default is None else repr(x.default)}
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
            description = MIGRATIONS[earlier](_record(description, _FIELDS))
        program = _program(_record(description, _FIELDS), data)
        checking.check(program)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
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
    if len(description["parameters"]) > len(graph.body.arguments):
        raise ValueError("it lists more parameters than the graph takes")
    parameters = []
    for entry, value in zip(description["parameters"], graph.body.arguments):
        fields, default = _record(entry, _PARAMETER_FIELDS), None
        if not isinstance(value.type, ScalarType | ArrayType):
            raise ValueError(f"a parameter cannot be of type {value.type}")
        if fields["default"]:
            if (read_number := _READ_NUMBER.get(str(value.type))) is None:
                raise ValueError("only a number can have a default")
            default = read_number(fields["default"])
        parameters.append(TypedParameter(fields["name"], fields["kind"], value.type, fields["shape"], default))
    if not all(type(shape) is list and all(type(n) is int for n in shape) for shape in description["constants"]):
        raise ValueError("a constant's shape is not a list of integers")
    shapes = tuple(map(tuple, description["constants"]))
    options = {key: description[key] for key in ("doc", "parallel", "fastmath")}
    return Program(graph, tuple(parameters), shapes, data, **options)


def _object(entry: Any) -> object:
    match entry:
        case None | str():
            return entry
        case ["error" | "text" as kind, str(name)] if Name(kind, name).is_listed:
            return Name(kind, name)
    raise ValueError(f"the object {entry!r:.80} is not allowed")
