"""Gradients: of plain NumPy functions, and of tensors with PyTorch's names and rules."""

from jitfront.autograd.function import Function
from jitfront.autograd.functional import grad, hessian, jacobian, jvp, value_and_grad, vjp
from jitfront.autograd.mapping import vmap
from jitfront.autograd.mode import no_grad
from jitfront.autograd.sparse import SparseGrad
from jitfront.autograd.stopping import stop_gradient
from jitfront.autograd.tensor import Parameter, Tensor, zero_grad
from jitfront.helpers import EXTENSIONS as _EXTENSIONS

__all__ = [
    "Function",
    "Parameter",
    "SparseGrad",
    "Tensor",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "no_grad",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
    "zero_grad",
]

_EXTENSIONS.extend(
    f"{__name__}.compiled.{module}"
    for module in (
        "trees",
        "functional",
        "forward",
        "jacobians",
        "mapping",
        "stopping",
        "pullback",
        "function",
        "recording",
    )
)
