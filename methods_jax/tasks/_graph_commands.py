"""What `graph train` and `graph predict` do: from a table of SMILES to a saved model, and back."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import roc_auc_score

from methods_jax import data
from methods_jax._checks import check_choice
from methods_jax.data._files import find_splits
from methods_jax.data._molecules import canonical_smiles, fingerprints
from methods_jax.tasks._graphs import mean_recall, regression_metrics
from methods_jax.tasks._molecules import (
    MoleculeModel,
    Target,
    column_suffix,
    fit_molecules,
    member_folder,
)
from methods_jax.tasks._saving import CHECKPOINTS, check_free, load_as, save_run

_MAX_FOREST_ROWS = 20_000
_MAX_NAMED = 20  # Bad lines named one by one.


def train_molecules(
    source: Path,
    out: Path,
    targets: Sequence[str],
    *,
    split: Literal["random", "scaffold"] = "random",
    reading: dict[str, Any] | None = None,
    seed: int = 0,
    **options: Any,
) -> dict[str, Any]:
    """Train on a table, or a folder of them. A missing split takes a tenth of the molecules."""
    check_choice("split", split, ("random", "scaffold"))
    check_free(out)
    tables, skipped, reading = {}, 0, dict(reading or {})
    for name, path in find_splits(source).items():
        table = data.read_molecules(path, targets, **reading)
        tables[name] = _usable(table[["smiles", *targets]], path)
        skipped += len(table) - len(tables[name])
    if missing := [name for name in ("valid", "test") if name not in tables]:
        whole = tables["train"]
        groups = data.scaffolds(whole.smiles) if split == "scaffold" else whole.smiles.tolist()
        parts = data.split_groups(groups, [0.1] * len(missing), seed)
        tables |= {n: whole.iloc[rows] for n, rows in zip(["train", *missing], parts, strict=True)}
    train, test = tables["train"], tables["test"]
    model = fit_molecules(
        train, tables["valid"], targets=targets, checkpoint=out / CHECKPOINTS, seed=seed, **options
    )
    metrics = {
        name: _score(model.targets, tables[name], model.report(tables[name].smiles))
        for name in ("test", "valid")
    }
    metrics["random_forest_test"] = _score(model.targets, test, _forest(model, train, test, seed))
    counts = {name: len(table) for name, table in tables.items()} | {"skipped": skipped}
    used = (member_folder(out / CHECKPOINTS, i) for i in range(len(model.networks)))
    return save_run(model, out, metrics | {"molecules": counts}, *used)


def predict_molecules(folder: Path, source: Path, **reading: Any) -> pd.DataFrame:
    """Every row of a table as it was, followed by the model's `report`."""
    model = load_as(folder, MoleculeModel, "graph")
    table = data.read_molecules(source, **reading)
    report = model.report(table.smiles).set_axis(table.index)
    _warn(source, report.note[report.note != ""])
    clashes = {name: f"input_{name}" for name in report}
    return pd.concat([table.rename(columns=clashes), report], axis=1)


def _usable(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The rows that have a molecule and a target, with canonical SMILES."""
    smiles, problems = (
        zip(*map(canonical_smiles, table.smiles), strict=True) if len(table) else ((), ())
    )
    notes = pd.Series(problems, table.index, object).dropna()
    _warn(path, "SMILES " + notes + ", so the row is skipped")
    table = table.assign(smiles=list(smiles)).drop(notes.index)
    table = table[table.iloc[:, 1:].notna().any(axis=1)]
    if not len(table):
        raise ValueError(f"{path} has no row with both a molecule and a target. Check the columns.")
    return table


def _warn(path: Path, notes: pd.Series) -> None:
    for line, note in notes[:_MAX_NAMED].items():
        warnings.warn(f"{path}, line {line}: {note}.", stacklevel=2)
    if len(notes) > _MAX_NAMED:
        lines = ", ".join(map(str, notes.index[_MAX_NAMED:]))
        warnings.warn(f"{path} has such problems on lines {lines} too.", stacklevel=2)


def _score(targets: list[Target], table: pd.DataFrame, report: pd.DataFrame) -> dict[str, Any]:
    """Each metric's mean over the targets and, if there are several, each target's own."""
    scores = {}
    for target in targets:
        suffix = column_suffix(target, targets)
        known = table[target.name].notna().to_numpy()
        y, predicted = table[target.name][known], report[f"prediction{suffix}"][known].to_numpy()
        if not known.any():
            continue
        if not target.classes:
            scores[target.name] = regression_metrics(y.to_numpy(float), predicted)
            continue
        y = y.to_numpy(str)
        recall = mean_recall(y, predicted.astype(str))
        scores[target.name] = {"accuracy": np.mean(y == predicted), "balanced_accuracy": recall}
        if len(target.classes) == 2 and set(y) == set(target.classes):
            chances = report[f"probability{suffix}"][known]
            scores[target.name]["auc"] = roc_auc_score(y == target.classes[1], chances)
    means = pd.DataFrame(scores).mean(axis=1).to_dict()
    return means | ({"targets": scores} if len(targets) > 1 else {})


def _forest(
    model: MoleculeModel, train: pd.DataFrame, test: pd.DataFrame, seed: int
) -> pd.DataFrame:
    """The usual baseline, a random forest on fingerprints, in the form of the model's `report`."""
    shuffled = train.sample(frac=1, random_state=seed).reset_index(drop=True)
    labelled = [shuffled[target.name].dropna()[:_MAX_FOREST_ROWS] for target in model.targets]
    used = np.unique(np.concatenate([y.index for y in labelled]))
    columns, known, new = {}, fingerprints(shuffled.smiles[used]), fingerprints(test.smiles)
    for target, y in zip(model.targets, labelled, strict=True):
        suffix = column_suffix(target, model.targets)
        kind = RandomForestClassifier if target.classes else RandomForestRegressor
        forest = kind(max_features=0.1, n_jobs=-1, random_state=seed)
        forest.fit(known[np.searchsorted(used, y.index)], target.encode(y))
        forest.n_jobs = 1  # Threads would add the trees up in any order.
        if target.classes:
            columns[f"probability{suffix}"] = forest.predict_proba(new)[:, -1]
            names = np.array(target.classes, object)
            columns[f"prediction{suffix}"] = names[forest.predict(new).astype(int)]
        else:
            columns[f"prediction{suffix}"] = target.decode(forest.predict(new))
    return pd.DataFrame(columns)
