"""Training a ConvMLP on arrays of images, and predicting with it."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

from methods_jax import vision
from methods_jax._checks import check_count, check_indices
from methods_jax.tasks._networks import default_optimizer, fit_network, predictor

Labelled = tuple[np.ndarray, np.ndarray]


def fit_images(
    model: vision.ConvMLP,
    train: Labelled,
    validation: Labelled | None = None,
    *,
    epochs: int,
    batch_size: int = 128,
    learning_rate: float = 2e-3,
    weight_decay: float = 0.05,
    label_smoothing: float = 0.1,
    shift: int = 0,
    flip: bool = False,
    tx: optax.GradientTransformation | None = None,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Train `model` in place, keep the epoch that is best on `validation`, and return the history.

    Args:
        train, validation: Float NHWC images, and their integer classes.
        shift, flip: Augment by moves of up to `shift` pixels, and by mirroring.
        tx: An optimizer in place of AdamW with warm-up and cosine decay.
    """
    check_count("batch_size", batch_size)
    images, labels = _checked(model, train)
    batch_size = min(batch_size, len(images))
    steps = len(images) // batch_size  # The few images left over differ from epoch to epoch.

    def loss(model: vision.ConvMLP, batch: Any, key: jax.Array) -> jax.Array:
        (x, y), (shift_key, flip_key) = batch, jax.random.split(key)
        x = vision.random_shift(shift_key, x, shift) if shift else x
        logits = model(vision.random_flip(flip_key, x) if flip else x)
        targets = optax.smooth_labels(jax.nn.one_hot(y, logits.shape[1]), label_smoothing)
        return jnp.mean(optax.softmax_cross_entropy(logits, targets))

    def batches(epoch: int) -> Iterator[Labelled]:
        order = np.random.default_rng([seed, epoch]).permutation(len(images))
        return ((images[i], labels[i]) for i in order[: steps * batch_size].reshape(steps, -1))

    return fit_network(
        model,
        tx or default_optimizer(learning_rate, weight_decay, epochs * steps),
        loss,
        batches,
        (lambda: score_images(model, validation, batch_size)) if validation else None,
        epochs=epochs,
        seed=seed,
        progress=progress,
        maximize="accuracy" if validation else None,
    )


def predict_images(model: vision.ConvMLP, images: np.ndarray, batch_size: int = 128) -> np.ndarray:
    """The logits for all images, in order."""
    check_count("batch_size", batch_size)
    apply, size = predictor(model), max(min(batch_size, len(images)), 1)
    # The last batch wraps round, to keep one compiled shape.
    rows = (np.arange(start, start + size) % len(images) for start in range(0, len(images), size))
    logits: list[Any] = [
        np.zeros((0, model.head.out_features), np.float32),
        *(apply(images[i]) for i in rows),
    ]
    return np.concatenate(logits)[: len(images)]


def score_images(model: vision.ConvMLP, data: Labelled, batch_size: int = 128) -> dict[str, float]:
    """The `accuracy` on images and their classes."""
    images, labels = _checked(model, data)
    return {
        "accuracy": float((predict_images(model, images, batch_size).argmax(1) == labels).mean())
    }


def _checked(model: vision.ConvMLP, data: Labelled) -> Labelled:
    images, labels = map(np.asarray, data)
    if labels.shape != (len(images),) or not len(images):
        raise ValueError(
            f"labels has shape {labels.shape} for {len(images)} images. "
            "Pass at least one image, and one class for each."
        )
    check_indices("labels", labels, model.head.out_features, "Count from 0, or raise num_classes.")
    return images, labels
