import os
import shutil
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pandas as pd
import pytest

from methods_jax import rl
from methods_jax.rl import _sweep
from methods_jax.training._checkpoints import checksum
from tests.training import scenarios
from tests.training.scenarios import small_run


def assert_same(run, other):
    np.testing.assert_array_equal(run[0], other[0])
    pd.testing.assert_frame_equal(run[1], other[1])


def interrupted(folder, at=130, **options):
    def press(step, metrics):
        if step == at:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt, match="Run again to resume"):
        small_run(folder, callback=press, **options)


@pytest.fixture(scope="module")
def unbroken():
    return small_run(None)


@pytest.mark.slow
def test_ten_kills_lose_nothing(tmp_path, unbroken):
    command, pipe = [sys.executable, scenarios.__file__, "killable", tmp_path], subprocess.PIPE
    during_save = 0
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as parent:
        for kill, delay in enumerate(np.random.default_rng(0).uniform(0, 0.3, 10)):
            print(file=parent.stdin, flush=True)
            child = int(parent.stdout.readline())
            deadline = time.monotonic() + 20
            while kill % 2 and not any(tmp_path.glob("*tmp*")) and time.monotonic() < deadline:
                time.sleep(0.001)
            time.sleep(0 if kill % 2 else delay)
            os.kill(child, signal.SIGKILL)
            assert next(line for line in parent.stdout if "ended" in line) == "ended -9\n"
            during_save += any(tmp_path.glob("*tmp*"))
    steps = []
    assert_same(small_run(tmp_path, save_every=60, callback=lambda i, _: steps.append(i)), unbroken)
    assert during_save >= 2 and steps[0] > 1


def test_ctrl_c_saves_and_the_run_goes_on_from_there(tmp_path, unbroken):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    interrupted(tmp_path, save_every=60)
    steps = []
    assert_same(small_run(tmp_path, save_every=60, callback=lambda i, _: steps.append(i)), unbroken)
    assert steps == list(range(141, 1001))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_truncated_checkpoint_is_named_and_the_one_before_serves(tmp_path, unbroken):
    interrupted(tmp_path, at=30)
    for path in (tmp_path / "2/arrays").rglob("*"):
        if path.is_file() and path.stat().st_size > 10_000:
            os.truncate(path, 1000)
    with pytest.raises(ValueError, match="2 is damaged.*Remove that folder"):
        small_run(tmp_path)
    shutil.rmtree(tmp_path / "2")
    assert_same(small_run(tmp_path, save_every=60), unbroken)


def test_a_full_disk_is_named_and_loses_nothing(tmp_path, unbroken):
    interrupted(tmp_path, at=30)
    command = [sys.executable, scenarios.__file__, "full_disk", tmp_path]
    errors = subprocess.run(command, capture_output=True, text=True, timeout=300).stderr
    assert "OSError: Cannot write a checkpoint" in errors and "Earlier ones are intact" in errors
    assert_same(small_run(tmp_path, save_every=60), unbroken)


def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(tmp_path):
    from methods_jax import training

    def run(poison):
        def step(x, batch):
            return x + batch, {"loss": x + batch}

        batches = [1.0] * 24 + [poison] + [1.0] * 5
        return training.fit(
            step, np.float32(0), lambda _: batches, epochs=1, checkpoint=tmp_path, save_every=0
        )

    with pytest.raises(FloatingPointError, match="nan at step 25"):
        run(np.nan)
    assert run(1.0)[0] == 30


def test_other_folders_and_other_runs_are_refused(tmp_path):
    (tmp_path / "1").write_text("mine")
    with pytest.raises(FileExistsError, match="Choose a new folder"):
        small_run(tmp_path)
    small_run(tmp_path / "run", epochs=1, save_every=60, settings={"rate": 1e-5})
    with pytest.raises(ValueError, match="its rate was 1e-05, and is now 2e-05"):
        small_run(tmp_path / "run", settings={"rate": 2e-5})
    with pytest.raises(ValueError, match="its first batch was"):
        small_run(tmp_path / "run", scale=2)
    assert (tmp_path / "1").read_text() == "mine"


def test_a_sweep_keeps_its_finished_chunks(tmp_path, monkeypatch):
    env, params = rl.make("CliffWalking")
    agent, gather, calls = rl.expected_sarsa(rl.Tabular.for_env(env, params)), _sweep.gather, []

    def sweep(agent=agent, **options):
        sizes = {"num_seeds": 7, "num_steps": 200, "chunk_size": 2, "progress": False}
        return rl.sweep(agent, env, params, jax.random.key(0), **sizes | options)

    def count(*args):
        calls.append(1)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        return gather(*args)

    expected = sweep()
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    monkeypatch.setattr(_sweep, "gather", count)
    with pytest.raises(KeyboardInterrupt):
        sweep(checkpoint=tmp_path)
    pd.testing.assert_frame_equal(sweep(checkpoint=tmp_path), expected)
    assert len(calls) == 4
    with pytest.raises(ValueError, match="another run"):
        sweep(agent.replace(epsilon=0.2), checkpoint=tmp_path)


def test_data_that_differs_in_one_sign_or_far_from_its_start_is_told_apart():
    data = np.random.default_rng(0).normal(size=2**22 + 100).astype(np.float32)
    expected = checksum(data)
    assert checksum(data * np.float32(1 + 2**-23)) == pytest.approx(expected, rel=1e-5)
    for place in (0, -1):
        changed = data.copy()
        changed[place] *= -1
        assert checksum(changed) != pytest.approx(expected, rel=1e-5)
