"""Nearest template under banded dynamic time warping, with the alignment path of the winner."""

import numpy as np


def make():
    rng = np.random.default_rng(6)
    templates = [np.cumsum(rng.standard_normal(n)) for n in rng.integers(170, 200, size=12)]
    source = templates[7]
    warp = np.linspace(0, 1, 185) ** 1.1 * (len(source) - 1)
    query = np.interp(warp, np.arange(len(source)), source) + 0.2 * rng.standard_normal(185)
    return query, templates, 35


def znorm(x):
    return (x - x.mean()) / x.std()


def dtw_table(a, b, window):
    n, m = len(a), len(b)
    window = max(window, abs(n - m))
    D = np.full((n + 1, m + 1), np.inf)
    D[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(max(1, i - window), min(m, i + window) + 1):
            cost = (a[i - 1] - b[j - 1]) ** 2
            D[i, j] = cost + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    return D


def backtrack(D):
    i, j = D.shape[0] - 1, D.shape[1] - 1
    path = []
    while i > 0 and j > 0:
        path.append((i - 1, j - 1))
        move = np.argmin([D[i - 1, j - 1], D[i - 1, j], D[i, j - 1]])
        if move != 2:
            i -= 1
        if move != 1:
            j -= 1
    return np.array(path[::-1])


def kernel(query, templates, window):
    q = znorm(query)
    tables = [dtw_table(q, znorm(t), window) for t in templates]
    distances = np.sqrt([D[-1, -1] for D in tables])
    best = int(distances.argmin())
    return best, distances, backtrack(tables[best])
