"""Whole pipelines, made from the public pieces."""

from methods_jax.tasks._comparison import BASELINES, compare
from methods_jax.tasks._decay_study import decay_study
from methods_jax.tasks._demo import demo
from methods_jax.tasks._documents import fit_documents, predict_documents
from methods_jax.tasks._embeddings import Embeddings, fit_embeddings
from methods_jax.tasks._from_files import predict_reldiff, train_kg, train_reldiff
from methods_jax.tasks._graphs import fit_graphs, predict_graphs, score_graphs
from methods_jax.tasks._images import fit_images, predict_images, score_images
from methods_jax.tasks._reldiff import RelDiffClassifier
from methods_jax.tasks._rl_experiment import run_rl
from methods_jax.tasks._saving import load, save

__all__ = [
    "BASELINES",
    "Embeddings",
    "RelDiffClassifier",
    "compare",
    "decay_study",
    "demo",
    "fit_documents",
    "fit_embeddings",
    "fit_graphs",
    "fit_images",
    "load",
    "predict_documents",
    "predict_graphs",
    "predict_images",
    "predict_reldiff",
    "run_rl",
    "save",
    "score_graphs",
    "score_images",
    "train_kg",
    "train_reldiff",
]
