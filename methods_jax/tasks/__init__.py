"""Whole pipelines, made from the public pieces."""

from methods_jax.tasks._decay_study import decay_study
from methods_jax.tasks._demo import demo
from methods_jax.tasks._documents import fit_documents, predict_documents
from methods_jax.tasks._embeddings import Embeddings, fit_embeddings
from methods_jax.tasks._graphs import fit_graphs, predict_graphs, score_graphs
from methods_jax.tasks._images import fit_images, predict_images, score_images

__all__ = [
    "Embeddings",
    "decay_study",
    "demo",
    "fit_documents",
    "fit_embeddings",
    "fit_graphs",
    "fit_images",
    "predict_documents",
    "predict_graphs",
    "predict_images",
    "score_graphs",
    "score_images",
]
