"""Gradients, tensors, trees, sorts and solvers: in a loaded graph, a built module, a C library and a wheel."""

import base64
import functools
import hashlib
import inspect
import os
import re
import shutil
import subprocess
import sys
import types
import zipfile
from collections import OrderedDict, namedtuple
from pathlib import Path

import numpy as np
import pytest

from jitfront import CompileError, SignatureError, aot, cli, grad, jit, load_ir, save_ir, vmap
from jitfront.autograd import Parameter, Tensor, no_grad
from jitfront.autograd.trees import leaves, map_leaves
from jitfront.export.aot import wheels

SOURCE = Path(__file__).with_name("models.py")
exec(compile(SOURCE.read_bytes(), SOURCE, "exec"), vars(models := types.ModuleType("models")))
VECTOR, LinAlgError = models.VECTOR, np.linalg.LinAlgError
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def built(tmp_path_factory, needs_cc):
    return aot.build(SOURCE, tmp_path_factory.mktemp("models"), "native", wheel=True)


@pytest.fixture(scope="module", params=["loaded", "module"])
def shipped(request, tmp_path_factory, import_built):
    """Gives a function of `models.py` by its name."""
    if request.param == "module":
        return functools.partial(getattr, import_built(request.getfixturevalue("built")))

    @functools.cache
    def load(name):
        save_ir(getattr(models, name), path := tmp_path_factory.mktemp(name) / "graph")
        return load_ir(path)

    return load


def assert_close(found, expected):
    assert repr(map_leaves(type, found)) == repr(map_leaves(type, expected))
    for have, want in zip(leaves(found), leaves(expected), strict=True):
        np.testing.assert_allclose(have, want, rtol=1e-9, atol=1e-11, strict=True)


def model(width=3):
    layers = [models.Layer(np.eye(width)[::-1].T / k + 0.1, np.arange(2.0 * width)[::2] / 9) for k in (1, 2)]
    return {"layers": layers, "layers_0": {"bias": np.ones(width)}, models.TEXT: 0.5, 3: (2.0, 3.0)}


def test_a_tree_and_its_gradient(shipped):
    for arguments in [(model(), np.ones(3)), (model(5), -np.ones(5), 0)]:
        assert_close(shipped("loss")(*arguments), models.loss.py_func(*arguments))
        assert_close(shipped("by_model")(*arguments), models.by_model(*arguments))
    assert str(inspect.signature(shipped("by_model"))) == "(model, model_3_0, k=1)"
    gradient = shipped("by_model")(model_3_0=np.ones(3), model=dict(reversed(model().items())))
    assert_close(shipped("loss")(gradient, np.ones(3)), models.loss.py_func(gradient, np.ones(3)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones(3), "'model' must be of type dict, not ndarray"),
        (OrderedDict(model()), "'model' must be of type dict, not OrderedDict"),
        (model() | {4: 1.0}, "'model' must have the keys ['layers', "),
        (model() | {3: [2.0, 3.0]}, "'model'[3] must be of type tuple, not list"),
        (model() | {3: (2.0,)}, "'model'[3] must have length 2, not 1"),
        (model() | {3: (2.0, (3.0,))}, "'model'[3][1] must be of type float, not tuple"),
        (model() | {models.TEXT: 1}, f"'model'[{models.TEXT!r}] must be of type float, not int"),
        (model() | {"layers": [(1, 2)] * 2}, "'model'['layers'][0] must be a named tuple with the fields ['weights', "),
        (model() | {"layers": [models.Layer(np.eye(3), np.eye(3))] * 2}, "'model'['layers'][0].bias must have rank 1"),
        (model() | {"layers_0": {"bias": np.ones(4)}}, "'model'['layers_0']['bias'] has shape (4,), but"),
    ],
)
def test_a_wrong_nesting_names_its_place(given, message, shipped):
    with pytest.raises(ValueError, match=re.escape(f"loss(): argument {message}")) as caught:
        shipped("loss")(given, np.ones(3))
    assert caught.type.__name__ == "SignatureError"


def test_a_gradient_has_the_parameters_of_its_function(shipped):
    assert str(inspect.signature(shipped("by_rate"))) == "(u, /, rate=0.25, *, steps=3)"
    for function in (shipped("by_rate"), models.by_rate):
        mine, theirs = np.arange(5.0), np.arange(5.0)
        value, gradients = function(mine, steps=2)
        assert_close((value, mine), (models.energy(theirs, steps=2), theirs))
        assert_close(gradients, grad(models.energy, (0, 1))(np.arange(5.0), 0.25, steps=2))
    with pytest.raises(SignatureError, match="'rate' must be of type float"):
        models.by_rate(mine, 1)


