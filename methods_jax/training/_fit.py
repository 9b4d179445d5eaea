"""The fit loop."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from tqdm import tqdm

from methods_jax._checks import check_choice, check_count
from methods_jax.training._step import Step

State = TypeVar("State")

_READ_EVERY = 20  # Steps between reads of the loss, each of which waits for the device.


def fit(
    step: Step,
    state: State,
    batches: Callable[[int], Iterable[Any]],
    *,
    epochs: int,
    evaluate: Callable[[State], Mapping[str, float]] | None = None,
    minimize: str | None = None,
    maximize: str | None = None,
    patience: int | None = None,
    progress: bool = True,
) -> tuple[State, pd.DataFrame]:
    """Compile `step(state, batch) -> (state, metrics)` and run it over `batches(epoch)`.

    Args:
        state: Any pytree. The caller's copy stays valid.
        evaluate: Called after each epoch; its numbers join the history.
        minimize, maximize: A column of the history. The state of its best epoch is returned.
        patience: Stop after this many epochs without a new best.

    Returns:
        The state, and a history indexed by epoch: the steps and seconds so far, the mean of each
        step metric, and what `evaluate` returned.

    Raises:
        FloatingPointError: A step's metric is NaN or infinite.
    """
    check_count("epochs", epochs)
    watched = minimize or maximize
    if (minimize and maximize) or (patience is not None and not watched):
        raise ValueError(
            f"minimize={minimize!r}, maximize={maximize!r} and patience={patience} do not go "
            "together. Name exactly one column to watch."
        )
    compiled, state = jax.jit(step, donate_argnums=0), _copy(state)
    rows: list[dict[str, float]] = []
    best, best_score, best_epoch, steps, start = None, math.inf, 0, 0, time.perf_counter()
    with tqdm(total=epochs, unit="epoch", disable=not progress) as bar:
        for epoch in range(epochs):
            state, metrics = _run_epoch(compiled, state, batches(epoch), steps, bar)
            steps += len(metrics)
            scores = {**metrics.mean(), **(evaluate(state) if evaluate else {})}
            scores = {name: float(value) for name, value in scores.items()}
            rows.append({"step": steps, "seconds": time.perf_counter() - start, **scores})
            bar.set_postfix(scores, refresh=False)
            bar.update()
            if watched:
                check_choice("minimize" if minimize else "maximize", watched, scores)
                score = scores[watched] if minimize else -scores[watched]
                if score < best_score:
                    best, best_score, best_epoch = _copy(state), score, epoch
                elif patience is not None and epoch - best_epoch >= patience:
                    break
    history = pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name="epoch"))
    return state if best is None else best, history


def _run_epoch(
    step: Step, state: State, batches: Iterable[Any], steps_before: int, bar: tqdm
) -> tuple[State, pd.DataFrame]:
    rows: list[dict[str, Any]] = []
    remaining = iter(batches)
    while True:
        pending = []
        for batch in itertools.islice(remaining, _READ_EVERY):
            state, metrics = step(state, batch)
            pending.append(metrics)
        if not pending:
            break
        for metrics in jax.device_get(pending):
            rows.append({name: np.mean(value, dtype=float) for name, value in metrics.items()})
            for name, value in rows[-1].items():
                if not math.isfinite(value):
                    raise FloatingPointError(
                        f"{name} is {value} at step {steps_before + len(rows)}. Lower the "
                        "learning rate, and check the data for NaN and for ids out of range."
                    )
        bar.set_description_str(f"step {steps_before + len(rows)}", refresh=False)
        bar.update(0)
    if not rows:
        raise ValueError("batches(epoch) gave no batch. Return a fresh iterable on every call.")
    return state, pd.DataFrame(rows)


def _copy(state: State) -> State:
    """The compiled step consumes its input, to update it in place."""
    return jax.tree.map(jnp.array, state)
