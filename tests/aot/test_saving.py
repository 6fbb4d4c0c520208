"""What `save_ir` takes and refuses, and what `load_ir` makes of bad files."""

import functools
import hashlib
import inspect
import json
import math
import os
import random
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from aot_corpus import CASES, MATRIX, VECTOR, grid, read_only

from jitfront import CompileError, SignatureError, Spec, jit
from jitfront.export.saved import format, load_ir, save_ir
from jitfront.ir import text
from jitfront.ir.verify import verify

VERSION_1 = Path(__file__).with_name("version1.jfir")
TABLE = np.arange(3.0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.jfir"


def reloaded(function, signature, path, mode="PSJit"):
    save_ir(jit(function, mode), path, signature)
    return load_ir(path)


@pytest.mark.parametrize("version", range(2, format.VERSION + 1))
def test_later_versions_still_open(version):
    """Never write these files again."""
    function = load_ir(VERSION_1.with_name(f"version{version}.jfir"))
    assert function(0.5, 3) == math.sin(0.5) * 3 + math.hypot(0.5, 3) ** 0.3


def test_version_1_still_opens():
    """Never write this file again. The loaded function's docstring holds its source."""
    assert hashlib.sha256(VERSION_1.read_bytes()).hexdigest()[:16] == "c5e74e978e285086"
    layer = load_ir(VERSION_1)
    assert str(inspect.signature(layer)) == "(x, /, counts, steps=2, *, scale=0.5)"
    x, counts = grid(4, 3), np.zeros(3, np.int32)
    result = layer(x, counts, scale=2.0)
    y = np.tanh(x @ np.arange(6.0).reshape(2, 3).T / 10) * 2.0
    np.testing.assert_allclose(result["y"], y, rtol=1e-14, strict=True)
    np.testing.assert_allclose(result["positive"], [(i, v) for i, v in enumerate(y[:, 0]) if v > 0], rtol=1e-14)
    assert result["rest"][0].base is x and result["rest"][0].tolist() == x[::-1, 1].tolist()
    assert result["rest"][1:] == (x[0, :2].sum(), 2, [(-4 + 1j) * 1j], None, "done")
    assert counts.tolist() == [1, 1, 0]
    assert type(layer(x, counts, 0)["rest"][1]) is int
    with pytest.raises(ValueError, match=r"^scale is -1\.50$"):
        layer(x, counts, scale=-1.5)
    with pytest.raises(IndexError):
        layer(x, counts, 4)
    with pytest.raises(SignatureError):
        layer(grid(4, 4), counts)


def test_it_loads_in_a_process_without_the_source(path, mode):
    namespace = {"np": np, "TABLE": TABLE}
    exec("def f(a): return (a * TABLE).sum()", namespace)
    save_ir(jit(namespace["f"], mode, [VECTOR]), path)
    script = f"import numpy, jitfront.export.saved as s; print(s.load_ir({str(path)!r})(numpy.ones(3)))"
    root = Path(__file__).parents[2]
    assert subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True).stdout == b"3.0\n"


def test_what_was_captured_is_frozen(path, mode):
    weights, offset = np.ones(2), 1.0

    def f(a, power=2):
        """Weighs."""
        return a**power * weights + offset, weights

    loaded = reloaded(f, [VECTOR], path, mode)
    weights[:], offset = 5, 9.0
    result, returned = loaded(a=np.array([2.0, 3.0]))
    assert result.tolist() == [5, 10] and not returned.flags.writeable
    assert (loaded.__name__, loaded.__doc__, str(inspect.signature(loaded))) == ("f", "Weighs.", "(a)")


def test_plain_functions_methods_and_instances(path):
    class Model:
        def __init__(self):
            self.weights, self.count, self.bias = TABLE + 1, 2, 0.5

        def __call__(self, x):
            return (x * self.weights)[: self.count] + self.bias

    for target in (lambda x: Model()(x), Model().__call__, jit(Model())):
        save_ir(target, path, [VECTOR])
        assert load_ir(path)(np.ones(3)).tolist() == [1.5, 2.5]
    with pytest.raises(SignatureError, match="no input_signature"):
        save_ir(Model().__call__, path)
    with pytest.raises(TypeError, match="Python function"):
        save_ir(np.add, path, [VECTOR, VECTOR])


