"""Dates and durations. `library/test_generated_calls.py` tries NumPy's functions on them."""

import itertools
import math
import warnings

import numpy as np
import pytest
from evaluated import Evaluated
from observe import outcome
from oracle import agree

from jitfront import CompileError, jit

HOUR = np.timedelta64(1, "h")
TICKS = np.array([0, 1, -1, 59, -61, 86399, -86400, 10**6 + 7, -(10**6) - 7, np.iinfo(np.int64).min])
DATES, SPANS = TICKS.view("M8[s]"), TICKS[::-1].copy().view("m8[m]")


def test_a_loop_over_dates(side_exits):
    def gaps(times, since):
        count, longest, days = 0, np.timedelta64(0, "s"), []
        for i in range(1, len(times)):
            gap = times[i] - times[i - 1]
            count += gap > HOUR
            longest = max(longest, gap)
            if times[i] >= since and not np.isnat(gap):
                days.append((times[i] - np.datetime64("1970-01-01")) // np.timedelta64(1, "D"))
                times[i] += np.timedelta64(i, "m")
        return int(count), longest, str(times[1]), days, longest / HOUR

    agree(gaps, (DATES, np.datetime64("1969-12-31T12")), (DATES.astype("M8[ms]"), np.datetime64(3, "s")))
    assert not side_exits.called


def test_arithmetic_keeps_nat():
    def f(d, t, k):
        sums = d + t, d - t, d - d[::-1], t + t[::-1], -t, abs(t), np.diff(d), np.cumsum(t), t.sum(), t[1:].mean()
        scaled = t * k, k * t, t * 0.3, t / k, t // k, t / 0.7, t / t[::-1], t // t[::-1], t % t[::-1]
        ordered = d < d[::-1], d >= d[::-1], d == d, d != d, np.maximum(d, d[::-1]), np.fmin(d, d[::-1])
        return sums, scaled, ordered, d.max(), d[:-1].max(), d.min(), d[:-1].argmin(), np.where(t > HOUR, t, HOUR)

    agree(f, (np.tile(DATES, 5), np.tile(SPANS, 5), np.arange(50) - 20))


UNITS = ["Y", "M", "W", "D", "h", "15m", "s", "ms", "ns"]


@pytest.mark.parametrize("kind", "Mm")
def test_every_pair_of_units(kind):
    ticks = np.concatenate([TICKS[[0, 1, 2, 3, 4, -1]], np.arange(-280, 280, 7)])
    for own, other in itertools.permutations(UNITS, 2):
        if kind == "M" or (own in "YM") == (other in "YM"):
            a, dtype = ticks.view(f"{kind}8[{own}]"), f"{kind}8[{other}]"
            convert = Evaluated(lambda a, dtype: a.astype(dtype), "PSJit", "15m" not in (own, other), False)
            assert convert(a, dtype).tobytes() == a.astype(dtype).tobytes(), (own, other)


def test_the_calendar(mode, side_exits):
    def f(days):
        months = days.astype("M8[M]")
        return months, days.astype("M8[Y]").astype(int) + 1970, (days - months).astype(int), months.astype("M8[s]")

    agree(f, (np.arange(-800_000, 200_000, 13).view("M8[D]"),), modes=[mode])
    assert not side_exits.called


def test_an_overflow_does_what_this_numpy_does():
    def f(t, out):
        out[0] = t[0]
        return t + t, t[1] * 4, t.astype("m8[ns]"), t.sum()

    agree(f, (np.array([5, 2**62, -7], "m8[s]"), np.zeros(1, "m8[ms]")))


def test_searching_and_sorting():
    def f(d, keys):
        ordered = np.sort(d)
        return np.searchsorted(ordered, keys), ordered.searchsorted(np.datetime64("1970-01-02")), np.unique(d)

    agree(f, (DATES, DATES.astype("M8[m]")))


def test_each_unit_has_its_own_variant(mode):
    f = jit(lambda t, a: (t + t, a + t), mode=mode, fullgraph=True)
    for unit, other in [("s", "s"), ("1000ms", "s"), ("s", "1000ms"), ("ms", "s")]:
        t, a = np.timedelta64(3, unit), np.ones(2, f"m8[{other}]")
        assert repr(f(t, a)) == repr(f.py_func(t, a))


def test_equal_constants_keep_their_units():
    f = jit(lambda n: np.timedelta64(1, "h") if n > 0.5 else np.timedelta64(60, "m"), fullgraph=True)
    assert (f(0.0).dtype, f(1.0).dtype) == ("m8[m]", "m8[h]")


@pytest.mark.parametrize(
    "f",
    [
        lambda d, t: int(t[1]),
        lambda d, t: float(t[1]),
        lambda d, t: math.sqrt(t[1]),
        lambda d, t: d[t[1]],
        lambda d, t: d + d,
        lambda d, t: d == 1.5,
        lambda d, t: t.tolist(),
        lambda d, t: np.median(t[1:]),
        lambda d, t: np.nanmax(d),
        lambda d, t: t.astype("m8[Y]"),
        lambda d, t: np.datetime64("now") > d,
        lambda d, t: np.fft.fft([[d[0], d[1]]]),
    ],
)
def test_a_time_is_never_taken_for_its_ticks(f):
    agree(f, (DATES, SPANS), fullgraph=False, modes=["PSJit"])
    with pytest.raises(CompileError):
        jit(f, fullgraph=True)(DATES, SPANS)


@pytest.mark.parametrize("f", [lambda t: t // t[::-1], lambda t: t / 0, lambda t: t[1] % t[-1], lambda t: t * 1e30])
def test_warnings_can_be_errors(f):
    with warnings.catch_warnings(action="error"):
        assert outcome(jit(f), SPANS) == outcome(f, SPANS) == "raised RuntimeWarning"
