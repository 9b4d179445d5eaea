"""From SMILES and their measured properties to a model that predicts them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.special
from flax import nnx

from methods_jax import data, graph
from methods_jax._checks import check_choice, check_count
from methods_jax.data._molecules import Molecule, MoleculeFeatures, Preset
from methods_jax.tasks._graphs import by_target, fit_graphs, predict_graphs

NETWORKS: dict[str, dict[str, Any]] = {
    "best": {"width": 64, "depth": 4, "num_heads": 8, "readout": "sum"},
    "paper": {"width": 64, "depth": 10, "num_heads": 8, "readout": "mean"},
}
RECIPES: dict[str, dict[str, Any]] = {
    "best": {"batch_size": 32, "learning_rate": 2e-3, "weight_decay": 0.05, "clip": 1.0},
    "paper": {"batch_size": 128, "learning_rate": 7e-4, "weight_decay": 0.05, "clip": 1.0},
}


class Target(NamedTuple):
    """How one column maps to what the network learns: a class number, or a standard score."""

    name: str
    classes: list[str]  # Empty for a quantity.
    log: bool = False
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, column: pd.Series, log: bool) -> Self:
        name, values = str(column.name), column.dropna()
        if values.nunique() < 2:
            raise ValueError(
                f"The target {name!r} takes the values {values.unique().tolist()} in training. "
                "Give more molecules, with at least two different values."
            )
        if values.dtype.kind not in "fiu":
            return cls(name, sorted(set(map(str, values))))
        values = cls(name, [], log).encode(values)
        return cls(name, [], log, float(values.mean()), float(values.std()))

    def encode(self, column: pd.Series) -> np.ndarray:
        """A class that training lacked counts as missing."""
        if self.classes:
            numbers = {label: float(i) for i, label in enumerate(self.classes)}
            return np.array([numbers.get(str(label), np.nan) for label in column])
        values = column.to_numpy(float)
        if self.log and (wrong := values <= 0).any():
            raise ValueError(
                f"The target {self.name!r} is {values[wrong][0]:g} at {column.index.name or 'row'} "
                f"{column.index[wrong][0]}, which has no logarithm. Leave out --log-target."
            )
        return ((np.log(values) if self.log else values) - self.mean) / self.scale

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        values = outputs.astype(float) * self.scale + self.mean
        return np.exp(values) if self.log else values


@dataclasses.dataclass(frozen=True, eq=False)
class MoleculeModel:
    """One or more trained networks, with the features and the units that they were trained in."""

    networks: list[graph.GraphTransformer]
    features: MoleculeFeatures
    targets: list[Target]
    history: pd.DataFrame | None = None

    def __repr__(self) -> str:
        names, preset = [target.name for target in self.targets], self.features.preset
        return f"MoleculeModel(targets={names}, preset={preset!r}, ensemble={len(self.networks)})"

    def predict(self, smiles: Sequence[str]) -> np.ndarray:
        """A value or class for each SMILES, or a row of them. NaN where it does not parse."""
        predictions = self.report(smiles).iloc[:, -len(self.targets) :]
        return (predictions.iloc[:, 0] if len(self.targets) == 1 else predictions).to_numpy()

    def report(self, smiles: Sequence[str]) -> pd.DataFrame:
        """A row per SMILES: a `note` on any problem, `probability`, `spread` and `prediction`.

        The probability is the later of two classes', or else the predicted class's. The spread is
        an ensemble's standard deviation. With several targets, each name ends in its target's.
        """
        parsed = data.parse_molecules(smiles, self.features.preset)
        rows = [i for i, molecule in enumerate(parsed) if isinstance(molecule, Molecule)]
        graphs = self.features.encode([m for m in parsed if isinstance(m, Molecule)])
        outputs = np.stack([predict_graphs(network, graphs) for network in self.networks])
        details, predictions = {}, {}
        counts = [len(target.classes) for target in self.targets]
        for target, own in zip(self.targets, by_target(outputs, counts), strict=True):
            suffix = column_suffix(target, self.targets)
            if target.classes:
                chances = scipy.special.softmax(own.astype(float), axis=-1)
                chosen = chances.mean(0).argmax(1)
                each = chances[:, np.arange(len(rows)), 1 if len(target.classes) == 2 else chosen]
                details[f"probability{suffix}"] = each.mean(0)
                predictions[f"prediction{suffix}"] = np.array(target.classes, object)[chosen]
            else:
                each = target.decode(own[..., 0])
                predictions[f"prediction{suffix}"] = target.decode(own[..., 0].mean(0))
            if len(self.networks) > 1:
                details[f"spread{suffix}"] = each.std(0, ddof=1)
        table = pd.DataFrame(details | predictions, rows).reindex(range(len(parsed)))
        table.insert(0, "note", [self._note(molecule) for molecule in parsed])
        return table

    def _note(self, molecule: Molecule | str) -> str:
        if isinstance(molecule, str):
            return f"SMILES {molecule}"
        unseen = self.features.unseen_elements(molecule)
        return f"not seen in training: {' '.join(unseen)}" if unseen else ""


def fit_molecules(
    train: pd.DataFrame,
    validation: pd.DataFrame | None = None,
    *,
    targets: str | Sequence[str],
    preset: Preset = "best",
    epochs: int = 100,
    log_target: bool = False,
    ensemble: int = 1,
    network: dict[str, Any] | None = None,
    checkpoint: str | Path | None = None,
    seed: int = 0,
    **options: Any,
) -> MoleculeModel:
    """Learn the columns `targets` from the column `smiles`. Numbers are quantities; NaN is missing.

    Args:
        preset: Our `"best"` recipe, or the `"paper"`'s features and network.
        log_target: Learn the logarithm of each quantity. Predictions keep the original units.
        ensemble: The number of networks to average.
        network, options: Arguments of `GraphTransformer` and of `fit_graphs` to change.
    """
    check_choice("preset", preset, NETWORKS)
    check_count("ensemble", ensemble)
    names = [targets] if isinstance(targets, str) else list(targets)
    tables = [train] if validation is None else [train, validation]
    for table in tables:
        for name in ("smiles", *(names or [""])):
            check_choice("A target or SMILES column", name, table.columns)
    fitted = [Target.fit(train[name], log_target) for name in names]
    parsed = [_parse_all(table.smiles, preset) for table in tables]
    features = MoleculeFeatures.fit(parsed[0], preset)
    splits = []
    for table, molecules in zip(tables, parsed, strict=True):
        y = np.stack([t.encode(table[n]) for t, n in zip(fitted, names, strict=True)], 1)
        pairs = zip(features.encode(molecules), y[:, None].astype(np.float32), strict=True)
        splits.append([g._replace(globals=row) for g, row in pairs])
    counts = [len(target.classes) for target in fitted]
    shape = features.sizes | NETWORKS[preset] | (network or {})
    networks, histories = [], []
    for i in range(ensemble):
        own_seed = seed * ensemble + i
        model = graph.GraphTransformer(
            **shape, out_features=sum(n or 1 for n in counts), rngs=nnx.Rngs(own_seed)
        )
        _average_unseen_types(model)  # Or else a random row would sway the validation scores.
        history = fit_graphs(
            model,
            *splits,
            epochs=epochs,
            classes=counts,
            flip_signs=preset == "paper",
            checkpoint=checkpoint and member_folder(checkpoint, i),
            seed=own_seed,
            **RECIPES[preset] | options,
        )
        _average_unseen_types(model)
        networks.append(model)
        histories.append(history)
    return MoleculeModel(networks, features, fitted, histories[0])


def column_suffix(target: Target, targets: list[Target]) -> str:
    """What the names of a target's columns end in, in a `report`."""
    return f"_{target.name}" if len(targets) > 1 else ""


def member_folder(checkpoint: str | Path, index: int) -> Path:
    """Where one network of an ensemble keeps its checkpoints."""
    return Path(checkpoint, f"network-{index}")


def _parse_all(smiles: pd.Series, preset: Preset) -> list[Any]:
    parsed = data.parse_molecules(smiles, preset)
    for (row, text), molecule in zip(smiles.items(), parsed, strict=True):
        if isinstance(molecule, str):
            raise ValueError(
                f"The SMILES {text!r} at {smiles.index.name or 'row'} {row} {molecule}. "
                "Correct it or drop the row."
            )
    return parsed


def _average_unseen_types(model: Any) -> None:
    """The last row of each table is never trained, so it becomes the mean of the others."""
    for table in (*model.embed_nodes.tables, *model.embed_edges.tables):
        rows = np.array(table.embedding[...])
        rows[-1] = rows[:-1].mean(0) if len(rows) > 1 else 0
        table.embedding[...] = rows
