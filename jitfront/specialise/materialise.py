"""Materialisation: builds the Python objects that abstract values stand for, when Python comes to need them.

Python must not see two objects where the program has one. So the object of a view, tuple or closure is remembered under
its `Allocation`. If Python may be given it on several paths, specialising restarts and boxes it where it is made.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from types import CellType, MethodType
from typing import Any, NoReturn, TypeVar

from jitfront.frontend import protocol
from jitfront.frontend.cfg import ReturnValue
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, reference
from jitfront.ir.graph import Constant, Region, Value
from jitfront.ir.ops import Materialisation
from jitfront.ir.types import OBJECT, ListType
from jitfront.specialise import templates
from jitfront.specialise.aborts import Restart
from jitfront.specialise.context import Context
from jitfront.specialise.decisions import insist_on
from jitfront.specialise.literals import MAX_INLINE
from jitfront.specialise.makers import caught_error, generator, growing, partial
from jitfront.specialise.state import USED_UP, Heap, overriding
from jitfront.specialise.values import (
    DICT_VIEWS,
    DICTS,
    NONE,
    Abstract,
    Allocation,
    Array,
    Choice,
    Const,
    External,
    NativeList,
    NativeRecord,
    NativeTable,
    Object,
    Scalar,
    Text,
    Virtual,
    VirtualContainer,
    allocation_of,
    children,
    concrete,
    home_of,
    is_data,
    is_namedtuple,
    is_native_table,
    made_by,
    make_tuple,
    parts,
    tuple_items,
)

SomeMaterialise = TypeVar("SomeMaterialise", bound=ops.Materialise)

_DISPLAYS: dict[Any, str] = {protocol.build_tuple: "tuple", protocol.build_list: "list", protocol.build_dict: "dict"}
WITH_IDENTITY: list[Any] = [protocol.make_function, partial, MethodType, getattr, *DICT_VIEWS]
_BOXED_BY_VALUE = "boxed by value"  # a builder's key for whether any tuple is, as looking one up means hashing it
_BOXED_AT_ONCE, _MERGED = "boxed at once", "merged with other arrays"  # each with a site, in `Decisions.fixed`
_MAX_SHARING = 64
_MADE_ANEW = frozenset((Array, Virtual, VirtualContainer, Choice))  # the values whose identity may need care


def box(ctx: Context, value: Abstract) -> Value:
    """The object. A container becomes a copy: call `ctx.escape` first if it lives on."""
    if isinstance(value, Const):
        return reference(value.value)
    if isinstance(value, Object | External):
        return value.value
    if isinstance(value, Virtual) and value.origin is not None:
        return value.origin
    if made_by(value, growing):
        return box(ctx, value.items[0])
    if made_by(value, chr) and isinstance(code := value.items[0], Scalar) and not ctx.policy.standalone:
        return ctx.b.emit(ops.Builtin([code.value], "character"), OBJECT).result
    if isinstance(value, Choice) and has_objects(value) and not ctx.policy.standalone and ctx.b.kernel is None:
        return templates.object_of(ctx.b, value) or select_object(ctx, value.tag, dict(enumerate(value.options)))
    return object_for(ctx, value) or emit_materialised(ctx, ops.Box, value).result


def has_objects(choice: Choice) -> bool:
    return all(type(x) in (External, Text, Const) or made_by(x, chr, growing) for x in choice.options)


def select_object(ctx: Context, tag: Value, options: dict[int, Abstract]) -> Value:
    """The object of the option that the tag names. Each has one already."""
    b, objects = ctx.b, {number: box(ctx, option) for number, option in options.items()}
    *_, last = objects.values()
    if all(x == last for x in objects.values()):
        return last
    with b.inside(Region()) as label:
        for number, other in objects.items():
            if other != last:
                with b.when(b.equal(tag, number)):
                    b.emit(ops.Break([other], label))
        b.emit(ops.Break([last], label))
    return b.emit(ops.Block(label), OBJECT).result


def pycall(ctx: Context, call: Virtual) -> Value:
    """Have Python make the call, which may do anything."""
    if not ctx.transforms:  # even a call that changes nothing may give an array back
        for item in call.items:
            if isinstance(item, Array):
                give_identity(ctx, item)
    return emit_materialised(ctx, ops.Pycall, call).result


def pycall_uninterrupted(ctx: Context, call: Virtual) -> Value:
    ctx.b.emit(ops.DeferSignals())
    result = pycall(ctx, call)
    ctx.b.emit(ops.ResumeSignals())
    return result


def emit_materialised(
    ctx: Context, kind: type[SomeMaterialise], value: Abstract, heap: Heap | None = None
) -> SomeMaterialise:
    """Emit an operation whose materialisation builds `value`."""
    heap = ctx.state.heap if heap is None else heap
    reached = ctx.reachable([value], heap)
    for part in reached if not issubclass(kind, ops.Failure) else ():
        if (allocation := allocation_of(part)) and allocation.is_boxed and object_for(ctx, part) is None:
            _box_where_made(ctx, allocation)
    uses = Counter(_identity(part) for part in reached if type(part) in _MADE_ANEW)
    shared = {identity for identity, count in uses.items() if identity is not None and count > 1}
    # Shared parts and the frames of outlined calls are boxed separately, yet must all get one object for a list.
    # A table that is never written again can give back its memory.
    keeps_objects = shared or ctx.outlines or any(map(is_native_table, reached))
    rows = "last_rows" if keeps_objects and (kind is ops.Exit or _is_returning(ctx)) else "rows"
    writer = _Writer(ctx, heap, shared, {}, rows)
    if kind is ops.Exit and shared and not ctx.policy.standalone and not any(map(writer.own_closure, reached)):
        writer.keys = {}
    return writer.emit(kind, value)


def _is_returning(ctx: Context) -> bool:
    block, is_outermost = ctx.position.basic_block, ctx.position.activation.caller is None and not ctx.outline
    return is_outermost and ctx.position.step == len(block.instructions) and isinstance(block.terminator, ReturnValue)


def without_much_sharing(ctx: Context, value: Virtual) -> Virtual:
    """A value is walked as a tree, which `t = (t, t)` doubles. Once that is far too large, its items are objects."""
    if ctx.transforms or ctx.b.kernel is not None or tuple_items(value) is None:
        return value
    sizes: dict[int, tuple[int, int]] = {}
    if _tree_size(value, sizes) <= _MAX_SHARING * (1 + sum(own for _, own in sizes.values())):
        return value
    ctx.escape(value.items)
    for item in value.items:
        give_identity(ctx, item)
    return value.with_items(Object(box(ctx, x)) if children(x) else x for x in value.items)


def _tree_size(value: Abstract, sizes: dict[int, tuple[int, int]]) -> int:
    """Notes it, and the number of its own items, by the `id` of each part."""
    if (items := children(value)) and id(value) not in sizes:
        sizes[id(value)] = 1 + sum(_tree_size(x, sizes) for x in items), len(items)
    return sizes[id(value)][0] if items else 1


# Identity


def allocated(ctx: Context, value: Array | Virtual) -> Abstract:
    """`value` as a new object, which the user's current instruction has made."""
    value = replace(value, allocation=Allocation(ctx.site, _open_loops(ctx)))
    if (_BOXED_AT_ONCE, ctx.site) not in ctx.decisions.fixed:
        return value
    ctx.escape([value])
    give_identity(ctx, value)
    if isinstance(value, Virtual):
        return replace(value, origin=box(ctx, value))
    b, root = ctx.b, root_of(ctx, value)
    if not isinstance(writeable := b.writeable(value.value), Constant):  # `unbox` has to be told
        with b.inside(Region()) as label:
            with b.when(writeable):
                b.emit(ops.Break([root], label))
            readonly = b.emit(ops.Unbox(box(ctx, value), python=False, writeable=False), root.type).result
            b.emit(ops.Break([readonly], label))
        root = b.emit(ops.Block(label), root.type).result
    return Array(b.sized(root, value.shape), value.shape)


