"""AdamW, Expected Sarsa, Sarsa(λ), the Graph Transformer, ConvMLP and RelDiff in JAX.

Subpackages load on first use, so `methods_jax.optim` does not pay for Flax or gymnax.
"""

import lazy_loader

__all__ = ["data", "graph", "kg", "layers", "optim", "plots", "rl", "tasks", "training", "vision"]

__getattr__, __dir__, _ = lazy_loader.attach(__name__, __all__)
