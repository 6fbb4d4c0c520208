"""Prepares the operations of a block, so that each finds its inputs on top of the stack and in the right order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from jitfront.frontend.cfg import Operand, Register
from jitfront.frontend.emit.registers import LastUses, last_uses
from jitfront.frontend.emit.selection import MAY_BE_NULL, Operation
from jitfront.frontend.versions import VERSION

# The instructions that leave no input on the stack or in a variable.
_CONSUMERS = (
    "BINARY_", "UNARY_", "BUILD_", "CALL_FUNCTION_EX", "UNPACK_", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "TO_BOOL",
    "GET_ITER", "LOAD_ATTR", "STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR", "LIST_", "SET_ADD", "MAP_ADD",
)  # fmt: skip
_CHANGE_A_SLOT = ("STORE_FAST", "DELETE_FAST", "MAKE_CELL")


def ordered(
    operations: list[Operation], live_out: set[Register], pinned: set[Register], fresh: Callable[[str], Register]
) -> list[tuple[Operation, LastUses]]:
    def uses_of(operations: Sequence[Operation]) -> list[LastUses]:
        reads = ([x for x in (*each.inputs, each.container) if type(x) is str] for each in operations)
        return last_uses([(read, each.outputs) for read, each in zip(reads, operations)], live_out, pinned)

    _store_from_the_top(operations)
    uses = uses_of(operations)
    if VERSION >= (3, 14):
        _borrow(operations, uses)
    hoisted = _hoisted(operations, uses, fresh)
    return list(zip(hoisted, uses if len(hoisted) == len(operations) else uses_of(hoisted)))


def _store_from_the_top(operations: list[Operation]) -> None:
    """Like CPython, runs `a, b = x, y` as a store to `b` and then to `a`, also for three variables."""
    defined: dict[object, int] = {}
    run: list[Operation] = []
    for index, operation in enumerate(operations):
        is_store = len(operation.code) == 1 and operation.code[0][0] == "STORE_FAST" and operation.inputs[0] in defined
        if run and not (is_store and operation.line == run[0].line):
            if 1 < len(run) == len({store.code[0] for store in run}) <= 3:
                operations[index - len(run) : index] = sorted(run, key=lambda store: -defined[store.inputs[0]])
            run = []
        if is_store:
            run.append(operation)
        for output in operation.outputs:
            defined[output] = index


def _hoisted(operations: list[Operation], uses: list[LastUses], fresh: Callable[[str], Register]) -> list[Operation]:
    """In `1 + f(x)`, pushes the 1 before `f(x)` is computed. So too for a copy, or a value from further down."""
    starts: dict[object, int] = {}  # for the values whose whole computation is in the block
    defined: dict[object, int] = {}
    early: dict[int, list[Operation]] = defaultdict(list)
    for index, (operation, (dying, _)) in enumerate(zip(operations, uses)):
        inputs, waiting, start = list(operation.inputs), 0, index
        for place, value in enumerate(operation.inputs):
            if value not in dying:
                continue
            start = min(start, at := starts.get(value, -1))
            if at < 0:
                continue
            group = inputs[waiting:place]
            is_ready = not group or (defined.get(group[-1]) == at - 1 and dying.issuperset(group))
            if not is_ready and all(defined.get(member, -1) < at for member in group):
                inputs[waiting:place] = names = [fresh(MAY_BE_NULL) for _ in group]
                early[at].insert(0, Operation(group, (), names, operations[at].line))
                operations[index] = operation._replace(inputs=inputs)
            waiting = place
        for output in operation.outputs:
            starts[output], defined[output] = start, index
    return [each for index, operation in enumerate(operations) for each in (*early.get(index, ()), operation)]


def _borrow(operations: list[Operation], uses: list[LastUses]) -> None:
    """A load needs no reference of its own if the value is used up before its variable changes."""
    loans: dict[Operand, int] = {}  # the load that each value came from
    for index, (operation, (dying, _)) in enumerate(zip(operations, uses)):
        names = [name for name, _ in operation.code]
        for name, slot in operation.code:
            if name in _CHANGE_A_SLOT:
                loans = {value: load for value, load in loans.items() if operations[load].code[0][1] != slot}
        held = {value: loans.pop(value) for value in operation.inputs if value in loans}
        for output in operation.outputs:
            loans.pop(output, None)
        if names in (["LOAD_FAST"], ["LOAD_FAST", "CALLEE"]):
            loans[operation.outputs[0]] = index
        elif names == ["LOAD_ATTR", "CALLEE"]:  # which may leave its input as `self`
            loans.update((operation.outputs[0], load) for value, load in held.items() if value in dying)
        elif names and (names[0] in ("CALL", "RETURN_VALUE") or names[0].startswith(_CONSUMERS)):
            for value, load in held.items():
                if value in dying:
                    (_, slot), *rest = operations[load].code
                    operations[load] = operations[load]._replace(code=[("LOAD_FAST_BORROW", slot), *rest])
                elif value not in operation.outputs:
                    loans[value] = load