def _open_loops(ctx: Context) -> frozenset[object]:
    return frozenset(label for at in ctx.position.chain() for label in at.activation.open_loops.values())


def give_identity(ctx: Context, value: Abstract) -> None:
    """Make a view, tuple or closure one object from here on. Otherwise each materialisation makes a new one."""
    if object_for(ctx, value) is not None or (isinstance(value, Virtual) and value.origin is not None):
        return
    for item in value.items if isinstance(value, Virtual) else ():
        give_identity(ctx, item)
    if _is_immutable(value) and not allocation_of(value):
        boxed = ctx.b.remember(("object", value), box(ctx, value))
        ctx.b.remember(_BOXED_BY_VALUE, boxed)
    if (key := _object_key(value)) is None:
        return
    if isinstance(key, Allocation) and (key.is_merged or not _open_loops(ctx) <= key.loops):
        _box_where_made(ctx, key)
    boxed = ctx.b.remember(("object", key), box(ctx, value))
    if isinstance(key, Allocation):
        key.is_boxed = True
    if isinstance(value, Array):
        type, writeable = replace(value.type, dense=value.rank == 0), ctx.b.writeable(value.value) != FALSE
        root = ctx.b.emit(ops.Unbox(boxed, python=False, writeable=writeable), type).result
        ctx.b.remember(("root", value), root)
        ctx.b.remember(("root", key), root)


