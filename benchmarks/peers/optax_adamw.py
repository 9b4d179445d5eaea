import optax

from benchmarks.jax_steps import optimizer_steps


def adamw(tree, steps):
    return optimizer_steps(optax.adamw(1e-3), tree, steps)
