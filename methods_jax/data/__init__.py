"""Built-in data, which needs no download, and readers of users' files."""

from methods_jax.data._block_models import cluster, pattern
from methods_jax.data._correspondence import correspondence
from methods_jax.data._digits import digits

__all__ = ["cluster", "correspondence", "digits", "pattern"]
