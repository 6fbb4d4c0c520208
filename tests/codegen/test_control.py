import itertools
import random
import weakref

import numpy as np
import pytest
from native_graphs import (
    ARRAY,
    CALL,
    CALL_WITH,
    NUMBER,
    VALUE,
    Compared,
    assert_alike,
    assert_no_leak,
    build,
    graph_of,
    returning,
)

from jitfront.codegen.engine import compile_graph
from jitfront.ir.evaluate import evaluate
from jitfront.ir.outcome import PLAIN, Miss
from jitfront.ir.transforms.rebuild import simplify


@pytest.mark.parametrize("count", [0, 1, 5, 16384, 1_000_003])
def test_a_loop_in_strips_makes_every_iteration(count):
    text = f"""
        %n: i64 = unbox %count {NUMBER}
        %total: i64 = for %n, 0 ^iteration (%i: i64, %sum: i64) {{
          %next: i64 = add %sum, %i
          continue ^iteration %next
        }}
        {returning("%total")}"""
    assert build("count", text).run((count,)) == count * (count - 1) // 2


def test_arrays_swap_and_are_replaced_around_a_loop():
    text = f"""
        %n: i64 = unbox %count {NUMBER}
        %x: array<f64, 0> = unbox %a {ARRAY}
        %zeros: array<f64, 0> = alloc 3 [zeroed=True]
        %p: array<f64, 0>, %q: array<f64, 0>, %r: array<f64, 0> = for %n, %x, %zeros, %zeros ^iteration \
(%i: i64, %u: array<f64, 0>, %v: array<f64, 0>, %w: array<f64, 0>) {{
          %third: i64 = remainder %i, 3
          %swap: bool = equal %third, 0
          if %swap {{
            continue ^iteration %v, %u, %u
          }}
          %new: array<f64, 0> = map 3 (%k: i64) {{
            %old: f64 = load %v, %k
            %more: f64 = add %old, 1.0
            yield %more
          }}
          %alias: array<f64, 0> = view %new, 3, 0, 1 [links=((0, 0)), readonly=False]
          continue ^iteration %w, %alias, %x
        }}
        {returning("%p", "%q", "%r")}"""
    run, a = Compared("count a", text), np.arange(3.0)
    for count in range(8):
        run(count, a)
    assert run(0, a)[0] is a and run(1, a)[1] is a
    assert_no_leak(lambda: run.executable.run((7, a)), a)


class Token:
    pass


def test_an_object_is_released_after_its_last_use():
    text = f"""
        %token: object = pycall %make {CALL}
        %during: object = pycall %look, %token {CALL_WITH}
        %after: object = pycall %look, %during {CALL_WITH}
        return %after"""
    alive = weakref.WeakSet()

    def make():
        alive.add(token := Token())
        return token

    assert build("make look", text).run((make, lambda seen: (isinstance(seen, tuple) and seen, len(alive)))) == (
        (False, 1),
        0,
    )


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("guard False [number=70000]\nplain", Miss(70000)),
        ("plain", PLAIN),
        ('exit @0, %x, %held [materialisation=("call", ("value", 0), ("tuple", ("value", 1), ("value", 2)))]', 2),
        (f"raise @1, %x {CALL_WITH}", KeyError),
        (f"raise @1 {VALUE}", KeyError),
        (f"raise %x {VALUE}", TypeError),
        (f"%never: object = pycall @0, 3 {CALL_WITH}\n{returning('%x', '%held')}", TypeError),
    ],
)
def test_every_way_out_releases_everything(ending, expected):
    text = f"""
        %x: array<f64, 0> = alloc 30 [zeroed=True]
        %held: object = box %a [materialisation=("list", ("value", 0))]
        {ending}"""
    executable, token = build("a", text, len, KeyError), Token()

    def run():
        try:
            return executable.run((token,))
        except Exception as error:
            return type(error)

    assert run() == expected
    assert_no_leak(run, token)