def test_rare_values_are_errors(path, mode):
    loaded = reloaded(lambda a, b: (a * a, b / 3), [int, int], path, mode)
    assert loaded(2, 6) == (4, 2.0)
    with pytest.raises(OverflowError):
        loaded(2**40, 1)
    with pytest.raises(NotImplementedError, match=r"need Python at test_saving\.py, line \d+"):
        loaded(1, 2**60)


def test_a_wide_int_is_no_result(path):
    with pytest.raises(CompileError, match="an int that may pass 64 bits as a result"):
        save_ir(lambda x: x * x % 2**64, path, [int])


def test_the_writeable_flag_is_never_misread(path):
    loaded = reloaded(lambda a: a.flags.writeable, [VECTOR], path)
    assert loaded(np.ones(1)) is True
    with pytest.raises(SignatureError, match="must be writeable"):
        loaded(read_only(np.ones(1)))


def test_other_exceptions_become_their_nearest_listed_base(path):
    class Mine(KeyError):
        pass

    def f(n):
        if n:
            raise Mine("mine")
        raise np.linalg.LinAlgError("theirs")

    loaded = reloaded(f, [int], path)
    for n, cls, message in ((1, KeyError, "mine"), (0, np.linalg.LinAlgError, "theirs")):
        with pytest.raises(cls) as caught:
            loaded(n)
        assert (caught.type, caught.value.args) == (cls, (message,))


LOG = []


def prints(a):
    print(a)


def writes_a_constant(a):
    TABLE[1:] += a[0]


def appends_to_a_global(a):
    LOG.append(a[0])


def returns_a_dtype(a):
    return a.dtype


def finds_eigenvalues(a):
    return np.linalg.eigvalsh(np.outer(a, a))


def uses_pythons_math(a):
    return math.gamma(a[0])


def leaves(a):
    raise SystemExit(1)


@pytest.mark.parametrize(
    "function",
    [
        prints,
        writes_a_constant,
        appends_to_a_global,
        returns_a_dtype,
        finds_eigenvalues,
        uses_pythons_math,
        leaves,
    ],
)
def test_what_needs_python_is_refused_and_the_earlier_file_stays(function, mode, path):
    path.write_bytes(b"earlier")
    with pytest.raises(CompileError, match="without Python") as caught:
        save_ir(jit(function, mode, [VECTOR]), path)
    assert (caught.value.file, caught.value.line) == (__file__, function.__code__.co_firstlineno + 1)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


