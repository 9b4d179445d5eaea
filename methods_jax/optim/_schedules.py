"""Step sizes that change over a run."""

from typing import Any

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from methods_jax._checks import check_range
from methods_jax.optim._leaves import is_trained, map_leaves, per_leaf, widen


def scale_by_rate(
    rate: optax.ScalarOrSchedule, *, descend: bool = True
) -> optax.GradientTransformation:
    """Multiply updates by a rate or schedule, and by −1 if `descend`. Integer leaves pass."""

    def init(_: PyTree) -> Any:
        if callable(rate):
            return optax.ScaleByScheduleState(jnp.zeros([], jnp.int32))
        return optax.EmptyState()

    def update(updates: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, Any]:
        factor = (-1 if descend else 1) * (rate(state.count) if callable(rate) else rate)
        if callable(rate):
            state = optax.ScaleByScheduleState(optax.safe_increment(state.count))

        return map_leaves(lambda _, u: _scale(u, factor) if is_trained(u) else u, updates), state

    return optax.GradientTransformation(init, update)


@per_leaf
def _scale(u: Any, factor: Any) -> Array:
    u = widen(u)
    return u * jnp.asarray(factor, u.dtype)


def warm_restarts(first_cycle: ArrayLike, growth: ArrayLike = 2.0) -> optax.Schedule:
    """η = ½ + ½·cos(π·t_cur / T_i), restarting for ever with T_{i+1} = growth·T_i."""
    check_range("first_cycle", first_cycle, 1)
    check_range("growth", growth, 1)

    def schedule(count: ArrayLike) -> Array:
        elapsed, length = current_cycle(count, first_cycle, growth)
        return 0.5 + 0.5 * jnp.cos(jnp.pi * elapsed / length)

    return schedule


def current_cycle(count: Any, first_cycle: Any, growth: Any) -> tuple[Array, Array]:
    """The steps taken in the cycle that holds `count`, and that cycle's length."""
    grows = growth > 1
    ratio = jnp.where(grows, growth, 2.0)  # Keeps the unused branch finite.

    def start(cycle: Array) -> Array:
        return first_cycle * jnp.where(grows, (ratio**cycle - 1) / (ratio - 1), cycle)

    cycles = count / first_cycle
    cycle = jnp.floor(jnp.where(grows, jnp.log1p(cycles * (ratio - 1)) / jnp.log(ratio), cycles))
    cycle += start(cycle + 1) <= count  # The logarithm can be off by one at a restart.
    cycle -= start(cycle) > count
    return count - start(cycle), first_cycle * growth**cycle
