"""What `test_models.py` builds, and saves."""

import math
from collections import namedtuple

import numpy as np

from jitfront import Spec, Symbol, grad, hessian, jacobian, jit, jvp, value_and_grad, vmap
from jitfront.autograd import Parameter, Tensor

__version__ = "1.2rc1"

Layer = namedtuple("Layer", "weights bias")
WIDTH = Symbol(unique=True)
VECTOR, MATRIX, COMPLEX = Spec((None,), float), Spec((None, None), float), Spec((None, None), complex)
ROW = Spec((WIDTH,), float)
TEXT = '*/ "\\ %s é\0\n'
MODEL = {
    "layers": [Layer(Spec((WIDTH, WIDTH), float), ROW)] * 2,
    "layers_0": {"bias": ROW},
    TEXT: float,
    3: (float,) * 2,
}


@jit(input_signature=[MODEL, ROW, int])
def loss(model, model_3_0, k=1):
    x = model_3_0 + model["layers_0"]["bias"]
    for weights, bias in model["layers"]:
        x = np.tanh(weights @ x + bias)
    return (x * x).sum() * model[TEXT] + model[3][k] ** 2


by_model = grad(loss)


def energy(u, /, rate=0.25, *, steps=3):
    for _ in range(steps):
        u[1:] += rate * np.sin(u[:-1])
    return (u * u).sum()


by_rate = jit(value_and_grad(energy, argnums=(0, 1)), input_signature=[VECTOR, float, int])


class Network:
    def __init__(self):
        self.weights = {"first": Parameter(np.eye(3) - 0.3), "last": Parameter(np.ones((3, 2)))}
        self.bias = Tensor(np.array(0.5))

    @jit(input_signature=[MATRIX])
    def __call__(self, x):
        for weights in self.weights.values():
            x = np.tanh(x @ weights + self.bias)
        return x


network = Network()


@jit(input_signature=[MATRIX, int])
def orders(a, k):
    return np.sort(a, axis=0), np.argsort(a, kind="stable"), np.partition(a, k), np.argpartition(a, [k, -1])


@jit(input_signature=[Spec((None,), complex), Spec((None,), np.uint64), Spec((None,), np.int8), Spec((None,), "f4")])
def other_orders(z, large, small, single):
    return np.sort(z), np.lexsort((single, large, small > 0, small)), *np.unique(large, return_counts=True)


@jit(input_signature=[VECTOR])
def statistics(a):
    return np.median(a), np.quantile(a, [0.1, 0.75])


@jit(input_signature=[MATRIX, MATRIX])
def solved(a, b):
    return np.linalg.solve(a, b)


@jit(input_signature=[MATRIX])
def determinants(a):
    return np.linalg.det(a), np.linalg.slogdet(a)


@jit(input_signature=[COMPLEX, bool])
def factors(a, both):
    return np.linalg.inv(a), np.linalg.cholesky(a) if both else a


@jit(input_signature=[MATRIX, VECTOR])
def likelihood(covariance, y):
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), y)
    return np.sort(whitened**2)[-2:].sum() + np.linalg.slogdet(covariance)[1]


by_covariance = grad(likelihood)


def simulate(u):
    for _ in range(len(u) ** 2):
        u = u + np.sin(u * u[::-1]) / len(u) ** 2
    return u


@jit(input_signature=[VECTOR, MATRIX])
def derivatives(u, points):
    curvature = hessian(lambda x: math.lgamma(x[0]) * (x * x).sum())
    return jacobian(simulate)(u), jvp(simulate, (u,), (points[0],))[1], vmap(curvature)(points)


long_gradient = jit(grad(lambda u: simulate(u).sum()), input_signature=[VECTOR])
