"""Labelled images: a folder per class, `.npz` arrays or IDX files."""

import gzip
import math
import re
import unicodedata
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from methods_jax.data._files import SPLITS, find_splits
from methods_jax.data._image_files import ImageFiles, list_images, visible_entries

MAX_BYTES = 2**33  # Of an array, which is held in memory.
_DAMAGE = (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError)

Named = tuple[Any, np.ndarray]  # Images, and the name or number of each one's class.


class ImageSet(NamedTuple):
    """For `train`, and any `valid` and `test`: uint8 images, and their places in `classes`."""

    splits: dict[str, tuple[np.ndarray | ImageFiles, np.ndarray]]
    classes: list[str]


def read_images(
    source: str | Path, size: tuple[int, int] = (224, 224), channels: int = 3
) -> ImageSet:
    """Read a folder of class folders, an `.npz` of `images` and `labels`, or a folder of IDX files.

    The first two may also be a folder of several, named `train`, `val` and `test`. Files are not
    decoded yet, and will take `size` and `channels`. Arrays keep their own, and may hold 8 GiB.
    """
    source = Path(source)
    entries = visible_entries(source) if source.is_dir() else []
    if idx := [p for p in entries if re.search(r"images[-.]idx\d", p.name.lower())]:
        splits = {_idx_split(path): _read_idx_pair(path) for path in idx}
    else:
        has_splits = any(p.name.lower().split(".")[0] in SPLITS["train"] for p in entries)
        paths = find_splits(source) if has_splits else {"train": source}
        splits = {
            split: _read_folders(path, size, channels) if path.is_dir() else _read_npz(path)
            for split, path in paths.items()
        }
    if "train" not in splits:
        raise ValueError(f"{source} has no training images. Add train-images-idx3-ubyte.")
    classes = {_plain(name): str(name) for name in np.unique(splits["train"][1])}
    numbers, numbered = {name: i for i, name in enumerate(classes)}, {}
    for split, (images, labels) in splits.items():
        names, which = np.unique(labels, return_inverse=True)
        if new := [str(name) for name in names if _plain(name) not in numbers]:
            raise ValueError(
                f"{source} has the classes {new[:5]} in {split} but not in train. "
                "Add training images of them, or spell them as in train."
            )
        numbered[split] = images, np.array([numbers[_plain(n)] for n in names], np.int32)[which]
    return ImageSet(numbered, list(classes.values()))


def _plain(name: Any) -> str:
    return str(name).casefold()


def _read_folders(folder: Path, size: tuple[int, int], channels: int) -> Named:
    found = [
        (path, unicodedata.normalize("NFC", entry.name.strip()))
        for entry in visible_entries(folder)
        if entry.is_dir()
        for path in list_images(entry)
    ]
    if not found:
        raise ValueError(
            f"{folder} has no images in subfolders. Make one per class, as in cat/1.jpg."
        )
    paths, names = zip(*found, strict=True)
    return ImageFiles(paths, size, channels), np.array(names)


def _read_npz(path: Path) -> Named:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(entry.file_size for entry in archive.infolist()))
        with np.load(path, allow_pickle=False) as arrays:
            if not {"images", "labels"} <= set(arrays):
                raise ValueError(f"it holds {list(arrays)}")
            images, labels, names = (arrays.get(n) for n in ("images", "labels", "class_names"))
    except (*_DAMAGE, ValueError) as error:
        raise ValueError(
            f"{path} cannot be read: {error}. Pass a folder of images, or a file from "
            "numpy.savez(path, images=..., labels=...)."
        ) from None
    images, labels = _checked(path, images, labels)
    if names is None or labels.dtype.kind not in "iu":
        return images, labels
    if labels.min() < 0 or labels.max() >= len(names):
        raise ValueError(f"{path} has labels beyond its {len(names)} class_names. Count from 0.")
    return images, names[labels]


def _idx_split(path: Path) -> str:
    word = re.split("[-_.]", path.name.lower())[0]
    return next((split for split, names in SPLITS.items() if word in names), "test")


def _read_idx_pair(path: Path) -> Named:
    name = re.sub(r"images([-.]idx)\d", r"labels\g<1>1", path.name, flags=re.IGNORECASE)
    return _checked(path, _read_idx(path), _read_idx(path.with_name(name)))


def _read_idx(path: Path) -> np.ndarray:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            magic = file.read(4)
            if len(magic) < 4 or magic[:3] != b"\0\0\x08":
                raise ValueError("it is not an IDX file of unsigned bytes")
            shape = np.frombuffer(file.read(4 * magic[3]), ">u4").tolist()
            _check_size(path, math.prod(shape))
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except (*_DAMAGE, ValueError) as error:
        raise ValueError(f"{path} cannot be read: {error}. Download or copy it again.") from None


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise OSError(f"{path} holds over {MAX_BYTES:,} bytes, the limit. Use a folder of images.")


def _checked(path: Path, images: Any, labels: Any) -> Named:
    shaped = images[..., None] if images.ndim == 3 else images
    if shaped.dtype != np.uint8 or shaped.ndim != 4 or shaped.shape[3] > min(shaped.shape[1:3]):
        raise ValueError(
            f"{path} has {images.dtype} images of shape {images.shape}. "
            "Save uint8 of shape (images, height, width, channels)."
        )
    if labels.size != len(images) or not len(images):
        raise ValueError(
            f"{path} has {len(images)} images and {labels.size} labels. Give one each."
        )
    return shaped, labels.ravel()
