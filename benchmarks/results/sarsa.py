"""The experiments of Sutton & Barto (2018), and stream Sarsa(λ)."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax

from methods_jax import plots, rl

KEY = jax.random.key(0)


def _mean_and_error(table, column, by):
    summary = table.groupby(by)[column].agg(["mean", "sem"]).round(2)
    return {str(point): list(row) for point, row in summary.iterrows()}


def cliff_walking(out: Path) -> dict:
    """Figure 6.3: the mean return over the first 100 and over 100,000 episodes, by step size."""
    env, params = rl.make("CliffWalking")
    values = rl.Tabular.for_env(env, params)
    agents = {
        "Expected Sarsa": rl.expected_sarsa(values, discount=1.0),
        "Sarsa": rl.sarsa_lambda(values, discount=1.0, lam=None),
        "Q-learning": rl.expected_sarsa(values, discount=1.0, target_epsilon=0.0),
    }
    figure, axes = plt.subplot_mosaic("ab;ac;ad", figsize=(11, 4.5), layout="constrained")
    result = {}
    for (name, agent), ax in zip(agents.items(), "bcd", strict=True):
        for episodes, seeds, sizes in [
            (100, 1000, [0.1, 0.5, 0.9, 1]),
            (100_000, 10, [0.1, 0.5, 0.9]),
        ]:
            grid, label = {"step_size": sizes}, f"{name}, {episodes:,} episodes"
            table = rl.sweep(
                agent, env, params, KEY, grid=grid, num_seeds=seeds, num_episodes=episodes
            )
            plots.parameter_study(table, "step_size", label=label, ax=axes["a"])
            result[label] = _mean_and_error(table, "mean_return", "step_size")
        state = rl.run_episodes(agent, env, params, KEY, 5000).state
        plots.grid_policy(agent, state, env, ax=axes[ax]).set_title(name, fontsize="medium")
    figure.savefig(out / "cliff-walking.png", dpi=90)
    return result


def mountain_car(out: Path) -> dict:
    """Figures 12.10 and 12.11: steps per episode, by λ and by the kind of trace."""
    env, params = rl.make("MountainCar-v0", max_steps_in_episode=5000)
    values = rl.TileCoding.for_env(env, params)
    figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    result = {}

    def study(label, ax, trace, lam, episodes, sizes, reported):
        agent = rl.sarsa_lambda(values, reported / 8, 1.0, 0.0, lam, trace=trace)
        grid = {"step_size": np.array(sorted({*sizes, reported})) / 8}
        table = rl.sweep(agent, env, params, KEY, grid=grid, num_seeds=100, num_episodes=episodes)
        table = table.assign(step_size=8 * table.step_size)
        plots.parameter_study(table, "step_size", "mean_length", label=label, ax=ax)
        ax.set(xlabel="step size × 8", title=f"First {episodes} episodes")
        result[label] = _mean_and_error(
            table[table.step_size == reported], "mean_length", "step_size"
        )
        return agent

    for lam, reported in [(0.0, 1.4), (0.68, 1.3), (0.92, 1.15)]:
        study(f"replacing, λ = {lam}", axes[0], "replacing", lam, 50, [0.4, 0.7, 1, 1.6], reported)
    for trace in ("accumulating", "replacing", "true_online"):
        sizes = [0.2, 0.3] if trace == "accumulating" else [0.2, 0.8, 1.2]
        agent = study(f"{trace}, λ = 0.9", axes[1], trace, 0.9, 20, sizes, 0.4)
    state = rl.run_episodes(agent, env, params, KEY, 1000).state
    plots.cost_to_go(agent, state, ax=axes[2]).set_title("After 1,000 episodes")
    figure.savefig(out / "mountain-car.png", dpi=80)
    return result


def _stream(name, hidden, num_steps, exploration, num_seeds, figure):
    env, params = rl.make(name)
    epsilon = optax.linear_schedule(1.0, 0.01, int(exploration * num_steps))
    agent = rl.sarsa_lambda(rl.Network.for_env(env, params, hidden=hidden), epsilon=epsilon)
    table = rl.sweep(
        agent, env, params, KEY, num_seeds=num_seeds, num_steps=num_steps, num_windows=50
    )
    random = rl.evaluate(agent, agent.init(KEY), env, params, KEY, 1000, epsilon=1.0).returns.mean()
    ax = plots.learning_curves(table, label="stream Sarsa(λ)")
    ax.axhline(random, color="grey", linestyle="--", label="random actions")
    ax.set_title(name)
    ax.legend()
    ax.figure.savefig(figure, dpi=70)
    final = np.stack(table.returns)[:, -5:].mean(1)
    return {
        "last_tenth": final.mean(),
        "by_seed": list(final),
        "whole_run": np.nanmean(np.stack(table.returns)),
        "random": random,
    }


def stream_cartpole(out: Path) -> dict:
    return _stream("CartPole-v1", (32, 32), 500_000, 0.05, 5, out / "stream-cartpole.png")


def stream_breakout(out: Path) -> dict:
    return _stream("Breakout-MinAtar", (64, 64), 1_000_000, 0.2, 2, out / "stream-breakout.png")