def test_exit_calls_python_after_releasing_native_values():
    text = f"""
        %token: object = pycall %make {CALL}
        %x: array<f64, 0> = alloc 3 [zeroed=True]
        exit %resume, %x, %token {CALL_WITH}"""
    tokens = [Token()]
    watched = weakref.ref(tokens[0])
    assert build("make resume", text).run((tokens.pop, lambda x: (watched(), x.tolist()))) == (None, [0, 0, 0])


def test_raise_keeps_the_traceback():
    def caught():
        try:
            raise ValueError("first")
        except ValueError as error:
            return error

    with pytest.raises(ValueError, match="first") as raised:
        build("f", f"raise %f {CALL}").run((caught,))
    assert raised.traceback[-1].name == "caught"


class RandomProgram:
    """Nested loops, blocks and jumps that pass arrays, lists and objects about."""

    TYPES = ("array<i64, 0>", "object", "list<object, array<i64, 0>>")

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.count = 0

    def fresh(self):
        self.count += 1
        return f"%v{self.count}"

    def add(self, type, text):
        name = self.fresh()
        self.lines.append(f"{name}: {type} = {text}")
        return name

    def pick(self, scope, types):
        return [self.random.choice([name for name, found in scope if found == type][-4:]) for type in types]

    def coin(self, sides):
        drawn = self.add("i64", f"unbox {self.add('object', f'pycall %draw {CALL}')} {NUMBER}")
        return self.add("bool", f"equal {self.add('i64', f'remainder {drawn}, {sides}')}, 0")

    def leave(self, scope, targets):
        if targets and self.random.random() < 0.9:
            jump, types = self.random.choice(targets)
            self.lines.append(f"{jump} {', '.join(self.pick(scope, types))}")
            return
        materialisation = '("tuple", ("value", 0), ("value", 1), ("rows", 2, ("tuple", ("value", 3), ("value", 4))))'
        self.lines.append(
            f"return {self.add('object', f'box {self.joined(scope, self.TYPES)} [materialisation={materialisation}]')}"
        )

    def joined(self, scope, types):
        return ", ".join(self.pick(scope, types))

    def statements(self, scope, targets, depth):
        array, boxed, rows = self.TYPES
        for _ in range(self.random.randint(2, 5)):
            kind = self.random.randrange(10 if depth else 6)
            some_array, some_object, some_rows = self.pick(scope, self.TYPES)
            if kind == 0:
                scope.append((self.add(array, "alloc 1 [zeroed=True]"), array))
                self.lines.append(f"store {scope[-1][0]}, {self.count}, 0")
            elif kind == 1:
                scope.append((self.add(array, f"view {some_array}, 1, 0, 1 [links=((0, 0)), readonly=False]"), array))
            elif kind == 2:
                scope.append(
                    (self.add(boxed, f'box {some_object}, %token [materialisation=("list", ("value", 1))]'), boxed)
                )
            elif kind == 3:
                scope.append((self.add(array, f"unbox {self.add(boxed, f'box {some_array} {VALUE}')} {ARRAY}"), array))
            elif kind == 4:
                if self.random.random() < 0.5:
                    scope.append((some_rows := self.add(rows, "list_new"), rows))
                self.lines.append(f"list_append {some_rows}, {some_object}, {some_array}")
            elif kind == 5:
                first, second = self.fresh(), self.fresh()
                self.lines.append(f"{first}: {boxed}, {second}: {array} = list_get {some_rows}, 0")
                self.lines.append(f"list_set {some_rows}, 0, {some_object}, {some_array}")
                scope += [(first, boxed), (second, array)]
            elif kind == 6:
                self.lines.append(f"if {self.coin(3)} {{")
                self.leave(self.statements(list(scope), targets, depth - 1), targets)
                self.lines.append("}")
            else:
                scope += self.nested(("block", "for", "loop")[kind - 7], scope, targets, depth - 1)
        return scope

    def nested(self, kind, scope, targets, depth):
        types = self.random.choices(self.TYPES, k=self.random.randint(1, 3))
        results, carried = ([(self.fresh(), type) for type in types] for _ in range(2))
        heading, arguments = (", ".join(f"{name}: {type}" for name, type in names) for names in (results, carried))
        label, initial = f"^l{self.count}", self.joined(scope, types)
        inner, jump = [*scope, *carried], f"continue {label}"
        if kind == "for":
            self.lines.append(f"{heading} = for 3, {initial} {label} ({self.fresh()}: i64, {arguments}) {{")
        elif kind == "block":
            self.lines.append(f"{heading} = block {label} {{")
            inner, jump = list(scope), f"break {label}"
        else:
            self.lines += [f"{heading} = block {label}x {{", f"loop {initial} {label} ({arguments}) {{"]
            self.lines += [f"if {self.coin(3)} {{", f"break {label}x {self.joined(inner, types)}", "}"]
        self.statements(inner, [*targets, (jump, types)], depth)
        self.lines += [f"{jump} {self.joined(inner, types)}", *"}" * (2 if kind == "loop" else 1)]
        return results

    def text(self):
        array, boxed, rows = self.TYPES
        scope = [(self.add(array, f"unbox %a {ARRAY}"), array), ("%token", boxed), (self.add(rows, "list_new"), rows)]
        self.lines.append(f"list_append {scope[2][0]}, %token, {scope[0][0]}")
        self.leave(self.statements(self.statements(scope, [], 3), [], 3), [])
        return "\n".join(self.lines)


