"""Whole pipelines, made from the public pieces."""

from methods_jax.tasks._comparison import BASELINES, compare
from methods_jax.tasks._decay_study import decay_study
from methods_jax.tasks._demo import demo as demo
from methods_jax.tasks._documents import fit_documents, predict_documents
from methods_jax.tasks._embeddings import Embeddings, fit_embeddings
from methods_jax.tasks._exporting import export
from methods_jax.tasks._graph_commands import predict_molecules as predict_molecules
from methods_jax.tasks._graph_commands import train_molecules as train_molecules
from methods_jax.tasks._graphs import fit_graphs, predict_graphs, score_graphs
from methods_jax.tasks._images import ImageModel, fit_images, predict_images, score_images
from methods_jax.tasks._kg_commands import predict_reldiff as predict_reldiff
from methods_jax.tasks._kg_commands import train_kg as train_kg
from methods_jax.tasks._kg_commands import train_reldiff as train_reldiff
from methods_jax.tasks._molecules import MoleculeModel, fit_molecules
from methods_jax.tasks._reldiff import RelDiffClassifier
from methods_jax.tasks._rl_experiment import run_rl as run_rl
from methods_jax.tasks._saving import load, save
from methods_jax.tasks._vision_commands import predict_image_files as predict_image_files
from methods_jax.tasks._vision_commands import train_images as train_images

# The names left out serve the command line.
__all__ = [
    "BASELINES",
    "Embeddings",
    "ImageModel",
    "MoleculeModel",
    "RelDiffClassifier",
    "compare",
    "decay_study",
    "export",
    "fit_documents",
    "fit_embeddings",
    "fit_graphs",
    "fit_images",
    "fit_molecules",
    "load",
    "predict_documents",
    "predict_graphs",
    "predict_images",
    "save",
    "score_graphs",
    "score_images",
]
