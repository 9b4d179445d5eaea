"""Positional encodings, computed per graph on the host in float64."""

from collections.abc import Callable

import jraph
import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
import scipy.sparse.linalg

from methods_jax._checks import check_count
from methods_jax.graph._graphs import check_graph, named

_MAX_DENSE_NODES = 1000
_MAX_WALK_NODES = 20_000


def add_laplacian_encoding(g: jraph.GraphsTuple, k: int) -> jraph.GraphsTuple:
    """Add eigenvectors 2 to k+1 of I − D^(−½)·A·D^(−½), by rising eigenvalue, as `"pos_enc"`.

    A is the adjacency of the undirected graph. A graph of k nodes or fewer gets zero columns.
    Signs are arbitrary, so train with `flip_signs`.
    """
    return _add_encoding(g, k, _eigenvectors)


def add_random_walk_encoding(g: jraph.GraphsTuple, k: int) -> jraph.GraphsTuple:
    """Add each node's chance of being back after 1 to k random steps, as `"pos_enc"`.

    Unlike eigenvectors, these do not depend on how the nodes are numbered. Time grows with
    nodes × edges, so a graph may have at most 20,000 nodes.
    """
    if np.max(g.n_node) > _MAX_WALK_NODES:
        raise ValueError(
            f"g has a graph of {np.max(g.n_node)} nodes, and the limit is {_MAX_WALK_NODES}. "
            "Use add_laplacian_encoding."
        )
    return _add_encoding(g, k, _return_probabilities)


def add_wl_encoding(g: jraph.GraphsTuple, roles: int, rounds: int = 2) -> jraph.GraphsTuple:
    """Add each node's Weisfeiler-Lehman colour after `rounds`, hashed into `roles`, as `"wl_role"`.

    All nodes start alike. Equal neighbourhoods get the same role, in whichever graph they are.
    """
    check_count("roles", roles)
    check_count("rounds", rounds)
    check_graph(g)
    colours = np.ones(int(np.sum(g.n_node)), np.uint64)
    for _ in range(rounds):
        seen = colours.copy()
        np.add.at(seen, np.asarray(g.receivers), _scramble(colours)[np.asarray(g.senders)])
        colours = _scramble(seen)
    return g._replace(nodes={**named(g.nodes), "wl_role": (colours % roles).astype(np.int32)})


def _scramble(x: np.ndarray) -> np.ndarray:
    """SplitMix64's output function. Saved models rely on these roles, so it may never change."""
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def _add_encoding(
    g: jraph.GraphsTuple, k: int, encode: Callable[[np.ndarray, int], np.ndarray]
) -> jraph.GraphsTuple:
    check_count("k", k)
    check_graph(g)
    n_node, n_edge = np.asarray(g.n_node), np.asarray(g.n_edge)
    edges = np.split(np.stack([g.senders, g.receivers]), np.cumsum(n_edge)[:-1], axis=1)
    encoding = np.zeros((n_node.sum(), k), np.float32)
    for start, size, ends in zip(np.cumsum(n_node) - n_node, n_node, edges, strict=True):
        if size:
            columns = encode(_normalized_adjacency(ends - start, size), k)
            encoding[start : start + size, : columns.shape[1]] = columns
    return g._replace(nodes={**named(g.nodes), "pos_enc": encoding})


def _normalized_adjacency(ends: np.ndarray, size: int) -> np.ndarray:
    """D^(−½)·A·D^(−½), as a sparse array if the graph is large."""
    ends = np.concatenate([ends, ends[::-1]], axis=1)
    if size <= _MAX_DENSE_NODES:
        adjacency = np.zeros((size, size))
        adjacency[*ends] = 1
    else:
        adjacency = scipy.sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (size, size))
        adjacency.data[:] = 1  # Repeated edges were summed.
    scale = np.maximum(adjacency.sum(1), 1) ** -0.5
    normalized = adjacency * scale[:, None] * scale[None, :]
    return normalized if size <= _MAX_DENSE_NODES else normalized.tocsr()


def _eigenvectors(adjacency: np.ndarray, k: int) -> np.ndarray:
    """The Laplacian's lowest eigenvectors are the normalised adjacency's highest."""
    size = adjacency.shape[0]
    if not scipy.sparse.issparse(adjacency):
        return _highest(adjacency, k + 1)[1][:, 1:]
    # Lanczos finds a repeated eigenvalue only once, and each component repeats the highest.
    _, labels = scipy.sparse.csgraph.connected_components(adjacency)
    components = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    found = []
    for nodes in sorted(components, key=len, reverse=True)[: k + 1]:
        values, vectors = _highest(adjacency[nodes][:, nodes], k + 1)
        found += [(value, nodes, vector) for value, vector in zip(values, vectors.T, strict=True)]
    columns = np.zeros((size, k))
    for column, (_, nodes, vector) in enumerate(sorted(found, key=lambda f: -f[0])[1 : k + 1]):
        columns[nodes, column] = vector
    return columns


def _highest(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    size = matrix.shape[0]
    if size > max(_MAX_DENSE_NODES, count + 1):
        start = np.random.default_rng(0).normal(size=size)
        values, vectors = scipy.sparse.linalg.eigsh(
            matrix, count, which="LA", v0=start, tol=1e-7, ncv=min(size, max(4 * count, 40))
        )
    else:
        dense = matrix.toarray() if scipy.sparse.issparse(matrix) else matrix  # type: ignore[attr-defined]
        values, vectors = np.linalg.eigh(dense)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _return_probabilities(adjacency: np.ndarray, k: int) -> np.ndarray:
    """The diagonals of the powers of D⁻¹A, which equal those of the symmetric form."""
    size, chunk = adjacency.shape[0], 256
    columns = np.zeros((size, k))
    for start in range(0, size, chunk):
        walk = np.eye(size, min(chunk, size - start), -start)
        for step in range(k):
            walk = adjacency @ walk
            columns[start : start + chunk, step] = walk.diagonal(-start)
    return columns
