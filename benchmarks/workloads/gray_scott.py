"""Gray-Scott reaction-diffusion on a periodic grid, keeping a snapshot every so often."""

import numpy as np


def make():
    rng = np.random.default_rng(1)
    n = 192
    u = np.ones((n, n))
    v = np.zeros((n, n))
    mid = slice(n // 2 - 16, n // 2 + 16)
    u[mid, mid] = 0.5
    v[mid, mid] = 0.25
    v += 0.02 * rng.random((n, n))
    params = {"Du": 0.16, "Dv": 0.08, "feed": 0.035, "kill": 0.06, "dt": 1.0}
    return u, v, params, 200


def laplacian(z):
    return np.roll(z, 1, axis=0) + np.roll(z, -1, axis=0) + np.roll(z, 1, axis=1) + np.roll(z, -1, axis=1) - 4 * z


def kernel(u0, v0, params, n_steps, save_every=50):
    u, v = u0.copy(), v0.copy()
    f, k, dt = params["feed"], params["kill"], params["dt"]
    frames = []
    for step in range(1, n_steps + 1):
        reaction = u * v**2
        u += dt * (params["Du"] * laplacian(u) - reaction + f * (1 - u))
        v += dt * (params["Dv"] * laplacian(v) + reaction - (f + k) * v)
        if step % save_every == 0:
            frames.append(v.copy())
    return u, np.stack(frames)
