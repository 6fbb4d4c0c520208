"""Black-Scholes prices and greeks for an option book, with rates and vols read off curves."""

import numpy as np


def make():
    rng = np.random.default_rng(9)
    n = 500_000
    strike = rng.uniform(80.0, 125.0, n)
    expiry = rng.uniform(0.15, 3.0, n)
    is_call = rng.random(n) < 0.5
    quantity = rng.integers(1, 50, n)
    tenors = np.array([0.0, 0.25, 0.5, 1.0, 2.0, 5.0])
    zero_rates = np.array([0.030, 0.032, 0.035, 0.037, 0.036, 0.034])
    return 100.0, strike, expiry, is_call, quantity, tenors, zero_rates


def norm_pdf(x):
    return np.exp(-0.5 * x**2) / np.sqrt(2 * np.pi)


def norm_cdf(x):
    t = 1.0 / (1.0 + 0.2316419 * np.abs(x))
    series = np.polyval([1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530, 0.0], t)
    tail = norm_pdf(x) * series
    return np.where(x >= 0, 1.0 - tail, tail)


def smile(log_moneyness, atm=0.22, skew=-0.12, curvature=0.4):
    return np.clip(atm + skew * log_moneyness + curvature * log_moneyness**2, 0.05, 1.0)


def kernel(spot, strike, expiry, is_call, quantity, tenors, zero_rates):
    if spot <= 0 or np.any(expiry <= 0):
        raise ValueError(f"spot and expiries must be positive, got spot={spot}")
    r = np.interp(expiry, tenors, zero_rates)
    k = np.log(strike / spot) - r * expiry
    vol = smile(k, skew=-0.15)
    total_vol = vol * np.sqrt(expiry)
    d1 = -k / total_vol + 0.5 * total_vol
    d2 = d1 - total_vol
    sign = np.where(is_call, 1.0, -1.0)
    price = sign * (spot * norm_cdf(sign * d1) - strike * np.exp(-r * expiry) * norm_cdf(sign * d2))
    delta = sign * norm_cdf(sign * d1)
    gamma = norm_pdf(d1) / (spot * total_vol)
    vega = spot * norm_pdf(d1) * np.sqrt(expiry)
    bucket = np.searchsorted(tenors, expiry, side="right") - 1
    return {
        "price": price,
        "delta": delta,
        "book_value": np.dot(quantity, price),
        "book_gamma": np.sum(quantity * gamma),
        "vega_by_tenor": np.bincount(bucket, weights=quantity * vega, minlength=len(tenors) - 1),
    }
