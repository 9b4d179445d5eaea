"""What `kg train`, `reldiff train` and `reldiff predict` do."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from methods_jax import data
from methods_jax.tasks._comparison import classification_metrics, compare
from methods_jax.tasks._embeddings import fit_embeddings
from methods_jax.tasks._reldiff import RelDiffClassifier, as_table, check_class_sizes, grouped_folds
from methods_jax.tasks._saving import CHECKPOINTS, check_free, load_as, save_run

_MAX_HELD_OUT = 10_000  # Triples. Each is ranked against every entity after every epoch.


def train_kg(
    source: Path,
    out: Path,
    *,
    sep: str | None = None,
    encoding: str | None = None,
    seed: int = 0,
    **options: Any,
) -> dict[str, Any]:
    """Learn embeddings from `data.read_splits(source)`. A missing split takes 5% of `train`."""
    check_free(out)
    splits = data.read_splits(source, sep=sep, encoding=encoding)
    for name in ("test", "valid"):
        if not len(splits.get(name, ())):
            distinct = pd.DataFrame(splits["train"]).drop_duplicates().to_numpy()
            if len(distinct) < 2:
                raise ValueError(
                    f"{source} has too few triples to hold out {name}. Give at least 3."
                )
            count = np.clip(len(distinct) // 20, 1, _MAX_HELD_OUT)
            splits[name], splits["train"] = np.split(
                np.random.default_rng(seed).permutation(distinct), [count]
            )
    model = fit_embeddings(
        splits["train"],
        splits["valid"],
        known=splits["test"],
        checkpoint=out / CHECKPOINTS,
        seed=seed,
        **options,
    )
    known = np.concatenate(list(splits.values()))
    metrics = {name: model.score(splits[name], known) for name in ("test", "valid")}
    return save_run(
        model,
        out,
        metrics | {"triples": {name: len(rows) for name, rows in splits.items()}},
        out / CHECKPOINTS,
    )


def train_reldiff(
    source: Path,
    out: Path,
    estimator: RelDiffClassifier,
    *,
    test: Path | None = None,
    baselines: bool = False,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Fit `estimator` and score it on `test`, or else on a fifth of the documents, held out."""
    check_free(out)
    documents = data.read_documents(source, encoding=encoding)
    if test is None:
        table, (names, classes) = (
            as_table(documents),
            np.unique(documents.label, return_inverse=True),
        )
        check_class_sizes(table, classes, names, 5)
        train, held_out = (
            documents.iloc[i] for i in next(grouped_folds(table, classes, 5, estimator.seed))
        )
    else:
        train, held_out = documents, data.read_documents(test, encoding=encoding)
    train, held_out = (
        estimator.with_triples(x).assign(label=x.label.to_numpy()) for x in (train, held_out)
    )
    estimator.fit(train, train.label)
    if not set(held_out.label) & set(estimator.classes_.tolist()):
        raise ValueError(
            f"{test} has none of the labels {estimator.classes_.tolist()}. Spell them alike."
        )
    triples = estimator.explain(held_out)
    metrics = {
        "test": classification_metrics(
            held_out.label.tolist(), estimator.predict(held_out), estimator.classes_
        ),
        "documents": {"train": len(train), "test": len(held_out)},
        "test_triples": {"all": len(triples), "unknown": int((~triples.known).sum())},
    }
    if baselines:
        scores = compare(train, train.label, test=(held_out, held_out.label), estimator=estimator)
        metrics["baselines"] = scores.to_dict("index")
    return save_run(estimator, out, metrics)


def predict_reldiff(
    folder: Path, source: Path, *, explain: bool = False, encoding: str | None = None
) -> pd.DataFrame:
    """A row per document, ending in its prediction; or with `explain`, a row per triple."""
    model = load_as(folder, RelDiffClassifier, "reldiff")
    documents = data.read_documents(source, labelled=False, encoding=encoding)
    documents = model.with_triples(documents).assign(id=documents.id)
    triples = model.explain(documents)
    if explain:
        ids = documents.id.to_numpy()[triples.document.to_numpy(int)]
        return triples.assign(document=ids).rename(columns={"document": "id"})
    scores = model.decision_function(documents).reshape(len(documents), -1).max(1)
    unknown = np.bincount(triples.document.to_numpy(int), ~triples.known, len(documents)).astype(
        int
    )
    columns = {"unknown_triples": unknown, "score": scores, "prediction": model.predict(documents)}
    return documents[["id"]].assign(**columns)
