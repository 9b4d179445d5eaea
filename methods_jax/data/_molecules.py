"""Molecules as graphs, through RDKit."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

import jraph
import numpy as np

from methods_jax import graph
from methods_jax._checks import check_choice
from methods_jax._extras import require

Preset = Literal["best", "paper"]

MAX_ATOMS = 1000
_ENCODING_DIM = {"best": 20, "paper": 8}


class Molecule(NamedTuple):
    """A molecule's structure, with raw features that `MoleculeFeatures` has yet to number."""

    smiles: str  # Canonical, so that duplicates are equal.
    graph: jraph.GraphsTuple


def parse_molecules(smiles: Iterable[Any], preset: Preset = "best") -> list[Molecule | str]:
    """Each SMILES as a `Molecule` of at most 1,000 atoms, or else the reason why not.

    Args:
        preset: `"paper"` gives each atom one type, kekulised bonds and Laplacian encodings.
            `"best"` adds degrees, rings and stereochemistry, and has random-walk encodings.
    """
    check_choice("preset", preset, _ENCODING_DIM)
    if isinstance(smiles, str):
        raise TypeError(f"smiles is the one string {smiles!r}. Pass a list of them.")
    chem = require("rdkit.Chem", "molecules")

    def parse(text: Any) -> Molecule | str:
        canonical, problem = canonical_smiles(text)
        # Parsed anew, so that eigenvectors and double bonds do not depend on the spelling.
        if problem or (molecule := chem.MolFromSmiles(canonical)) is None:
            return problem or "does not parse"
        if preset == "paper":
            chem.Kekulize(molecule, clearAromaticFlags=True)
        return Molecule(canonical, _as_graph(molecule, preset))

    with require("rdkit.rdBase", "molecules").BlockLogs():
        return [parse(text) for text in smiles]


def canonical_smiles(text: Any) -> tuple[str, str | None]:
    """The one spelling of a molecule, and what is wrong with `text`, if anything."""
    chem, text = require("rdkit.Chem", "molecules"), text.strip() if isinstance(text, str) else ""
    if len(text) > 20 * MAX_ATOMS:
        return text, f"has over {MAX_ATOMS} atoms"
    with require("rdkit.rdBase", "molecules").BlockLogs():
        # RDKit would take "CC O" for ethane, named O. Only extensions in bars may follow a space.
        is_plain = re.fullmatch(r"[!-~]+( \|[ -~]*\|)?", text)
        molecule = chem.MolFromSmiles(text) if is_plain else None
    if molecule is None:
        return text, "does not parse" if text else "is empty"
    if molecule.GetNumAtoms() > MAX_ATOMS:
        return text, f"has over {MAX_ATOMS} atoms"
    return chem.MolToSmiles(molecule), None


