"""Training a ConvMLP on images, and predicting with it."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
import scipy.special

from methods_jax import data, vision
from methods_jax._checks import check_count, check_indices
from methods_jax.tasks._networks import default_optimizer, fit_network, predictor
from methods_jax.training._checkpoints import checksum

Images = np.ndarray | data.ImageFiles
Labelled = tuple[Images, np.ndarray]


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
    augment: vision.Augmentation | None = None,
    tx: optax.GradientTransformation | None = None,
    seed: int = 0,
    **loop: Any,
) -> pd.DataFrame:
    """Train `model` in place, keep the epoch that is best on `validation`, and return the history.

    Args:
        train, validation: NHWC images or `data.ImageFiles`, and their integer classes. uint8
            pixels pass through `vision.normalize`; floats go in as they are.
        tx: An optimizer in place of AdamW with warm-up and cosine decay.
        loop: `ema`, and `training.fit`'s `checkpoint`, `devices`, `callback` and `progress`.
    """
    check_count("batch_size", batch_size)
    images, labels = _checked(model, train)
    batch_size, change = min(batch_size, len(images)), augment or vision.Augmentation()
    steps = len(images) // batch_size  # The few images left over differ from epoch to epoch.

    def loss(model: vision.ConvMLP, batch: Any, key: jax.Array) -> jax.Array:
        x, targets = change(key, batch[0], jax.nn.one_hot(batch[1], model.head.out_features))
        targets = optax.smooth_labels(targets, label_smoothing)
        return jax.numpy.mean(optax.softmax_cross_entropy(model(x), targets))

    def batches(epoch: int) -> Iterator[Any]:
        order = np.random.default_rng([seed, epoch]).permutation(len(images))
        full = itertools.islice(_batches(images, order, batch_size), steps)
        return ((x, labels[rows]) for rows, x in full)

    recipe: dict[str, Any] = {"learning_rate": learning_rate, "weight_decay": weight_decay}
    settings = {"batch_size": batch_size, "label_smoothing": label_smoothing, **vars(change)}
    return fit_network(
        model,
        tx or default_optimizer(num_steps=epochs * steps, **recipe),
        loss,
        batches,
        (lambda: score_images(model, validation, batch_size)) if validation else None,
        epochs=epochs,
        seed=seed,
        settings=recipe | settings | {"data": checksum(labels)},
        maximize="accuracy" if validation else None,
        **loop,
    )


def predict_images(model: vision.ConvMLP, images: Images, batch_size: int = 128) -> np.ndarray:
    """The logits for all images, in order, with NaN for a file that cannot be read."""
    check_count("batch_size", batch_size)
    apply = predictor(model, prepare)
    size = min(batch_size, 2 ** max(len(images) - 1, 0).bit_length())  # Few shapes to compile.
    logits = np.full((len(images), model.head.out_features), np.nan, np.float32)
    for rows, x in _batches(images, np.arange(len(images)), size):
        logits[rows] = apply(x)
    return logits


def score_images(model: vision.ConvMLP, data: Labelled, batch_size: int = 128) -> dict[str, float]:
    """Top-1 `accuracy` and, with over five classes, `top5`, on the images that can be read."""
    images, labels = _checked(model, data)
    return accuracies(predict_images(model, images, batch_size), labels)


def accuracies(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    read = ~np.isnan(logits).all(1)
    if not read.any():
        raise ValueError("No image gave a prediction. Check the files named in the warnings.")
    hits = np.argsort(-logits[read], axis=1, kind="stable")[:, :5] == labels[read, None]
    top5 = {"top5": float(hits.any(1).mean())} if logits.shape[1] > 5 else {}
    return {"accuracy": float(hits[:, 0].mean()), **top5}


def prepare(images: Any) -> Any:
    return vision.normalize(images) if images.dtype == np.uint8 else images


@dataclasses.dataclass(frozen=True, eq=False)
class ImageModel:
    """A trained ConvMLP with the names of its classes, and how it takes images from files."""

    network: vision.ConvMLP
    classes: list[str]
    size: tuple[int, int]
    crop: float = 1.0

    def __repr__(self) -> str:
        return f"ImageModel(classes={self.classes}, size={self.size})"

    def predict(self, images: Any) -> np.ndarray:
        """The class of each file, or of each image in a uint8 array. NaN if it cannot be read."""
        return self.report(images).prediction.to_numpy()

    def report(self, images: Any) -> pd.DataFrame:
        """A row per image: a `note` on any problem, the `probability` and the `prediction`."""
        if isinstance(images, str | Path):
            raise TypeError(f"images is the one path {str(images)!r}. Pass a list of them.")
        if all(isinstance(image, str | Path) for image in images):
            files = data.ImageFiles(list(images), self.size, self.network.in_channels, self.crop)
            logits = predict_images(self.network, files, 32)
            notes = [files.problems.get(str(path), "") for path in files.paths]
        else:
            pixels, wanted = np.asarray(images), (*self.size, self.network.in_channels)
            pixels = pixels[..., None] if pixels.ndim == 3 else pixels
            if pixels.dtype != np.uint8 or pixels.shape[1:] != wanted:
                raise ValueError(
                    f"images is {pixels.dtype} of shape {pixels.shape}. Pass paths, or uint8 "
                    f"of shape {('images', *wanted)}."
                )
            logits, notes = predict_images(self.network, pixels), [""] * len(pixels)
        chances = pd.Series(scipy.special.softmax(logits, axis=1).max(1))
        names = pd.Series(np.array(self.classes, object)[logits.argmax(1)]).where(chances.notna())
        return pd.DataFrame({"note": notes, "probability": chances, "prediction": names})


def _batches(images: Images, order: np.ndarray, size: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Rows with their pixels. The last batch repeats its rows, to keep one compiled shape."""
    if not isinstance(images, data.ImageFiles):
        for start in range(0, len(order), size):
            rows = np.resize(order[start : start + size], size)
            yield rows, images[rows]
        return
    stream = images.stream(order)
    while found := list(itertools.islice(stream, size)):
        rows, pixels = zip(*itertools.islice(itertools.cycle(found), size), strict=True)
        yield np.array(rows), np.stack(pixels)


def _checked(model: vision.ConvMLP, labelled: Labelled) -> Labelled:
    images, labels = labelled[0], np.asarray(labelled[1])
    if labels.shape != (len(images),) or not len(images):
        raise ValueError(
            f"labels has shape {labels.shape} for {len(images)} images. "
            "Pass at least one image, and one class for each."
        )
    check_indices("labels", labels, model.head.out_features, "Count from 0, or raise num_classes.")
    return images if isinstance(images, data.ImageFiles) else np.asarray(images), labels
