"""The Graph Transformer (Dwivedi & Bresson, 2020) on jraph graphs."""

from methods_jax.graph._batch import Batch, flip_signs
from methods_jax.graph._batching import batches
from methods_jax.graph._encodings import add_laplacian_encoding, add_random_walk_encoding
from methods_jax.graph._graphs import from_edges
from methods_jax.graph._layer import GraphAttention, GraphTransformerLayer
from methods_jax.graph._model import GraphTransformer
from methods_jax.graph._torch import from_torch, to_torch

__all__ = [
    "Batch",
    "GraphAttention",
    "GraphTransformer",
    "GraphTransformerLayer",
    "add_laplacian_encoding",
    "add_random_walk_encoding",
    "batches",
    "flip_signs",
    "from_edges",
    "from_torch",
    "to_torch",
]
