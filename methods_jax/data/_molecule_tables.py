"""Tables with a column of SMILES."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from methods_jax._checks import check_choice
from methods_jax.data._tables import MISSING, as_numbers, check_spellings, opening_rows, read_cells

Task = Literal["auto", "regression", "classification"]

MAX_MOLECULES = 2_000_000
_MAX_CLASSES = 100


def read_molecules(
    path: str | Path,
    targets: Sequence[str] = (),
    *,
    task: Task = "auto",
    smiles: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """A table of up to 2,000,000 molecules, indexed by line, with its SMILES as `"smiles"`.

    Other columns stay text, except for `targets`. Each of those takes the name given here, and
    becomes floats or, if it holds words or only 0 and 1, a categorical. Empty cells are missing.

    Args:
        task: Read every target as numbers, or as classes.
        smiles: The SMILES column, if its name does not say so.
    """
    check_choice("task", task, ("auto", "regression", "classification"))
    targets = [targets] if isinstance(targets, str) else list(targets)

    def find_smiles(row: list[str]) -> list[int]:
        exact = _find(smiles or "smiles", row)
        like = [i for i, x in enumerate(row) if re.fullmatch(r"([a-z]+[ _-]?)?smiles", _plain(x))]
        return exact or ([] if smiles else like)

    cells = read_cells(path, lambda row: bool(find_smiles(row)), sep, encoding)
    opening = opening_rows(cells, 20)
    headers = [line for line, row in opening.items() if find_smiles(row)]
    if not headers:
        raise ValueError(
            f"{path} has no column {smiles or 'smiles'!r}; it begins "
            f"{str(next(iter(opening.values()), []))[:100]}. Add a header, name the column with "
            "--smiles, or name the separator with --sep."
        )
    first = max(headers, key=lambda line: len(opening[line]))  # A title may mention SMILES too.
    names, body = opening[first], cells.loc[first + 1 :]
    if len(body) > MAX_MOLECULES:
        raise ValueError(f"{path} has over {MAX_MOLECULES:,} rows, the limit. Split or sample it.")
    overfull = (body.iloc[:, len(names) :] != "").any(axis=1)
    if overfull.any():
        raise ValueError(
            f"{path}, line {overfull.idxmax()}: there are more cells than the header's "
            f"{len(names)}. Quote cells that hold {cells.attrs['sep']!r}, or pass --sep."
        )
    found = [("smiles", find_smiles(names)), *((name, _find(name, names)) for name in targets)]
    for name, columns in found:
        if len(columns) != 1:
            raise ValueError(
                f"{path}, line {first}: {len(columns) or 'no'} columns match {name!r} among "
                f"{names}. Give the name of exactly one."
            )
    renamed = {columns[0]: name for name, columns in found}
    if len(renamed) < len(found):
        raise ValueError(f"targets={targets} repeats a column. Name each once, and not the SMILES.")
    table = body.iloc[:, : len(names)].set_axis([renamed.get(*x) for x in enumerate(names)], axis=1)
    return table.assign(**{name: _target(table[name], path, task, decimal) for name in targets})


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


def _find(name: str, row: list[str]) -> list[int]:
    alike = [i for i, cell in enumerate(row) if _plain(cell) == _plain(name)]
    return [i for i in alike if row[i] == name] or alike


def _target(column: pd.Series, path: str | Path, task: Task, decimal: str | None) -> pd.Series:
    given, numbers = ~column.str.lower().isin(MISSING), as_numbers(column, path, decimal)
    words = column[given & numbers.isna()]
    has_numbers = numbers.notna().any() or words.str.match(r"\W*\d").all()  # As in "<5" or "2 mM".
    if len(words) and (task == "regression" or (task == "auto" and has_numbers)):
        shown = ", ".join(f"line {line}: {cell[:20]!r}" for line, cell in words[:5].items())
        raise ValueError(
            f"{path}, {shown}. These are not numbers ({len(words)} such cells in {column.name!r}). "
            "Correct them, empty them to mark them as missing, or pass --task classification."
        )
    binary = given.any() and numbers.dropna().isin([0, 1]).all()
    if task == "regression" or (task == "auto" and not binary):
        return numbers
    labels = column.where(given).mask(numbers.notna(), numbers.map("{:.15g}".format))
    check_spellings(labels.dropna().tolist(), path)
    if labels.nunique() > _MAX_CLASSES:
        raise ValueError(
            f"{path} has {labels.nunique()} classes in {column.name!r}, and the limit is "
            f"{_MAX_CLASSES}. Choose a column of numbers or of fewer classes."
        )
    return labels.astype("category")
