"""The recipe that the network pipelines share: AdamW, warm-up and cosine, best epoch kept."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import optax
import pandas as pd
from flax import nnx

from methods_jax import optim, training
from methods_jax._checks import check_count


def default_optimizer(
    learning_rate: float, weight_decay: float, num_steps: int, **options: Any
) -> optax.GradientTransformation:
    schedule = training.warmup_cosine(learning_rate, num_steps)
    return optim.adamw(schedule, weight_decay=weight_decay, mask=optim.decay_mask, **options)


def fit_network(
    model: nnx.Module,
    tx: optax.GradientTransformation,
    loss: Callable[..., Any],
    batches: Callable[[int], Iterable[Any]],
    score: Callable[[], Mapping[str, float]] | None,
    *,
    epochs: int,
    seed: int,
    **options: Any,
) -> pd.DataFrame:
    """Train `model` in place and leave it in evaluation mode. `score` judges it after an epoch."""
    check_count("epochs", epochs)
    step, state = training.make_step(model, tx, loss, jax.random.key(seed))

    def load(state: training.TrainState) -> None:
        # A copy, since the next step consumes `state`.
        nnx.update(model, *jax.tree.map(jax.numpy.array, (state.params, state.buffers)))

    def evaluate(state: training.TrainState) -> Mapping[str, float]:
        load(state)
        return score() if score else {}

    model.eval()
    state, history = training.fit(step, state, batches, epochs=epochs, evaluate=evaluate, **options)
    load(state)
    return history


def predictor(model: nnx.Module) -> Callable[[Any], jax.Array]:
    """The model as a compiled function in evaluation mode. Equal architectures compile once."""
    graphdef, state = nnx.split(model)
    state = nnx.as_pure(state)
    return lambda inputs: _apply(graphdef, state, inputs)


@jax.jit
def _apply(graphdef: nnx.GraphDef, state: nnx.State, inputs: Any) -> jax.Array:
    model = nnx.merge(graphdef, state)
    model.eval()
    return model(inputs)
