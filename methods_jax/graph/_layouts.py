"""Attention over a graph's edges, in the two layouts that a batch can take.

Both compute, for each node i, the sums Σ_j w_ij·v_j and Σ_j w_ij over the edges j → i.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, ArrayLike, Bool, Float, Int

Rows = Float[Array, "nodes width"]

COSTLY = "attention"  # Marks what is worth keeping for the backward pass.
TILES_PER_PASS = 8  # Few enough that their scores stay in cache.


def _weight(score: Array) -> Array:
    return jnp.exp(jnp.clip(score.astype(jnp.promote_types(score.dtype, jnp.float32)), -5, 5))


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

    def attend(
        self, q: Rows, k: Rows, v: Rows, e: Float[Array, "edges width"] | None, num_heads: int
    ) -> tuple[Rows, Float[Array, "nodes heads"], Array | None]:
        """The two sums, and each edge's score vector ŝ."""
        scores = k[self.senders] * q[self.receivers]
        scores = scores if e is None else scores * e
        weights = _weight(_sum_heads(scores, num_heads)) * jnp.asarray(self.mask)[:, None]
        messages = repeat_heads(weights, v.shape[1]) * v[self.senders]
        total, norm = (jax.ops.segment_sum(x, self.receivers, len(q)) for x in (messages, weights))
        return total, norm, scores

    def shares(self, scores: Array, norm: Float[Array, "nodes heads"]) -> Array:
        """Each edge's share of its receiver's attention, by head."""
        weights = _weight(_sum_heads(scores, norm.shape[1])) / norm[self.receivers]
        return jnp.where(jnp.asarray(self.mask)[:, None], weights, 0)


class Tiles(NamedTuple):
    """Square tiles of each graph's adjacency matrix. They suit dense graphs.

    Scores are clipped, not shifted by their maximum, so the sums of separate tiles simply add.
    """

    senders: Int[ArrayLike, "tiles side"]
    receivers: Int[ArrayLike, "tiles side"]
    adjacency: Bool[ArrayLike, "tiles side side"]  # [tile, receiver, sender]

    def attend(
        self, q: Rows, k: Rows, v: Rows, e: None, num_heads: int
    ) -> tuple[Rows, Float[Array, "nodes heads"], None]:
        q, k, v = (x.reshape(len(x), num_heads, -1) for x in (q, k, v))
        v = jnp.concatenate([v, jnp.ones_like(v[..., :1])], -1)  # The last column sums the weights.

        @jax.checkpoint
        def attend_tile(tile: tuple[Array, ...]) -> Array:
            q, k, v, adjacency = tile
            weights = _weight(jnp.einsum("ihd,jhd->hij", q, k)) * adjacency[None]
            return jnp.einsum("hij,jhd->ihd", weights, v)

        tiles = q[self.receivers], k[self.senders], v[self.senders], self.adjacency
        partial = jax.lax.map(attend_tile, tiles, batch_size=TILES_PER_PASS)
        sums = jnp.zeros(v.shape, partial.dtype).at[self.receivers].add(partial)
        sums = checkpoint_name(sums, COSTLY)
        return sums[..., :-1].reshape(len(q), -1), sums[..., -1], None


def attend(layout: Any, num_shards: int, *inputs: Any, num_heads: int) -> Any:
    """`layout.attend`, shard by shard, which shows XLA that no device needs another's rows."""
    if num_shards == 1:
        return layout.attend(*inputs, num_heads)
    size = len(inputs[0]) // num_shards
    local = layout._replace(senders=layout.senders % size, receivers=layout.receivers % size)
    shards = jax.tree.map(lambda x: x.reshape(num_shards, -1, *x.shape[1:]), (local, *inputs))
    sums = jax.vmap(lambda layout, *inputs: layout.attend(*inputs, num_heads))(*shards)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), sums)