@pytest.mark.parametrize("seed", range(15))
def test_random_control_flow_agrees_with_the_evaluator_and_leaks_nothing(seed):
    graph = graph_of("a token draw", RandomProgram(seed).text())
    executable, a, token = compile_graph(graph, parallel=False, fastmath=False, cache=False), np.array([-1]), Token()

    def outcome(run, path):
        dice = random.Random(path)
        draws = iter([dice.randrange(60) for _ in range(dice.randrange(60))])
        try:
            return run((a, token, draws.__next__))
        except StopIteration:
            return None

    for path in range(12):
        assert_alike(outcome(executable.run, path), outcome(lambda bound: evaluate(graph, *bound), path))
    assert_no_leak(lambda: outcome(executable.run, random.randrange(12)), a, token, rounds=400)


@pytest.mark.parametrize(
    "check",
    [
        "%bad: bool = greater_equal %at, %limit",
        "%bad: bool = equal %at, %limit",
        "%ok: bool = not_equal %at, %limit\n%bad: bool = invert %ok",
        "%low: bool = less %at, 0\n%high: bool = greater %at, %limit\n%bad: bool = bitwise_or %low, %high",
        "%low: bool = greater %at, 3\n%high: bool = less %at, %limit\n%bad: bool = bitwise_and %low, %high",
        "%wraps: i64 = multiply %at, 4611686018427387904\n%bad: bool = less %wraps, 0",
        "%near: i64 = subtract %at, %limit\n%square: i64 = multiply %near, %near\n%bad: bool = less %square, 2",
    ],
)
def test_a_check_in_a_loop_fails_on_its_own_iteration(check):
    text = f"""
        %x: array<i64, 0> = unbox %a {ARRAY}
        %shift: i64 = unbox %first {NUMBER}
        %limit: i64 = unbox %second {NUMBER}
        %n: i64 = dim %x [axis=0]
        for %n ^iteration (%i: i64) {{
          %overflows: bool = add_overflows %i, %shift
          if %overflows {{
            raise @0, %i {CALL_WITH}
          }}
          %at: i64 = add %i, %shift
          {check}
          if %bad {{
            raise @0, %i {CALL_WITH}
          }}
          store %x, %at, %i
          continue ^iteration
        }}
        return %first"""
    graph = simplify(graph_of("a first second", text, IndexError))
    executable = compile_graph(graph, parallel=False, fastmath=False, cache=False)

    def outcome(run, *numbers):
        a = np.zeros(41, np.int64)
        try:
            return run((a, *numbers)), a
        except IndexError as error:
            return error.args, a

    for numbers in itertools.product((0, -5, 2**63 - 20), (0, 17, 40, 1000, 2**63 - 1)):
        assert_alike(outcome(executable.run, *numbers), outcome(lambda bound: evaluate(graph, *bound), *numbers))
