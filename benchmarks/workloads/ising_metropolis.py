"""Single-spin Metropolis sweeps of the 2-D Ising model, with the random numbers drawn up front."""

import numpy as np


def make():
    rng = np.random.default_rng(4)
    size, sweeps = 32, 60
    spins = rng.choice([-1, 1], size=(size, size))
    sites = rng.integers(0, size, size=(sweeps, size * size, 2))
    uniforms = rng.random((sweeps, size * size))
    return spins, 0.42, sites, uniforms


def energy(spins):
    return -np.sum(spins * (np.roll(spins, 1, axis=0) + np.roll(spins, 1, axis=1)))


def sweep(spins, beta, sites, uniforms):
    n = len(spins)
    accepted = 0
    for (i, j), u in zip(sites, uniforms):
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        delta = 2 * spins[i, j] * around
        if delta <= 0 or u < np.exp(-beta * delta):
            spins[i, j] *= -1
            accepted += 1
    return accepted


def kernel(spins0, beta, sites, uniforms, burn_in=10):
    spins = spins0.copy()
    energies, magnetisation = [], []
    accepted = 0
    for k in range(len(sites)):
        accepted += sweep(spins, beta, sites[k], uniforms[k])
        if k >= burn_in:
            energies.append(energy(spins))
            magnetisation.append(abs(spins.mean()))
    heat_capacity = beta**2 * np.var(energies) / spins.size
    return spins, np.mean(magnetisation), heat_capacity, accepted / uniforms.size
