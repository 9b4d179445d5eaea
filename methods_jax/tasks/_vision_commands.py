"""What `vision train` and `vision predict` do: from labelled images to a saved model, and back."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd
from flax import nnx
from matplotlib.figure import Figure
from sklearn.model_selection import train_test_split

from methods_jax import data, plots, vision
from methods_jax._checks import check_choice, check_count
from methods_jax.data._image_files import list_images
from methods_jax.tasks._images import ImageModel, Labelled, accuracies, fit_images, predict_images
from methods_jax.tasks._saving import CHECKPOINTS, check_free, load_as, save_run

PRESETS: dict[str, Any] = {
    "small": vision.convmlp_small_images,
    "s": vision.convmlp_s,
    "m": vision.convmlp_m,
    "l": vision.convmlp_l,
}
_SMALL_SIDE, _FULL_SIDE = 64, 224  # Of photos, for the small preset and for the others.
_MAX_HELD_OUT = 2000
_CENTRE_CROP = 0.9


def train_images(
    source: Path,
    out: Path,
    *,
    preset: str = "small",
    size: int | None = None,
    init: Path | None = None,
    freeze: int = 0,
    augment: Literal["none", "shift", "light", "paper"] = "light",
    dtype: str = "float32",
    remat: bool = False,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    **options: Any,
) -> dict[str, Any]:
    """Train on `data.read_images(source)`. A lone `valid` split serves as the test."""
    check_choice("preset", preset, PRESETS)
    check_choice("augment", augment, ("none", "shift", "light", "paper"))
    check_free(out)
    if freeze and init is None:
        raise ValueError(f"freeze={freeze} would keep random weights. Pass --init too.")
    start = None if init is None else _starting_point(init)
    shape = start.size if start else (_SMALL_SIDE if preset == "small" else _FULL_SIDE,) * 2
    if size is not None:
        check_count("size", size)
        shape = size, size
    found, classes = data.read_images(source, shape, start.network.in_channels if start else 3)
    if len(classes) < 2:
        raise ValueError(f"{source} has only the class {classes}. Give at least two.")
    images, splits = found["train"][0], _hold_out(found, seed)
    if isinstance(images, np.ndarray) and size is not None and images.shape[1:3] != shape:
        raise ValueError(f"size={size}, but arrays keep theirs, {images.shape[1:3]}. Leave it out.")
    shape, rngs = (images.shape[1], images.shape[2]), nnx.Rngs(seed)
    computing: dict[str, Any] = {"dtype": dtype, "remat": remat, "drop_path": 0.1}
    if start is None:
        network = PRESETS[preset](len(classes), in_channels=images.shape[3], rngs=rngs, **computing)
    else:
        weights, small = vision.to_torch(start.network), start.network.small_images
        network = vision.from_torch(weights, small_images=small, **computing)
        if start.classes != classes:
            network = vision.replace_head(network, len(classes), rngs=rngs)
    network, crop = vision.freeze(network, freeze), 1.0
    if isinstance(images, data.ImageFiles):
        crop = _CENTRE_CROP
        for name in ("valid", "test"):
            splits[name] = dataclasses.replace(splits[name][0], crop=crop), splits[name][1]
    if batch_size is None:
        batch_size = int(np.clip(2 ** (len(images) // 16).bit_length() // 2, 16, 64))
    if learning_rate is None:  # Smaller batches are unstable at the full rate.
        learning_rate = (3e-3 if network.small_images else 5e-4) * min(batch_size / 64, 1)
    history = fit_images(
        network,
        splits["train"],
        splits["valid"],
        batch_size=batch_size,
        learning_rate=learning_rate,
        augment=_augmentation(augment, min(shape)),
        checkpoint=out / CHECKPOINTS,
        seed=seed,
        **options,
    )
    logits, labels = predict_images(network, splits["test"][0]), splits["test"][1]
    counts = {name: len(labels) for name, (_, labels) in splits.items()}
    problems = {k: v for x, _ in splits.values() for k, v in getattr(x, "problems", {}).items()}
    metrics = {"test": accuracies(logits, labels), "valid": {"accuracy": history.accuracy.max()}}
    model = ImageModel(network, classes, shape, crop)
    metrics = save_run(
        model, out, metrics | {"images": counts, "unreadable": problems}, out / CHECKPOINTS
    )
    if jax.process_index() == 0:
        figure, read = Figure(figsize=(12, 5), layout="constrained"), ~np.isnan(logits[:, 0])
        left, right = figure.subplots(1, 2)
        plots.history(history, ax=left)
        plots.confusion_matrix(labels[read], logits[read].argmax(1), classes, ax=right)
        figure.savefig(out / "training.png")
    return metrics


def predict_image_files(folder: Path, sources: Sequence[Path]) -> pd.DataFrame:
    """A row per image, with its path and the model's `report`. A folder stands for its images."""
    model = load_as(folder, ImageModel, "vision")
    paths = [path for s in sources for path in (list_images(s) if s.is_dir() else [s])]
    if not any(path.exists() for path in paths):
        raise FileNotFoundError(f"No image is at {list(map(str, sources))}. Pass files or folders.")
    return pd.concat([pd.Series(list(map(str, paths)), name="image"), model.report(paths)], axis=1)


def _starting_point(init: Path) -> ImageModel:
    if init.is_dir():
        return load_as(init, ImageModel, "vision")
    return ImageModel(vision.from_torch(data.read_weights(init)), [], (_FULL_SIDE, _FULL_SIDE))


def _hold_out(given: dict[str, Labelled], seed: int) -> dict[str, Any]:
    splits = dict(given)
    if "test" not in splits and "valid" in splits:
        splits["test"] = splits.pop("valid")
    for name in ("test", "valid"):
        if name not in splits:
            images, labels = splits["train"]
            if len(labels) < 2:
                raise ValueError("There are too few images to hold any out. Give at least three.")
            sizes, count = np.bincount(labels), int(np.clip(len(labels) // 10, 1, _MAX_HELD_OUT))
            by_class = labels if sizes.min() > 1 and count >= len(sizes) else None
            parts = train_test_split(
                np.arange(len(labels)), test_size=count, random_state=seed, stratify=by_class
            )
            splits["train"], splits[name] = ((images[rows], labels[rows]) for rows in parts)
    return splits


def _augmentation(name: str, side: int) -> vision.Augmentation:
    if name == "paper":
        return vision.Augmentation.paper()
    if name == "light":
        return vision.Augmentation(shift=side // 10, flip=True, erase=0.25)
    return vision.Augmentation(shift=side // 10 if name == "shift" else 0)