def test_parameters_are_constants(shipped):
    x = RANDOM.normal(size=(4, 3))
    assert_close(shipped("network")(x), np.tanh(np.tanh(x @ (np.eye(3) - 0.3) + 0.5) @ np.ones((3, 2)) + 0.5))


def rows_to_sort():
    odd = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, -1e308, 1.0, 1 + 2e-16])
    for count in (1, 2, 16, 17, 100, 5000):
        steps = np.arange(float(count))
        yield np.array([RANDOM.normal(size=count), RANDOM.choice(odd, count), steps[::-1], steps % 3, 0.5**steps])
    yield RANDOM.integers(-9, 9, (40, 30)).astype(float)[::-1].T


def test_sorting_and_partitioning(shipped):
    for a in rows_to_sort():
        for k in {0, a.shape[1] // 2, -1}:
            by_columns, order, parted, places = shipped("orders")(a, k)
            np.testing.assert_array_equal(by_columns, np.sort(a, axis=0), strict=True)
            np.testing.assert_array_equal(order, np.argsort(a, kind="stable"), strict=True)
            assert (np.sort(places) == np.arange(a.shape[1])).all()
            for found in (parted, np.take_along_axis(a, places, 1)):
                sides = np.sort(found[:, :k]), found[:, k, None], np.sort(found[:, k:][:, 1:])
                np.testing.assert_array_equal(np.hstack(sides), np.sort(a))
    for shape in ((0, 2), (2, 0)):
        assert [x.shape for x in shipped("orders")(np.zeros(shape), 5)] == [shape] * 4
    with pytest.raises(ValueError, match="out of bounds"):
        shipped("orders")(np.zeros((1, 2)), 2)


def test_other_dtypes_and_what_follows_from_sorting(shipped):
    parts = RANDOM.choice([np.nan, 0, 1, -2], (300, 2))
    large, small = RANDOM.choice(np.array([0, 1, 2**63, 2**64 - 1], "u8"), 300), RANDOM.integers(-128, 127, 300, "i1")
    arguments = parts.view(complex)[:, 0], large, small // 64, parts[:, 0].astype("f4")
    for found, expected in zip(
        shipped("other_orders")(*arguments), models.other_orders.py_func(*arguments), strict=True
    ):
        np.testing.assert_array_equal((found.real, found.imag), (expected.real, expected.imag), strict=True)
    for a in (RANDOM.normal(size=1), RANDOM.normal(size=100), RANDOM.normal(size=9001), parts[:, 0]):
        assert_close(shipped("statistics")(a), models.statistics.py_func(a))


def positive_definite(size, unit=1):
    a = RANDOM.normal(size=(size, size)) + unit * RANDOM.normal(size=(size, size))
    return a @ a.T.conj() / max(size, 1) + np.eye(size)


@pytest.mark.parametrize("size", [0, 1, 5, 32, 75])
def test_solvers(size, shipped):
    a, b = (RANDOM.normal(size=(size, size)) + 9 * np.eye(size))[::-1].T, RANDOM.normal(size=(size, 3))
    lower = np.tril(positive_definite(size, 1j))  # which is all that `cholesky` reads
    for name, arguments in [("solved", (a, b)), ("determinants", (a,)), ("factors", (lower, True))]:
        assert_close(shipped(name)(*arguments), getattr(models, name).py_func(*arguments))


def test_singular_and_indefinite_matrices(shipped):
    singular = np.array([[1.0, 2], [2, 4]])
    assert shipped("determinants")(singular) == (0, (0, -np.inf))
    assert np.isnan(shipped("solved")(singular * np.nan, singular)).all()
    for name, arguments, message in [
        ("solved", (singular, singular), "Singular matrix"),
        ("factors", (singular + 0j, False), "Singular matrix"),
        ("factors", (np.diag([1, -1 + 0j]), True), "not positive definite"),
        ("solved", (np.ones((2, 3)), singular), "must be square"),
    ]:
        with pytest.raises(LinAlgError, match=message):
            shipped(name)(*arguments)


def test_the_gradient_of_solvers_and_a_sort(shipped):
    for size in (3, 40):
        arguments = positive_definite(size), RANDOM.normal(size=size)
        assert_close(shipped("by_covariance")(*arguments), models.by_covariance(*arguments))


def test_the_other_transforms(shipped):
    u, points = RANDOM.random(3), RANDOM.random((2, 3)) + 0.5
    assert_close(shipped("derivatives")(u, points), models.derivatives(u, points))
    with pytest.raises(TypeError, match="shape"):
        shipped("derivatives")(u, points.T)
    u = RANDOM.random(200)  # whose tape is large enough for checkpoints
    assert_close(shipped("long_gradient")(u), models.long_gradient(u))


def test_a_batch_of_the_wrong_size(reloaded):
    product = reloaded(vmap(lambda a, b: a * b), [VECTOR, VECTOR])
    assert product(np.ones(2), b=np.arange(2.0)).tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"the sizes \(2, 3\) do not fit \[axes\], at test_models\.py, line"):
        product(np.ones(2), np.ones(3))


