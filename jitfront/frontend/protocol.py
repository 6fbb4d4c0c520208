"""Functions for the syntax that has none in `operator` or `builtins`. A CFG calls them; the library types them.

It also calls `list.append`, `list.extend`, `set.add`, `set.update`, `operator.setitem` and `tuple` to fill
displays and comprehensions, `iter` before a loop, and `slice`, `getattr`, `setattr` and `delattr`. A class
statement calls `__build_class__`.
"""

from __future__ import annotations

import builtins
import ctypes
import itertools
import sys
from collections.abc import Callable, Generator, Iterable
from types import CellType, CodeType, FunctionType
from typing import Any

from jitfront.frontend.opcodes import instruction


class Unbound:
    """The content of a variable that has no value."""

    def __repr__(self) -> str:
        return "<unbound>"


UNBOUND = Unbound()

HEAP_TYPE_FLAG = 1 << 9
"""The bit of a class's `__flags__` that says that it was made at run time, as by a class statement."""

SEQUENCE_FLAG, MAPPING_FLAG, MATCH_SELF_FLAG = 1 << 5, 1 << 6, 1 << 22
"""The bits of a class's `__flags__` that patterns test. With the last, as in `int(x)`, x is the subject itself."""


def build_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def build_list(*items: Any) -> list[Any]:
    return list(items)


def build_set(*items: Any) -> set[Any]:
    return set(items)


def build_dict(*keys_and_values: Any) -> dict[Any, Any]:
    return dict(zip(keys_and_values[::2], keys_and_values[1::2]))


def merge_mapping(target: dict[Any, Any], mapping: Any) -> None:
    """`{**mapping}`."""
    target.update({**mapping})


def merge_keywords(target: dict[str, Any], mapping: Any) -> None:
    """`f(**mapping)`, where a repeated name is an error."""
    for name, value in {**mapping}.items():
        if name in target:
            raise TypeError(f"got multiple values for keyword argument {name!r}")
        target[name] = value


def call_unpacked(function: Callable[..., Any], arguments: Iterable[Any], keywords: dict[str, Any]) -> Any:
    # With `**`, CPython 3.11 leaks a dict if the arguments are not iterable.
    return function(*arguments, **keywords) if keywords else function(*arguments)


def unpack(iterable: Iterable[Any], count: int) -> tuple[Any, ...]:
    """`a, b = iterable`. The CFG then takes the items with `operator.getitem`."""
    items = tuple(itertools.islice(iterable, count + 1))
    if len(items) > count:
        raise ValueError(f"too many values to unpack (expected {count})")
    if len(items) < count:
        raise ValueError(f"not enough values to unpack (expected {count}, got {len(items)})")
    return items


def unpack_starred(iterable: Iterable[Any], before: int, after: int) -> tuple[Any, ...]:
    """`a, *b, c = iterable`."""
    items: tuple[Any, ...] = instruction("UNPACK_EX", before | after << 8, 1, before + 1 + after)(iterable)
    return items[::-1]


def join_strings(*parts: str) -> str:
    """An f-string, whose fields have been through `format` (and before it `str`, `repr` or `ascii`)."""
    return "".join(parts)


def make_cell(value: Any) -> CellType:
    return CellType() if value is UNBOUND else CellType(value)


def load_cell(cell: CellType, name: str, free: bool) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        pass
    raise unbound_error(name, free)


def peek_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def store_cell(cell: CellType, value: Any) -> None:
    if value is UNBOUND:
        del cell.cell_contents
    else:
        cell.cell_contents = value


def unbound_error(name: str, free: bool) -> NameError:
    if free:
        return NameError(
            f"cannot access free variable {name!r} where it is not associated with a value in enclosing scope"
        )
    return UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")


def make_function(
    code: CodeType,
    namespace: dict[str, Any],
    defaults: tuple[Any, ...] | None,
    keyword_defaults: dict[str, Any] | None,
    cells: tuple[CellType, ...] | None,
    annotations: Any,
) -> FunctionType:
    """`annotations` is None, a flat tuple of names and values, or (from 3.14) the function that computes them."""
    function = FunctionType(code, namespace, None, defaults, cells)
    function.__kwdefaults__ = keyword_defaults
    if isinstance(annotations, tuple):
        function.__annotations__ = build_dict(*annotations)
    elif annotations is not None:
        setattr(function, "__annotate__", annotations)  # noqa: B010
    return function


def frame_locals(_asker: str, kept: Any, names: tuple[str, ...], *values: Any) -> dict[str, Any]:
    """What `locals()` gives. It refreshes the dict that the frame has `kept`, unless that is `UNBOUND`."""
    table: dict[str, Any] = {} if kept is UNBOUND else kept
    for name, value in zip(names, values):
        if value is UNBOUND:
            table.pop(name, None)
        else:
            table[name] = value
    return table


def is_sequence(subject: Any) -> bool:
    """Whether a sequence pattern can match it."""
    return bool(type(subject).__flags__ & SEQUENCE_FLAG)


def is_mapping(subject: Any) -> bool:
    return bool(type(subject).__flags__ & MAPPING_FLAG)


