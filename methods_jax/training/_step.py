"""A Flax module, an optimizer and a loss as one pure function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from flax import nnx
from jaxtyping import Array, Float, Key, PyTree

Step = Callable[[Any, Any], tuple[Any, dict[str, Array]]]


class TrainState(NamedTuple):
    """All that changes in training. `nnx.update(model, state.params, state.buffers)` loads it."""

    params: nnx.State
    buffers: nnx.State  # Running statistics, random streams and frozen weights.
    opt_state: optax.OptState
    key: Key[Array, ""]


def make_step(
    model: nnx.Module,
    tx: optax.GradientTransformation,
    loss: Callable[[Any, Any, Key[Array, ""]], Float[Array, ""]],
    key: Key[Array, ""],
    *,
    trainable: nnx.filterlib.Filter = nnx.Param,
) -> tuple[Step, TrainState]:
    """Build `step(state, batch) -> (state, {"loss": ...})` and its first state.

    The step is pure, so it runs under `jit`, `scan` and `vmap`. It calls `loss(model, batch, key)`
    in training mode with a fresh key, and leaves `model` itself as it is.
    """
    model = nnx.clone(model)
    model.train()
    graphdef, *parts = nnx.split(model, trainable, ...)
    params, buffers = nnx.as_pure(parts)

    def objective(params: PyTree, buffers: PyTree, batch: Any, key: Array) -> tuple[Array, PyTree]:
        merged = nnx.merge(graphdef, params, buffers)
        value = loss(merged, batch, key)
        return value, nnx.as_pure(nnx.state(merged, nnx.Not(trainable)))

    def step(state: TrainState, batch: Any) -> tuple[TrainState, dict[str, Array]]:
        key, loss_key = jax.random.split(state.key)
        (value, buffers), grads = jax.value_and_grad(objective, has_aux=True)(
            state.params, state.buffers, batch, loss_key
        )
        updates, opt_state = tx.update(grads, state.opt_state, state.params)
        params: Any = optax.apply_updates(state.params, updates)
        return TrainState(params, buffers, opt_state, key), {"loss": value}

    return step, TrainState(params, buffers, tx.init(params), key)


def warmup_cosine(peak: float, num_steps: int, warmup: float = 0.05) -> optax.Schedule:
    """Rise to `peak` over the first `warmup` share of `num_steps`, then fall to 0 on a cosine."""
    warmup_steps = max(1, round(warmup * num_steps))
    return optax.warmup_cosine_decay_schedule(
        peak / (warmup_steps + 1), peak, warmup_steps, max(num_steps, warmup_steps + 1)
    )
