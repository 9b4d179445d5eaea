"""Sarsa(λ) on Mountain Car as a compiled scalar loop on one core, with a dense trace."""

import numba
import numpy as np

from benchmarks import inputs


@numba.njit(fastmath=True, inline="always")
def _look(w, x, v, tiles, rows, q):
    """Fill in the active rows and the action values, and return a greedy action."""
    q[:] = 0
    for t in range(8):
        i = int((x + 1.2) / 1.8 * tiles + t / 8)
        j = int((v + 0.07) / 0.14 * tiles + 3 * t % 8 / 8)
        rows[t] = 3 * ((t * (tiles + 1) + i) * (tiles + 1) + j)
        for a in range(3):
            q[a] += w[rows[t] + a]
    best, ties = 0, 1
    for a in range(1, 3):
        ties = 1 if q[a] > q[best] else ties + (q[a] == q[best])
        if q[a] > q[best] or (q[a] == q[best] and np.random.random() * ties < 1):  # noqa: NPY002
            best = a
    return best


@numba.njit(fastmath=True)
def _run(tiles, steps, step_size, lam, max_steps):
    w = np.zeros(24 * (tiles + 1) ** 2, np.float32)
    z, rows, q = np.zeros_like(w), np.zeros(8, np.int64), np.zeros(3, np.float32)
    x, v, length, action = 0.0, 0.0, 0, 0
    for _ in range(steps):
        if length == 0:
            x, v, z[:] = np.random.uniform(-0.6, -0.4), 0.0, 0  # noqa: NPY002
            action = _look(w, x, v, tiles, rows, q)
        delta = -1.0
        for row in rows:
            delta -= w[row + action]
            z[row + action] += 1
        v = min(max(v + 0.001 * (action - 1) - 0.0025 * np.cos(3 * x), -0.07), 0.07)
        x = min(max(x + v, -1.2), 0.6)
        v = 0.0 if x == -1.2 and v < 0 else v
        action = _look(w, x, v, tiles, rows, q)
        gain = np.float32(step_size * (delta + (0 if x >= 0.5 else q[action])))
        for i in range(len(w)):
            w[i] += gain * z[i]
            z[i] = lam * z[i] if z[i] > 1e-20 else np.float32(0)  # Denormals are slow.
        length = 0 if x >= 0.5 or length + 1 == max_steps else length + 1
    return w.sum()


def mountain_car(tiles, runs, steps, trace):
    setting = inputs.MOUNTAIN_CAR
    arguments = tiles, steps, setting["step_size"], np.float32(setting["lam"]), setting["max_steps"]

    def run():
        return np.mean([_run(*arguments) for _ in range(runs)])

    return run, run
