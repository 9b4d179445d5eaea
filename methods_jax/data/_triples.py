"""Files of (subject, relation, object) rows."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from methods_jax.data._files import read_text

_SEPARATORS = "\t;,| "
_HEADINGS = (
    {"subject", "head", "source"},
    {"relation", "predicate"},
    {"object", "tail", "target"},
)
_SPLITS = {"train": ("train",), "valid": ("valid", "validation", "val", "dev"), "test": ("test",)}


def read_triples(
    path: str | Path, *, sep: str | None = None, encoding: str | None = None
) -> np.ndarray:
    """The rows of a TSV or CSV file of three columns, as strings of shape (triples, 3).

    Labels stay text, so `NA`, `01` and `1` all differ. A header such as `head, relation, tail` is
    optional and sets the order of the columns; a title may stand above it.
    """
    lines = unicodedata.normalize("NFC", read_text(path, encoding)).split("\n")
    rows = _rows(lines, _separator(lines, path) if sep is None else sep)
    opening, order = list(itertools.islice(rows, 5)), [0, 1, 2]
    for i, (_, cells) in enumerate(opening):
        named = [
            [j for j, cell in enumerate(cells) if re.split("[ _]", cell.lower())[0] in names]
            for names in _HEADINGS
        ]
        if len(cells) == 3 and all(named) and all(len(above) < 3 for _, above in opening[:i]):
            opening, order = opening[i + 1 :], [columns[0] for columns in named]
            break
    labels: list[str] = []
    for line, cells in itertools.chain(opening, rows):
        if len(cells) != 3 or not all(cells):
            raise ValueError(
                f"{path}, line {line}: {lines[line - 1][:80]!r} is not a subject, a relation and "
                "an object. Complete or remove the line, or name the separator with --sep."
            )
        labels += cells
    return np.array(labels, object).reshape(-1, 3)[:, order]


def read_splits(folder: str | Path, **options: str | None) -> dict[str, np.ndarray]:
    """The `train`, and any `valid` and `test`, triples of a folder. A lone file is `train`."""
    folder = Path(folder)
    if not folder.is_dir():
        return {"train": read_triples(folder, **options)}
    splits = {}
    for split, names in _SPLITS.items():
        paths = sorted(p for p in folder.iterdir() if p.name.lower().split(".")[0] in names)
        if len(paths) > 1 or (split == "train" and not paths):
            found = [path.name for path in paths] or "no file"
            raise ValueError(f"{folder} has {found} for {split}. Keep one, such as {split}.txt.")
        if paths:
            splits[split] = read_triples(paths[0], **options)
    return splits


def _rows(lines: list[str], sep: str) -> Iterator[tuple[int, list[str]]]:
    """Each line that is not blank, with its number, less any empty cells at its end."""
    sep = "\t" if sep == r"\t" else sep
    if len(sep) != 1:
        raise ValueError(f"sep={sep!r} is not valid. Pass one character.")
    for number, line in enumerate(lines, 1):
        try:
            # Line by line, so that a stray quote cannot swallow the lines after it.
            quoted = '"' in line
            cells = (
                next(csv.reader([line], delimiter=sep, strict=True)) if quoted else line.split(sep)
            )
        except csv.Error:
            cells = line.split(sep)
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _separator(lines: list[str], path: str | Path) -> str:
    """The one that cuts the most opening lines into three. Spaces count only if no other does."""
    fits = {
        sep: sum(len(cells) == 3 for _, cells in _rows(lines[:200], sep)) for sep in _SEPARATORS
    }
    best = [sep for sep in _SEPARATORS if fits[sep] == max(fits.values())]
    if fits[best[0]] and best[0] != "\t" and len(set(best) - {" "}) > 1:
        raise ValueError(f"{path} could be separated by any of {best}. Choose one with --sep.")
    return best[0]
