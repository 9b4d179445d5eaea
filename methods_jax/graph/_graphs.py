"""Building single graphs on the host, and checking them."""

from typing import Any

import jax
import jraph
import numpy as np

from methods_jax._checks import check_indices


def from_edges(edge_index: Any, nodes: Any, edges: Any = None, target: Any = None) -> Any:
    """Build a `jraph.GraphsTuple` from a (2, edges) array of senders and receivers.

    `nodes` and `edges` hold one row of features each, and `target` becomes the globals. List an
    undirected edge in both directions.
    """
    edge_index = np.asarray(edge_index) if np.size(edge_index) else np.zeros((2, 0), np.int32)
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise ValueError(f"edge_index has shape {edge_index.shape}. Pass shape (2, edges).")

    def as_arrays(features: Any) -> Any:
        if isinstance(features, dict):
            return {name: np.asarray(x) for name, x in features.items()}
        return None if features is None else np.asarray(features)

    nodes = as_arrays(nodes)
    g = jraph.GraphsTuple(
        nodes=nodes,
        edges=as_arrays(edges),
        senders=edge_index[0],
        receivers=edge_index[1],
        globals=None if target is None else np.asarray(target)[None],
        n_node=np.array([len(jax.tree.leaves(nodes)[0])]),
        n_edge=np.array([edge_index.shape[1]]),
    )
    check_graph(g)
    return g


def check_graph(g: jraph.GraphsTuple) -> None:
    """Check that counts match features, and that each edge stays within its own graph."""
    n_node, n_edge = np.asarray(g.n_node), np.asarray(g.n_edge)
    fields = {"nodes": g.nodes, "edges": g.edges, "senders": g.senders, "receivers": g.receivers}
    for name, features in fields.items():
        count, total = ("n_node", n_node.sum()) if name == "nodes" else ("n_edge", n_edge.sum())
        for leaf in jax.tree.leaves(features):
            if len(leaf) != total:
                raise ValueError(
                    f"{name} has {len(leaf)} rows, but {count} adds up to {total}. Make them agree."
                )
    for name in ("senders", "receivers"):
        ends = np.asarray(fields[name])
        check_indices(name, ends, int(n_node.sum()), "Number the nodes from 0.")
        if len(n_node) > 1:
            own = ends - np.repeat(np.cumsum(n_node) - n_node, n_edge)
            stray = np.flatnonzero((own < 0) | (own >= np.repeat(n_node, n_edge)))
            if stray.size:
                raise ValueError(
                    f"{name} holds {own[stray[0]]} for graph "
                    f"{np.repeat(np.arange(len(n_edge)), n_edge)[stray[0]]}, which has no such "
                    "node. Number each graph's nodes from 0 and join graphs with jraph.batch."
                )
