"""How the JAX contenders, ours or not, are driven."""

from functools import partial

import jax
import optax

from benchmarks import inputs


def platform() -> str:
    return jax.default_backend()


def over_runs(run, runs: int):
    """`run(key)` for many seeds. Its second result, averaged, is the checksum."""
    keys = jax.random.split(jax.random.key(0), runs)
    compiled, keys = (jax.jit(jax.vmap(run)), keys) if runs > 1 else (jax.jit(run), keys[0])
    return lambda: jax.block_until_ready(compiled(keys)), lambda: compiled(keys)[1].mean()


def optimizer_steps(tx, tree: str, steps: int):
    params, grads = jax.tree.map(jax.numpy.array, inputs.parameter_tree(tree))
    state = params, tx.init(params)

    @partial(jax.jit, donate_argnums=0)
    def step(state, grads):
        updates, opt_state = tx.update(grads, state[1], state[0])
        return optax.apply_updates(state[0], updates), opt_state

    def run():
        nonlocal state
        for _ in range(steps):
            state = step(state, grads)
        jax.block_until_ready(state)

    return run, lambda: (state[0][0] * grads[0]).mean()