def test_from_c(built, tmp_path):
    header = built.header.read_text()
    names = re.findall(r"(\w+)[,)]", re.search(r"models_loss(\([^)]*\));", header)[1])
    layers = [f"model_layers_{k}_{field}" for k in (0, 1) for field in ("weights", "bias")]
    others = ["model_layers_0_bias_2", "model_s", "model_3_0_2", "model_3_1", "model_3_0", "k", "result", "error"]
    assert names == layers + others
    assert "model_layers_0_bias_2: Python's model['layers_0']['bias'], shape (n1,)" in header
    assert "result1: Python's result['layers'][0].bias" in header
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "models.h"
        int main(void) {
            double one = 1, square[] = {1, 2, 2, 4}, slope, logarithm;
            jitfront_f64_1d row = jitfront_f64_1d_of(&one, 1), broken = jitfront_f64_1d_of(NULL, 1);
            jitfront_f64_2d w = jitfront_f64_2d_of(&one, 1, 1), a = jitfront_f64_2d_of(square, 2, 2);
            jitfront_error error;
            if (models_by_model(w, row, w, row, row, 0.5, 2, 3, row, 1, 0, 0, 0, 0, 0, 0, 0, &slope, NULL)) return 1;
            if (models_determinants(a, NULL, NULL, &logarithm, NULL)) return 1;
            printf("%g %g\\n", slope, logarithm);
            if (models_solved(a, a, NULL, &error) == JITFRONT_EXCEPTION) puts(error.type);
            if (models_loss(w, row, w, broken, row, 0.5, 2, 3, row, 1, NULL, &error)) printf("%.42s", error.message);
        }
    """)
    options = ["-Wall", "-Werror", f"-I{built.header.parent}", built.library, f"-Wl,-rpath,{built.header.parent}"]
    subprocess.run(["cc", "main.c", *options], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True, check=True).stdout
    assert printed == "6 -inf\nLinAlgError\nloss(): argument 'model'['layers'][1].bias"
    compile(stub := built.stub.read_text(), "stub", "exec")
    assert "def by_model(model: _builtins.dict[_typing.Any, _typing.Any], model_3_0: _NDArray[" in stub


# The wheel


def test_the_wheel_lists_what_it_holds(built):
    python = "cp{}{}".format(*sys.version_info)
    assert re.fullmatch(rf"models-1\.2rc1-{python}-{python}-linux_\w+\.whl", built.wheel.name)
    with zipfile.ZipFile(built.wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    *rows, last = files.pop("models-1.2rc1.dist-info/RECORD").decode().splitlines()
    digests = {name: base64.urlsafe_b64encode(hashlib.sha256(x).digest())[:-1].decode() for name, x in files.items()}
    assert rows == [f"{name},sha256={digests[name]},{len(x)}" for name, x in files.items()] and last.endswith("D,,")
    assert files[built.module.name] == built.module.read_bytes() and built.stub.read_bytes().endswith(
        files["models.pyi"]
    )
    assert b"\nRequires-Dist: numpy>=2" in files["models-1.2rc1.dist-info/METADATA"]


def test_pip_installs_the_wheel(built, tmp_path):
    pytest.importorskip("pip")
    install = "install", "--isolated", "--quiet", "--no-index", "--no-deps", "--disable-pip-version-check", "--target"
    subprocess.run([sys.executable, "-m", "pip", *install, tmp_path, built.wheel], check=True)
    script = "import sys, numpy, models; print(models.statistics(numpy.arange(5.0))[0], 'jitfront' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True).stdout == b"2.0 False\n"


def test_a_wheel_is_replaced_only_as_it_was_built(tmp_path, capsys, needs_cc):
    text = "from jitfront import jit\nf = jit(lambda x: x, input_signature=[float])\n"
    (source := tmp_path / "My__model.py").write_text(text)
    command = ["aot", str(source), "-o", str(tmp_path / "out"), "--cpu", "generic", "--wheel"]
    assert cli.main(command) == 0
    wheel = Path(capsys.readouterr().out.split()[-1])
    first, _ = wheel.read_bytes(), os.utime(source, (0, 0))
    assert wheel.name.startswith("my_model-0.0.0-") and cli.main(command) == 0 and wheel.read_bytes() == first
    assert not any(map(wheels.is_as_built, (b"", b"mine", first[:-1], first[:200] + b"?" + first[201:])))
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("LICENCE", "mine")
    edited, _ = wheel.read_bytes(), (tmp_path / "out" / "My__model.h").unlink()
    assert cli.main(command) == 1 and "is not as a build left it" in capsys.readouterr().err
    assert wheel.read_bytes() == edited and not (tmp_path / "out" / "My__model.h").exists()
    source.write_text(text + "__version__ = '1/../x'")
    with pytest.raises(aot.BuildError, match="needs a __version__"):
        aot.build(source, tmp_path / "other", wheel=True)
    with pytest.raises(aot.BuildError, match="cannot name a wheel"):
        aot.build(shutil.copy(source, tmp_path / "_private.py"), tmp_path / "other", wheel=True)


# What else can be saved


@pytest.fixture
def reloaded(tmp_path):
    def reload(function, signature=None):
        save_ir(function, tmp_path / "graph", signature)
        return load_ir(tmp_path / "graph")

    return reload


def test_callables_that_hold_tensors(reloaded, mode):
    class Scale:
        def __init__(self):
            self.factor = Parameter([2.0, 3.0])

        def __call__(self, x, shift=1.0):
            return x * self.factor + shift

    scale, x = Scale(), np.ones(2)
    targets = scale, jit(scale.__call__, mode), jit(lambda x: scale(x), mode)
    loaded = [reloaded(target, [VECTOR]) for target in targets]
    slope = reloaded(grad(jit(lambda x: scale(x).sum(), mode)), [VECTOR])
    scale.factor.data[:] = 0
    assert_close([function(x) for function in loaded], [np.array([3.0, 4.0])] * 3)
    assert_close(slope(x), np.array([2.0, 3.0]))


def test_tensors_keep_their_methods(reloaded, mode):
    weights = Parameter([2.0, 3.0])

    def predict(x):
        with no_grad():
            y = (x if isinstance(x, Tensor) else Tensor(x)).clone() * weights.data
        return y.detach().numpy(), y.sum().item(), isinstance(weights, Parameter), weights

    assert_close(
        reloaded(jit(predict, mode), [VECTOR])(np.ones(2)), (np.array([2.0, 3]), 5.0, True, np.array([2.0, 3]))
    )
    slope = reloaded(grad(jit(lambda x: ((y := x * weights).detach() * y).sum(), mode)), [VECTOR])
    assert slope(np.ones(2)).tolist() == [4, 9]
    with pytest.raises(CompileError, match=r"backward\(\)"):
        reloaded(jit(lambda x: (x * weights).sum().backward(), mode), [VECTOR])


def test_an_argument_may_be_written_and_returned_but_keeps_its_items(reloaded, mode):
    Pair = namedtuple("Pair", "first second")

    def step(state):
        for a in state["arrays"]:
            a += state["pair"].second
        return state

    def replace(state):
        state["arrays"][0] = state["arrays"][0] + 1

    signature = [{"arrays": [VECTOR, VECTOR], "pair": Pair(int, float), "none": ()}]
    state = {"arrays": [np.zeros(1), np.ones(2)], "pair": Pair(1, 2.0), "none": ()}
    result = reloaded(jit(step, mode, signature))(state)
    assert_close(result, state)
    assert result["arrays"][1] is state["arrays"][1] and state["arrays"][1].tolist() == [3, 3]
    with pytest.raises(CompileError, match="without Python") as caught:
        reloaded(jit(replace, mode, signature))
    assert caught.value.line == replace.__code__.co_firstlineno + 1


def test_a_gradient_refuses_arrays_that_overlap(reloaded):
    def scaled(a, b):
        a *= b
        return a.sum()

    by_first, a = reloaded(grad(scaled), [VECTOR, VECTOR]), np.arange(4.0)
    assert by_first(a[:2], a[2:]).tolist() == [2, 3]
    with pytest.raises(NotImplementedError, match=r"overlaps.*, at test_models\.py, line \d+"):
        by_first(a[:2], a[1:3])
