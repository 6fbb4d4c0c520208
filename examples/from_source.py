"""PSJit, the default mode, reads a function's source. Helpers, dicts and lists need no changes."""

import numpy as np

from jitfront import explain, jit


def acceleration(position, params):
    return -params["stiffness"] * position - params["cubic"] * position**3


@jit
def energies(position, velocity, params, steps):
    history = []
    for step in range(steps):
        velocity += params["dt"] * acceleration(position, params)
        position += params["dt"] * velocity
        if step % 250 == 0:
            history.append(0.5 * np.mean(velocity**2))
            print(f"step {step}")  # runs in Python; the loop around it stays native
    return np.array(history)


if __name__ == "__main__":
    arguments = np.linspace(-1, 1, 10_000), np.zeros(10_000), {"stiffness": 2.0, "cubic": 0.5, "dt": 0.01}, 1000
    print(explain(energies, *arguments))
    print(energies(*arguments))
