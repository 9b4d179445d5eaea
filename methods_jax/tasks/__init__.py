"""Whole pipelines, made from the public pieces."""

from methods_jax.tasks._graphs import fit_graphs, predict_graphs, score_graphs
from methods_jax.tasks._images import fit_images, predict_images, score_images
