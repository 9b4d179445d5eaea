"""Graphs in the TU format (Morris et al., 2020)."""

import zipfile
from pathlib import Path
from typing import Any

import jraph
import numpy as np

from methods_jax import graph
from methods_jax.data._files import MAX_CHARACTERS


def read_tu(path: str | Path) -> list[jraph.GraphsTuple]:
    """The graphs of a TU folder or zip archive, whose files may each hold 2³⁰ bytes.

    Labels are renumbered from 0 in sorted order. Features are the integer labels or, if there are
    attributes too, floats: one-hot labels, then attributes. Nodes with neither have type 0.
    """
    path = Path(path)
    if path.is_dir():
        files: dict[Any, int] = {file: file.stat().st_size for file in path.rglob("*.txt")}
        return _graphs(path, files)
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            return _graphs(path, {zipfile.Path(archive, e.filename): e.file_size for e in entries})
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path}: {error}. Pass a TU folder, or a zip archive of one.") from None


def _graphs(path: Path, files: dict[Any, int]) -> list[jraph.GraphsTuple]:
    def read(part: str, dtype: Any, rows: int | None = None, needed: bool = False) -> Any:
        found = [f for f in files if f.name.endswith(f"_{part}.txt") and f.name[0] != "."]
        if len(found) > 1 or (needed and not found):
            raise ValueError(f"{path} has {len(found)} files named *_{part}.txt. Keep one.")
        if not found:
            return None
        if files[found[0]] > MAX_CHARACTERS:
            raise ValueError(
                f"{found[0]} holds over {MAX_CHARACTERS:,} bytes, the limit. Split it."
            )
        try:
            with found[0].open(encoding="utf-8-sig") as file:
                table = np.loadtxt(file, dtype, delimiter=",", ndmin=2)
        except ValueError as error:
            raise ValueError(f"{found[0]}: {error} Write numbers separated by commas.") from None
        if rows not in (None, len(table)):
            raise ValueError(f"{found[0]} has {len(table)} rows, not {rows}. Unpack it again.")
        return table

    def features(kind: str, rows: int) -> Any:
        labels, floats = read(f"{kind}_labels", int, rows), read(f"{kind}_attributes", "f4", rows)
        columns = [] if labels is None else [np.unique(x, return_inverse=True)[1] for x in labels.T]
        if floats is None:
            return np.stack(columns, 1, dtype=np.int32) if columns else None
        if kind == "graph":
            return floats
        return np.hstack([*(x[:, None] == np.arange(x.max() + 1) for x in columns), floats])

    owner = np.unique(read("graph_indicator", int, needed=True)[:, 0], return_inverse=True)[1]
    ends, sizes = read("A", int, needed=True).T - 1, np.bincount(owner)
    if (
        len(ends) != 2
        or ends.min() < 0
        or ends.max() >= len(owner)
        or np.diff(owner[ends], axis=0).any()
    ):
        raise ValueError(
            f"{path} has an edge that does not join two nodes of one graph. "
            f"Write each as 'i, j', with nodes numbered 1..{len(owner)}."
        )
    nodes, edges = features("node", len(owner)), features("edge", ends.shape[1])
    nodes = np.zeros((len(owner), 1), np.int32) if nodes is None else nodes
    targets, local = features("graph", len(sizes)), np.zeros(len(owner), np.int32)
    graphs = []
    for i, (own, links) in enumerate(
        zip(_by_owner(owner, len(sizes)), _by_owner(owner[ends[0]], len(sizes)), strict=True)
    ):
        local[own] = np.arange(len(own))
        graphs.append(
            graph.from_edges(
                local[ends[:, links]],
                nodes[own],
                None if edges is None else edges[links],
                None if targets is None else targets[i],
            )
        )
    return graphs


def _by_owner(owner: np.ndarray, count: int) -> list[np.ndarray]:
    ends = np.cumsum(np.bincount(owner, minlength=count))
    return np.split(np.argsort(owner, kind="stable"), ends[:-1])
