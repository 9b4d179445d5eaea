"""The Graph Transformer on ZINC."""

from pathlib import Path

import jraph
import numpy as np
import pandas as pd
from flax import nnx
from rdkit import Chem

from methods_jax import graph, tasks


def load_zinc(folder: Path) -> list[list[jraph.GraphsTuple]]:
    """The three splits, with the paper's features: 28 kinds of atom, and kekulised bonds."""
    kinds: dict[tuple[int, int, int], int] = {}

    def featurize(smiles: str, target: float) -> jraph.GraphsTuple:
        molecule = Chem.MolFromSmiles(smiles)
        Chem.Kekulize(molecule, clearAromaticFlags=True)
        atoms = [
            (atom.GetAtomicNum(), atom.GetFormalCharge(), atom.GetNumExplicitHs())
            for atom in molecule.GetAtoms()
        ]
        orders = Chem.GetAdjacencyMatrix(molecule, useBO=True).astype(np.int32)
        types = np.array([kinds.setdefault(atom, len(kinds)) for atom in atoms], np.int32)
        g = graph.from_edges(orders.nonzero(), types, orders[orders > 0], np.float32([target]))
        return graph.add_laplacian_encoding(g, k=8)

    tables = [pd.read_csv(folder / f"{split}.csv") for split in ("train", "val", "test")]
    return [list(map(featurize, table.smiles, table.target)) for table in tables]


def zinc(data: Path, epochs: int = 30) -> dict:
    """The paper's model, with warm-up and cosine decay in place of halving on plateaus."""
    train, validation, test = load_zinc(data / "zinc12k")
    model = graph.GraphTransformer(node_types=28, edge_types=4, pos_enc_dim=8, rngs=nnx.Rngs(0))
    history = tasks.fit_graphs(
        model, train, validation, epochs=epochs, learning_rate=2e-3, weight_decay=0.05
    )
    median = np.median([g.globals for g in train])
    return {
        "test": tasks.score_graphs(model, test),
        "validation_mae": history.mae.min(),
        "test_mae_of_median": np.mean([abs(g.globals - median) for g in test]),
    }
