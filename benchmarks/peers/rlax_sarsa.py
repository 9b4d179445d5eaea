"""Sarsa(λ) and Expected Sarsa as one writes them with rlax and gymnax, for `vmap` and `scan`."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import rlax

from benchmarks import inputs
from benchmarks.jax_steps import over_runs


def mountain_car(tiles, runs, steps, trace):
    setting = dict(inputs.MOUNTAIN_CAR, tiles=tiles, trace=trace, num_steps=steps)
    env, params = gymnax.make("MountainCar-v0")
    params = params.replace(max_steps_in_episode=setting.pop("max_steps"))

    def run(key):
        weights, episodes = sarsa_lambda(env, params, key, **setting)
        return (weights, episodes), weights.sum()

    return over_runs(run, runs)


def frozen_lake(runs, steps):
    env, params = gymnax.make("FrozenLake-misc")
    setting = dict(inputs.FROZEN_LAKE, num_steps=steps)
    return over_runs(lambda key: expected_sarsa(env, params, key, **setting), runs)


def sarsa_lambda(env, params, key, *, tiles, trace, step_size, lam, epsilon, num_steps):
    """Tile-coded Sarsa(λ) with 8 tilings and γ = 1. Returns the weights and the episodes ended."""
    space, policy = env.observation_space(params), rlax.epsilon_greedy(epsilon)
    shifts = np.outer(np.arange(8), [1, 3]) % 8 / 8

    def active(obs):
        scaled = (obs - space.low) / (space.high - space.low) * tiles
        cells = (scaled[None] + shifts).astype(jnp.int32)
        return (np.arange(8) * (tiles + 1) + cells[:, 0]) * (tiles + 1) + cells[:, 1]

    def step(carry, key):
        w, z, q_old, rows, action, state, episodes = carry
        env_key, action_key = jax.random.split(key)
        obs, state, reward, terminated, truncated, _ = env.step(env_key, state, action, params)
        # In the peer's favour, one look-up serves: it is wrong only at a time limit.
        next_rows, done = active(obs), terminated | truncated
        q, q_next = w[rows].sum(0), w[next_rows].sum(0)
        next_action = policy.sample(action_key, q_next)
        delta = rlax.sarsa(q, action, reward, 1.0 - done, q_next, next_action)
        z = lam * z
        if trace == "true_online":
            drift = q[action] - q_old
            z = z.at[rows, action].add(1 - step_size * z[rows, action].sum())
            w = (w + step_size * (delta + drift) * z).at[rows, action].add(-step_size * drift)
            q_old = jnp.where(done, 0, q_next[next_action])
        else:
            z = z.at[rows, action].set(1) if trace == "replacing" else z.at[rows, action].add(1)
            w = w + step_size * delta * z
        return (w, z * ~done, q_old, next_rows, next_action, state, episodes + done), None

    reset_key, key = jax.random.split(key)
    obs, state = env.reset(reset_key, params)
    zeros = jnp.zeros((8 * (tiles + 1) ** 2, env.num_actions))
    carry = zeros, zeros, 0.0, active(obs), jnp.int32(0), state, 0
    (w, *_, episodes), _ = jax.lax.scan(step, carry, jax.random.split(key, num_steps))
    return w, episodes


def expected_sarsa(env, params, key, *, step_size, discount, epsilon, num_steps):
    """Tabular Expected Sarsa. Returns the table and the episodes ended."""
    policy = rlax.epsilon_greedy(epsilon)

    def step(carry, key):
        q, obs, state, episodes = carry
        env_key, action_key = jax.random.split(key)
        action = policy.sample(action_key, q[obs])
        new_obs, state, reward, terminated, truncated, info = env.step(
            env_key, state, action, params
        )
        ahead = q[info["final_observation"]]
        delta = rlax.expected_sarsa(
            q[obs], action, reward, discount * ~terminated, ahead, policy.probs(ahead)
        )
        q = q.at[obs, action].add(step_size * delta)
        return (q, new_obs, state, episodes + (terminated | truncated)), None

    reset_key, key = jax.random.split(key)
    q = jnp.zeros((env.observation_space(params).n, env.num_actions))
    carry = q, *env.reset(reset_key, params), 0
    (q, *_, episodes), _ = jax.lax.scan(step, carry, jax.random.split(key, num_steps))
    return q, episodes
