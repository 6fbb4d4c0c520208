"""`Function`, its `ctx`, and `SparseGrad`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jitfront import jit
from jitfront.autograd import Function, Parameter, SparseGrad, Tensor, no_grad


def function(forward, backward):
    return type("Custom", (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}).apply


def returning(*gradients):
    return function(lambda ctx, *inputs: inputs[0] * 1, lambda ctx, _: gradients)


@pytest.fixture
def x():
    return Parameter([1.0, 2.0, 3.0])


class Cube(Function):
    @staticmethod
    def forward(ctx, x, other=None, factor=1):
        ctx.save_for_backward(x, None)
        ctx.factor, ctx.recorded = factor, [(x * x).requires_grad]
        return factor * x**3

    @staticmethod
    def backward(ctx, gradient):
        x, nothing = ctx.saved_tensors
        ctx.recorded.append((Parameter(1.0) * 2).requires_grad)
        return 3 * ctx.factor * x * x * gradient, nothing, None


def test_the_context_is_the_grad_fn(x):
    y = Cube.apply(x, Tensor(1.0), 2)
    y.backward(np.ones(3))
    ctx = y.grad_fn
    assert type(ctx).__name__ == "CubeBackward" and ctx.needs_input_grad == (True, False, False)
    assert ctx.recorded == [False, False] and x.grad.tolist() == [6, 24, 54]
    with pytest.raises(RuntimeError, match="freed"):
        _ = ctx.saved_tensors
    with no_grad():
        assert Cube.apply(x).grad_fn is None
    assert Cube.apply(x.detach()).grad_fn is None


def test_inside_jit(x, mode):
    jit(lambda x: Cube.apply(x).sum(), mode=mode)(x).backward()
    assert x.grad.tolist() == [3, 12, 27]


def test_the_old_style_shows_the_new_one(x):
    class Old(Function):
        def forward(self, x):
            return x

    for call in (Old(), Old.apply):
        with pytest.raises(RuntimeError, match=r"Old\.apply(?s:.*)@staticmethod"):
            call(x)


def test_several_outputs(x):
    received = []

    def forward(ctx, x):
        outputs = x * 2, np.ones(2), x * 3, x.argmax(), "text"
        ctx.mark_non_differentiable(outputs[2])
        return outputs

    def backward(ctx, *gradients):
        received.extend(None if g is None else g.tolist() for g in gradients)
        return gradients[0]

    *tensors, text = function(forward, backward)(x)
    assert [t.requires_grad for t in tensors] == [True, True, False, False] and text == "text"
    tensors[0].backward(np.ones(3))
    assert received == [[1] * 3, [0] * 2, [0] * 3, 0, None]


def test_how_many_gradients_backward_returns(x):
    ones = np.ones(3)
    returning(ones, None, None)(x).backward(ones)
    returning(None)(x).backward(ones)
    for apply, inputs in ((returning(ones), (x, x)), (returning(ones, ones), (x,)), (returning(ones, ones), (x, 2))):
        with pytest.raises(RuntimeError, match=r"Custom\.backward"):
            apply(*inputs).backward(ones)
    assert x.grad.tolist() == [1] * 3


def test_a_gradient_is_cast_and_summed_down():
    x = Parameter(np.ones((2, 1), np.float32))
    returning(np.ones((3, 2, 4), int))(x).backward(np.ones((2, 1)))
    assert x.grad.dtype == np.float32 and x.grad.tolist() == [[12], [12]]
    for shape in ((3, 1), (2,)):
        with pytest.raises(RuntimeError, match="shape"):
            returning(np.ones(shape))(x).backward(np.ones((2, 1)))


def test_a_returned_input_is_a_new_tensor(x):
    y, seen = function(lambda ctx, x: x, lambda ctx, g: -g)(x), []
    y.register_hook(lambda g: seen.append(g.tolist()))
    (y.sum() + x.sum() + x.sum()).backward()
    assert y is not x and np.shares_memory(y.detach().numpy(), x.detach().numpy())
    assert seen == [[1] * 3] and x.grad.tolist() == [1] * 3


def test_mark_dirty(x):
    def forward(ctx, a):
        a *= 5
        ctx.mark_dirty(a)
        return a

    quintuple, a = function(forward, lambda ctx, g: 5 * g), x * x
    assert quintuple(a) is a and type(a.grad_fn).__name__ == "CustomBackward"
    quintuple(a[1:])
    a.sum().backward()
    assert a.tolist() == [5, 100, 225] and x.grad.tolist() == [10, 100, 150]
    with pytest.raises(RuntimeError, match="leaf"):
        quintuple(x)


def test_a_changed_saved_value_is_an_error(x):
    for change in (lambda: x.data.zero_(), lambda: x.detach().numpy().fill(7)):
        y = Cube.apply(x)
        change()
        with pytest.raises(RuntimeError, match=r"modified in place"):
            y.backward(np.ones(3))


ROWS = SparseGrad([[2, 0, 2]], [[1.0, 2], [3, 4], [5, 6]], (3, 2))
ELEMENTS = SparseGrad([[1, 1], [0, 0]], [10.0, 20.0], (3, 2))


def test_sparse_gradients_stay_sparse():
    x = Parameter(np.zeros((3, 2), np.float32))
    for gradient in (ROWS, ELEMENTS):
        returning(gradient)(x).backward(np.ones((3, 2)))
    assert type(x.grad) is SparseGrad and x.grad.dtype == np.float32
    assert x.grad.to_dense().tolist() == [[3, 4], [30, 0], [6, 8]]


@pytest.mark.parametrize("order", [[*[ROWS] * k, np.ones((3, 2)), *[ROWS] * (2 - k)] for k in range(3)])
def test_any_dense_gradient_makes_the_sum_dense(order):
    x = Parameter(np.zeros((3, 2)))
    function(lambda ctx, *inputs: inputs[0] * 1, lambda ctx, _: tuple(order))(x, x, x).backward(np.ones((3, 2)))
    assert type(x.grad) is Tensor
    assert_allclose(x.grad, 2 * ROWS.to_dense() + 1)


@pytest.mark.parametrize(
    ("indices", "values"), [([0, 1], [1.0, 2.0]), ([[0.5]], [1.0]), ([[0, 1]], [1.0]), ([[3]], [1.0]), ([[-1]], [1.0])]
)
def test_a_malformed_sparse_gradient(indices, values):
    with pytest.raises(ValueError):
        SparseGrad(indices, values, (3,))
