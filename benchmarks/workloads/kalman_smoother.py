"""Kalman filter and backward smoother for a 2-D constant-velocity target with dropped readings."""

import numpy as np


def make():
    rng = np.random.default_rng(5)
    n, dt = 2500, 0.1
    F = np.eye(4)
    F[0, 2] = F[1, 3] = dt
    H = np.eye(2, 4)
    Q = np.diag([1e-4, 1e-4, 1e-2, 1e-2])
    R = np.array([[0.25, 0.05], [0.05, 0.3]])
    velocity = 1.0 + np.cumsum(0.1 * rng.standard_normal((n, 2)), axis=0)
    readings = np.cumsum(velocity * dt, axis=0) + 0.5 * rng.standard_normal((n, 2))
    readings[rng.random(n) < 0.05] = np.nan
    return readings, F, H, Q, R


def update(x, P, z, H, R):
    innovation = z - H @ x
    S = H @ P @ H.T + R
    K = P @ H.T @ np.linalg.inv(S)
    _, logdet = np.linalg.slogdet(2 * np.pi * S)
    loglik = -0.5 * (logdet + innovation @ np.linalg.solve(S, innovation))
    A = np.eye(len(x)) - K @ H
    return x + K @ innovation, A @ P @ A.T + K @ R @ K.T, loglik


def kernel(readings, F, H, Q, R, x0=None):
    dim = F.shape[0]
    x = np.zeros(dim) if x0 is None else x0
    P = 10.0 * np.eye(dim)
    means, covs = [], []
    loglik = 0.0
    for z in readings:
        x = F @ x
        P = F @ P @ F.T + Q
        if not np.isnan(z).any():
            x, P, step_loglik = update(x, P, z, H, R)
            loglik += step_loglik
        means.append(x)
        covs.append(P)

    smoothed = np.array(means)
    for t in reversed(range(len(readings) - 1)):
        gain = covs[t] @ F.T @ np.linalg.inv(F @ covs[t] @ F.T + Q)
        smoothed[t] += gain @ (smoothed[t + 1] - F @ means[t])
    sigma = np.sqrt(np.diagonal(np.stack(covs), axis1=1, axis2=2))
    return smoothed, sigma, loglik
