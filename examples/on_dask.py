"""Diffusion on a Dask cluster. Each worker compiles the function once, and uses one core."""

import numpy as np

from jitfront import jit

try:
    import dask.array as da
    from distributed import Client, LocalCluster
except ImportError:
    raise SystemExit("This example needs Dask: run `pip install 'dask[array,distributed]'`") from None

STEPS = 20


@jit
def diffuse(block):
    u = block.copy()  # a task must not change its input
    for _ in range(STEPS):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


if __name__ == "__main__":
    heat = np.random.default_rng(0).random((800, 800))
    with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        # Heat spreads by one cell in a step, so each block needs that many cells of its neighbours.
        blocks = da.from_array(heat, chunks=200)
        result = blocks.map_overlap(diffuse, depth=STEPS, boundary="periodic", meta=heat[:0, :0]).compute()
        for worker, info in client.run(lambda: diffuse.cache_info()).items():
            print(f"{worker}: {info.hits + info.compiles} blocks, compiled {info.compiles}x")

    expected = diffuse.py_func(np.pad(heat, STEPS, mode="wrap"))[STEPS:-STEPS, STEPS:-STEPS]
    print("same as NumPy's:", np.array_equal(result, expected))
