"""Attention over a list of edges, and what it shares with the other layout, `Tiles`.

Both compute, for each node i, the sums Σ_j w_ij·v_j and Σ_j w_ij over the edges j → i.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, ArrayLike, Bool, Float, Int

Rows = Float[Array, "nodes width"]

KEPT_IF_SMALL = "kept if small"  # Like `layers.KEPT`, where memory allows.
CLIP = 5
_EDGES_PER_PASS = 2**17  # It bounds the memory for gathered rows in a large graph.


def weight(score: Array, is_edge: Any) -> Array:
    """exp(clip(score)) on edges, and 0 elsewhere. Only `score` has heads, on its second axis."""
    clipped = jnp.clip(score.astype(jnp.promote_types(score.dtype, jnp.float32)), -CLIP, CLIP)
    return jnp.exp(jnp.where(is_edge[:, None], clipped, -jnp.inf))


def _membership(width: int, num_heads: int) -> Array:
    """Products with this matrix are faster than sums and broadcasts over so short an axis."""
    return jnp.repeat(jnp.eye(num_heads, dtype=jnp.float32), width // num_heads, axis=0)


def _sum_heads(x: Float[Array, "rows width"], num_heads: int) -> Float[Array, "rows heads"]:
    return jnp.matmul(x, _membership(x.shape[1], num_heads), precision="highest")


def repeat_heads(x: Float[Array, "rows heads"], width: int) -> Float[Array, "rows width"]:
    return jnp.matmul(x, _membership(width, x.shape[1]).T, precision="highest")


class EdgeList(NamedTuple):
    """One row per edge. It suits sparse graphs, and alone carries edge features."""

    senders: Int[ArrayLike, " edges"]
    receivers: Int[ArrayLike, " edges"]
    mask: Bool[ArrayLike, " edges"]

    def renumbered(self, change: Callable[[Any], Any]) -> "EdgeList":
        """With `change` applied to the numbers of the nodes."""
        return self._replace(senders=change(self.senders), receivers=change(self.receivers))

    def attend(
        self, q: Rows, k: Rows, v: Rows, e: Float[Array, "edges width"] | None, num_heads: int
    ) -> tuple[Rows, Float[Array, "nodes heads"], Array | None]:
        """The two sums, and each edge's score vector ŝ."""
        count = jnp.size(self.mask)
        if count <= 2 * _EDGES_PER_PASS:
            *sums, scores = self._sums(q, k, v, e, num_heads)
            return *checkpoint_name(sums, KEPT_IF_SMALL), scores
        passes = -(-count // _EDGES_PER_PASS)
        size = -(-count // passes)

        def cut(x: Any) -> Array:
            padding = [(0, passes * size - count)] + [(0, 0)] * (x.ndim - 1)
            return jnp.pad(x, padding).reshape(passes, size, *x.shape[1:])

        @jax.checkpoint
        def add(sums: Any, some: Any) -> Any:
            *more, scores = some[0]._sums(q, k, v, some[1], num_heads)
            return jax.tree.map(jnp.add, sums, more), scores

        dtype = jnp.result_type(v, jnp.float32)
        zeros = [jnp.zeros((len(v), width), dtype) for width in (v.shape[1], num_heads)]
        (total, norm), scores = jax.lax.scan(add, zeros, jax.tree.map(cut, (self, e)))
        return total, norm, scores.reshape(passes * size, -1)[:count]

    def _sums(self, q: Rows, k: Rows, v: Rows, e: Array | None, num_heads: int) -> Any:
        scores = k[self.senders] * q[self.receivers]
        scores = scores if e is None else scores * e
        weights = weight(_sum_heads(scores, num_heads), self.mask)
        messages = repeat_heads(weights, v.shape[1]) * v[self.senders]
        total, norm = (jax.ops.segment_sum(x, self.receivers, len(q)) for x in (messages, weights))
        return total, norm, scores

    def shares(self, scores: Array, norm: Float[Array, "nodes heads"]) -> Array:
        """Each edge's share of its receiver's attention, by head."""
        return weight(_sum_heads(scores, norm.shape[1]), self.mask) / norm[self.receivers]


def attend(layout: Any, num_shards: int, *inputs: Any, num_heads: int) -> Any:
    """`layout.attend`, shard by shard, which shows XLA that no device needs another's rows."""
    if num_shards == 1:
        return layout.attend(*inputs, num_heads)
    size = len(inputs[0]) // num_shards
    local = layout.renumbered(lambda nodes: nodes % size)
    shards = jax.tree.map(lambda x: x.reshape(num_shards, -1, *x.shape[1:]), (local, *inputs))
    sums = jax.vmap(lambda layout, *inputs: layout.attend(*inputs, num_heads))(*shards)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), sums)
