"""Seasonally forced SEIR epidemic integrated with classical Runge-Kutta on a four-element state."""

from collections import namedtuple

import numpy as np

Rates = namedtuple("Rates", "beta sigma gamma waning season")


def make():
    y0 = np.array([0.989, 0.01, 0.001, 0.0])
    times = np.linspace(0.0, 730.0, 7301)
    return y0, times, Rates(beta=0.35, sigma=0.2, gamma=0.1, waning=0.01, season=0.15)


def seir(t, y, p):
    s, e, i, r = y
    beta = p.beta * (1 + p.season * np.cos(2 * np.pi * t / 365))
    new_cases = beta * s * i
    return np.array(
        [
            p.waning * r - new_cases,
            new_cases - p.sigma * e,
            p.sigma * e - p.gamma * i,
            p.gamma * i - p.waning * r,
        ]
    )


def rk4_step(f, t, y, h, *args):
    k1 = f(t, y, *args)
    k2 = f(t + h / 2, y + h / 2 * k1, *args)
    k3 = f(t + h / 2, y + h / 2 * k2, *args)
    k4 = f(t + h, y + h * k3, *args)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def kernel(y0, times, rates):
    states = [y0]
    for t, h in zip(times[:-1], np.diff(times)):
        states.append(rk4_step(seir, t, states[-1], h, rates))
    states = np.array(states)
    peak_day = times[np.argmax(states[:, 2])]
    infections = np.trapezoid(rates.sigma * states[:, 1], times)
    return states, peak_day, infections
