"""Instruction selection: the bytecode for each instruction of a CFG, with the values that it pops and pushes."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from jitfront.frontend import protocol
from jitfront.frontend.cfg import Immediate, Instruction, Operand, Register, registers_read
from jitfront.frontend.emit.assembler import BINARY_OPERATORS, COMPARISONS, Label, Snippet
from jitfront.frontend.emit.registers import RegisterFacts, is_unbound
from jitfront.frontend.versions import CONVERSION_CODES, VERSION
from jitfront.records import NamedTuple

NULL = Immediate(None)
"""An empty place on the stack, told from None by identity."""

MAY_BE_NULL = "?"
"""Ends the name of a value on the stack that can be moved, but not copied or popped."""

DROP: Snippet = [("DROP", 0)]
"""The code of an operation that ends the life of an iterator."""


class Operation(NamedTuple):
    """Code that replaces its inputs, on top of the stack, with its outputs."""

    inputs: Sequence[Operand]
    code: Snippet
    outputs: Sequence[Register]
    line: int
    container: Register | None = None  # It stays where it is, and its depth is the argument of the code.
    fallback: Snippet = ()  # What runs in place of the code, which has no inputs, if that raises.


def _one(name: str, argument: Any = 0) -> Snippet:
    return [(name, argument)]


# By the function and the number of its arguments: the code, and the order in which that wants them.
_SIMPLE: dict[tuple[Any, int], tuple[Snippet, Sequence[int]]] = {
    **{(function, 2): (_one("BINARY_OP", function), (0, 1)) for function in BINARY_OPERATORS},
    **{(function, 2): (_one("COMPARE_OP", (function, False)), (0, 1)) for function in COMPARISONS},
    **{(function, 1): (_one("CONVERT_VALUE", function), (0,)) for function in CONVERSION_CODES[1:]},
    (operator.is_, 2): (_one("IS_OP", 0), (0, 1)),
    (operator.is_not, 2): (_one("IS_OP", 1), (0, 1)),
    (operator.contains, 2): (_one("CONTAINS_OP"), (1, 0)),
    (operator.getitem, 2): (_one("BINARY_SUBSCR"), (0, 1)),
    (operator.neg, 1): (_one("UNARY_NEGATIVE"), (0,)),
    (operator.pos, 1): (_one("UNARY_POSITIVE"), (0,)),
    (operator.invert, 1): (_one("UNARY_INVERT"), (0,)),
    (operator.truth, 1): (_one("TO_BOOL"), (0,)),
    (operator.not_, 1): ([("TO_BOOL", 0), ("UNARY_NOT", 0)], (0,)),
    (protocol.yield_value, 1): ([("YIELD_VALUE", int(VERSION == (3, 12))), ("RESUME", 1)], (0,)),
    (iter, 1): (_one("GET_ITER"), (0,)),
    (slice, 2): (_one("BUILD_SLICE", 2), (0, 1)),
    (slice, 3): (_one("BUILD_SLICE", 3), (0, 1, 2)),
    (format, 2): (_one("FORMAT_WITH_SPEC"), (0, 1)),
}
_WITHOUT_RESULT: dict[tuple[Any, int], tuple[Snippet, Sequence[int]]] = {
    (operator.setitem, 3): (_one("STORE_SUBSCR"), (2, 0, 1)),
    (operator.delitem, 2): (_one("DELETE_SUBSCR"), (0, 1)),
    (protocol.pop_exception, 1): (_one("POP_EXCEPT"), (0,)),
    (protocol.reraise, 1): (_one("RERAISE"), (0,)),
}
# The instruction, and how many of its inputs it leaves on the stack.
_INSPECTORS: dict[Any, tuple[str, int]] = {
    protocol.exception_matches: ("CHECK_EXC_MATCH", 1),
    protocol.is_sequence: ("MATCH_SEQUENCE", 1),
    protocol.is_mapping: ("MATCH_MAPPING", 1),
    protocol.match_keys: ("MATCH_KEYS", 2),
    len: ("GET_LEN", 1),
}
_BUILDERS: dict[Any, str] = {
    protocol.build_tuple: "BUILD_TUPLE",
    protocol.build_list: "BUILD_LIST",
    protocol.build_set: "BUILD_SET",
    protocol.build_dict: "BUILD_MAP",
    protocol.join_strings: "BUILD_STRING",
}
_FILLERS: dict[Any, str] = {
    list.append: "LIST_APPEND",
    list.extend: "LIST_EXTEND",
    set.add: "SET_ADD",
    set.update: "SET_UPDATE",
    protocol.merge_mapping: "DICT_UPDATE",
}
_OTHERS = (
    getattr, setattr, delattr, protocol.load_cell, protocol.store_cell, protocol.make_cell, protocol.unpack,
    protocol.unpack_starred, protocol.call_unpacked, protocol.merge_keywords, protocol.import_from,
    protocol.exit_method, protocol.enter_context, protocol.match_class, protocol.push_exception, tuple,
)  # fmt: skip
_KNOWN = {id(f) for f in (*(f for f, _ in (*_SIMPLE, *_WITHOUT_RESULT)), *_INSPECTORS, *_BUILDERS, *_FILLERS, *_OTHERS)}


def _function_of(step: Instruction) -> Any:
    head = step.operands[0] if step.opcode == "call" and not step.keywords else None
    return head.value if isinstance(head, Immediate) else None


def _raising(name: str, is_free: bool) -> Snippet:
    error = functools.partial(protocol.unbound_error, name, is_free)
    return [("LOAD_CONST", error), ("CALLEE", False), ("CALL", (0, ())), ("RAISE_VARARGS", 1)]


def unbind(slot: int) -> Snippet:
    return [("PUSH_NULL", 0), ("STORE_FAST", slot)]


class Selector:
    """A temporary that is only ever called takes two places on the stack, so that a method need not be bound."""

    def __init__(self, registers: RegisterFacts) -> None:
        self.registers = registers
        self._numbers = itertools.count()
        self._callees: dict[Operand, bool] = {}  # with whether each may be a method and its `self`
        self._unpacked_calls: dict[Operand, tuple[Operand, Operand]] = {}  # by the dict of their keywords
        self._supers: set[Operand | None] = set()
        self._makers: dict[Operand | None, Any] = {}  # the function that gives each its value, if there is just one
        self._classify_registers()

    def _classify_registers(self) -> None:
        """Finds what can only be told from all the reads or all the writes of a register."""
        registers = self.registers
        others: set[Operand | None] = {*registers.received, *registers.parameters}  # which are not mere callees
        self._makers.update(dict.fromkeys(others))
        for number, block in registers.blocks.items():
            others.update(registers_read(block.terminator))
            for step, (dying, _) in zip(block.instructions, registers.last_uses[number]):
                operands, function = step.operands, _function_of(step)
                if step.target in registers.temporaries:
                    self._makers[step.target] = None if step.target in self._makers else function
                if function is protocol.call_unpacked:
                    self._unpacked_calls[operands[3]] = operands[1], operands[2]
                    operands = operands[1:]
                elif function is protocol.exit_method and VERSION < (3, 14):
                    others.add(step.target)
                elif step.opcode == "load_global" and step.name == "super" and VERSION >= (3, 12):
                    self._supers.add(step.target)
                if step.opcode == "call" and operands[0] in dying and operands[0] in registers.temporaries:
                    self._callees[operands[0]] = function is None and self._callees.get(operands[0], True)
                    operands = operands[1:]
                others.update(operands)
        others |= self._supers
        self._callees = {callee: kind for callee, kind in self._callees.items() if callee not in others}

    def places(self, live: set[Register]) -> set[Register]:
        """The names on the stack for those of the registers that are there."""
        return {name for register in live & self.registers.temporaries for name in self._places(register)}

    def _places(self, register: Register) -> list[Register]:
        if register in self._callees:
            return [f"{register}:0{MAY_BE_NULL}", f"{register}:1{MAY_BE_NULL}"]
        return [register]

    def fresh(self, suffix: str = "") -> Register:
        return f"#{next(self._numbers)}{suffix}"

    def select(self, number: int) -> tuple[list[Operation], list[Operand]]:
        """The operations of a block, and the inputs of its terminator."""
        registers, block = self.registers, self.registers.blocks[number]
        self._out: list[Operation] = []
        self._bound = set(registers.bound_in[number])
        self._steps, self._last_uses, self._index = block.instructions, registers.last_uses[number], 0
        self._line = self._steps[0].line if self._steps else block.terminator.line
        if number == registers.order[0]:
            self._take_parameters()
        while self._index < len(self._steps):
            first = self._index
            self._line = self._steps[first].line
            self._instruction(self._steps[first])
            self._index += 1
            for step in self._steps[first : self._index]:
                registers.note_bindings(step, self._bound)
        self._line = block.terminator.line
        match block.terminator._asdict():
            case {"operands": operands}:
                return self._out, self._inputs(operands)
            case {"condition": operand} | {"iterator": operand} | {"value": operand}:
                return self._out, self._inputs([operand])
        return self._out, []

    def _take_parameters(self) -> None:
        for slot, name in enumerate(self.registers.parameters):
            if name in self.registers.temporaries:
                self._out.append(Operation((), [("LOAD_FAST", slot), ("DELETE_FAST", slot)], [name], self._line))

    # Operands and results

    def _slot(self, operand: Operand | None) -> int | None:
        """None for all but a variable."""
        if isinstance(operand, str) and operand not in self.registers.temporaries:
            return self.registers.slots.get(operand)
        return None

    def _is_bound(self, variable: Operand) -> bool:
        return self._slot(variable) in self._bound

    def _load(self, slot: int, target: Register | None, fallback: Snippet = ()) -> None:
        if slot in self._bound:
            self._emit((), _one("LOAD_FAST", slot), target)
        else:
            self._emit((), _one("LOAD_FAST_CHECK", slot), target, fallback)

    def _inputs(self, operands: Sequence[Operand]) -> list[Operand]:
        inputs = list(operands)
        for place, operand in enumerate(operands):
            if (slot := self._slot(operand)) is not None:
                inputs[place] = loaded = self.fresh()
                self._load(slot, loaded)
        return inputs

    def _effect(self, operands: Sequence[Operand], code: Snippet, container: Register | None = None) -> None:
        self._out.append(Operation(self._inputs(operands), code, (), self._line, container))

    def _emit(
        self, operands: Sequence[Operand], code: Snippet, target: Register | None, fallback: Snippet = ()
    ) -> None:
        """The code pushes one value, which goes to `target`."""
        inputs = self._inputs(operands)
        is_callee, slot = target in self._callees, self._slot(target)
        if fallback and (is_callee or slot is not None):
            self._out.append(Operation(inputs, code, [value := self.fresh()], self._line, None, fallback))
            self._emit([value], (), target)
        elif target is None:
            self._out.append(Operation(inputs, code, [self.fresh()], self._line, None, fallback))
        elif is_callee:
            code = [*code, ("CALLEE", self._callees[target] and bool(code))]
            self._out.append(Operation(inputs, code, self._places(target), self._line))
        elif slot is not None:
            self._out.append(Operation(inputs, [*code, ("STORE_FAST", slot)], (), self._line))
        else:
            self._out.append(Operation(inputs, code, [target], self._line, None, fallback))

    def _emit_several(self, operands: Sequence[Operand], code: Snippet, targets: Sequence[Operand | None]) -> None:
        temporaries = self.registers.temporaries
        outputs = [t if t in temporaries and t not in self._callees else self.fresh() for t in targets]
        self._out.append(Operation(self._inputs(operands), code, outputs, self._line))
        for output, target in zip(outputs, targets):
            if isinstance(target, str) and output != target:
                self._emit([output], (), target)

    def _only_user(self, step: Instruction) -> Instruction | None:
        """The next instruction, if nothing else reads the result of `step`."""
        following = self._index + 1
        if following < len(self._steps) and step.target in self.registers.temporaries:
            user = self._steps[following]
            if step.target in self._last_uses[following][0] and user.operands.count(step.target) == 1:
                return user
        return None

    def _absorb(self) -> None:
        """The next instruction is selected together with the current one."""
        self._index += 1
        self._line = self._steps[self._index].line

    # Instructions

    def _instruction(self, step: Instruction) -> None:
        match step.opcode:
            case "call":
                function = _function_of(step)
                if not (self._special(step, function) if id(function) in _KNOWN else self._super_attribute(step)):
                    self._call(step.operands[0], step.operands[1:], step.keywords, step.target)
            case "load_local" if (slot := self._slot(step.operands[0])) is not None:
                is_named = slot < self.registers.first_free and self.registers.names[slot] == step.name
                self._load(slot, step.target, () if is_named else _raising(step.name, False))
            case "move" | "load_local":
                self._move(step)
            case "load_global":
                self._emit((), _one("LOAD_GLOBAL", step.name), step.target)
            case "globals":
                if not self._use_of_globals(step):
                    self._call(Immediate(globals), (), (), step.target)
            case "free_cell":
                if (slot := self.registers.free_slots[step.name]) != self._slot(step.target):
                    self._load(slot, step.target)

    def _call(
        self, function: Operand, arguments: Sequence[Operand], keywords: Sequence[str], target: str | None
    ) -> None:
        self._emit([*self._callee(function), *arguments], _one("CALL", (len(arguments), keywords)), target)

    def _callee(self, function: Operand) -> Sequence[Operand]:
        if isinstance(function, str) and function in self._callees:
            return self._places(function)
        return [function, NULL] if VERSION >= (3, 13) else [NULL, function]

    def _move(self, step: Instruction) -> None:
        (source,), slot = step.operands, self._slot(step.target)
        if is_unbound(source) and slot is not None and slot >= self.registers.first_free:
            self._effect((), [*unbind(slot), ("MAKE_CELL", slot)])  # `f_locals` takes a cell there for granted.
        elif is_unbound(source) and slot is not None:
            self._effect((), _one("DELETE_FAST", slot) if slot in self._bound else unbind(slot))
        elif is_unbound(source) and step.target in self.registers.iterators:
            self._effect([step.target], DROP)
        elif self.registers.may_be_unbound(source):
            if (origin := self._slot(source)) is not None:
                self._load(origin, source := self.fresh(), _one("LOAD_CONST", protocol.UNBOUND))
            if slot is None:
                return self._emit([source], (), step.target)
            store, bound = [("COPY", 1), ("STORE_FAST", slot)], Label()
            test = [("LOAD_CONST", protocol.UNBOUND), ("IS_OP", 0), ("POP_JUMP_IF_FALSE", bound)]
            empty_cell = [("MAKE_CELL", slot)] if step.target in self.registers.cells else []
            self._effect([source], [*store, *test, *unbind(slot), *empty_cell, ("LABEL", bound)])
        else:
            self._emit([source], (), step.target)

    def _special(self, step: Instruction, function: Any) -> bool:
        """Select the bytecode that stands for this call. False if there is none."""
        arguments, target = step.operands[1:], step.target
        if entry := _SIMPLE.get((function, len(arguments))):
            self._emit([arguments[place] for place in entry[1]], entry[0], target)
        elif function in _BUILDERS:
            count = len(arguments) // 2 if function is protocol.build_dict else len(arguments)
            self._emit(arguments, _one(_BUILDERS[function], count), target)
        elif function in _INSPECTORS:
            name, left = _INSPECTORS[function]
            self._emit_several(arguments, _one(name), [*arguments[:left], target])
        else:
            return self._special_effect(function, arguments) if target is None else self._special_value(step, function)
        return True

    def _special_effect(self, function: Any, arguments: Sequence[Operand]) -> bool:
        match function, *arguments:
            case operator.setitem, str(container), key, value if self._makers.get(container) is protocol.build_dict:
                self._effect([key, value], _one("MAP_ADD"), container)
            case _ if entry := _WITHOUT_RESULT.get((function, len(arguments))):
                self._effect([arguments[place] for place in entry[1]], entry[0])
            case _, str(container), value if function in _FILLERS and container in self.registers.temporaries:
                self._effect([value], _one(_FILLERS[function]), container)
            case _, owner, Immediate(str(name)), value if function is setattr:
                self._effect([value, owner], _one("STORE_ATTR", name))
            case _, owner, Immediate(str(name)) if function is delattr:
                self._effect([owner], _one("DELETE_ATTR", name))
            case protocol.store_cell, cell, value if self._is_bound(cell) and not self.registers.may_be_unbound(value):
                self._effect([value], _one("STORE_DEREF", self._slot(cell)))
            case protocol.merge_keywords, str(keywords), mapping if self._is_for_a_callee(keywords):
                # For the message of an error, the instruction looks for the function below the arguments.
                callee, positional = self._unpacked_calls[keywords]
                inputs = self._inputs([*self._callee(callee), positional, keywords, mapping])
                outputs = [x if isinstance(x, str) else self.fresh() for x in inputs[:-1]]
                self._out.append(Operation(inputs, _one("DICT_MERGE", 1), outputs, self._line))
            case _:
                return False
        return True

    def _is_for_a_callee(self, keywords: Register) -> bool:
        return keywords in self._unpacked_calls and self._unpacked_calls[keywords][0] in self._callees

    def _special_value(self, step: Instruction, function: Any) -> bool:
        target, registers = step.target, self.registers
        match function, *step.operands[1:]:
            case _, owner, Immediate(str(name)) if function is getattr:
                self._emit([owner], _one("LOAD_ATTR", name), target)
            case protocol.load_cell, str(cell), Immediate(name), Immediate(free) if self._is_bound(cell):
                slot = registers.slots[cell]
                is_named = slot >= registers.first_free if free else registers.names[slot : slot + 1] == [name]
                self._emit((), _one("LOAD_DEREF", slot), target, () if is_named else _raising(name, free))
            case protocol.call_unpacked, callee, positional, keywords:
                self._emit([*self._callee(callee), positional, keywords], _one("CALL_FUNCTION_EX", 1), target)
            case protocol.unpack, value, Immediate(count):
                self._unpack(step, value, _one("UNPACK_SEQUENCE", count), count)
            case protocol.unpack_starred, value, Immediate(before), Immediate(after):
                self._unpack(step, value, _one("UNPACK_EX", after << 8 | before), before + 1 + after)
            case protocol.import_from, module, Immediate(name):
                self._emit_several([module], _one("IMPORT_FROM", name), [module, target])
            case protocol.match_class, subject, cls, names, Immediate(count):
                self._emit([subject, cls, names], _one("MATCH_CLASS", count), target)
            case protocol.push_exception, error:
                self._emit_several([error], _one("PUSH_EXC_INFO"), [target, error])
            case _, items if function is tuple and self._makers.get(items) is protocol.build_list:
                self._emit([items], _one("LIST_TO_TUPLE"), target)
            case protocol.make_cell, content:
                return self._make_cell(step, content)
            case protocol.exit_method, manager:
                return self._open_context(step, manager)
            case protocol.enter_context, manager if VERSION >= (3, 14):
                self._emit([manager], [("LOAD_SPECIAL", 0), ("CALL", (0, ()))], target)
            case _:
                return False
        return True

    # Several instructions at once

    def _unpack(self, step: Instruction, value: Operand, code: Snippet, count: int) -> None:
        """The tuple is not made if all that follows is to take its items."""
        users = self._steps[self._index + 1 : self._index + 1 + count]
        taken = [_function_of(user) is operator.getitem and _item_taken(user, step.target) for user in users]
        if taken == [(place,) for place in range(count)] and self._is_dead_after(step.target, count):
            self._emit_several([value], code, [user.target for user in reversed(users)])
            self._index += count
        else:
            items = [self.fresh() for _ in range(count)]
            self._out.append(Operation(self._inputs([value]), code, items[::-1], self._line))
            self._emit(items, _one("BUILD_TUPLE", count), step.target)

    def _is_dead_after(self, register: Register | None, count: int) -> bool:
        return register in self.registers.temporaries and register in self._last_uses[self._index + count][0]

    def _make_cell(self, step: Instruction, content: Operand) -> bool:
        user = self._only_user(step)
        if not (user and user.opcode == "move" and (slot := self._slot(user.target)) is not None):
            return False
        if not (is_unbound(content) or (content == user.target and slot in self._bound)):
            return False
        self._absorb()
        self._effect((), [*(unbind(slot) if is_unbound(content) else ()), ("MAKE_CELL", slot)])
        return True

    def _open_context(self, step: Instruction, manager: Operand) -> bool:
        if VERSION >= (3, 14) and step.target and self._callees.get(step.target):
            places = self._places(step.target)
            self._out.append(Operation(self._inputs([manager]), _one("LOAD_SPECIAL", 1), places, self._line))
            return True
        match self._steps[self._index + 1 : self._index + 2]:
            case [Instruction("call", value, (Immediate(protocol.enter_context), entered))] if VERSION < (3, 14):
                if entered == manager:
                    self._absorb()
                    self._emit_several([manager], _one("BEFORE_WITH"), [step.target, value])
                    return True
        return False

    def _super_attribute(self, step: Instruction) -> bool:
        if step.operands[0] in self._supers and len(step.operands) == 3 and not step.keywords:
            match user := self._only_user(step):
                case Instruction(operands=(_, _, Immediate(str(name)))) if _function_of(user) is getattr:
                    self._absorb()
                    self._emit(step.operands, _one("LOAD_SUPER_ATTR", name), user.target)
                    return True
        return False

    def _use_of_globals(self, step: Instruction) -> bool:
        user = self._only_user(step)
        if user is None:
            return False
        self._line, function = user.line, _function_of(user)
        match function, *user.operands[1:]:
            case operator.setitem, step.target, Immediate(str(name)), value if user.target is None:
                self._effect([value], _one("STORE_GLOBAL", name))
            case protocol.delete_global, step.target, Immediate(str(name)) if user.target is None:
                self._effect((), _one("DELETE_GLOBAL", name))
            case protocol.import_name, step.target, Immediate(str(name)), members, level:
                self._emit([level, members], _one("IMPORT_NAME", name), user.target)
            case protocol.make_function, code, step.target, defaults, keyword_defaults, cells, annotations:
                attributes = {1: defaults, 2: keyword_defaults, 4: annotations, 8: cells}
                given = {flag: x for flag, x in attributes.items() if isinstance(x, str) or x.value is not None}
                self._emit([*given.values(), code], _one("MAKE_FUNCTION", sum(given)), user.target)
            case _:
                return False
        self._absorb()
        return True


def _item_taken(step: Instruction, container: Register | None) -> tuple[Any, ...]:
    match step.operands:
        case (_, source, Immediate(key)) if source == container:
            return (key,)
    return ()
