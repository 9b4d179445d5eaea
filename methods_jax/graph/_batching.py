"""Packing graphs into batches of one static shape, on the host."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import jax
import jraph
import numpy as np

from methods_jax._checks import check_choice, check_count
from methods_jax.graph._batch import Batch
from methods_jax.graph._graphs import check_graph
from methods_jax.graph._layouts import EdgeList
from methods_jax.graph._tiles import TILES_PER_PASS, Tiles

_SIDE = 64  # Of a tile.
_EDGES_PER_TILE = 300  # Above this mean, tiles take less time than the edge list.


def batches(
    graphs: Iterable[jraph.GraphsTuple],
    batch_size: int,
    *,
    shuffle: int | np.random.Generator | None = None,
    layout: Literal["auto", "edges", "dense"] = "auto",
    num_shards: int = 1,
    coarse: bool = False,
) -> Iterator[Batch]:
    """Pack single graphs into batches that all have one shape, so that a step compiles once.

    The shape depends on the graphs but not on their order, so it holds for every epoch. To keep
    padding to a few percent, a batch of unusually large graphs holds fewer than `batch_size` or,
    when shuffled, first trades graphs with a batch of small ones.

    Args:
        shuffle: A seed or generator, for a random order. Pass the epoch, for instance.
        layout: `"auto"` takes the faster of an edge list and dense adjacency tiles. Graphs with
            edge features or parallel edges always take the edge list.
        num_shards: Pad this many equal parts separately, so that each of as many devices gets
            whole graphs. A batch holds the same graphs as without it. A rare batch with one
            overfull part takes a second shape.
        coarse: Pad more, to shapes that other sets of graphs will share. It suits serving.
    """
    check_count("num_shards", num_shards)
    check_count("batch_size", batch_size)
    check_choice("layout", layout, ("auto", "edges", "dense"))
    if isinstance(graphs, jraph.GraphsTuple):
        raise TypeError("graphs is one GraphsTuple. Pass a list of them: [g], or jraph.unbatch(g).")
    graphs = list(graphs)
    if not graphs:
        return iter(())
    _check_alike(graphs)
    n_node, n_edge = np.concatenate([(g.n_node, g.n_edge) for g in graphs], axis=1)
    n_tile = np.ceil(n_node / _SIDE).astype(int) ** 2
    wanted = layout == "dense" or (
        layout == "auto" and n_edge.sum() > _EDGES_PER_TILE * n_tile.sum()
    )
    dense = wanted and graphs[0].edges is None and not any(map(_has_parallel_edges, graphs))

    slots = min(batch_size, _round_up(len(graphs), coarse))
    sizes = np.stack([n_node, n_tile if dense else n_edge], axis=1)
    budget = _budget(sizes, slots, dense, deviations=0.5, coarse=coarse)
    order = np.arange(len(graphs))
    if shuffle is not None:
        order = _balance(np.random.default_rng(shuffle).permutation(order), sizes, slots, budget)
    groups = _pack(order, sizes, slots, budget)
    if num_shards == 1:
        return (_join(graphs, group, slots, *budget, dense=dense) for group in groups)
    share = -(-slots // num_shards)
    usual = _budget(sizes, share, dense, deviations=3)
    largest = _lengths(np.sort(sizes, axis=0)[-share:].sum(0), share, dense)

    def sharded(group: np.ndarray) -> Batch:
        parts = [group[i * share : (i + 1) * share] for i in range(num_shards)]
        fits = all((sizes[part].sum(0) <= usual).all() for part in parts)
        room = usual if fits else largest
        shards = [_join(graphs, part, share, *room, dense=dense) for part in parts if len(part)]
        return _side_by_side(shards, num_shards)

    return map(sharded, groups)


def _check_alike(graphs: list[jraph.GraphsTuple]) -> None:
    def structure(g: jraph.GraphsTuple) -> Any:
        return jax.tree.structure((g.nodes, g.edges, g.globals))

    for i, g in enumerate(graphs):
        if not isinstance(g, jraph.GraphsTuple) or len(g.n_node) != 1:
            raise ValueError(f"graphs[{i}] is not a single GraphsTuple. Pass one graph per item.")
    first = structure(graphs[0])
    for i, g in enumerate(graphs):
        if structure(g) != first:
            raise ValueError(
                f"graphs[{i}] has the nodes, edges and globals {structure(g)}, but graphs[0] has "
                f"{first}. Give every graph the same fields."
            )


def _has_parallel_edges(g: jraph.GraphsTuple) -> bool:
    pairs = np.sort(np.asarray(g.receivers, np.int64) * int(g.n_node[0]) + np.asarray(g.senders))
    return bool((pairs[1:] == pairs[:-1]).any())


def _round_up(size: float, coarse: bool = False) -> int:
    """Round to a few significant bits, so that similar data sets share their compiled shapes."""
    bits = 6 if not coarse else 1 if size < 1024 else 3
    unit = 2 ** max(math.ceil(size).bit_length() - bits, 0)
    return max(math.ceil(size / unit), 1) * unit


def _budget(
    sizes: np.ndarray, slots: int, dense: bool, deviations: float, coarse: bool = False
) -> list[int]:
    """Room for a typical batch and some standard deviations more, and for the largest graph."""
    typical = slots * sizes.mean(0) + deviations * math.sqrt(slots) * sizes.std(0)
    return _lengths(np.clip(typical, sizes.max(0), sizes.sum(0)), slots, dense, coarse)


def _lengths(needed: np.ndarray, slots: int, dense: bool, coarse: bool = False) -> list[int]:
    """How many nodes, and how many edges or tiles, to pad to."""
    least = (64, 1 if dense else 128) if coarse else 1
    nodes, links = (_round_up(size, coarse) for size in np.maximum(needed, least))
    if dense:  # Whole passes, so that no second loop is compiled for a remainder.
        links += -links % TILES_PER_PASS
    nodes += nodes == slots  # `Batch.unpad` tells outputs apart by their length.
    while not dense and links in (slots, nodes):
        links += 1
    return [nodes, links]


def _balance(order: np.ndarray, sizes: np.ndarray, slots: int, budget: list[int]) -> np.ndarray:
    """Mix each overfull batch with a light one, or what it leaves out would need an extra step."""
    groups, rest = np.split(order, [len(order) // slots * slots])
    groups, shares = groups.reshape(-1, slots), sizes / budget
    loads = shares[groups].sum(1).max(1)
    ranked = np.argsort(loads, kind="stable")
    for i in range(min((loads > 1).sum(), len(loads) // 2)):
        heavy, light = ranked[-1 - i], ranked[i]
        pool = groups[[heavy, light]].ravel()
        rank = shares[pool].sum(1).argsort(kind="stable").argsort()
        first = np.isin(rank % 4, (0, 3))  # Neither always takes the larger of two.
        groups[heavy], groups[light] = pool[first], pool[~first]
    return np.concatenate([groups.ravel(), rest])


def _pack(
    order: np.ndarray, sizes: np.ndarray, slots: int, budget: list[int]
) -> Iterator[np.ndarray]:
    while len(order):
        fitting = (np.cumsum(sizes[order[:slots]], axis=0) <= budget).all(1).sum()
        yield order[:fitting]
        order = order[fitting:]


def _join(
    graphs: list[jraph.GraphsTuple],
    group: np.ndarray,
    slots: int,
    num_nodes: int,
    num_links: int,
    *,
    dense: bool,
) -> Batch:
    g = jax.tree.map(lambda *xs: np.concatenate(xs), *(graphs[i] for i in group))
    starts = np.cumsum(g.n_node) - g.n_node
    offsets = np.repeat(starts, g.n_edge)
    joined = g._replace(senders=g.senders + offsets, receivers=g.receivers + offsets)
    try:
        check_graph(joined)
    except ValueError:
        _blame(graphs, group)
        raise
    layout: EdgeList | Tiles
    if dense:
        blocks, *tiles = _tile(g, starts)
        most = min(num_nodes // _SIDE + slots, num_links)
        layout = Tiles(_pad(blocks, most), *_pad(tiles, num_links))
    else:
        ends = (x.astype(np.int32) for x in (joined.senders, joined.receivers))
        layout = _pad(EdgeList(*ends, np.ones(len(offsets), bool)), num_links)  # type: ignore[call-arg]
    return Batch(
        nodes=_pad(g.nodes, num_nodes),
        edges=_pad(g.edges, num_links),
        targets=_pad(g.globals, slots),
        node_mask=np.arange(num_nodes) < g.n_node.sum(),
        graph_mask=np.arange(slots) < len(group),
        graph_of_node=_pad(np.repeat(np.arange(len(group), dtype=np.int32), g.n_node), num_nodes),
        layout=layout,
    )


def _side_by_side(shards: list[Batch], count: int) -> Batch:
    def moved(i: int, shard: Batch) -> Batch:
        return dataclasses.replace(
            shard,
            graph_of_node=shard.graph_of_node + i * len(shard.graph_mask),
            layout=shard.layout.renumbered(lambda nodes: nodes + i * len(shard.node_mask)),
            num_shards=count,
        )

    shards = shards + [jax.tree.map(np.zeros_like, shards[0])] * (count - len(shards))
    return jax.tree.map(lambda *xs: np.concatenate(xs), *map(moved, range(count), shards))


def _blame(graphs: list[jraph.GraphsTuple], group: np.ndarray) -> None:
    for i in group:
        try:
            check_graph(graphs[i])
        except ValueError as error:
            raise ValueError(f"In graphs[{i}], {error}") from None


def _tile(g: jraph.GraphsTuple, starts: np.ndarray) -> Tiles:
    """Cut each graph's adjacency into tiles. `g` numbers every graph's nodes from 0."""
    blocks, senders, receivers, adjacency, first = [], [], [], [], 0
    edges = np.split(np.stack([g.senders, g.receivers]), np.cumsum(g.n_edge)[:-1], axis=1)
    for start, size, ends in zip(starts, g.n_node, edges, strict=True):
        n = math.ceil(size / _SIDE)
        matrix = np.zeros((n * _SIDE, n * _SIDE), bool)
        matrix[*ends] = True
        adjacency.append(
            matrix.reshape(n, _SIDE, n, _SIDE).swapaxes(1, 2).reshape(-1, _SIDE, _SIDE)
        )
        blocks.append((start + np.arange(n * _SIDE) % size).astype(np.int32).reshape(n, _SIDE))
        numbers = np.arange(first, first + n, dtype=np.int32)
        first += n
        senders.append(np.repeat(numbers, n))
        receivers.append(np.tile(numbers, n))
    return Tiles(*map(np.concatenate, (blocks, senders, receivers, adjacency)))


def _pad(tree: Any, length: int) -> Any:
    def pad(x: np.ndarray) -> np.ndarray:
        padded = np.zeros((length, *x.shape[1:]), x.dtype)
        padded[: len(x)] = x
        return padded

    return jax.tree.map(pad, tree)
