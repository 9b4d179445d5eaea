"""Files of (subject, relation, object) rows."""

import re
from pathlib import Path

import numpy as np

from methods_jax.data._files import find_splits
from methods_jax.data._tables import opening_rows, read_cells

_HEADINGS = (
    {"subject", "head", "source"},
    {"relation", "predicate"},
    {"object", "tail", "target"},
)


def read_triples(
    path: str | Path, *, sep: str | None = None, encoding: str | None = None
) -> np.ndarray:
    """The rows of a TSV or CSV file of three columns, as strings of shape (triples, 3).

    Labels stay text, so `NA`, `01` and `1` all differ. A header such as `head, relation, tail` is
    optional and sets the order of the columns; a title may stand above it.
    """
    table, order = read_cells(path, lambda row: len(row) == 3, sep, encoding), [0, 1, 2]
    for line, row in opening_rows(table, 5).items():
        words = [re.split("[ _]", cell.lower())[0] for cell in row]
        named = [[i for i, word in enumerate(words) if word in names] for names in _HEADINGS]
        if len(row) == 3 and all(named):
            table, order = table.loc[line + 1 :], [columns[0] for columns in named]
        if len(row) >= 3:
            break
    cells = table.reindex(columns=range(max(table.shape[1], 3)), fill_value="").to_numpy(object)
    wrong = (cells[:, :3] == "").any(axis=1) | (cells[:, 3:] != "").any(axis=1)
    if "\n" in "".join(cells.ravel()):
        wrong |= np.array(["\n" in "".join(row) for row in cells])
    if wrong.any():
        shown = table.attrs["sep"].join(cells[wrong.argmax()]).rstrip(table.attrs["sep"])
        raise ValueError(
            f"{path}, line {table.index[wrong.argmax()]}: {shown[:80]!r} is not a subject, a "
            "relation and an object. Complete or remove the line, or name the separator with --sep."
        )
    return cells[:, order]


def read_splits(folder: str | Path, **options: str | None) -> dict[str, np.ndarray]:
    """The `train`, and any `valid` and `test`, triples of a folder. A lone file is `train`."""
    return {split: read_triples(path, **options) for split, path in find_splits(folder).items()}
