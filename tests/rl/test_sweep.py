import jax
import numpy as np
import pandas as pd
import pytest

from methods_jax import rl

KEY = jax.random.key(0)
CAR = rl.make("MountainCar-v0")
AGENT = rl.sarsa_lambda(rl.TileCoding([-1.2, -0.07], [0.6, 0.07], 3), 0.05, 1.0, 0.0)


def test_the_table_is_the_same_however_it_is_chunked():
    grid = {"lam": [0, 0.9], "max_steps_in_episode": [50, 400]}
    options = {"grid": grid, "num_seeds": 5, "num_steps": 4000, "progress": False}
    table = rl.sweep(AGENT, *CAR, KEY, **options)
    assert list(table.columns[:3]) == ["lam", "max_steps_in_episode", "seed"] and len(table) == 20
    assert "weights" not in table
    assert (table.query("max_steps_in_episode == 50").mean_return == -50).all()
    assert table.query("max_steps_in_episode == 400").mean_return.nunique() > 2
    for size in (1, 7):
        pd.testing.assert_frame_equal(rl.sweep(AGENT, *CAR, KEY, chunk_size=size, **options), table)


def test_a_row_is_the_single_run_of_its_seed():
    env, params = rl.make("CliffWalking")
    agent = rl.expected_sarsa(rl.Tabular(48, 4), discount=1.0, epsilon=0.25)
    grid = {"step_size": [0.25, 0.5]}
    table = rl.sweep(
        agent, env, params, KEY, grid=grid, num_seeds=3, num_episodes=4, keep_weights=True
    )
    single = rl.run_episodes(
        agent.replace(step_size=0.5), env, params, jax.random.fold_in(KEY, 2), 4
    )
    row = table.iloc[-1]
    np.testing.assert_array_equal(row.returns, single.returns)
    np.testing.assert_allclose(row.weights, single.state.weights, rtol=1e-5)
    assert row.mean_return == pytest.approx(single.returns.mean())


def test_a_diverged_run_is_flagged_and_harms_no_other():
    def sweep(step_sizes):
        return rl.sweep(
            AGENT, *CAR, KEY, grid={"step_size": step_sizes}, num_seeds=2, num_steps=2000
        )

    mixed, calm = sweep([0.02, 5.0]), sweep([0.02, 0.03])
    assert list(mixed.diverged) == [False, False, True, True]
    assert mixed.mean_return[2:].isna().all() and np.isnan(mixed.rewards[3][-1])
    pd.testing.assert_frame_equal(mixed[:2], calm[:2])


def test_all_chunks_share_one_compilation():
    traces = []

    def metrics(state, transition, td_error, info):
        traces.append(1)
        return td_error

    def sweep(values):
        options = {"num_steps": 10, "metrics": metrics, "chunk_size": 2, "progress": False}
        return rl.sweep(AGENT, *CAR, KEY, grid={"lam": values}, **options)

    sweep([0.1, 0.2])
    traces.clear()
    assert len(sweep([0.3, 0.4, 0.5, 0.6, 0.7]).metrics[4]) == 10
    assert not traces


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"alpha": [0.1]}, "num_steps": 5}, "'alpha' is unknown.*step_size.*gravity"),
        ({"grid": {"lam": [0.5, 2]}, "num_steps": 5}, "lam=2"),
        ({"grid": {"lam": 0.5}, "num_steps": 5}, "list of numbers"),
        ({}, "exactly one"),
    ],
)
def test_a_bad_sweep_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        rl.sweep(AGENT, *CAR, KEY, **options)
