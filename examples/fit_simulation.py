"""Fits the parameters of a simulation that is plain NumPy, with in-place writes and a `while` loop."""

import numpy as np
from scipy.optimize import minimize

from jitfront.autograd import value_and_grad

CELLS, DURATION, STEP = 100, 20.0, 0.05


def simulate(diffusion, growth, capacity):
    """A population that spreads and grows along a line."""
    u = np.zeros(CELLS)
    u[45:55] = 0.1
    time = 0.0
    while time < DURATION:
        u[1:-1] += STEP * diffusion * (u[2:] - 2 * u[1:-1] + u[:-2])
        u += STEP * growth * u * (1 - u / capacity)
        time += STEP
    return u


def misfit(parameters, observed):
    return ((simulate(*parameters) - observed) ** 2).sum()


def main():
    truth = np.array([1.5, 0.4, 2.0])
    observed = simulate(*truth) + np.random.default_rng(0).normal(0, 0.005, CELLS)
    fit = minimize(value_and_grad(misfit), [1.0, 0.3, 1.0], args=(observed,), jac=True, bounds=[(0.1, 5)] * 3)
    print(f"true {truth}, fitted {fit.x.round(2)} in {fit.nfev} runs")
    assert np.allclose(fit.x, truth, rtol=0.05)


if __name__ == "__main__":
    main()