def _box_where_made(ctx: Context, allocation: Allocation) -> None:
    """For an object that Python may be given more than once, on paths that do not share one `box`."""
    insist_on(ctx.decisions.fixed, {(_BOXED_AT_ONCE, allocation.site)})


def note_merged(ctx: Context, value: Abstract) -> None:
    """The value loses its allocation here, in a list or where paths meet. Only an object can carry its identity on."""
    if (allocation := allocation_of(value)) is None:
        return
    if isinstance(value, Array):
        ctx.decisions.fixed.add((_MERGED, allocation.site))
    if (isinstance(value, Array) or tuple_items(value) is not None) and not ctx.transforms:
        allocation.is_merged = True
        if allocation.is_boxed:
            _box_where_made(ctx, allocation)


def box_merged_views(ctx: Context) -> None:
    """For `is`: without their allocations, only their objects tell two views of the same elements apart."""
    fixed = ctx.decisions.fixed
    insist_on(fixed, {(_BOXED_AT_ONCE, x[1]) for x in fixed if isinstance(x, tuple) and x and x[0] is _MERGED})


def _object_key(value: Abstract) -> Hashable | None:
    """What the object is remembered by. Where its allocation is not known, that has to be the value itself."""
    if allocation := allocation_of(value):
        return allocation
    if isinstance(value, Choice):
        for option in value.options:
            if type(option) is Virtual or (type(option) is Array and _object_key(option)):
                return value
        return None
    is_made_anew = not is_root(value) if isinstance(value, Array) else made_by(value, *WITH_IDENTITY)
    return value if is_made_anew else None


def object_for(ctx: Context, value: Abstract) -> Value | None:
    """The object that Python has already been given for the value, if any."""
    if type(value) is Choice and (whole := templates.object_of(ctx.b, value)):
        return whole
    if key := _object_key(value):
        return ctx.b.recall(("object", key))
    return ctx.b.recall(("object", value)) if ctx.b.recall(_BOXED_BY_VALUE) and _is_immutable(value) else None


def _is_immutable(value: Abstract) -> bool:
    return isinstance(value, Virtual) and (value.maker in (range, slice) or tuple_items(value) is not None)


def root_of(ctx: Context, array: Array) -> Value:
    """The array that carries its identity: for a view that Python has been given, the one unboxed from that object."""
    root = ctx.b.recall(("root", array.allocation or array))
    if root is None and array.allocation and array.allocation.is_boxed:
        _box_where_made(ctx, array.allocation)
    return root or array.value


def is_root(array: Array) -> bool:
    """Whether it is known to always become the same object."""
    return isinstance(without_sizes(array.value).op, (ops.Alloc, ops.Map, ops.Unbox))


def is_view(array: Array) -> bool:
    return isinstance(without_sizes(array.value).op, (ops.View, ops.Reshape, ops.Part, ops.Reinterpret))


def without_sizes(array: Value) -> Value:
    while op := array.made_by(ops.Sized):
        array = op.base
    return array


def _identity(value: Abstract) -> object:
    """A key for a value that a materialisation would build anew at each mention."""
    if allocation := allocation_of(value):
        return allocation
    if isinstance(value, Array) and is_view(value):
        return value.value
    if made_by(value, caught_error) or (not isinstance(value, Array) and _object_key(value)):
        return value
    return value.number if isinstance(value, VirtualContainer) else None


# Writing a materialisation


def describe_record(
    ctx: Context, fields: Sequence[Value], shell: Value, make: Abstract, fill: Abstract | None
) -> tuple[list[Value], Materialisation, Materialisation | None]:
    """The operands and the two materialisations of a `record_new`. In `fill`, the `shell` is the object."""
    writer = _Writer(ctx, {}, set(), {}, "rows")
    writer.operands = {value: number for number, value in enumerate(fields)}
    writer.fields = {shell: -1}
    making, filling = writer.write(make), writer.write(fill) if fill else None
    count = len(writer.operands)
    return list(writer.operands), _renumber(making, count), filling and _renumber(filling, count)


