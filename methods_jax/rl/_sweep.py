"""Every point of a grid, for many seeds, as one table."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Key
from tqdm import tqdm

from methods_jax._checks import check_choice, check_count
from methods_jax.rl._agent import Agent
from methods_jax.rl._runs import Result, run_episodes, run_steps
from methods_jax.training._checkpoints import Checkpoints, checksum
from methods_jax.training._devices import AXIS, Devices, count_devices, gather, mesh_of, place

# For one chunk. A CPU takes several chunks at once, one per core.
_MAX_BYTES = {"cpu": 2**28, "accelerator": 2**32}
_MAX_RUNS = {"cpu": 256, "accelerator": 2**16}


def sweep(
    agent: Agent,
    env: Any,
    params: Any,
    key: Key[Array, ""],
    *,
    grid: Mapping[str, Sequence[float]] | None = None,
    num_seeds: int = 1,
    num_steps: int | None = None,
    num_episodes: int | None = None,
    keep_weights: bool = False,
    chunk_size: int | None = None,
    devices: Devices = None,
    checkpoint: str | Path | None = None,
    save_every: float = 60.0,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Run every combination in `grid` for `num_seeds` seeds, with one compilation.

    Seed i uses `jax.random.fold_in(key, i)` at every point, so comparisons are paired.

    Args:
        grid: Values for hyper-parameters of the agent, or for fields of `params`. Write a field
            as `"env.NAME"` if the agent has one of the same name.
        num_steps, num_episodes: Give one. It chooses `run_steps` or `run_episodes`, which also
            receives `options`.
        keep_weights: Add a `weights` column.
        chunk_size: Runs per compiled call. The default keeps memory bounded.
        devices: `"all"`, a number or a list. Each takes a share of every chunk's runs.
        checkpoint: A folder to save finished chunks to every `save_every` seconds, at the end and
            on Ctrl-C. The same call resumes from it.

    Returns:
        A row per point and seed, with the grid's columns and `seed`; `mean_return`, `mean_length`
        and `num_episodes`; `diverged`, for which both means are NaN; and the curves `steps`,
        `returns` and `lengths` as arrays, with any `rewards`, `metrics` and `episodes`.
    """
    check_count("num_seeds", num_seeds)
    if (num_steps is None) == (num_episodes is None):
        raise ValueError(
            f"num_steps={num_steps} and num_episodes={num_episodes}. Give exactly one."
        )
    if "resume" in options:
        raise TypeError("resume is not available in a sweep. Use jax.vmap over rl.run_steps.")
    axes = _checked_grid(agent, params, grid or {})
    table = pd.DataFrame(
        itertools.product(*axes.values(), range(num_seeds)), columns=[*axes, "seed"]
    )
    runner = run_episodes if num_steps is None else run_steps
    length = num_episodes if num_steps is None else num_steps
    mesh, shards = mesh_of(devices), count_devices(devices)
    static = runner, env, length, tuple(options.items()), keep_weights, mesh
    columns = {name: table[name].to_numpy() for name in table}

    device = "cpu" if jax.default_backend() == "cpu" else "accelerator"
    workers = (os.cpu_count() or 1) if device == "cpu" and mesh is None else 1
    if chunk_size is None:
        one_run = jax.eval_shape(lambda: runner(agent, env, params, key, length, **options))
        working_bytes = 2**15 + 6 * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(one_run))
        most = max(min(_MAX_BYTES[device] // working_bytes, _MAX_RUNS[device]), 1) * shards
        chunk_size = -(-len(table) // (workers * -(-len(table) // (workers * most))))
    check_count("chunk_size", chunk_size)
    size = -(-min(chunk_size, len(table)) // shards) * shards

    shared = place((agent, params, key), mesh, by_row=False)

    def chunk(start: int) -> dict[str, Any]:
        # The last wraps round, to keep its shape.
        rows = np.arange(start, start + size) % len(table)
        return place({name: values[rows] for name, values in columns.items()}, mesh, by_row=True)

    saves = None
    if checkpoint is not None:
        design = repr((jax.tree.structure(agent), type(env).__name__, sorted(options.items())))
        run = {
            "grid": list(axes.items()),
            "size": [num_seeds, num_steps, num_episodes, keep_weights],
            "key": jax.random.key_data(key),
            "agent and params": checksum((agent, params)),
            "design": re.sub(r" at 0x\w+", "", design),
        }
        saves = Checkpoints(checkpoint, run, save_every)
    compiled = _run_chunk.lower(*static, *shared, chunk(0)).compile()
    result, weights = _collect(
        lambda start: jax.device_get(gather(compiled(*shared, chunk(start)), mesh)),
        compiled.out_info,
        range(0, len(table), size),
        workers,
        saves,
        progress,
    )
    return table.assign(**_columns(result, weights))


def _collect(
    run: Callable[[int], Any],
    shapes: Any,
    starts: range,
    workers: int,
    saves: Checkpoints | None,
    progress: bool,
) -> Any:
    """Join the chunks that were saved and, in order, those that `run(start)` gives."""

    def rows(count: int) -> Any:
        return jax.tree.map(lambda x: np.zeros((count, *x.shape[1:]), x.dtype), shapes)

    found = saves and saves.restore(lambda record: rows(record["done"]))
    parts, done = ([found[0]], found[1]["done"]) if found else ([], 0)

    def contents() -> tuple[Any, Any]:
        return jax.tree.map(lambda *xs: np.concatenate(xs)[:done], *parts), {"done": done}

    with (
        tqdm(total=starts.stop, initial=done, unit="run", disable=not progress) as bar,
        saves.deferring_interrupts() if saves else contextlib.nullcontext(),
        contextlib.closing(
            _in_order(run, range(done, starts.stop, starts.step), workers)
        ) as results,
    ):
        for part in results:
            parts.append(part)
            bar.update(gained := min(starts.step, starts.stop - done))
            done += gained
            if saves:
                saves.save_if_due(contents)
        if saves:
            saves.save(*contents())
    return contents()[0]


def _in_order(run: Callable[[int], Any], starts: range, workers: int) -> Generator[Any, None, None]:
    """Closing this cancels the chunks that have not begun."""
    with ThreadPoolExecutor(workers) as pool:
        # Processes must join their transfers in one order, so a lone worker is this thread.
        yield from pool.map(run, starts) if workers > 1 else map(run, starts)


@partial(jax.jit, static_argnums=range(6))
def _run_chunk(
    runner: Callable[..., Result],
    env: Any,
    length: int,
    options: tuple[tuple[str, Any], ...],
    keep_weights: bool,
    mesh: Mesh | None,
    agent: Agent,
    params: Any,
    key: Key[Array, ""],
    points: dict[str, Array],
) -> Any:
    def run(agent: Agent, params: Any, key: Array, point: dict[str, Array]) -> Any:
        run_key = jax.random.fold_in(key, point.pop("seed"))
        own = {
            name: jnp.asarray(point.pop(name), float)
            for name in agent.hyperparameters
            if name in point
        }
        fields = {name.removeprefix("env."): value for name, value in point.items()}
        setting = dataclasses.replace(params, **fields) if fields else params
        result = runner(agent.replace(**own), env, setting, run_key, length, **dict(options))
        return result._replace(carry=None), result.state.weights if keep_weights else None  # type: ignore[arg-type]

    run_all = jax.vmap(run, (None, None, None, 0))
    if mesh is not None:  # Each device then loops for as long as its own runs need.
        whole, rows = PartitionSpec(), PartitionSpec(AXIS)
        specs = whole, whole, whole, rows
        run_all = jax.shard_map(run_all, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)
    return run_all(agent, params, key, points)


def _checked_grid(agent: Agent, params: Any, grid: Mapping[str, Any]) -> dict[str, np.ndarray]:
    fields = [field.name for field in dataclasses.fields(params)]
    names = [*agent.hyperparameters, *fields]
    checked = {name: np.asarray(values) for name, values in grid.items()}
    for name, values in checked.items():
        if name not in [f"env.{field}" for field in fields]:
            check_choice("A key of grid", name, names)
        if values.ndim != 1 or not values.size or values.dtype.kind not in "biuf":
            raise ValueError(f"grid[{name!r}]={grid[name]!r} is not valid. Pass a list of numbers.")
        if name in agent.hyperparameters:
            agent.replace(**{name: values})  # Checks their range.
    return checked


def _columns(result: Result, weights: Any) -> dict[str, Any]:
    def by_run(tree: Any) -> list[Any]:
        return [jax.tree.map(lambda x, i=i: x[i], tree) for i in range(len(result.diverged))]

    by_window = result.num_episodes.ndim == 2
    counts = result.num_episodes if by_window else result.lengths > 0
    total = counts.sum(1)
    columns: dict[str, Any] = {}
    for name, curve in {"mean_return": result.returns, "mean_length": result.lengths}.items():
        sums = np.where(counts, curve * counts, 0).sum(1, dtype=float)
        columns[name] = sums / np.where(result.diverged | (total == 0), np.nan, total)
    columns |= {"num_episodes": total, "diverged": result.diverged}
    names = "steps", "returns", "lengths", "rewards", "metrics", "episodes"
    curves = {name: getattr(result, name) for name in names} | {"weights": weights}
    return columns | {
        name: pd.Series(by_run(tree), dtype=object)
        for name, tree in curves.items()
        if tree is not None
    }
