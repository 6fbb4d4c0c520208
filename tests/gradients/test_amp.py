"""`all_finite` and the loss scalers, in Python and compiled."""

import numpy as np
import pytest

from jitfront import explain, jit
from jitfront.amp import DynamicLossScaler, LossScaler, StaticLossScaler, all_finite
from jitfront.autograd import Parameter, SparseGrad


@pytest.fixture(params=[None, "PSJit", "PIJit"])
def run(request):
    return jit(mode=request.param, fullgraph=True) if request.param else lambda function: function


def test_all_finite(run):
    check = run(lambda x: all_finite(x))
    for last, expected in ((1.0, True), (np.inf, False), (np.nan, False)):
        assert check({"a": [np.ones((2, 3)), (2.0, np.arange(2))], "b": np.array([1, last], np.float32)}) is expected
    assert check([]) is True and check(np.empty((0, 3))) is True


def test_all_finite_is_one_pass():
    assert [kernel.kind for kernel in explain(lambda x: all_finite([x]), np.ones(1000)).kernels] == ["reduce"]


def test_scaling_keeps_nesting_and_dtypes(run):
    both = run(lambda scaler, x: (scaler.scale(x), scaler.unscale(x)))
    up, down = both(StaticLossScaler(4), {"w": [np.ones(2, np.float32)], "t": (np.float32(2), 8.0, np.array(1.0))})
    assert up["w"][0].dtype == np.float32 and up["w"][0].tolist() == [4, 4] and down["w"][0].tolist() == [0.25] * 2
    assert down["t"] == (0.5, 2, 0.25) and list(map(type, up["t"])) == [np.float32, float, np.ndarray]


def test_half_precision_is_scaled_in_single():
    scaler, small = StaticLossScaler(2.0**17), np.array([2.0**-10], np.float16)
    scaled = scaler.scale(small)
    assert scaled.dtype == np.float16 and scaled[0] == 128 and scaler.unscale(scaled) == small
    assert all_finite(scaled) and not all_finite(scaled * np.nan)


def test_scaling_saves_a_small_gradient_in_half_precision():
    found = []
    for scaler in (StaticLossScaler(1), StaticLossScaler(2**14)):
        x = Parameter(np.ones(2, np.float32))
        loss = (x.astype(np.float16)[::-1] * np.float16(2.0**-14)).sum() * 2.0**-14
        scaler.scale(loss).backward()
        found.append(scaler.unscale(x.grad).tolist())
    assert loss.dtype == np.float16 and found == [[0, 0], [2.0**-28] * 2]


def test_tensors_and_sparse_gradients():
    scaler, x = StaticLossScaler(8), Parameter([1.0, 2.0])
    scaler.scale(x.sum()).backward()
    dense, sparse = scaler.unscale([x.grad, SparseGrad([[1]], [16.0], (2,))])
    assert x.grad.tolist() == [8, 8] and dense.tolist() == [1, 1] and sparse.to_dense().tolist() == [0, 2]
    assert all_finite([dense, sparse, x]) and not all_finite(dense * np.inf)


def test_adjusting(run):
    @run
    def adjust(scaler, finite):
        scaler.adjust(finite)
        return scaler.scale_value

    scaler, static, huge = DynamicLossScaler(8, 2, 3), StaticLossScaler(8), DynamicLossScaler(2.0**127, 2, 1)
    assert [adjust(scaler, x == "T") for x in "TTTTFTTTFFFFF"] == [8, 8, 16, 16, 8, 8, 8, 16, 8, 4, 2, 1, 1]
    assert adjust(static, False) == 8 and adjust(huge, True) == 2.0**127
    assert isinstance(static, LossScaler) and not isinstance(scaler, StaticLossScaler)


@pytest.mark.parametrize("arguments", [(0.5, 2, 3), (np.nan, 2, 3), (8, 2, 0), (8, 0.5, 3), (0.5,), (np.nan,)])
def test_bad_settings(arguments):
    with pytest.raises(ValueError):
        (DynamicLossScaler if len(arguments) == 3 else StaticLossScaler)(*arguments)
