"""Figures from result objects. Each function draws on `ax`, or on new axes, and returns them."""

from methods_jax.plots._rl import cost_to_go, grid_policy, learning_curves, parameter_study
from methods_jax.plots._training import heat_map, history

__all__ = ["cost_to_go", "grid_policy", "heat_map", "history", "learning_curves", "parameter_study"]
