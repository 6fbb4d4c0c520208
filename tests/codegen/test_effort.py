"""Each function gets its own effort from LLVM, and none that is optimised is huge."""

import re

import numpy as np
import pytest
from oracle import agree

from jitfront import jit
from jitfront.codegen import background, engine
from jitfront.codegen.llvm import partition
from jitfront.codegen.llvm.backend import Effort
from jitfront.codegen.llvm.lower import effort

A = np.linspace(1, 2, 50)
LOOP = "for i in range(1, len(a)): a[i] = a[i - 1] / {k}.5 + t; t += a[i] % 1"
BRANCH = "t = t + a[int(t) % 50] / t if t < {k} else t % 7"


class Lowered(BaseException):
    pass


def define(*lines):
    exec("\n ".join(["def f(a):", "t = a[0]", *lines, "return t"]), names := {"np": np})
    return names["f"]


def cut_every(values, monkeypatch):
    monkeypatch.setattr(effort, "SECTION", values)
    monkeypatch.setattr(effort, "FIRST_SECTION", 1)


def repeated(line, count, indent=""):
    return [indent + line.format(k=k + 1) for k in range(count)]


def functions_of(function, monkeypatch):
    """The effort and the number of lines of each function that LLVM would be given."""

    def stop(lowered, pieces, *_):
        raise Lowered(pieces)

    monkeypatch.setattr(engine, "machine_code", stop)
    with pytest.raises(Lowered) as caught:
        jit(function, mode="PIJit", fullgraph=True)(np.ones(5000))
    return {
        name: (piece.effort, body.count("\n"))
        for piece in caught.value.args[0]
        for name, body in re.findall(r"^define [^@]*@(\w+)(.*?)^}", piece.text, re.DOTALL | re.MULTILINE)
    }


def test_only_the_loop_of_a_long_function_is_fully_optimised(monkeypatch):
    found = functions_of(define(*repeated(BRANCH, 25), LOOP.format(k=1), "t += a.sum()"), monkeypatch)
    efforts = {name.rstrip("0123456789"): value for name, (value, _) in found.items()}
    assert (efforts["graph"], efforts["kernel"]) == (Effort.NONE, Effort.TIDY) and efforts["extracted"] >= Effort.LOOPS


def test_a_short_function_stays_in_one_piece(monkeypatch):
    found = functions_of(define(*repeated(LOOP, 2)), monkeypatch)
    assert found["graph"][0] >= Effort.LOOPS and not any(name.startswith("extracted") for name in found)


@pytest.mark.parametrize("line, indent", [(LOOP, ""), (LOOP, " "), (BRANCH, " ")])
def test_no_optimised_function_grows_with_the_program(line, indent, monkeypatch):
    cut_every(300, monkeypatch)
    outer = ["for j in range(int(a[1])):"] if indent else []
    sizes = [size for value, size in functions_of(define(*outer, *repeated(line, 60, indent)), monkeypatch).values()]
    assert max(sizes) < 1000 < sum(sizes) / 3


def test_a_loop_of_two_sections_is_not_cut(monkeypatch):
    found = functions_of(define("for j in range(int(a[1])):", *repeated(BRANCH, 35, " ")), monkeypatch)
    assert effort.SECTION < max(size for _, size in found.values()) > 0.9 * sum(size for _, size in found.values())


def test_a_scalar_loop_in_a_huge_one_is_optimised_apart(monkeypatch):
    cut_every(300, monkeypatch)
    body = [*repeated(BRANCH, 15, " "), " " + LOOP.format(k=1), *repeated(BRANCH, 15, " ")]
    found = functions_of(define("for j in range(int(a[1])):", *body), monkeypatch).values()
    assert 0 < sum(size for value, size in found if value >= Effort.LOOPS) < sum(size for _, size in found) / 4


def leaves_loops_in_many_ways(a, n):
    found, total, small = [], 0.0, np.zeros(3)
    for i in range(n):
        row = a[i:] * 2
        for j in range(len(row)):
            if row[j] > 3.9:
                break
            small[j % 3] += row[j]
            if j == 45:
                return found, -1.0, small
        else:
            continue
        try:
            total += (row + a[i * 9]).sum()
        except (IndexError, MemoryError):
            total = -total
        found.append(total)
    while total > 1:
        total /= small.max()
        a[n] += total
    return found, total, small + 1


def test_extracted_code_does_the_same(monkeypatch, mode):
    cut_every(10, monkeypatch)
    monkeypatch.setattr(effort, "LONG_FUNCTION", 0)
    monkeypatch.setattr(partition, "_LEAST_SIZE", 5000)
    calls = [(A + 0.5, 8), (A + 0.5, 0), (A, 3), (A - 5, 60), (A + 0.5, 50)]
    agree(leaves_loops_in_many_ways, *calls, modes=[mode], dynamic=True)


def test_a_loop_is_cut_into_sections_inside_a_handler_too(monkeypatch):
    cut_every(300, monkeypatch)
    body = repeated("a = np.sort(a + t)[::-1] * {k}; t += a[int(t) % 50]", 12, "  ")
    function = define("for j in range(int(a[1])):", " try:", *body, " except MemoryError:", "  t = 0.0")
    sizes = [size for name, (_, size) in functions_of(function, monkeypatch).items() if name.startswith("extracted")]
    assert max(sizes) < sum(sizes) / 2


def with_many_exits(arrays, checks):
    """Each product may overflow, and its side exit needs all the arrays."""
    names = [f"b{k}" for k in range(arrays)]
    lines = ["n = int(t)", *(f"{name} = a[{k}:]" for k, name in enumerate(names))]
    steps = repeated("a[{k}] += 1; n = n * 3 + {k}", checks, " ")
    loop = ["for j in range(int(a[1])):", " b0 = a[j:]", " t += b0.sum()", *steps]
    return define(*lines, *loop, f"t = t, n, {', '.join(names)}")


def test_side_exits_share_the_stores_of_their_variables(monkeypatch):
    few, many = (functions_of(with_many_exits(arrays, 20), monkeypatch).values() for arrays in (1, 11))
    assert sum(size for _, size in many) - sum(size for _, size in few) < 10 * 20 * 5


def test_a_side_exit_finds_the_latest_values(mode):
    agree(with_many_exits(3, 6), (A + 2,), (A + 20,), modes=[mode], fullgraph=False)


def test_a_tight_loop_stores_nothing_for_its_side_exits():
    jitted = jit(define("n = 1", "for j in range(len(a)):", *repeated("a[j] += 1; n = n * 3 + {k}", 4, " "), "t = n"))
    jitted(np.ones(3))
    (executable,) = jitted._cache.variants[0].executables
    usual = "".join(re.findall(r"^after\d+:\n(?:  .*\n)*", executable.llvm.partition("\nbody")[2], re.MULTILINE))
    assert "store double" in usual and not re.search(r"store i64 %", usual.partition("prepare_call")[0])


def test_kernels_are_compiled_while_the_rest_is_lowered(monkeypatch):
    started = []
    monkeypatch.setattr(background, "start", lambda jobs, urgent=False: started.extend(jobs))
    functions_of(define(*repeated("t += np.exp(a[{k}:] * t).sum()", 20)), monkeypatch)
    assert started and not any("@graph(" in job.text for job in started)
