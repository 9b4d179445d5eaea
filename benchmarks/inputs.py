"""Synthetic inputs of realistic size, the same for every contender. They need only NumPy."""

import functools
import multiprocessing
import pkgutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np

MOUNTAIN_CAR = {"step_size": 0.3 / 8, "lam": 0.8, "epsilon": 0.0, "max_steps": 5000}
FROZEN_LAKE = {"step_size": 0.1, "discount": 0.99, "epsilon": 0.1}
GRAPH_TASKS = {
    "molecules": (128, {"node_types": 28, "edge_types": 4, "pos_enc_dim": 8}),
    "cluster": (
        32,
        {"node_types": 7, "pos_enc_dim": 10, "width": 80, "out_features": 6, "readout": None},
    ),
}
ENTITIES, RELATIONS = 2034, 42  # CoDEx-S.


def elsewhere(target: str, *args):
    """Call one of our functions in another process, to keep JAX out of a peer's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, target, *args).result()


def _call(target: str, *args):
    return pkgutil.resolve_name(f"benchmarks.{target}")(*args)


def parameter_tree(name: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Parameters and gradients: a 12-layer, 512-wide Transformer, or many small layers."""
    layer = [(512, 1536), (1536,), (512, 512), (512,), (512, 2048), (2048,), (2048, 512), (512,)]
    shapes = [(28_000, 512), *layer * 12] if name == "large" else [(64, 64), (64,), (64, 128)] * 200
    normal = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    return [0.01 * normal(shape) for shape in shapes], [normal(shape) for shape in shapes]


def images(batch: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.standard_normal((batch, side, side, 3), np.float32), rng.integers(1000, size=batch)


def triples(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers([ENTITIES, RELATIONS, ENTITIES], size=(*shape, 3))


def complex_tables() -> tuple[np.ndarray, np.ndarray]:
    """Entities and relations of rank 128: real parts, then imaginary parts."""
    rng = np.random.default_rng(0)
    return tuple(0.3 * rng.standard_normal((n, 256), np.float32) for n in (ENTITIES, 2 * RELATIONS))
