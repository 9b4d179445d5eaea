"""One Graph Transformer layer."""

from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import jraph
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike
from jaxtyping import Array

from methods_jax import layers
from methods_jax._checks import check_choice, check_count, check_range
from methods_jax.graph._batch import Batch, as_batch
from methods_jax.graph._layouts import KEPT_IF_SMALL, attend, repeat_heads

Norm = Literal["batch", "layer"]


class GraphAttention(nnx.Module):
    """Attention over the edges j → i, for each head of width d.

        ŝ_ij = (K h_j ⊙ Q h_i) / √d ⊙ E e_ij      without edge features, no last factor
        w_ij = exp(clip(sum(ŝ_ij), −5, 5))
        u_i  = Σ_j w_ij · V h_j / (Σ_j w_ij + 1e-6)

    A call returns the graph with u as its nodes and, if it has edge features, ŝ as its edges.
    """

    def __init__(
        self,
        width: int,
        *,
        num_heads: int,
        edge_features: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_count("width", width)
        divisors = [n for n in range(1, width + 1) if width % n == 0]
        if num_heads not in divisors:
            raise ValueError(
                f"num_heads={num_heads} cannot split width={width} into equal heads. "
                f"Choose num_heads from {divisors}."
            )
        self.num_heads = num_heads

        def linear() -> nnx.Linear:
            return layers.torch_linear(width, width, use_bias=False, dtype=dtype, rngs=rngs)

        self.query, self.key, self.value = linear(), linear(), linear()
        self.edge = linear() if edge_features else None

    def __call__(self, g: jraph.GraphsTuple, *, padded: bool | None = None) -> jraph.GraphsTuple:
        h, e = self.attend(*self.features(g), as_batch(g, padded))
        return g._replace(nodes=h, edges=g.edges if e is None else e)

    def features(self, g: jraph.GraphsTuple) -> tuple[Any, Any]:
        wanted = {"nodes": g.nodes} | ({} if self.edge is None else {"edges": g.edges})
        for name, x in wanted.items():
            if getattr(x, "shape", ())[1:] != (self.query.in_features,):
                raise ValueError(
                    f"g.{name} is {getattr(x, 'shape', type(x).__name__)}. "
                    f"Pass an array of shape ({name}, {self.query.in_features})."
                )
        return wanted["nodes"], wanted.get("edges")

    def attend(self, h: Array, e: Array | None, batch: Batch) -> tuple[Array, Array | None]:
        total, norm, scores = self._sums(h, e, batch)
        update = total * repeat_heads(1 / norm, h.shape[1])
        return update.astype(self.value.dtype or h.dtype), None if self.edge is None else scores

    def weights(self, h: Array, e: Array | None, batch: Batch) -> Array:
        """w_ij / Σ_j w_ij for each edge and head."""
        _, norm, scores = self._sums(h, e, batch)
        return batch.edge_list("Attention weights").shares(scores, norm)

    def _sums(self, h: Array, e: Array | None, batch: Batch) -> tuple[Array, Array, Array]:
        head_width = h.shape[1] // self.num_heads
        q, k, v = self.query(h) * head_width**-0.5, self.key(h), self.value(h)
        gate: Any = None if self.edge is None or e is None else self.edge(e)
        total, norm, scores = attend(
            batch.layout, batch.num_shards, q, k, v, gate, num_heads=self.num_heads
        )
        # The authors' node-only layer has no 1e-6, and gives 0/0 where no edge arrives.
        return total, jnp.where(norm > 0, norm, 1) if gate is None else norm + 1e-6, scores


class _Stream(nnx.Module):
    """What follows attention, for nodes or for edges.

    x ← Norm(x + O(dropout(update)));  x ← Norm(x + W₂·dropout(relu(W₁·x)))
    """

    def __init__(self, width: int, norm: Norm, dropout: float, **options: Any) -> None:
        self.dropout = dropout
        self.out = layers.torch_linear(width, width, **options)
        self.expand = layers.torch_linear(width, 2 * width, **options)
        self.contract = layers.torch_linear(2 * width, width, **options)
        make_norm = layers.BatchNorm if norm == "batch" else layers.LayerNorm
        self.norm1, self.norm2 = make_norm(width), make_norm(width)

    def __call__(self, x: Array, update: Array, mask: Array, train: bool, key: Any) -> Array:
        def normalize(norm: Any, x: Array) -> Array:
            return norm(x, mask, train=train) if isinstance(norm, layers.BatchNorm) else norm(x)

        first, second = _split(key)
        x = normalize(self.norm1, x + self.out(layers.dropout(update, self.dropout, first)))
        hidden = layers.dropout(jax.nn.relu(self.expand(x)), self.dropout, second)
        return normalize(self.norm2, checkpoint_name(x + self.contract(hidden), KEPT_IF_SMALL))


class GraphTransformerLayer(layers.ModalModule):
    """Maps a `GraphsTuple` with `width` features per node and edge to another of the same shape."""

    def __init__(
        self,
        width: int,
        *,
        num_heads: int,
        edge_features: bool = True,
        norm: Norm = "batch",
        dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__()
        check_choice("norm", norm, get_args(Norm))
        check_range("dropout", dropout, 0, 1, include_high=False)
        self.attention = GraphAttention(
            width, num_heads=num_heads, edge_features=edge_features, dtype=dtype, rngs=rngs
        )
        self.nodes = _Stream(width, norm, dropout, dtype=dtype, rngs=rngs)
        self.edges = (
            _Stream(width, norm, dropout, dtype=dtype, rngs=rngs) if edge_features else None
        )
        self.rngs = layers.dropout_stream(rngs) if dropout else None

    def __call__(
        self, g: jraph.GraphsTuple, *, padded: bool | None = None, train: bool | None = None
    ) -> jraph.GraphsTuple:
        batch = as_batch(g, padded)
        h, e = self.transform(*self.attention.features(g), batch, self.is_training(train))
        return g._replace(nodes=h, edges=g.edges if e is None else e)

    def transform(self, h: Array, e: Any, batch: Batch, train: bool) -> tuple[Array, Any]:
        node_key, edge_key = _split(self.rngs() if train and self.rngs is not None else None)
        node_update, edge_update = self.attention.attend(h, e, batch)
        h = self.nodes(h, node_update, batch.node_mask, train, node_key)
        if self.edges is not None and edge_update is not None:
            e = self.edges(e, edge_update, batch.edge_mask, train, edge_key)
        return h, e


def _split(key: Array | None) -> Any:
    return (None, None) if key is None else jax.random.split(key)