def test_a_failed_write_leaves_the_earlier_file(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*graph\.jfir"):
        save_ir(lambda a: a, path, [VECTOR])
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


def test_what_could_not_be_loaded_is_not_saved(path, monkeypatch):
    with pytest.raises(CompileError, match="float16"):
        save_ir(lambda a: a, path, [Spec((1,), np.float16)])
    monkeypatch.setattr(format, "MOST_DATA_BYTES", 8)
    with pytest.raises(ValueError, match="too large"):
        save_ir(lambda a: a + TABLE, path, [VECTOR])
    assert not path.exists()


# Bad files


def split(content):
    size = struct.unpack_from("<I", content, 12)[0]
    return json.loads(content[24 : 24 + size]), content[24 + size : -32]


def sealed(description, data, version=1):
    written = description if isinstance(description, bytes) else json.dumps(description).encode()
    content = struct.pack("<8sIIQ", b"JITFRONT", version, len(written), len(data)) + written + data
    return content + hashlib.sha256(content).digest()


def edited(**changes):
    """The version 1 file with a right checksum. Each change is a value, or a function of the old one."""
    description, data = split(VERSION_1.read_bytes())
    return sealed(description | {k: x(description[k]) if callable(x) else x for k, x in changes.items()}, data)


def alone(body, *objects):
    fields = {"parameters": [], "constants": [], "doc": "", "parallel": True, "fastmath": False}
    return sealed({"graph": f"graph f() {{\n{body}\n}}", "objects": objects, **fields}, b"")


def returning(operands, materialisation):
    return f"%r: object = box {operands} [materialisation={materialisation}]\nreturn %r"


def holding(holds, default=""):
    """The version 5 file, with this in its first parameter."""
    description, data = split(VERSION_1.with_name("version5.jfir").read_bytes())
    description["parameters"][0] |= {"holds": holds, "default": default}
    return sealed(description, data, version=5)


LINALG = "numpy.linalg._umath_linalg"
CALL = '("call", ("value", 0), ("value", 1))'
BAD_FILES = {
    "empty": lambda: b"",
    "not a saved graph": lambda: b"\x80\x04cos\nsystem\n",
    "cut short": lambda: VERSION_1.read_bytes()[:-1],
    "checksum": lambda: VERSION_1.read_bytes() + b"\0",
    "version 6": lambda: sealed(b"{}", b"", version=6),
    "too large.*graph": lambda: struct.pack("<8sIIQ", b"JITFRONT", 1, 2**22 + 1, 0),
    "too large.*constants": lambda: struct.pack("<8sIIQ", b"JITFRONT", 1, 0, 2**63),
    "nested too deeply": lambda: sealed(b"[" * 1_000_000, b""),
    "graph is nested too deeply": lambda: alone("block ^a {\n" * 300 + "}\n" * 300),
    "line 501: nested too deeply": lambda: alone("block {\n" * 400_000),
    "fields": lambda: edited(extra=1),
    "shapes and data disagree": lambda: edited(constants=[[300, 2]]),
    "impossible shape": lambda: edited(constants=[[-3, -2]]),
    "no name for a parameter": lambda: edited(parameters=lambda old: [old[0] | {"name": "x)"}, *old[1:]]),
    "does not take the parameters": lambda: edited(parameters=[]),
    "gufunc 'os:getcwd' is not": lambda: edited(graph=lambda old: old.replace("numpy:matmul", "os:getcwd")),
    "eigvals' is not allowed": lambda: edited(graph=lambda old: old.replace("numpy:matmul", f"{LINALG}:eigvals")),
    "inv takes other arrays": lambda: edited(graph=lambda old: old.replace("numpy:matmul", f"{LINALG}:inv")),
    "cannot hold .'set'": lambda: holding(["set", [0], [""]]),
    "cannot hold .'dict'": lambda: holding(["dict", ["a", "a"], ["", ""]]),
    "cannot hold .'list'": lambda: holding(["list", [1], [""]]),
    "cannot hold .'namedtuple'": lambda: holding(["namedtuple", ["a b"], [""]]),
    "cannot hold .'tuple'": lambda: holding(functools.reduce(lambda inner, _: ["tuple", [0], [inner]], range(17), "")),
    "does not take the parameters and": lambda: holding(["tuple", [0, 1], ["", ""]]),
    "only a number can have a default": lambda: holding(["tuple", [0], [""]], default="1.0"),
    "'P a.b'.* is not allowed": lambda: alone(returning("@0, @1", CALL), ["namedtuple", "P a.b"], "1"),
    "an item for each field": lambda: alone(returning("@0, @1", CALL), ["namedtuple", "P a b"], "1"),
    "'eval'.* is not allowed": lambda: alone(returning("@0, @1", CALL), ["text", "eval"], "1"),
    "'SystemExit'.* is not allowed": lambda: alone(
        f"raise @0, @1 [materialisation={CALL}]", ["error", "SystemExit"], "1"
    ),
    "calls what is not allowed": lambda: alone(returning("@0, @1", CALL), ["error", "KeyError"], "1"),
    "class or function is out of place": lambda: alone(returning("@0", '("value", 0)'), ["text", "str"]),
    "pycall is not allowed": lambda: alone('%0: object = pycall @0 [materialisation=("value", 0)]\nreturn %0', None),
    "read is not allowed": lambda: alone('%0: object = read @0, @0, @0 [kind="attribute"]\nreturn %0', "__class__"),
    "cannot be called": lambda: alone(
        f"%0: bool = call [function=0]\nraise @0, 1 [materialisation={CALL}]", ["error", "OSError"]
    ),
    "a return must follow its box": lambda: alone("return @0", None),
    "a box must be just before its return": lambda: alone(
        f'%0: object = box @0 [materialisation=("value", 0)]\nraise @0, 1 [materialisation={CALL}]',
        ["error", "OSError"],
    ),
    "too many arguments": lambda: alone(returning("@0, @1", CALL[:-1] + ', ("value", 1))'), ["text", "str"], "1"),
    "operands are": lambda: alone("%0: i64 = add 1, 1.0\n" + returning("%0", '("python", 0)')),
}


@pytest.mark.parametrize("reason", BAD_FILES)
def test_bad_files_are_refused(reason, path):
    path.write_bytes(BAD_FILES[reason]())
    with pytest.raises(ValueError, match=f"^cannot load {re.escape(str(path))}: .*{reason}"):
        load_ir(path)


def test_the_helpers_of_these_tests_make_good_files(path):
    path.write_bytes(alone(returning("@0, 5", '("call", ("value", 0), ("python", 1))'), ["text", "str"]))
    assert load_ir(path)() == "5"
    path.write_bytes(edited(doc="Edited."))
    assert load_ir(path).__doc__ == "Edited."


def test_every_cut_and_flipped_bit_is_refused(path):
    content, rng = VERSION_1.read_bytes(), random.Random(0)
    for place in [*range(64), *rng.sample(range(len(content)), 200), *range(len(content) - 40, len(content))]:
        flipped = bytearray(content)
        flipped[place] ^= 1 << rng.randrange(8)
        for damaged in (content[:place], flipped):
            path.write_bytes(damaged)
            with pytest.raises(ValueError):
                load_ir(path)


TOKEN = re.compile(r'[%^@]?-?[\w.]+|"[^"\n]*"|\s+|.')
ODD_TOKENS = [
    "",
    "-1",
    "9" * 30,
    "nan",
    "()",
    '""',
    "object",
    "none",
    "True",
    "list<>",
    "array<c64>",
    "\0",
    "é",
    "}",
    "{",
]


def mutated(source, rng):
    lines = source.split("\n")
    for _ in range(rng.choice([1, 1, 1, 3])):
        place, action = rng.randrange(len(lines)), rng.random()
        if action < 0.2:
            lines[place : place + 1] = rng.choice([[], [rng.choice(lines)], [rng.choice(lines), lines[place]]])
        elif tokens := TOKEN.findall(lines[place]):
            at = rng.randrange(len(tokens))
            alike = [
                x for x in TOKEN.findall(" ".join(rng.sample(lines, 5))) if x[0].isalpha() == tokens[at][0].isalpha()
            ]
            tokens[at] = rng.choice(ODD_TOKENS if action < 0.45 else alike or ODD_TOKENS)
            lines[place] = "".join(tokens)
    return "\n".join(lines)


def mutated_json(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = value.copy()
        value[key] = mutated_json(value[key], rng)
        return value
    return rng.choice([None, True, -1, 2**70, 1.5, "", "x", "1e999", "keyword", [], [[]], {}, ["error", []], [0, 0]])


ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))