def describe_rows(ctx: Context, op: ops.Materialise, items: Mapping[int, Abstract]) -> None:
    """Give it the templates of the items of some of its operands: lists that had none when it was written."""
    writer, count = _Writer(ctx, {}, set(), {}, "rows"), len(op.values)
    writer.operands = {Value(value.type): number for number, value in enumerate(op.values)}
    op.materialisation = _renumber(_with_rows(op.materialisation, writer, items, count), len(writer.operands))
    op.operands += list(writer.operands)[count:]


def _with_rows(node: Materialisation, writer: _Writer, items: Mapping[int, Abstract], count: int) -> Materialisation:
    """`count` is the number of operands that the materialisation had."""
    kind, *rest = node
    if kind in ("rows", "last_rows") and rest[0] in items and rest[1][0] == "value" and rest[1][1] < count:
        writer.rows = kind
        return kind, rest[0], writer.row(items[rest[0]])
    return kind, *(
        _with_rows(x, writer, items, count) if isinstance(x, tuple) else x if x < count else count - x - 1 for x in rest
    )


class _Writer:
    """Describes a value as `ir/ops.py` defines. A `shared` part is boxed first, once, by a writer of its own.

    A function may have hundreds of side exits, so each is one operation, whose shared parts have `keys`.
    """

    def __init__(
        self, ctx: Context, heap: Heap, shared: set[object], boxed: dict[object, Value | None], rows: str
    ) -> None:
        self.ctx, self.heap, self.shared, self.boxed, self.rows = ctx, heap, shared, boxed, rows
        self.operands: dict[Value, int] = {}
        self.fields: dict[Value, int] = {}  # of the list rows being described, numbered from -1 down
        self.in_option = self.may_be_skipped = False
        self.keys: dict[object, Constant] | None = None

    def emit(self, kind: type[SomeMaterialise], value: Abstract, own: object = None) -> SomeMaterialise:
        """`own` is the identity of the shared part that this operation is to box."""
        materialisation = self.write(value, own)
        if any(type(x.type) is ListType for x in self.operands):
            materialisation = _renumber(materialisation, len(self.operands))
        types = [] if issubclass(kind, ops.Failure) else [OBJECT]
        return self.ctx.b.emit(kind(list(self.operands), materialisation), *types)

    def _number(self, value: Value) -> int:
        return self.fields.get(value) or self.operands.setdefault(value, len(self.operands))

    def write(self, value: Abstract, own: object = None) -> Materialisation:
        if type(value) is Const:
            return "value", self._number(reference(value.value))
        if type(value) is Scalar or type(value) is External:
            return "python" if type(value) is Scalar and value.python else "value", self._number(value.value)
        if made := object_for(self.ctx, value):
            return "value", self._number(made)
        identity = _identity(value) if self.shared else None
        if identity in self.shared and identity != own:
            if self.keys is not None:
                return self._once(value, identity, self.keys)
            if self._can_box_first(value, identity):
                return "value", self._number(self._box_once(value, identity))
        match value:
            case Virtual(origin=Value() as origin):
                return "value", self._number(origin)
            case Virtual() if value.maker is growing:
                return self.write(value.items[0])
            case Virtual(possible_origin=(has_origin, origin)):
                with overriding(self, may_be_skipped=True):
                    made_anew = self.write(replace(value, possible_origin=None), identity)
                return "choice", self._number(has_origin), made_anew, ("value", self._number(origin))
            case Virtual() if value.maker in _DISPLAYS and self._is_large_literal(value):
                made = concrete(value)
                return "call", *self._each(
                    [Const(type(made)), Const(tuple(made.items() if type(made) is dict else made))]
                )
            case Virtual() if value.maker in _DISPLAYS:
                return _DISPLAYS[value.maker], *self._each(value.items)
            case Virtual(NativeTable(cls), (NativeList() as entries, NativeList() as slots, *arguments)):
                empty = self.write(Virtual(cls, tuple(arguments)))
                entry = self.row(self.ctx.decisions.list_items[entries.site] or NONE, 2 if cls in DICTS else 1)
                return "table", self._number(slots.value), empty, (self.rows, self._number(entries.value), entry)
            case Virtual() if is_namedtuple(value.maker):  # without the frame of its __new__
                new = self._each([Const(tuple.__new__), Const(value.maker)])
                return "call", *new, ("tuple", *self._each(value.items))
            case Virtual():
                return "call", *self._each([Const(value.maker), *value.items])
            case VirtualContainer():
                if self.heap[value.number] is USED_UP or _imitates_iterator(self.heap[value.number]):
                    _escape(self.ctx, value)
                return self.write(self.heap[value.number])
            case Choice():
                with overriding(self, in_option=True, may_be_skipped=True):
                    return "choice", self._number(value.tag), *self._each(value.options)
            case NativeList():
                return self.rows, self._number(value.value), self.row(self.ctx.decisions.list_items[value.site] or NONE)
            case NativeRecord():
                return self.rows.replace("rows", "record"), self._number(value.value)
        return "value", self._number(value.value)

    def _is_large_literal(self, value: Virtual) -> bool:
        """Whether it holds many constants, none of which has an object of its own yet."""
        if len(value.items) <= MAX_INLINE or self.ctx.policy.standalone or not all(map(is_data, value.items)):
            return False
        return not any(isinstance(x, Virtual) and (x.origin or object_for(self.ctx, x)) for x in parts(value))

    def _can_box_first(self, value: Abstract, identity: object) -> bool:
        """False for a closure inside itself, and inside a choice's option, which may hold placeholders."""
        if isinstance(value, VirtualContainer | Array) or made_by(value, caught_error):
            return True
        return not self.in_option and self.boxed.get(identity, identity) is not None

    def _each(self, values: Sequence[Abstract]) -> list[Materialisation]:
        return [self.write(value) for value in values]

    def _once(self, value: Abstract, identity: object, keys: dict[object, Constant]) -> Materialisation:
        """After a mention that may be skipped, the next one has to describe it again."""
        key = keys.get(identity) or keys.setdefault(identity, reference(len(keys)))
        if identity not in self.boxed:
            self.boxed[identity] = None
            item = self.write(value, identity)
            self.boxed[identity] = key
            if self.may_be_skipped:
                del self.boxed[identity]
            return "once", self._number(key), item
        if self.boxed[identity] is not None:
            return "once", self._number(key)
        if isinstance(value, VirtualContainer):  # it holds itself
            _escape(self.ctx, value)
        return self.write(value, identity)

    def _box_once(self, value: Abstract, identity: object) -> Value:
        def emit(kind: type[ops.Materialise], part: Abstract, own: object = None) -> Value:
            return _Writer(self.ctx, self.heap, self.shared, self.boxed, self.rows).emit(kind, part, own).result

        if identity not in self.boxed and (content := self.own_closure(value)):
            self.boxed[identity] = cell = emit(ops.Box, Virtual(CellType, ()))
            emit(ops.Pycall, Virtual(setattr, (Object(cell), Const("cell_contents"), content)))
        elif identity not in self.boxed:
            self.boxed[identity] = None
            self.boxed[identity] = emit(ops.Box, value, identity)
        if (boxed := self.boxed[identity]) is None:  # it holds itself
            assert isinstance(value, VirtualContainer)
            _escape(self.ctx, value)
        return boxed

    def own_closure(self, cell: Abstract) -> Abstract | None:
        """What a cell holds, if that is a function that refers to the cell: an inner function that is recursive."""
        if not isinstance(cell, VirtualContainer) or self.heap[cell.number].maker is not protocol.make_cell:
            return None
        (content,) = self.heap[cell.number].items
        is_function = made_by(content, protocol.make_function)
        return content if is_function and cell in self.ctx.reachable([content], self.heap) else None

    def row(self, template: Abstract, width: int = 0) -> Materialisation:
        """A table's has a `width`: so many items follow the hash in each entry."""
        outer, fields = self.fields, [Value(type) for type in templates.phi_types(template)]
        numbered = {value: -len(outer) - 1 - place for place, value in enumerate(fields)}
        with overriding(self, fields=outer | numbered, may_be_skipped=True):
            item = templates.instantiate(None, template, fields)
            return self.write(make_tuple(children(item)[1:] or [NONE] * width) if width else item)


def _imitates_iterator(content: Virtual) -> bool:
    """The library stands in for `filter` and the like with generator expressions, which Python must not see."""
    return content.maker is generator and isinstance(home_of(content.items[0]), Const)


def _escape(ctx: Context, ref: VirtualContainer) -> NoReturn:
    ctx.decisions.escaped.add(ref.site)
    raise Restart(ref.site)


def _renumber(materialisation: Materialisation, operands: int) -> Materialisation:
    """Now that the operands are counted, the fields -1, -2, ... of rows get the numbers that follow theirs."""
    kind, *rest = materialisation
    items = (_renumber(x, operands) if isinstance(x, tuple) else x if x >= 0 else operands - x - 1 for x in rest)
    return kind, *items
