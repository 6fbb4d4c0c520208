"""Samples a hierarchical model of counts by Hamiltonian Monte Carlo. The whole chain is one compiled call.

Each clinic has a rate of visits. The logarithms of the rates are normal around a common mean, and the daily counts are
negative binomial around their clinic's rate.
"""

import numpy as np
from scipy.special import gammaln

from jitfront import jit, value_and_grad

CLINICS, DAYS = 12, 40
TRUTH = {"mean": 2.0, "spread": 0.6, "dispersion": 5.0}


def log_posterior(position, counts):
    mean, log_spread, log_dispersion, log_rates = position[0], position[1], position[2], position[3:]
    priors = -0.5 * ((mean / 5) ** 2 + log_spread**2 + (log_dispersion / 2) ** 2)
    clinics = -0.5 * ((log_rates - mean) / np.exp(log_spread)) ** 2 - log_spread
    r, log_total = np.exp(log_dispersion), np.logaddexp(log_dispersion, log_rates)[:, None]
    days = (
        gammaln(counts + r) - gammaln(r) + r * (log_dispersion - log_total) + counts * (log_rates[:, None] - log_total)
    )
    return priors + clinics.sum() + days.sum()


with_slope = value_and_grad(log_posterior)


def leapfrog(position, momentum, slope, step, count, counts):
    density = 0.0
    for _ in range(count):
        momentum = momentum + step / 2 * slope
        position = position + step * momentum
        density, slope = with_slope(position, counts)
        momentum = momentum + step / 2 * slope
    return position, momentum, density, slope


@jit(fullgraph=True)
def chain(position, counts, scales, length, rng):
    """The draws, and the share of proposals that were accepted. `scales` guesses each parameter's deviation."""
    draws, accepted = np.empty((length, len(position))), 0
    density, slope = with_slope(position, counts)
    for k in range(length):
        momentum, step = rng.standard_normal(len(position)), rng.uniform(0.15, 0.35) * scales
        proposal, end, new_density, new_slope = leapfrog(position, momentum, slope, step, 8, counts)
        if np.log(rng.random()) < new_density - end @ end / 2 - (density - momentum @ momentum / 2):
            position, density, slope, accepted = proposal, new_density, new_slope, accepted + 1
        draws[k] = position
    return draws, accepted / length


def observe(rng):
    rates, r = np.exp(rng.normal(TRUTH["mean"], TRUTH["spread"], (CLINICS, 1))), TRUTH["dispersion"]
    return rng.negative_binomial(r, r / (r + rates), (CLINICS, DAYS))


def sample(counts, rng):
    start = np.concatenate([np.ones(3), np.log(counts.mean(axis=1))])
    warm_up, _ = chain(start, counts, np.full(len(start), 0.1), 500, rng)
    return chain(warm_up[-1], counts, warm_up[200:].std(axis=0), 4000, rng)


def main():
    rng = np.random.default_rng(0)
    draws, accepted = sample(observe(rng), rng)
    print(f"{len(draws)} draws, {accepted:.0%} accepted")
    for (name, true), values in zip(TRUTH.items(), (draws[:, 0], np.exp(draws[:, 1]), np.exp(draws[:, 2]))):
        low, high = np.quantile(values, [0.025, 0.975])
        print(f"{name:10} true {true}, 95% of the posterior from {low:.2f} to {high:.2f}")


if __name__ == "__main__":
    main()
