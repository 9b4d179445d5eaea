"""JSON Lines files of documents."""

import json
import unicodedata
from pathlib import Path
from typing import Any

import pandas as pd

from methods_jax.data._files import read_text
from methods_jax.data._tables import check_spellings


def read_documents(
    path: str | Path, *, labelled: bool = True, encoding: str | None = None
) -> pd.DataFrame:
    """One row per JSON object, with `id`, `text`, `triples` and, if `labelled`, `label`.

    Keys may be in any letter case, and others are kept. A document needs text or triples. Its id
    defaults to its line number. Labels are numbers if all of them are, and otherwise text.
    """
    rows = []
    for number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        try:
            if line.strip():
                rows.append(_document(line, number, labelled))
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    if not rows:
        raise ValueError(f"{path} holds no documents. Write one JSON object on each line.")
    table = pd.DataFrame(rows, dtype=object)
    if labelled:
        table["label"] = _labels([row["label"] for row in rows], path)
    return table


def _document(line: str, number: int, labelled: bool) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except (json.JSONDecodeError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError(
            f"{line[:60]!r} is not a JSON object. Write one whole object on each line."
        )
    row = {name.strip().lower(): value for name, value in fields.items()}
    if len(row) < len(fields):
        raise ValueError(f"The keys {list(fields)} repeat a name in another case. Rename one.")
    if "text" not in row and "triples" not in row:
        raise ValueError(f"The keys are {list(fields)}. Give 'text', 'triples' or both.")
    text, triples = ("" if row.get("text") is None else row["text"]), row.get("triples") or []
    if not isinstance(text, str):
        raise ValueError(f"text is {str(text)[:60]}. Give a string.")
    for triple in triples if isinstance(triples, list) else [triples]:
        is_row = isinstance(triple, list) and len(triple) == 3
        if not is_row or not all(isinstance(x, str | int | float) and _text(x) for x in triple):
            raise ValueError(
                f"triples holds {str(triple)[:60]}. Give [subject, relation, object] lists."
            )
    label = row.get("label")
    if labelled and (
        not isinstance(label, str | int | float) or _text(label) == "" or label != label
    ):
        raise ValueError(f"label is {label!r}. Give every document one class.")
    return row | {
        "id": number if row.get("id") is None else row["id"],
        "text": unicodedata.normalize("NFC", text),
        "triples": [tuple(map(_text, triple)) for triple in triples],
    }


def _text(value: Any) -> str:
    return unicodedata.normalize("NFC", " ".join(str(value).split()))


def _labels(labels: list[Any], path: str | Path) -> list[Any]:
    if not any(isinstance(label, str) for label in labels):
        return (
            labels
            if all(isinstance(x, bool) for x in labels)
            else [int(x) if x % 1 == 0 else x for x in labels]
        )
    names = [*map(_text, labels)]
    check_spellings(names, path)
    return names
