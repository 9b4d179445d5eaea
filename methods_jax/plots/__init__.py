"""Figures from result objects. Each function draws on `ax`, or on new axes, and returns them."""

from methods_jax.plots._networks import confusion_matrix, draw_graph, feature_maps
from methods_jax.plots._rl import cost_to_go, grid_policy, learning_curves, parameter_study
from methods_jax.plots._training import heat_map, history

__all__ = [
    "confusion_matrix",
    "cost_to_go",
    "draw_graph",
    "feature_maps",
    "grid_policy",
    "heat_map",
    "history",
    "learning_curves",
    "parameter_study",
]
