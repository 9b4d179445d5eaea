"""RelDiff beside its baselines, on the same folds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from sklearn.base import clone
from sklearn.metrics import precision_recall_fscore_support, recall_score
from tqdm import tqdm

from methods_jax.tasks._reldiff import RelDiffClassifier, check_class_sizes, grouped_folds

# The paper's comparison. Each entry overrides parameters of `RelDiffClassifier`.
BASELINES: dict[str, dict[str, Any]] = {
    "text": {"features": None},
    "text + relation tokens": {"features": None, "relation_tokens": True},
    "text + relation": {"features": "relation"},
    "text + concatenation": {"features": "concat"},
    "text + RelDiff": {},
}


def compare(
    X: Any,
    y: Any,
    *,
    test: tuple[Any, Any] | None = None,
    estimator: RelDiffClassifier | None = None,
    variants: Mapping[str, Mapping[str, Any]] = BASELINES,
    folds: int = 5,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Score `variants` of an estimator on `test`, or else by grouped, stratified cross-validation.

    Returns:
        A row of `classification_metrics` per variant, with `p`: the exact McNemar test against
        the first variant.
    """
    base = RelDiffClassifier(seed=seed) if estimator is None else estimator
    table, y = base.with_triples(X), np.asarray(np.asarray(y).tolist())
    names, classes = np.unique(y, return_inverse=True)
    if test is None:
        check_class_sizes(table, classes, names, folds)
        splits = list(grouped_folds(table, classes, folds, seed))
    else:
        splits = [(np.arange(len(y)), len(y) + np.arange(len(test[1])))]
        table, y = pd.concat([table, base.with_triples(test[0])]), np.array([*y, *test[1]])
    predictions: dict[str, list[Any]] = {name: [] for name in variants}
    with tqdm(total=len(splits) * len(variants), unit="fit", disable=not progress) as bar:
        for train, held_out in splits:
            for name, changes in variants.items():
                model = clone(base).set_params(**changes).fit(table.iloc[train], y[train])
                predictions[name].extend(model.predict(table.iloc[held_out]))
                bar.update()
    truth = np.concatenate([y[held_out] for _, held_out in splits])
    first = np.array(next(iter(predictions.values()))) == truth
    rows = {
        name: classification_metrics(truth, predicted, names)
        | {"p": mcnemar(first, np.array(predicted) == truth)}
        for name, predicted in predictions.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def classification_metrics(truth: Any, predicted: Any, classes: Any) -> dict[str, float]:
    """Precision, recall and F1 of the second of two classes, or averaged over those in `truth`."""
    present = np.unique(truth)
    labels = classes[1:] if len(classes) == 2 else present
    scores = precision_recall_fscore_support(
        truth, predicted, labels=labels, average="macro", zero_division=0
    )
    return dict(zip(("precision", "recall", "f1"), map(float, scores[:3]), strict=True)) | {
        "balanced_accuracy": float(recall_score(truth, predicted, labels=present, average="macro")),
        "accuracy": float(np.mean(np.asarray(truth) == np.asarray(predicted))),
    }


def mcnemar(first_right: np.ndarray, second_right: np.ndarray) -> float:
    """The chance of so uneven a split of the disagreements, were both classifiers equally good."""
    wins, disagreements = (first_right & ~second_right).sum(), (first_right != second_right).sum()
    return float(binomtest(int(wins), int(disagreements)).pvalue) if disagreements else 1.0
