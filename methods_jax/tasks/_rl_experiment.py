"""A sweep on a named environment, written out as tables and a figure."""

import shutil
from pathlib import Path
from typing import Any

import jax
import pandas as pd
from matplotlib.figure import Figure

from methods_jax import plots, rl
from methods_jax._checks import check_choice
from methods_jax.tasks._saving import CHECKPOINTS, check_free

_VALUES: dict[str, Any] = {
    "table": rl.Tabular,
    "tiles": rl.TileCoding,
    "fourier": rl.Fourier,
    "network": rl.Network,
}


def run_rl(
    name: str,
    out: Path,
    *,
    make_agent: Any,
    values: str = "auto",
    grid: dict[str, Any],
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Write `runs.csv`, `curves.csv` and `curves.png`, and return the mean over seeds.

    `"auto"` values are a table for integer observations, tiles for one or two floats, and
    otherwise a network.
    """
    check_choice("values", values, ["auto", *_VALUES])
    check_free(out)
    env, params = rl.make(name)
    if values == "auto":
        obs, _ = jax.eval_shape(env.reset, jax.random.key(0), params)
        values = "table" if obs.dtype.kind in "iu" else "tiles" if obs.size <= 2 else "network"
    agent = make_agent(_VALUES[values].for_env(env, params))
    table = rl.sweep(
        agent, env, params, jax.random.key(seed), grid=grid, checkpoint=out / CHECKPOINTS, **options
    )
    curves = ["steps", "returns", "lengths"]
    table.select_dtypes(exclude=object).to_csv(out / "runs.csv", index=False)
    table[[*grid, "seed", *curves]].explode(curves).to_csv(out / "curves.csv", index=False)
    figure = Figure(layout="constrained")
    plots.learning_curves(table, ax=figure.subplots()).set_title(name)
    figure.savefig(out / "curves.png")
    shutil.rmtree(out / CHECKPOINTS)
    means = {"mean_return": "mean", "mean_length": "mean", "diverged": "sum"}
    return table.assign(env=name).groupby(["env", *grid], as_index=False).agg(means)
