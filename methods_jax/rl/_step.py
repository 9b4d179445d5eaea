"""One step of acting and learning."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnax.environments.environment import Environment
from jaxtyping import Array, Key

from methods_jax.rl import _philox, _policies, _spaces
from methods_jax.rl._agent import Agent
from methods_jax.rl._features import Tabular
from methods_jax.rl._stores import DenseStore, Store
from methods_jax.rl._values import State, Transition

_UNDECIDED = -1
_SMALL_STATE = 64


class Position(NamedTuple):
    """Where a run stands in its episode."""

    obs: Any
    env_state: Any
    action: Array  # Sarsa commits to its next action before it learns.
    episode_return: Array
    episode_length: Array


class Carry(NamedTuple):
    """All that a run needs to go on. Step t's randomness depends on `key` and t alone."""

    state: State
    position: Position
    key: Array  # Two words for Philox.


class StepInfo(NamedTuple):
    """What happened in a step. The episode's return and length include it."""

    transition: Transition
    td_error: Array
    episode_return: Array
    episode_length: Array
    env_info: dict[str, Any]


class Noise(NamedTuple):
    env_key: Key[Array, ""]
    uniforms: Array  # For the action and the next action.
    reset: Any  # A first observation and state, if drawn ahead. No two steps share one.


def start(
    agent: Agent, env: Any, params: Any, key: Key[Array, ""], state: State | None = None
) -> Carry:
    """Reset the environment, with a new agent state or with the `state` given."""
    _check_pair(agent, env, params)
    init_key, reset_key, run_key = jax.random.split(key, 3)
    run_key = jax.random.bits(run_key, (2,), jnp.uint32)
    obs, env_state = env.reset(reset_key, params)
    agent.values.check(obs)
    *stepped, _, _, _, info = jax.eval_shape(env.step, run_key, env_state, jnp.int32(0), params)
    masks = [name for name in info if "mask" in name or "legal" in name]
    if masks:
        raise ValueError(
            f"env={env.name} reports info[{masks[0]!r}], and action masks are not supported. "
            "Wrap the environment so that every action is allowed, and drop that entry."
        )
    # A loop needs the types that a step returns, and some resets return others.
    obs, env_state = jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), [obs, env_state], stepped)
    position = Position(obs, env_state, jnp.int32(_UNDECIDED), jnp.zeros(()), jnp.int32(0))
    return Carry(agent.init(init_key) if state is None else state, position, run_key)


@partial(jax.jit, static_argnames="env")
def step(agent: Agent, env: Any, params: Any, carry: Carry) -> tuple[Carry, StepInfo]:
    """Act once and learn from the result. Pure, for use in your own `scan`."""
    noise = draw_noise(env, params, carry, carry.state.steps)
    store, position, info = advance(
        agent, env, params, DenseStore(carry.state), carry.position, noise
    )
    return Carry(store.close(), position, carry.key), info


def draw_noise(env: Any, params: Any, carry: Carry, steps: Array) -> Noise:
    """All that is random in a step. Runs draw it for a block of steps at once."""
    env_key, reset_key, own_key = (
        jax.random.fold_in(k, steps) for k in jax.random.split(_philox.as_key(carry.key), 3)
    )
    uniforms = (jax.random.key_data(own_key) >> 8).astype(jnp.float32) * 2.0**-24
    is_standard = (
        getattr(type(env), "step", None) is Environment.step
    )  # Wrappers and DeepSea have their own.
    is_small = sum(x.size for x in jax.tree.leaves(carry.position)) <= _SMALL_STATE
    reset = env.reset_env(reset_key, params) if is_standard and is_small else None
    return Noise(env_key, uniforms, reset)


def _step_env(
    env: Any, params: Any, state: Any, action: Array, noise: Noise, once: Any
) -> tuple[Any, ...]:
    """`env.step`, with the reset that it would compute on every step drawn ahead if possible."""
    if noise.reset is None:
        return once(env.step(noise.env_key, state, action, params))
    obs, state, reward, terminated, info = once(env.step_env(noise.env_key, state, action, params))
    truncated = env.is_truncated(state, params)
    info = {**info, "terminated": terminated, "truncated": truncated, "final_observation": obs}
    ended = jnp.logical_or(terminated, truncated)
    obs, state = jax.tree.map(partial(jnp.where, ended), noise.reset, (obs, state))
    return obs, state, reward, terminated, truncated, info


def advance(
    agent: Agent, env: Any, params: Any, store: Store, at: Position, noise: Noise
) -> tuple[Store, Position, StepInfo]:
    """`step` on either kind of store."""
    steps = store.state.steps
    patch, q = agent.look(store, at.obs)
    action = _policies.sample(agent.policy(q, steps), noise.uniforms[0])
    if not agent.expected:
        action = jnp.where(at.action == _UNDECIDED, action, at.action)
    action = store.once(action)
    obs, env_state, reward, *ends, info = _step_env(
        env, params, at.env_state, action, noise, store.once
    )
    reward, (terminated, truncated) = jnp.asarray(reward, float), map(jnp.bool_, ends)

    next_obs = info["final_observation"]  # After an episode's end, `obs` opens the next one.
    _, q_next = agent.look(store, next_obs)
    next_action = at.action
    if not agent.expected:
        next_action = store.once(
            _policies.sample(agent.policy(q_next, steps + 1), noise.uniforms[1])
        )
    t = Transition(at.obs, action, reward, next_obs, next_action, terminated, truncated)
    store, td_error = agent.learn(store, patch, q, q_next, t)

    ended, total, length = terminated | truncated, at.episode_return + reward, at.episode_length + 1
    obs, env_state = jax.tree.map(
        lambda x, y: x.astype(y.dtype), (obs, env_state), (at.obs, at.env_state)
    )
    position = Position(
        obs,
        env_state,
        action=jnp.where(ended, _UNDECIDED, next_action),
        episode_return=jnp.where(ended, 0, total),
        episode_length=jnp.where(ended, 0, length),
    )
    return store, position, StepInfo(t, td_error, total, length, info)


def _check_pair(agent: Agent, env: Any, params: Any) -> None:
    values, space = agent.values, _spaces.observation_space(env, params)
    remedy = f"Build it with rl.{type(values).__name__}.for_env(env, params)."
    if values.num_actions != (num_actions := _spaces.count_actions(env, params)):
        raise ValueError(
            f"The agent has num_actions={values.num_actions}, but env={env.name} has "
            f"{num_actions} actions. {remedy}"
        )
    if isinstance(values, Tabular) and getattr(space, "n", 0) > values.shape[0]:
        raise ValueError(
            f"The agent has num_states={values.num_states}, but env={env.name} has {space.n} "
            f"states. {remedy}"
        )
