"""Built-in data, which needs no download, and readers of users' files."""

from methods_jax.data._block_models import cluster, pattern
from methods_jax.data._correspondence import correspondence
from methods_jax.data._digits import digits
from methods_jax.data._documents import read_documents
from methods_jax.data._extraction import extract_triples
from methods_jax.data._triples import read_splits, read_triples

__all__ = [
    "cluster",
    "correspondence",
    "digits",
    "extract_triples",
    "pattern",
    "read_documents",
    "read_splits",
    "read_triples",
]
