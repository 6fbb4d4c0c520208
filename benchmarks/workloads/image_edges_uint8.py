"""Grey conversion, median denoise, blur, histogram equalisation and Sobel edges on a uint8 photo."""

import numpy as np

SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
BINOMIAL = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])


def make():
    rng = np.random.default_rng(11)
    blocks = rng.integers(30, 220, size=(15, 20, 3))
    image = blocks.repeat(36, axis=0).repeat(36, axis=1) + rng.integers(-20, 21, size=(540, 720, 3))
    image[rng.random((540, 720)) < 0.01] = 255
    return image.astype(np.uint8), 120


def to_grey(rgb):
    r, g, b = (rgb[..., c].astype(np.uint16) for c in range(3))
    return ((77 * r + 150 * g + 29 * b) >> 8).astype(np.uint8)


def median3(img):
    h, w = img.shape
    padded = np.pad(img, 1, mode="edge")
    shifted = [padded[i : i + h, j : j + w] for i in range(3) for j in range(3)]
    return np.median(np.stack(shifted, axis=-1), axis=-1).astype(np.uint8)


def correlate(img, taps):
    h, w = img.shape
    padded = np.pad(img.astype(np.int32), taps.shape[0] // 2, mode="reflect")
    out = np.zeros((h, w), dtype=np.int32)
    for i, j in np.ndindex(*taps.shape):
        out += int(taps[i, j]) * padded[i : i + h, j : j + w]
    return out


def equalise(img):
    cdf = np.bincount(img.ravel(), minlength=256).cumsum()
    lookup = (cdf * 255 // cdf[-1]).astype(np.uint8)
    return lookup[img]


def kernel(rgb, threshold):
    grey = median3(to_grey(rgb))
    smooth = equalise((correlate(grey, BINOMIAL) // BINOMIAL.sum()).astype(np.uint8))
    gx, gy = correlate(smooth, SOBEL), correlate(smooth, SOBEL.T)
    strength = np.clip(np.abs(gx) + np.abs(gy), 0, 255).astype(np.uint8)
    edges = strength > threshold
    overlay = rgb.copy()
    overlay[edges] = (255, 0, 0)
    return overlay, strength, np.count_nonzero(edges)
