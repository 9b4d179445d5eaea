"""Training a Graph Transformer on a list of graphs, and predicting with it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

from methods_jax import graph
from methods_jax._checks import check_count, check_indices
from methods_jax.tasks._networks import default_optimizer, fit_network, predictor

Graphs = Sequence[jraph.GraphsTuple]


def fit_graphs(
    model: graph.GraphTransformer,
    train: Graphs,
    validation: Graphs | None = None,
    *,
    epochs: int,
    batch_size: int = 128,
    learning_rate: float = 1e-3,
    weight_decay: float = 0.0,
    flip_signs: bool = True,
    tx: optax.GradientTransformation | None = None,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Train `model` in place, keep the epoch that is best on `validation`, and return the history.

    Targets are the graphs' globals, or `nodes["labels"]` for a model without a readout. Floats are
    fitted by absolute error, with NaN for missing. Integers are classes, each weighted by one
    minus its share, as in the paper.

    Args:
        flip_signs: Augment eigenvectors. Encodings without a negative entry, such as random-walk
            probabilities, are never flipped.
        tx: An optimizer in place of AdamW with warm-up and cosine decay.
    """
    check_count("batch_size", batch_size)
    targets = _all_targets(model, train)
    classify = not np.issubdtype(targets.dtype, np.floating)
    if classify:
        weights = 1 - np.bincount(targets[:, 0], minlength=_outputs(model)) / len(targets)
    flip = flip_signs and model.embed_positions is not None and any(map(_has_signs, train))

    def loss(model: graph.GraphTransformer, batch: graph.Batch, key: jax.Array) -> jax.Array:
        outputs = model(graph.flip_signs(batch, key) if flip else batch)
        y = _targets(model, batch.nodes, batch.targets)
        real = (batch.node_mask if model.readout is None else batch.graph_mask)[:, None]
        if classify:
            y = y.astype(int)
            errors = optax.softmax_cross_entropy_with_integer_labels(outputs, y[:, 0])[:, None]
            weight = real * jnp.asarray(weights, jnp.float32)[y]
        else:
            errors, weight = jnp.abs(outputs - jnp.nan_to_num(y)), real & ~jnp.isnan(y)
        return (errors * weight).sum() / jnp.maximum(weight.sum(), 1e-6)

    def batches(epoch: int) -> Any:
        return _checked(model, train, batch_size, shuffle=np.random.default_rng([seed, epoch]))

    # Packing can add a batch or so to an epoch; one more keeps the rate above zero to the end.
    num_steps = epochs * (math.ceil(len(train) / batch_size) + 1)
    watch = {"maximize": "accuracy"} if classify else {"minimize": "mae"}
    return fit_network(
        model,
        tx or default_optimizer(learning_rate, weight_decay, num_steps),
        loss,
        batches,
        (lambda: score_graphs(model, validation, batch_size)) if validation else None,
        epochs=epochs,
        seed=seed,
        progress=progress,
        **(watch if validation else {}),
    )


def predict_graphs(
    model: graph.GraphTransformer, graphs: Graphs, batch_size: int = 128
) -> np.ndarray:
    """The outputs for all graphs in order: a row per graph, or per node without a readout."""
    apply = predictor(model)
    rows = [batch.unpad(apply(batch)) for batch in _checked(model, graphs, batch_size)]
    return np.concatenate([np.zeros((0, _outputs(model)), np.float32), *rows])


def score_graphs(
    model: graph.GraphTransformer, graphs: Graphs, batch_size: int = 128
) -> dict[str, float]:
    """`mae` and `rmse` for float targets; `accuracy`, the mean per-class recall, for classes."""
    targets, outputs = _all_targets(model, graphs), predict_graphs(model, graphs, batch_size)
    if not np.issubdtype(targets.dtype, np.floating):
        return {"accuracy": balanced_accuracy_score(targets[:, 0], outputs.argmax(1))}
    errors = (outputs - targets)[~np.isnan(targets)]
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt((errors**2).mean()))}


def _checked(model: graph.GraphTransformer, graphs: Graphs, batch_size: int, **order: Any) -> Any:
    for batch in graph.batches(graphs, batch_size, **order):
        model.check(batch)
        yield batch


def _outputs(model: graph.GraphTransformer) -> int:
    return model.head[-1].out_features


def _has_signs(g: jraph.GraphsTuple) -> bool:
    return isinstance(g.nodes, Mapping) and bool(np.any(g.nodes.get("pos_enc", 0) < 0))


def _targets(model: graph.GraphTransformer, nodes: Any, graph_targets: Any) -> Any:
    per_node = nodes.get("labels") if isinstance(nodes, Mapping) else None
    targets = per_node if model.readout is None else graph_targets
    if targets is None:
        place = "nodes['labels']" if model.readout is None else "globals"
        raise ValueError(
            f"A graph has no targets. With readout={model.readout!r}, set its {place}."
        )
    return targets.reshape(len(targets), -1)


def _all_targets(model: graph.GraphTransformer, graphs: Graphs) -> np.ndarray:
    if not len(graphs):
        raise ValueError("The list of graphs is empty. Pass at least one.")
    targets = np.concatenate([_targets(model, g.nodes, g.globals) for g in graphs])
    floats = np.issubdtype(targets.dtype, np.floating)
    if targets.shape[1] != (_outputs(model) if floats else 1):
        raise ValueError(
            f"The targets are {targets.shape[1]} {targets.dtype} each, and the model has "
            f"out_features={_outputs(model)}. Give one float per output, or one integer class."
        )
    if floats:
        return targets
    remedy = "Integers are classes: raise out_features, or pass floats for regression."
    check_indices("The targets", targets.astype(int), _outputs(model), remedy)
    return targets.astype(int)
