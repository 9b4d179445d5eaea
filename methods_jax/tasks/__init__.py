"""Whole pipelines, made from the public pieces."""

import lazy_loader

# The imports stand in __init__.pyi. Each runs on first use, as all together take seconds.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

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
