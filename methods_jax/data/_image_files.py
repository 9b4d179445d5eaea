"""Images on disk, decoded by Pillow when they are needed and prefetched by Grain."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from methods_jax._checks import check_choice, check_count
from methods_jax._extras import require

MAX_PIXELS = 2**27
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm"}


@dataclasses.dataclass(frozen=True, eq=False)
class ImageFiles:
    """Files that stand in for a uint8 array of shape (files, height, width, channels).

    Each is turned upright, laid over white if it is transparent, and cut to the shape of `size`
    about its centre; `crop` of that width and height is resized bicubically.

    Attributes:
        problems: Why each file that has been tried could not be read.
    """

    paths: Sequence[str | Path] = dataclasses.field(repr=False)
    size: tuple[int, int]
    channels: int = 3
    crop: float = 1.0
    problems: dict[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("channels", self.channels, (1, 3))
        for side in self.size:
            check_count("size", side)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: Iterable[int]) -> "ImageFiles":
        return dataclasses.replace(self, paths=[self.paths[i] for i in rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.size, self.channels

    def stream(self, rows: Sequence[int] | np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each of `rows` with its pixels. A file that cannot be read gets one warning instead."""
        grain, pillow = require("grain", "images"), require("PIL.Image", "images")

        def attempt(row: int) -> tuple[int, np.ndarray | str]:
            try:
                return row, self._decode(self.paths[row], pillow)
            except Exception as error:  # Damaged files raise all kinds.
                return row, str(error) or repr(error)

        threads = grain.ReadOptions(min(os.cpu_count() or 1, 16), prefetch_buffer_size=256)
        decoded = grain.MapDataset.source(list(map(int, rows))).map(attempt)
        for row, pixels in decoded.to_iter_dataset(threads):
            if not isinstance(pixels, str):
                yield row, pixels
            elif (path := str(self.paths[row])) not in self.problems:
                self.problems[path] = pixels
                warnings.warn(f"{path} cannot be read and is skipped: {pixels}", stacklevel=2)

    def _decode(self, path: str | Path, pillow: Any) -> np.ndarray:
        operations, (height, width) = require("PIL.ImageOps", "images"), self.size
        with pillow.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has over {MAX_PIXELS:,} pixels, the limit. Shrink it.")
            image.draft(None, (2 * max(self.size),) * 2)  # A JPEG can be decoded at a lower scale.
            image = operations.exif_transpose(image)
        if image.mode == "F":
            raise ValueError("its pixels are floats of unknown range. Save it with 8 or 16 bits.")
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
            image = pillow.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            image = pillow.alpha_composite(
                pillow.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image.convert("RGB" if self.channels == 3 else "L")
        image = operations.fit(image, (width, height), pillow.BICUBIC, bleed=(1 - self.crop) / 2)
        return np.asarray(image).reshape(self.shape[1:])


def list_images(folder: Path) -> list[Path]:
    """The image files at any depth, in sorted order, without hidden ones."""
    found = []
    for entry in visible_entries(folder):
        if entry.is_dir():
            found += list_images(entry)
        elif entry.suffix.lower() in SUFFIXES:
            found.append(entry)
    return found


def visible_entries(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))
