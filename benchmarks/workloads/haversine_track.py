"""Resample a GPS track by distance, find each point's nearest station and simplify the line."""

import numpy as np

EARTH_RADIUS_KM = 6371.0


def make():
    rng = np.random.default_rng(13)
    n = 20000
    heading = np.cumsum(0.05 * rng.standard_normal(n))
    stride = rng.uniform(0.5e-3, 1.5e-3, n)
    lat = 45.0 + np.cumsum(stride * np.cos(heading))
    lon = 9.0 + np.cumsum(stride * np.sin(heading))
    stations = np.column_stack([rng.uniform(lat.min(), lat.max(), 400), rng.uniform(lon.min(), lon.max(), 400)])
    return lat, lon, stations, 5000


def haversine(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = map(np.radians, (lat1, lon1, lat2, lon2))
    a = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(a))


def simplify(points, first, last, tolerance):
    if last - first < 2:
        return [first]
    chord = points[last] - points[first]
    offsets = points[first + 1 : last] - points[first]
    gap = np.abs(chord[0] * offsets[:, 1] - chord[1] * offsets[:, 0]) / np.hypot(*chord)
    if gap.max() <= tolerance:
        return [first]
    split = first + 1 + int(gap.argmax())
    return simplify(points, first, split, tolerance) + simplify(points, split, last, tolerance)


def kernel(lat, lon, stations, n_samples, radius_km=10.0, tolerance=0.002):
    legs = haversine(lat[:-1], lon[:-1], lat[1:], lon[1:])
    along = np.concatenate(([0.0], np.cumsum(legs)))
    marks = np.linspace(0, along[-1], n_samples)
    track = np.column_stack([np.interp(marks, along, lat), np.interp(marks, along, lon)])

    distance = haversine(track[:, 0, None], track[:, 1, None], stations[:, 0], stations[:, 1])
    nearest = np.argmin(distance, axis=1)
    covered = np.min(distance, axis=1) < radius_km
    visited, counts = np.unique(nearest[covered], return_counts=True)

    keep = simplify(track, 0, n_samples - 1, tolerance) + [n_samples - 1]
    return along[-1], visited, counts, track[keep]
