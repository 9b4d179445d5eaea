import jraph
import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.csgraph import laplacian

from methods_jax import graph


def encode(adjacency, k, add=graph.add_laplacian_encoding):
    g = graph.from_edges(adjacency.nonzero(), np.zeros(adjacency.shape[0], int))
    return add(g, k).nodes["pos_enc"]


def test_a_directed_path_of_three_nodes():
    encoding = encode(np.eye(3, k=1), 4)
    assert encoding.dtype == np.float32 and not encoding[:, 2:].any()
    expected = [[0.7071, 0, -0.7071], [0.5, -0.7071, 0.5]]
    np.testing.assert_allclose((encoding * np.sign(encoding[0])).T[:2], expected, atol=1e-4)


def test_repeated_eigenvalues_give_orthonormal_columns():
    encoding = encode(1 - np.eye(6), 5)
    np.testing.assert_allclose(encoding.T @ encoding, np.eye(5), atol=1e-6)
    np.testing.assert_allclose(encoding.sum(0), 0, atol=1e-6)


def communities(size, seed):
    rng = np.random.default_rng(seed)
    senders = np.repeat(np.arange(size), 6)
    inside = (senders + 4 * rng.integers(1, size // 4, len(senders))) % size
    receivers = np.where(rng.random(len(senders)) < 0.02, (inside + 1) % size, inside)
    directed = scipy.sparse.coo_array((np.ones(len(senders)), (senders, receivers)), (size, size))
    return ((directed + directed.T) > 0).astype(float)


@pytest.mark.parametrize("sizes", [[1200], [1100, 200, 40]])
def test_the_sparse_solver_finds_the_lowest_eigenvalues(sizes):
    adjacency = scipy.sparse.block_diag([communities(n, n) for n in sizes])
    matrix, encoding = laplacian(adjacency.toarray(), normed=True), encode(adjacency, 6)
    np.testing.assert_allclose(
        matrix @ encoding, encoding * np.linalg.eigvalsh(matrix)[1:7], atol=1e-5
    )
    np.testing.assert_allclose(encoding.T @ encoding, np.eye(6), atol=1e-5)


def test_a_graph_too_large_for_a_dense_matrix():
    adjacency = communities(100_000, 0)
    encoding = encode(adjacency, 3)
    image = laplacian(adjacency, normed=True) @ encoding
    values = (image * encoding).sum(0)
    assert (values > 0).all() and (values < 0.05).all()
    np.testing.assert_allclose(image, encoding * values, atol=1e-6)


@pytest.mark.parametrize("size", [40, 1200])
def test_return_probabilities_are_diagonals_of_powers(size):
    adjacency = communities(size, 0)
    walk = adjacency.toarray() / adjacency.sum(1)[:, None]
    expected = np.stack([np.linalg.matrix_power(walk, n).diagonal() for n in (1, 2, 3)], 1)
    np.testing.assert_allclose(
        encode(adjacency, 3, graph.add_random_walk_encoding), expected, atol=1e-6
    )


def test_joined_graphs_are_encoded_one_by_one():
    graphs = [graph.from_edges(np.eye(n, k=1).nonzero(), np.zeros(n, int)) for n in (3, 5)]
    apart = [graph.add_laplacian_encoding(g, 3).nodes["pos_enc"] for g in graphs]
    joined = graph.add_laplacian_encoding(jraph.batch_np(graphs), 3).nodes["pos_enc"]
    np.testing.assert_array_equal(joined, np.concatenate(apart))
