"""Training a Graph Transformer on a list of graphs, and predicting with it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
import pandas as pd

from methods_jax import graph
from methods_jax._checks import check_count, check_indices
from methods_jax.graph._graphs import named
from methods_jax.tasks._networks import default_optimizer, fit_network, predictor
from methods_jax.training._checkpoints import checksum
from methods_jax.training._devices import count_devices

Graphs = Sequence[jraph.GraphsTuple]

UNLABELLED = -1


def fit_graphs(
    model: graph.GraphTransformer,
    train: Graphs,
    validation: Graphs | None = None,
    *,
    epochs: int,
    batch_size: int = 128,
    learning_rate: float = 1e-3,
    weight_decay: float = 0.0,
    clip: float | None = None,
    classes: Sequence[int] | None = None,
    flip_signs: bool = True,
    tx: optax.GradientTransformation | None = None,
    seed: int = 0,
    **loop: Any,
) -> pd.DataFrame:
    """Train `model` in place, keep the epoch that is best on `validation`, and return the history.

    Targets are the graphs' globals, or the entry `"labels"` of their nodes or edges. Floats are
    fitted by absolute error, with NaN for missing. Integers are classes, with −1 for missing, each
    weighted by one minus its share, as in the paper.

    Args:
        clip: The largest norm of a gradient.
        classes: For float targets of mixed kinds, each one's number of classes, or 0 if it is a
            quantity. A target takes one output per class, or one.
        flip_signs: Augment eigenvectors. Encodings without a negative entry, such as random-walk
            probabilities, are never flipped.
        tx: An optimizer in place of AdamW with warm-up and cosine decay.
        loop: `ema`, and `training.fit`'s `checkpoint`, `devices`, `callback` and `progress`.
    """
    check_count("batch_size", batch_size)
    targets, mixed = _all_targets(model, train, classes), classes is not None
    kinds, weights = classes or [0] * targets.shape[1], None
    if targets.dtype.kind != "f":
        counts = np.bincount(targets[targets != UNLABELLED], minlength=_outputs(model))
        kinds, weights = [_outputs(model)], jnp.asarray(1 - counts / counts.sum(), jnp.float32)
    flip = flip_signs and model.embed_positions is not None and any(map(_has_signs, train))

    def loss(model: graph.GraphTransformer, batch: graph.Batch, key: jax.Array) -> jax.Array:
        outputs = model(graph.flip_signs(batch, key) if flip else batch)
        y = _targets(model, batch.nodes, batch.edges, batch.targets)
        masks = {None: batch.node_mask, "edge": batch.edge_mask}
        real = masks.get(model.readout, batch.graph_mask)[:, None]
        if weights is None:
            return _mean_error(outputs, y, real & ~jnp.isnan(y), kinds)
        y = y.astype(int)
        return _mean_error(outputs, y, (real & (y != UNLABELLED)) * weights[y], kinds)

    def score() -> dict[str, float]:
        assert validation
        if not mixed:
            return score_graphs(model, validation, batch_size)
        y = _all_targets(model, validation, classes)
        outputs = predict_graphs(model, validation, batch_size)
        return {"validation_loss": float(_mean_error(outputs, y, ~np.isnan(y), kinds))}

    def batches(epoch: int) -> Iterator[graph.Batch]:
        order, shards = np.random.default_rng([seed, epoch]), count_devices(loop.get("devices"))
        return _checked(model, train, batch_size, shuffle=order, num_shards=shards)

    # Packing can add batches to an epoch; counting them keeps the rate above zero to the end.
    num_steps = epochs * _count_batches(train, batch_size)
    watch: Any = {"minimize": "validation_loss" if mixed else "mae"}
    watch = watch if weights is None else {"maximize": "accuracy"}
    recipe: Any = {"learning_rate": learning_rate, "weight_decay": weight_decay, "clip": clip}
    return fit_network(
        model,
        tx or default_optimizer(num_steps=num_steps, **recipe),
        loss,
        batches,
        score if validation else None,
        epochs=epochs,
        seed=seed,
        settings=recipe | {"batch_size": batch_size, "flip_signs": flip, "data": checksum(targets)},
        **(watch if validation else {}),
        **loop,
    )


def predict_graphs(
    model: graph.GraphTransformer, graphs: Graphs, batch_size: int = 128
) -> np.ndarray:
    """The outputs for all graphs in order: a row per graph, node or edge."""
    apply = predictor(model)
    rows = [batch.unpad(apply(batch)) for batch in _checked(model, graphs, batch_size, coarse=True)]
    return np.concatenate([np.zeros((0, _outputs(model)), np.float32), *rows])


def score_graphs(
    model: graph.GraphTransformer, graphs: Graphs, batch_size: int = 128
) -> dict[str, float]:
    """`mae` and `rmse` for float targets; `accuracy`, the mean per-class recall, for classes."""
    targets, outputs = _all_targets(model, graphs), predict_graphs(model, graphs, batch_size)
    if targets.dtype.kind == "f":
        return regression_metrics(targets, outputs)
    y, chosen = (x[targets[:, 0] != UNLABELLED] for x in (targets[:, 0], outputs.argmax(1)))
    return {"accuracy": mean_recall(y, chosen)}


def mean_recall(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Over the classes that occur in `labels`."""
    return float(pd.Series(predictions == labels).groupby(labels).mean().mean())