def samples(path):
    yield *split(VERSION_1.read_bytes()), 1
    for name in ("recursive_fill", "views", "varied_results"):
        save_ir(CASES[name][0], path, CASES[name][1])
        yield *split(path.read_bytes()), format.VERSION


def test_fuzzing_the_parser_and_the_verifier(path):
    rng, outcomes = random.Random(1), set()
    for description, *_ in samples(path):
        for _ in range(ROUNDS):
            try:
                graph = text.parse(mutated(description["graph"], rng), description["objects"])
                verify(graph)
            except ValueError as error:
                outcomes.add(type(error).__name__)
            else:
                printed = text.to_text(graph)
                assert text.to_text(text.parse(printed, text.objects(graph))) == printed
                outcomes.add("accepted")
    assert outcomes == {"ValueError", "InvalidGraph", "accepted"}


def test_fuzzing_the_loader_behind_a_right_checksum(path):
    """Some of what is accepted is compiled too. None of it is called: nothing proves its indices."""
    rng, accepted = random.Random(2), []
    for description, data, version in list(samples(path)):
        for attempt in range(ROUNDS):
            changed = (
                mutated_json(description, rng)
                if attempt % 3 == 0
                else description | {"graph": mutated(description["graph"], rng)}
            )
            path.write_bytes(sealed(changed, data, version))
            try:
                with path.open("rb") as file:
                    accepted.append(format.encode(format.read(file)))
            except ValueError:
                continue
    distinct = list(dict.fromkeys(accepted))
    assert len(distinct) > ROUNDS // 30
    for content in rng.sample(distinct, ROUNDS // 30):
        path.write_bytes(content)
        try:
            assert callable(load_ir(path))
        except ValueError as error:
            assert "cannot load" in str(error)


def test_saving_twice_gives_the_same_bytes(path, mode):
    contents = set()
    for _ in range(2):
        save_ir(jit(CASES["captured"][0], mode, [MATRIX]), path)
        contents.add(path.read_bytes())
    assert len(contents) == 1
