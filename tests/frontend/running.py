"""Runs cfg, and reduces what a call did to something that can be compared."""

import inspect
import itertools
import sys

from jitfront.frontend.cfg import Branch, Goto, Immediate, Next, ReturnValue, Throw
from jitfront.frontend.protocol import UNBOUND, unbound_error
from jitfront.frontend.read import read_cfg
from jitfront.frontend.resume import Frame, resume

MODES = ("PSJit", "PIJit")


def cfg_of(function, mode="PSJit"):
    return read_cfg(function.__code__, mode, function.__globals__)


def start(function, mode, *arguments):
    bound = inspect.signature(function, follow_wrapped=False).bind(*arguments)
    bound.apply_defaults()
    return Frame(function, cfg_of(function, mode), 0, 0, dict(bound.arguments))


def run(function, mode, *arguments):
    return resume([start(function, mode, *arguments)])


def instructions(cfg):
    return [instruction for block in cfg.blocks for instruction in block.instructions]


def functions_called(cfg):
    heads = (instruction.operands[0] for instruction in instructions(cfg) if instruction.opcode == "call")
    return [head.value for head in heads if isinstance(head, Immediate)]


def describe(error):
    if error is None:
        return None
    return type(error), str(error), describe(error.__context__), describe(error.__cause__), error.__suppress_context__


def observe(action):
    """Calls `action(log)`."""
    log = []
    try:
        result = repr(action(log))
    except BaseException as error:
        result = describe(error)
    return result, log, sys.exception()


class Stepper:
    """Takes cfg at its word, one call at a time, as the specialiser does. It shares no code with `resume`."""

    def __init__(self, frame):
        self.frame, self.steps, self.result = frame, 0, UNBOUND

    def advance(self, count=None):
        for _ in itertools.islice(itertools.count(), count):
            if self.result is UNBOUND:
                self.step()
            else:
                break
        return self

    def advance_to_call_of(self, function):
        while True:
            match self.frame.cfg.blocks[self.frame.block].instructions[self.frame.index :]:
                case [next_one, *_] if next_one.opcode == "call" and self.read(next_one.operands[0]) is function:
                    return self.frame
            self.step()

    def finish(self):
        return resume([self.frame]) if self.result is UNBOUND else self.result

    def read(self, operand):
        return operand.value if isinstance(operand, Immediate) else self.frame.registers.get(operand, UNBOUND)

    def step(self):
        frame = self.frame
        block = frame.cfg.blocks[frame.block]
        self.steps += 1
        try:
            if frame.index < len(block.instructions):
                instruction = block.instructions[frame.index]
                frame.registers[instruction.target] = self.evaluate(instruction)
                frame.index += 1
            else:
                frame.block, frame.index = self.follow(block.terminator), 0
        except BaseException as error:
            if block.handler is None:
                raise
            frame.registers[block.handler.target] = error
            frame.block, frame.index = block.handler.block, 0

    def evaluate(self, instruction):
        function, name, values = self.frame.function, instruction.name, list(map(self.read, instruction.operands))
        match instruction.opcode:
            case "load_local" if values[0] is UNBOUND:
                raise unbound_error(name, False)
            case "move" | "load_local":
                return values[0]
            case "load_global":
                return eval(name, function.__globals__)
            case "globals":
                return function.__globals__
            case "free_cell":
                return function.__closure__[function.__code__.co_freevars.index(name)]
        split = len(values) - len(instruction.keywords)
        return values[0](*values[1:split], **dict(zip(instruction.keywords, values[split:])))

    def follow(self, end):
        match end:
            case Goto():
                return end.block
            case Branch():
                assert type(self.read(end.condition)) is bool
                return end.if_true if self.read(end.condition) else end.if_false
            case Next():
                item = self.frame.registers[end.target] = next(self.read(end.iterator), UNBOUND)
                return end.done if item is UNBOUND else end.body
            case ReturnValue():
                self.result = self.read(end.value)
            case Throw([error, cause]):
                raise self.read(error) from self.read(cause)
            case Throw([error]):
                raise self.read(error)
            case Throw():
                raise
