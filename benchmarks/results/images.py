"""ConvMLP on Fashion-MNIST."""

import gzip
from pathlib import Path

import numpy as np
from flax import nnx

from methods_jax import tasks, vision


def load_fashion_mnist(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 28, 28, 1) / np.float32(127.5) - 1
    return images, read("labels-idx1", 8).astype(np.int32)


def fashion_mnist(data: Path, epochs: int = 2) -> dict:
    """The small-image preset from scratch. The last 2,000 training images choose the epoch."""
    images, labels = load_fashion_mnist(data / "fashion-mnist", "train")
    model = vision.convmlp_small_images(10, in_channels=1, rngs=nnx.Rngs(0))
    train, validation = (images[:-2000], labels[:-2000]), (images[-2000:], labels[-2000:])
    history = tasks.fit_images(model, train, validation, epochs=epochs, batch_size=64)
    test = tasks.score_images(model, load_fashion_mnist(data / "fashion-mnist", "t10k"))
    return {"test": test, "validation_accuracy": history.accuracy.max()}
