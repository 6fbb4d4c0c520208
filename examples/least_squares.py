"""Fits an epidemic to daily counts with SciPy's `least_squares`, which gets the Jacobian of the whole simulation."""

import numpy as np
from scipy.optimize import least_squares

from jitfront import jacobian, jit

DAYS, STEPS_PER_DAY, PEOPLE = 120, 10, 100_000


def new_cases(contact, recovery, caution, first):
    """People meet less once more than one in fifty is ill."""
    susceptible, ill, cases = PEOPLE - first, first, np.zeros(DAYS)
    for day in range(DAYS):
        for _ in range(STEPS_PER_DAY):
            share = ill / PEOPLE
            rate = contact / (1 + caution * (share - 0.02)) if share > 0.02 else contact
            infected = rate * share * susceptible / STEPS_PER_DAY
            susceptible -= infected
            ill += infected - recovery * ill / STEPS_PER_DAY
            cases[day] += infected
    return cases


@jit
def residuals(parameters, counts):
    """A root gives counts about the same variance."""
    return 2 * (np.sqrt(new_cases(*parameters)) - np.sqrt(counts + 0.25))


def main():
    truth = np.array([0.3, 0.1, 8.0, 20.0])
    counts = np.random.default_rng(0).poisson(new_cases(*truth))
    fit = least_squares(residuals, [0.4, 0.15, 2, 5], jacobian(residuals), bounds=(0, np.inf), args=(counts,))
    errors = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    print(f"{fit.njev} Jacobians")
    for name, true, found, error in zip(("contact", "recovery", "caution", "first"), truth, fit.x, errors):
        print(f"{name:9} true {true:5.2f}, fitted {found:6.3f} +- {error:.3f}")
    assert np.all(np.abs(fit.x - truth) < 4 * errors)


if __name__ == "__main__":
    main()
