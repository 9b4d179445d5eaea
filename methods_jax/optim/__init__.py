"""AdamW as optax-style transformations, in full and low precision."""

from methods_jax.optim._adamw import adamw, adamwr, fully_decoupled_adamw
from methods_jax.optim._decay import add_decay, decay_mask, normalized_decay
from methods_jax.optim._moments import convert_moments, scale_by_moments
from methods_jax.optim._rounding import compensate_rounding
from methods_jax.optim._schedules import scale_by_rate, warm_restarts

__all__ = [
    "adamw",
    "adamwr",
    "add_decay",
    "compensate_rounding",
    "convert_moments",
    "decay_mask",
    "fully_decoupled_adamw",
    "normalized_decay",
    "scale_by_moments",
    "scale_by_rate",
    "warm_restarts",
]
