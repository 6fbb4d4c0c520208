"""Random functions of a log, which nest control flow, handlers and expressions that branch, and log what they free."""

import random
import sys


class Value:
    """Logs its end, so that the log shows how long each value lived."""

    def __init__(self, log, number):
        self.log, self.number = log, number

    def __del__(self):
        self.log.append(f"free {self.number}")

    def __enter__(self):
        return self.number

    def __exit__(self, kind, error, traceback):
        self.log.append(("exit", self.number, kind))
        return self.number % 2

    def add(self, x, y=0):
        return self.number + x + y


def note(log, *values, **named):
    log.append((values, named, repr(sys.exception())))
    return len([entry for entry in log if not isinstance(entry, str)]) % 5


def items(log, count):
    try:
        yield from range(count)
    finally:
        log.append("closed")


_EXPRESSIONS = """
    ({e} + {e}) | (3 - {e}) | (7 // {e}) | ({e} if {e} else {e}) | ({e} and {e}) | ({e} or {e}) | (not {e})
    ({e} < {e} <= {e}) | ({e} in [1, {e}]) | note(log, 1, {e}, k={e}) | note(log, *[{e}], **{'k': {e}})
    Value(log, {n}).add({e}, y={e}) | xs[{e} % 3] | len(xs[{e}:{e}]) | len(f'{{v}!r}{{v}:3}')
    sum([{e} for {v} in items(log, 2) if {e}]) | len({{e}: {e} for {v} in (1, 2) for {v} in range(2)})
    (lambda z=1: z + c)() | ({e} is None)
"""
_SIMPLE = """
    {v} = {e} | {v} += {e} | {v}, {v} = {e}, {e} | {v} = xs[0] = {e} | xs[{e} % 3] += {e} | note(log, {e})
    xs[0], xs[{e} % 3] = {e}, {e} | {v}, *_, xs[1] = [{e}, 2, {e}] | note(log, ({v} := {e}), {v})
    kept = Value(log, {n})
"""
_ENDINGS = ["return {e}", "raise KeyError({e})", "del {v}", "raise"]
_COMPOUND = [
    ["if {e}:"],
    ["if {e}:", "else:"],
    ["for {v} in items(log, 3):"],
    ["for {v} in range(2):", "else:"],
    ["while next(fuel, 0) and {e}:"],
    ["with Value(log, {n}) as {v}:"],
    ["try:", "finally:"],
    ["try:", "except Exception:"],
    ["try:", "except KeyError as error:", "except (NameError, ZeroDivisionError):", "else:", "finally:"],
]


def _choices(table):
    return [choice.strip() for line in table.strip().splitlines() for choice in line.split(" | ")]


def program(seed):
    choose = random.Random(seed).choice

    def fill(template, depth):
        def part(kind):
            if kind == "v" or (kind == "e" and choose(range(4)) > depth):
                return choose("abc")
            if kind == "n" or depth < 0:
                return str(choose(range(9)))
            return fill(choose(_choices(_EXPRESSIONS)), depth - 1)

        for kind in "vne":
            while f"{{{kind}}}" in template:
                template = template.replace(f"{{{kind}}}", part(kind), 1)
        return template

    def block(depth, in_loop):
        for _ in range(choose([1, 2])):
            if depth and choose([0, 1, 1]):
                for header in choose(_COMPOUND):
                    yield fill(header, 1)
                    yield from (f"    {line}" for line in block(depth - 1, in_loop or header[:3] in ("for", "whi")))
            else:
                yield fill(choose(_choices(_SIMPLE)), 2)
        if depth < 3 and not choose(range(4)):
            yield fill(choose(_ENDINGS + ["break", "continue"] * 2 * in_loop), 1)

    body = ["a, b, c, xs, fuel = 1, 2, 3, [0, 1, 2], iter([1] * 4)", *block(3, False), "return a, b, c, xs"]
    return "".join(["def f(log):\n", *(f"    {line}\n" for line in body)])
