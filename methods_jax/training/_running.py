"""Compiling a step so that it runs over a list of batches."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from methods_jax.training._devices import place, split_rows
from methods_jax.training._step import Step

Runner = Callable[[Any, list[Any]], tuple[Any, list[Callable[[], list[Any]]]]]


def compile_steps(step: Step, state: Any, mesh: Mesh | None, steps_per_call: int) -> Runner:
    """Build `run(state, batches)`, for at most `steps_per_call` batches. It consumes `state`.

    It returns the new state and, without waiting for them, functions that fetch the metrics.
    """
    options: dict[str, Any] = {"donate_argnums": 0}
    if mesh is not None:
        whole = NamedSharding(mesh, PartitionSpec())
        options["out_shardings"] = jax.tree.map(lambda x: x.sharding, state), whole

    @jax.jit(inline=True)  # Traced once, for its shapes and for the loop alike.
    def one_step(state: Any, batch: Any) -> Any:
        return step(state, batch if mesh is None else split_rows(batch, mesh))

    @jax.jit(**options)
    def steps(state: Any, batches: list[Any], count: Any) -> Any:
        if steps_per_call == 1:
            state, metrics = one_step(state, batches[0])
            return state, jax.tree.map(lambda x: jnp.asarray(x)[None], metrics)
        stacked = jax.tree.map(lambda *xs: jnp.stack(xs), *batches)
        shapes = jax.eval_shape(one_step, state, batches[0])[1]
        rows = jax.tree.map(lambda x: jnp.zeros((steps_per_call, *x.shape), x.dtype), shapes)

        def body(i: Any, carry: Any) -> Any:
            state, metrics = one_step(carry[0], jax.tree.map(lambda x: x[i], stacked))
            return state, jax.tree.map(lambda rows, x: rows.at[i].set(x), carry[1], metrics)

        return jax.lax.fori_loop(0, count, body, (state, rows))

    def run(state: Any, batches: list[Any]) -> Any:
        fetchers = []
        for _, group in itertools.groupby(batches, lambda batch: jax.tree.map(np.shape, batch)):
            alike = [place(batch, mesh, by_row=True) for batch in group]
            filled = alike + alike[-1:] * (steps_per_call - len(alike))
            state, rows = steps(state, filled, np.int32(len(alike)))
            fetchers.append(_fetcher(rows, len(alike)))
        return state, fetchers

    return run


def _fetcher(rows: Any, count: int) -> Callable[[], list[Any]]:
    def fetch() -> list[Any]:
        columns = jax.device_get(rows)
        return [{name: column[i] for name, column in columns.items()} for i in range(count)]

    return fetch