def _as_graph(molecule: Any, preset: Preset) -> jraph.GraphsTuple:
    atoms = list(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())))
    bonds = list(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())))
    rings, stereo = molecule.GetRingInfo(), {"R": 1, "S": 2}
    if preset == "paper":
        nodes = [
            [1000 * a.GetAtomicNum() + 10 * (a.GetFormalCharge() + 50) + a.GetNumExplicitHs()]
            for a in atoms
        ]
        edges = np.array([int(b.GetBondType()) for b in bonds], np.int32).reshape(-1, 1)
    else:
        nodes = [
            [
                a.GetAtomicNum(),
                a.GetFormalCharge(),
                a.GetTotalNumHs(),
                a.GetDegree(),
                int(a.GetHybridization()),
                a.GetIsAromatic(),
                stereo.get(a.GetProp("_CIPCode"), 3) if a.HasProp("_CIPCode") else 0,
                *_ring_features(rings.AtomRingSizes(i)),
            ]
            for i, a in enumerate(atoms)
        ]
        rows = [
            [int(b.GetBondType()), b.GetIsConjugated(), int(b.GetStereo())]
            + _ring_features(rings.BondRingSizes(i))
            for i, b in enumerate(bonds)
        ]
        edges = np.array(rows, np.int32).reshape(-1, 6)
    ends = np.array([(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in bonds], np.int32).T
    g = graph.from_edges(
        np.hstack([ends, ends[::-1]]), np.array(nodes, np.int32), np.vstack([edges, edges])
    )
    encode = graph.add_laplacian_encoding if preset == "paper" else graph.add_random_walk_encoding
    return encode(g, _ENCODING_DIM[preset])


def _ring_features(sizes: Sequence[int]) -> list[int]:
    return [len(sizes), min(sizes, default=0), max(sizes, default=0)]


@dataclasses.dataclass(frozen=True)
class MoleculeFeatures:
    """The values that each feature took in training. Any other gets one last, shared type."""

    preset: Preset
    atom_values: list[list[int]]
    bond_values: list[list[int]]
    encoding_mean: list[float]
    encoding_scale: list[float]

    @classmethod
    def fit(cls, molecules: Sequence[Molecule], preset: Preset) -> Self:
        atoms, encoding = (
            np.concatenate([m.graph.nodes[name] for m in molecules])
            for name in ("features", "pos_enc")
        )
        bonds = np.concatenate([m.graph.edges for m in molecules])
        mean, scale = encoding.mean(0, float), np.maximum(encoding.std(0, float), 0.01)
        if preset == "paper":  # Eigenvectors go in as they are.
            mean, scale = np.zeros_like(mean), np.ones_like(scale)
        values = ([np.unique(column).tolist() for column in x.T] for x in (atoms, bonds))
        return cls(preset, *values, mean.tolist(), scale.tolist())  # type: ignore[call-arg]

    @property
    def sizes(self) -> dict[str, Any]:
        """The arguments that a `GraphTransformer` needs for these features."""
        return {
            "node_types": [len(values) + 1 for values in self.atom_values],
            "edge_types": [len(values) + 1 for values in self.bond_values],
            "pos_enc_dim": len(self.encoding_mean),
        }

    def encode(self, molecules: Sequence[Molecule]) -> list[jraph.GraphsTuple]:
        graphs = [molecule.graph for molecule in molecules]
        atoms = _number([g.nodes["features"] for g in graphs], self.atom_values)
        bonds = _number([g.edges for g in graphs], self.bond_values)
        mean, scale = np.array([self.encoding_mean, self.encoding_scale], np.float32)
        return [
            g._replace(
                nodes={"features": a, "pos_enc": (g.nodes["pos_enc"] - mean) / scale}, edges=b
            )
            for g, a, b in zip(graphs, atoms, bonds, strict=True)
        ]

    def unseen_elements(self, molecule: Molecule) -> list[str]:
        unit = 1000 if self.preset == "paper" else 1
        unseen = set((molecule.graph.nodes["features"][:, 0] // unit).tolist())
        unseen -= {value // unit for value in self.atom_values[0]}
        table = require("rdkit.Chem", "molecules").GetPeriodicTable()
        return [table.GetElementSymbol(number) for number in sorted(unseen)]


def _number(tables: list[np.ndarray], values: list[list[int]]) -> list[np.ndarray]:
    if not tables:
        return []
    columns = [
        np.where(np.isin(column, known), np.searchsorted(known, column), len(known))
        for column, known in zip(np.concatenate(tables).T, values, strict=True)
    ]
    ends = np.cumsum([len(table) for table in tables])
    return np.split(np.stack(columns, axis=1, dtype=np.int32), ends[:-1])


def scaffolds(smiles: Iterable[str]) -> list[str]:
    """Bemis-Murcko scaffolds, as groups for `split_groups`. Without rings, the molecule itself."""
    murcko = require("rdkit.Chem.Scaffolds.MurckoScaffold", "molecules")
    with require("rdkit.rdBase", "molecules").BlockLogs():
        return [murcko.MurckoScaffoldSmiles(text) or text for text in smiles]


def fingerprints(smiles: Sequence[str]) -> np.ndarray:
    """Morgan counts of radius 2, folded to 2,048 columns."""
    chem = require("rdkit.Chem", "molecules")
    morgan = require("rdkit.Chem.rdFingerprintGenerator", "molecules").GetMorganGenerator(2)
    with require("rdkit.rdBase", "molecules").BlockLogs():
        rows = [morgan.GetCountFingerprintAsNumPy(chem.MolFromSmiles(text)) for text in smiles]
    return np.array(rows, np.float32).reshape(len(rows), 2048)
