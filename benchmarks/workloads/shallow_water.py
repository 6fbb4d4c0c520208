"""Shallow-water waves in a closed basin on a staggered grid, then the radial height spectrum."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Basin:
    dx: float
    dy: float
    gravity: float = 9.81
    drag: float = 1e-3
    cfl: float = 0.4


def make():
    rng = np.random.default_rng(2)
    x, y = np.meshgrid(np.linspace(-1, 1, 160), np.linspace(-1, 1, 160), indexing="ij")
    depth = 10.0 - 4.0 * np.exp(-((x - 0.3) ** 2 + y**2) / 0.1)
    eta = 0.3 * np.exp(-((x + 0.4) ** 2 + (y - 0.2) ** 2) / 0.01)
    eta += 0.005 * rng.standard_normal(eta.shape)
    return eta, depth, Basin(dx=50.0, dy=50.0), 400.0


def radial_spectrum(field):
    nx, ny = field.shape
    power = np.abs(np.fft.rfft2(field)) ** 2
    kx = np.fft.fftfreq(nx) * nx
    ky = np.fft.rfftfreq(ny) * ny
    shell = np.rint(np.hypot(kx[:, None], ky[None, :])).astype(int)
    total = np.bincount(shell.ravel(), weights=power.ravel())
    return (total / np.maximum(np.bincount(shell.ravel()), 1))[: nx // 2]


def kernel(eta0, depth, basin, t_end):
    eta = eta0.copy()
    nx, ny = eta.shape
    u = np.zeros((nx - 1, ny))
    v = np.zeros((nx, ny - 1))
    gauge = []
    t = 0.0
    while t < t_end:
        h = depth + eta
        dt = basin.cfl * min(basin.dx, basin.dy) / np.sqrt(basin.gravity * h.max())
        u -= dt * (basin.gravity * np.diff(eta, axis=0) / basin.dx + basin.drag * u)
        v -= dt * (basin.gravity * np.diff(eta, axis=1) / basin.dy + basin.drag * v)
        flux_x = np.pad(0.5 * (h[1:] + h[:-1]) * u, ((1, 1), (0, 0)))
        flux_y = np.pad(0.5 * (h[:, 1:] + h[:, :-1]) * v, ((0, 0), (1, 1)))
        eta -= dt * (np.diff(flux_x, axis=0) / basin.dx + np.diff(flux_y, axis=1) / basin.dy)
        t += dt
        gauge.append((t, eta[nx // 2, ny // 2]))
    return eta, np.array(gauge), radial_spectrum(eta)
