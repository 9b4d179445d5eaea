"""Whole pipelines, made from the public pieces."""

from methods_jax.tasks._comparison import BASELINES, compare
from methods_jax.tasks._decay_study import decay_study
from methods_jax.tasks._demo import demo
from methods_jax.tasks._documents import fit_documents, predict_documents
from methods_jax.tasks._embeddings import Embeddings, fit_embeddings
from methods_jax.tasks._exporting import export
from methods_jax.tasks._graph_commands import predict_molecules, train_molecules
from methods_jax.tasks._graphs import fit_graphs, predict_graphs, score_graphs
from methods_jax.tasks._images import ImageModel, fit_images, predict_images, score_images
from methods_jax.tasks._kg_commands import predict_reldiff, train_kg, train_reldiff
from methods_jax.tasks._molecules import MoleculeModel, fit_molecules
from methods_jax.tasks._reldiff import RelDiffClassifier
from methods_jax.tasks._rl_experiment import run_rl
from methods_jax.tasks._saving import load, save
from methods_jax.tasks._vision_commands import predict_image_files, train_images

__all__ = [
    "BASELINES",
    "Embeddings",
    "ImageModel",
    "MoleculeModel",
    "RelDiffClassifier",
    "compare",
    "decay_study",
    "demo",
    "export",
    "fit_documents",
    "fit_embeddings",
    "fit_graphs",
    "fit_images",
    "fit_molecules",
    "load",
    "predict_documents",
    "predict_graphs",
    "predict_image_files",
    "predict_images",
    "predict_molecules",
    "predict_reldiff",
    "run_rl",
    "save",
    "score_graphs",
    "score_images",
    "train_images",
    "train_kg",
    "train_molecules",
    "train_reldiff",
]
