"""AdamW, Expected Sarsa, Sarsa(λ), the Graph Transformer, ConvMLP and RelDiff in JAX.

Subpackages load on first use, so `methods_jax.optim` does not pay for Flax or gymnax.
"""

import importlib
from types import ModuleType

__all__ = ["data", "graph", "kg", "layers", "optim", "plots", "rl", "tasks", "training", "vision"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
