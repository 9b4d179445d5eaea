import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from methods_jax import kg

RNG = np.random.default_rng(0)
ENTITIES, RELATIONS = np.float32(RNG.normal(size=(6, 5))), np.float32(RNG.normal(size=(2, 5)))


@given(st.integers(0, 99))
def test_the_formula_broadcasts_and_only_the_directed_one_has_a_direction(seed):
    rng = np.random.default_rng(seed)
    s, r, o = rng.normal(size=(2, 3, 5)), rng.normal(size=5), rng.normal(size=(3, 5))
    np.testing.assert_allclose(kg.reldiff(s, r, o), r - s * o, atol=1e-6)
    np.testing.assert_array_equal(kg.reldiff(s, r, o), kg.reldiff(o, r, s))
    assert not np.allclose(kg.reldiff(s, r, o, directed=True), kg.reldiff(o, r, s, directed=True))


def test_projection_is_the_least_squares_fit_by_relations():
    relations = np.vstack([RELATIONS, RELATIONS.sum(0)])  # Of rank 2.
    fit = np.linalg.lstsq(RELATIONS.T, ENTITIES[0] * ENTITIES[3])[0] @ RELATIONS
    vector = kg.RelDiff(ENTITIES, relations, project=True)([0, 1, 3])
    np.testing.assert_allclose(vector, RELATIONS[1] - fit, atol=1e-5)


def test_an_unknown_entity_leaves_the_relation_alone():
    vectors = kg.RelDiff(ENTITIES, RELATIONS)([[-1, 1, 2], [2, 1, 6], [-1, 2, -1]])
    np.testing.assert_array_equal(vectors, [RELATIONS[1], RELATIONS[1], np.zeros(5)])


def test_both_parts_of_complex_embeddings_reach_the_features():
    vector = kg.RelDiff(ENTITIES * (1 + 2j), RELATIONS * 1j)([0, 0, 1])
    pair = ENTITIES[0] * ENTITIES[1]
    np.testing.assert_allclose(vector, np.r_[-pair, RELATIONS[0] - 4 * pair], atol=1e-6)


def test_labels_that_look_alike_stay_apart():
    labels = ["nan", "NA", "null", "01", "1"]
    vocabulary = kg.Vocabulary.from_triples([(label, "is", label) for label in labels])
    assert list(vocabulary.entities) == labels
    assert vocabulary.encode([("1", "was", "NaN")]).tolist() == [[4, kg.UNKNOWN, kg.UNKNOWN]]
    with pytest.raises(ValueError, match=r"holds \('a', 'b'\)"):
        vocabulary.encode([("a", "b", "c"), ("a", "b")])


@pytest.mark.parametrize("pooling", ["mean", "mlp", "attention"])
def test_logits_are_the_bias_plus_each_triples_contribution(pooling):
    model = kg.DocumentClassifier(
        kg.RelDiff(ENTITIES, RELATIONS), 3, pooling=pooling, rngs=nnx.Rngs(0)
    )
    for weights in (model.weight, model.bias):
        weights[...] = jax.random.normal(jax.random.key(0), weights.shape)
    vocabulary = kg.Vocabulary(list("abcdef"), ["x", "y"])
    triples = [("a", "x", "b"), ("c", "y", "d")]
    documents = vocabulary.encode_documents([triples, [], triples[::-1] * 3])
    logits, bias = np.asarray(model(documents)), np.asarray(model.bias[...])
    np.testing.assert_allclose(
        logits[0], bias + model.contributions(documents)[:2].sum(0), atol=1e-5
    )
    np.testing.assert_array_equal(logits[1], bias)
    np.testing.assert_allclose(logits[2], logits[0], atol=1e-5)
    if pooling == "mean":
        mean = (RELATIONS - ENTITIES[[0, 2]] * ENTITIES[[1, 3]]).mean(0)
        np.testing.assert_allclose(logits[0], mean @ model.weight[...] + bias, atol=1e-5)