def match_keys(subject: Any, keys: tuple[Any, ...]) -> Any:
    """The tuple of the values for a mapping pattern, or None if one is missing."""
    return instruction("MATCH_KEYS", 0, 2, 3)(subject, keys)[2]


def match_class(subject: Any, cls: Any, names: tuple[str, ...], count: int) -> Any:
    """The tuple of the attributes for a class pattern, `count` by position and then those named, or else None."""
    return instruction("MATCH_CLASS", count, 3, 1)(subject, cls, names)[0]


def make_type_alias(parts: tuple[Any, ...], namespace: dict[str, Any]) -> Any:
    """`type name = value`. The alias takes its `__module__` from the globals of the frame that makes it."""
    return FunctionType(instruction("CALL_INTRINSIC_1", 11, 1, 1).__code__, namespace)(parts)[0]


def build_interpolation(*parts: Any) -> Any:
    """A field of a template string: its value, its text, its format if it has one, and CPython's flags."""
    return instruction("BUILD_INTERPOLATION", parts[-1], len(parts) - 1, 1)(*parts[:-1])[0]


def build_template(strings: tuple[str, ...], interpolations: tuple[Any, ...]) -> Any:
    return instruction("BUILD_TEMPLATE", 0, 2, 1)(strings, interpolations)[0]


def yield_value(value: Any) -> None:
    """Marks a `yield`."""
    raise RuntimeError("a yield is not a call")


def leaving_generator(error: BaseException) -> BaseException:
    """What a generator raises if this is raised inside it."""
    if not isinstance(error, StopIteration):
        return error
    replacement = RuntimeError("generator raised StopIteration")
    replacement.__cause__ = replacement.__context__ = error
    return replacement


def delete_global(namespace: dict[str, Any], name: str) -> None:
    if name not in namespace:
        raise NameError(f"name {name!r} is not defined", name=name)
    del namespace[name]


def import_name(namespace: dict[str, Any], name: str, members: tuple[str, ...] | None, level: int) -> Any:
    return builtins.__import__(name, namespace, None, members, level)


def import_from(module: Any, name: str) -> Any:
    try:
        return getattr(module, name)
    except AttributeError:
        package = getattr(module, "__name__", "<unknown module name>")
    # During a circular import a submodule is not yet an attribute of its package.
    if f"{package}.{name}" in sys.modules:
        return sys.modules[f"{package}.{name}"]
    path = getattr(module, "__file__", None)
    message = f"cannot import name {name!r} from {package!r} ({path or 'unknown location'})"
    raise ImportError(message, name=package, path=path)


def exit_method(manager: Any) -> Any:
    """The bound `__exit__`. A `with` statement asks for it before it calls `enter_context`."""
    return context_method(manager, "__exit__")


def enter_context(manager: Any) -> Any:
    return context_method(manager, "__enter__")()


def context_method(manager: Any, name: str) -> Any:
    """Special methods are looked up on the type, never on the instance or the metaclass."""
    for owner in type(manager).__mro__:
        if name in vars(owner):
            method = vars(owner)[name]
            bind = getattr(type(method), "__get__", None)
            return method if bind is None else bind(method, manager, type(manager))
    raise TypeError(f"{type(manager).__name__!r} object does not support the context manager protocol")


def exception_matches(error: BaseException, expected: Any) -> bool:
    """`except expected`, which unlike `isinstance` ignores virtual subclasses and refuses nested tuples."""
    classes = expected if isinstance(expected, tuple) else (expected,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise TypeError("catching classes that do not inherit from BaseException is not allowed")
    return any(type.__subclasscheck__(cls, type(error)) for cls in classes)


def split_group(error: BaseException | None, expected: Any) -> Any:
    """`except* expected`: what is left of the error, and what matches. The latter becomes the one being handled."""
    return instruction("CHECK_EG_MATCH", 0, 2, 2)(error, expected)


def merge_groups(original: BaseException, raised: list[BaseException | None]) -> Any:
    """What a `try` raises after its `except*` clauses, or None."""
    opcode = ("CALL_INTRINSIC_2", 1) if sys.version_info >= (3, 12) else ("PREP_RERAISE_STAR", 0)
    return instruction(*opcode, 2, 1)(original, raised)[0]


# Python has no way to set `sys.exception()` other than an `except` block, and a CFG has no blocks to nest.
_set_handled = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyErr_SetHandledException", ctypes.pythonapi))


def push_exception(error: BaseException) -> BaseException | None:
    """Makes `error` the exception being handled, and returns what `pop_exception` needs to undo that."""
    previous = sys.exception()
    if previous is not None:
        _set_handled(None)
        if sys.exception() is previous:
            previous = None  # It shows through from the caller of a generator, which must not keep it.
    _set_handled(ctypes.py_object(error))
    return previous


def pop_exception(previous: BaseException | None) -> None:
    _set_handled(ctypes.py_object(previous))


def _finished_generator() -> Generator[None, None, None]:
    generator = (None for _ in range(0))
    generator.close()
    return generator


reraise: Callable[[BaseException], None] = _finished_generator().throw
"""Lets an exception travel on. Unlike `raise` it leaves `__context__` alone, and it has no frame of its own."""


def initialised(instance: object, result: object) -> object:
    """What calling a class gives, once its `__init__` has returned."""
    if result is not None:
        raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return instance
