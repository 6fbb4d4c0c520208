"""Jacobi-preconditioned conjugate gradient on a CSR matrix from one implicit diffusion step."""

from typing import NamedTuple

import numpy as np


class CSR(NamedTuple):
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


def make():
    rng = np.random.default_rng(12)
    side = 200
    n = side * side
    node = np.arange(n).reshape(side, side)
    a = np.concatenate([node[:-1].ravel(), node[:, :-1].ravel()])
    b = np.concatenate([node[1:].ravel(), node[:, 1:].ravel()])
    conductance = rng.uniform(0.5, 2.0, len(a))
    diagonal = 0.3 + np.bincount(a, conductance, n) + np.bincount(b, conductance, n)
    rows = np.concatenate([a, b, node.ravel()])
    cols = np.concatenate([b, a, node.ravel()])
    values = np.concatenate([-conductance, -conductance, diagonal])
    order = np.lexsort((cols, rows))
    indptr = np.concatenate([[0], np.cumsum(np.bincount(rows))])
    matrix = CSR(values[order], cols[order].astype(np.int32), indptr.astype(np.int32))
    return matrix, rng.uniform(0.5, 1.5, n)


def matvec(A, x):
    return np.add.reduceat(A.data * x[A.indices], A.indptr[:-1])


def diagonal_of(A):
    rows = np.repeat(np.arange(len(A.indptr) - 1), np.diff(A.indptr))
    return A.data[rows == A.indices]


def kernel(A, b, rtol=1e-10, max_iter=500):
    inv_diag = 1.0 / diagonal_of(A)
    x = np.zeros_like(b)
    r = b - matvec(A, x)
    p = z = inv_diag * r
    rz = r @ z
    target = rtol * np.linalg.norm(b)
    iterations = 0
    while np.linalg.norm(r) > target:
        if iterations >= max_iter:
            raise RuntimeError("conjugate gradient did not converge")
        Ap = matvec(A, p)
        alpha = rz / np.dot(p, Ap)
        x += alpha * p
        r -= alpha * Ap
        z = inv_diag * r
        rz, rz_old = r @ z, rz
        p = z + (rz / rz_old) * p
        iterations += 1
    return x, iterations
