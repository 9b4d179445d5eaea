"""Reading an environment's spaces, and refusing those that these methods cannot serve."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from methods_jax._checks import is_traced

UNBOUNDED = 1e30  # gymnax writes "no bound" as the largest float32.


def count_actions(env: Any, params: Any) -> int:
    space = env.action_space(params)
    if not isinstance(space, spaces.Discrete):
        raise ValueError(
            f"env={env.name} has continuous or compound actions, a {type(space).__name__} space. "
            "Sarsa needs a Discrete action space: wrap the environment to offer a few actions."
        )
    return int(space.n)


def observation_space(env: Any, params: Any) -> Any:
    space = env.observation_space(params)
    if not isinstance(space, spaces.Box | spaces.Discrete):
        raise ValueError(
            f"env={env.name} has {type(space).__name__} observations, which are not supported. "
            "Wrap the environment to return one array."
        )
    return space


def bounds(env: Any, params: Any, low: Any = None, high: Any = None) -> tuple[Any, Any]:
    """The given bounds on observations, or else the declared ones if they can be trusted."""
    with jax.ensure_compile_time_eval():  # The caller may be under `jit`.
        space = observation_space(env, params)
    if low is not None and high is not None:
        return tuple(np.broadcast_to(np.asarray(x, float), space.shape) for x in (low, high))  # type: ignore[return-value]
    declared = (0, space.n - 1) if isinstance(space, spaces.Discrete) else (space.low, space.high)
    given_low, given_high = low is not None, high is not None
    low, high = bounds(
        env, params, low if given_low else declared[0], high if given_high else declared[1]
    )
    remedy = "Pass low= and high=, the range that observations really take."
    unbounded = np.flatnonzero(np.maximum(abs(low), abs(high)) > UNBOUNDED)
    if unbounded.size:
        raise ValueError(
            f"env={env.name} has no bounds on dimensions {unbounded.tolist()}. {remedy}"
        )
    if not is_traced(params):
        seen, slack = _sample_observations(env, params), 1e-4 * (high - low)
        outside = ((seen < low - slack) & (not given_low)) | (
            (seen > high + slack) & (not given_high)
        )
        if outside.any():
            where = tuple(np.argwhere(outside)[0])
            raise ValueError(
                f"env={env.name} declares bounds {low[where[1:]]:g} to {high[where[1:]]:g}, but "
                f"gave an observation of {seen[where]:g}. {remedy}"
            )
    return low, high


def _sample_observations(env: Any, params: Any) -> np.ndarray:
    """The lowest and the highest of each entry over some random walks."""
    num_actions = count_actions(env, params)

    def extend(walk: Any, key: jax.Array) -> tuple[Any, None]:
        (state, low, high), (action_key, key) = walk, jax.random.split(key)
        action = jax.random.randint(action_key, (), 0, num_actions, jnp.int32)
        _, after, *_, info = env.step(key, state, action, params)
        after = jax.tree.map(lambda x, y: x.astype(jnp.result_type(y)), after, state)
        obs = info["final_observation"].astype(low.dtype)
        return (after, jnp.minimum(low, obs), jnp.maximum(high, obs)), None

    def walk(key: jax.Array) -> jax.Array:
        obs, state = env.reset(key, params)
        (_, low, high), _ = jax.lax.scan(extend, (state, obs, obs), jax.random.split(key, 500))
        return jnp.stack([low, high])

    with jax.core.eval_context():  # The caller may be under `jit`.
        keys = jax.random.split(jax.random.key(0, impl="philox4x32"), 16)
        return np.concatenate(np.asarray(jax.jit(jax.vmap(walk))(keys)))


def check_shape(obs: Any, shape: tuple[int, ...], owner: Any) -> None:
    if isinstance(obs, dict):
        raise ValueError(f"obs is a dict of {list(obs)}, which is not supported. Pass one array.")
    if np.shape(obs) != shape:
        kind = type(owner).__name__
        raise ValueError(
            f"obs has shape {np.shape(obs)}, but this {kind} takes {shape}. Build it with "
            f"rl.{kind}.for_env(env, params), and use jax.vmap for several observations."
        )
