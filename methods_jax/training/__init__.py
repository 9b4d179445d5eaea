"""The one fit loop, and the pure step that it takes."""

from methods_jax.training._fit import fit
from methods_jax.training._step import TrainState, make_step, warmup_cosine

__all__ = ["TrainState", "fit", "make_step", "warmup_cosine"]