def regression_metrics(targets: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
    errors = (outputs - targets)[~np.isnan(targets)]
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt((errors**2).mean()))}


def by_target(outputs: Any, classes: Sequence[int]) -> list[Any]:
    """The columns of `outputs` that belong to each target."""
    ends = np.cumsum([count or 1 for count in classes])
    return [
        outputs[..., end - (count or 1) : end] for end, count in zip(ends, classes, strict=True)
    ]


def _mean_error(outputs: Any, y: Any, weight: Any, classes: Sequence[int]) -> jax.Array:
    y = jnp.where(weight > 0, y, 0)
    if any(classes):
        columns = [
            optax.softmax_cross_entropy_with_integer_labels(own, y[:, i].astype(int))
            if classes[i]
            else jnp.abs(own[:, 0] - y[:, i])
            for i, own in enumerate(by_target(outputs, classes))
        ]
        errors = jnp.stack(columns, axis=1)
    else:
        errors = jnp.abs(outputs - y)
    return (errors * weight).sum() / jnp.maximum(weight.sum(), 1e-6)


def _count_batches(graphs: Graphs, batch_size: int) -> int:
    """At least as many as an epoch has: a full batch falls short by a fraction of √batch_size."""
    sizes = np.array([(g.n_node[0], g.n_edge[0]) for g in graphs])
    spread = np.max(sizes.std(0) / np.maximum(sizes.mean(0), 1))
    held = max(batch_size - 0.5 * spread * math.sqrt(batch_size), batch_size / 2)
    return 1 if len(graphs) == 1 else math.ceil(len(graphs) / held)


def _checked(model: graph.GraphTransformer, graphs: Graphs, batch_size: int, **order: Any) -> Any:
    layout: Any = "edges" if model.readout == "edge" else "auto"
    for batch in graph.batches(graphs, batch_size, layout=layout, **order):
        model.check(batch)
        yield batch


def _outputs(model: graph.GraphTransformer) -> int:
    return model.head[-1].out_features


def _has_signs(g: jraph.GraphsTuple) -> bool:
    return bool(np.any(named(g.nodes).get("pos_enc", 0) < 0))


def _targets(model: graph.GraphTransformer, nodes: Any, edges: Any, graph_targets: Any) -> Any:
    place, targets = {
        None: ("nodes['labels']", named(nodes).get("labels")),
        "edge": ("edges['labels']", named(edges).get("labels")),
    }.get(model.readout, ("globals", graph_targets))
    if targets is None:
        raise ValueError(
            f"A graph has no targets. With readout={model.readout!r}, set its {place}."
        )
    return targets.reshape(len(targets), math.prod(targets.shape[1:]))


def _all_targets(
    model: graph.GraphTransformer, graphs: Graphs, classes: Sequence[int] | None = None
) -> np.ndarray:
    if not len(graphs):
        raise ValueError("The list of graphs is empty. Pass at least one.")
    targets = np.concatenate([_targets(model, g.nodes, g.edges, g.globals) for g in graphs])
    floats, width = targets.dtype.kind == "f", targets.shape[1]
    if classes is not None:
        if not floats or (len(classes), sum(n or 1 for n in classes)) != (width, _outputs(model)):
            raise ValueError(
                f"classes={classes} does not fit {width} {targets.dtype} targets and out_features="
                f"{_outputs(model)}. Give float targets, an entry each, and an output per class."
            )
        for column, count in zip(targets.T, classes, strict=True):
            if count:
                labels = column[~np.isnan(column)].astype(int)
                check_indices("The targets", labels, count, "Count the classes from 0.")
    elif width != (_outputs(model) if floats else 1):
        raise ValueError(
            f"The targets are {width} {targets.dtype} each, and the model has "
            f"out_features={_outputs(model)}. Give one float per output, or one integer class."
        )
    if floats:
        return targets
    targets = targets.astype(int)
    remedy = "Integers are classes: raise out_features, or pass floats for regression."
    check_indices("The targets", targets[targets != UNLABELLED], _outputs(model), remedy)
    return targets
