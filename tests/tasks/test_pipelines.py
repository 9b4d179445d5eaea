import subprocess
import sys

import numpy as np
import pytest
from flax import nnx

from methods_jax import graph, kg, tasks

# Teams of four who all know each other, and each of whom works at the team's office.
FACTS = [
    (f"p{a}", "knows", f"p{b}") for a in range(32) for b in range(32) if a != b and a // 4 == b // 4
]
FACTS += [(f"p{a}", "works at", f"office{a // 4}") for a in range(32)]
TRAIN, VALIDATION, TEST = np.split(
    np.random.default_rng(0).permutation(np.array(FACTS, object)), [-16, -8]
)


@pytest.mark.parametrize("name", kg.MODELS)
def test_every_embedding_model_learns_with_its_defaults_and_saves(name, tmp_path):
    trained = tasks.fit_embeddings(
        TRAIN, model=name, dim=16, batch_size=32, epochs=60, progress=False
    )
    scores = trained.score(TEST, FACTS)
    assert scores["hits@3"] > 0.7  # By chance, under 0.1.
    tasks.save(trained, tmp_path)
    assert tasks.load(tmp_path).score(TEST, FACTS) == scores


def test_links_by_label_in_both_directions_from_the_best_epoch():
    trained = tasks.fit_embeddings(
        TRAIN, VALIDATION, known=TEST, dim=16, batch_size=32, negatives=16, patience=5
    )
    assert len(trained.history) < 50
    assert trained.score(VALIDATION, FACTS)["mrr"] == trained.history.mrr.max()
    assert trained.top_k("p5", "works at", k=1).index[0] == "office1"
    assert set(trained.top_k(relation="works at", object="office1", k=2).index) < {
        "p4",
        "p5",
        "p6",
        "p7",
    }
    with pytest.raises(ValueError, match="subject='p99'"):
        trained.top_k("p99", "knows")


def test_imported_complex_embeddings_score_as_complex():
    entities, relations = np.array([[1 + 2j], [3 - 1j]]), np.array([[2j]])
    imported = tasks.Embeddings.from_arrays(entities, relations, ["a", "b"], ["r"])
    expected = (entities[0] * relations[0] * entities[1].conj()).real[0]
    assert (
        imported.top_k("a", "r")["b"] == imported.top_k(relation="r", object="b")["a"] == expected
    )


def test_graph_regression_with_missing_targets():
    rng = np.random.default_rng(0)

    def chain(size):
        types = rng.integers(2, size=size)
        targets = np.float32([types.mean(), np.nan if size % 2 else 1 - types.mean()])
        return graph.from_edges([range(size - 1), range(1, size)], types, target=targets)

    graphs = [chain(size) for size in rng.integers(3, 9, 260)]
    model = graph.GraphTransformer(
        node_types=2, width=32, depth=1, num_heads=2, out_features=2, rngs=nnx.Rngs(0)
    )
    history = tasks.fit_graphs(
        model, graphs[:200], graphs[200:], epochs=15, batch_size=25, learning_rate=5e-3
    )
    errors = tasks.predict_graphs(model, graphs[200:], 7) - np.concatenate(
        [g.globals for g in graphs[200:]]
    )
    assert np.nanmean(abs(errors)) == pytest.approx(history.mae.min(), rel=1e-4)
    assert history.mae.min() < 0.05  # The median gives 0.17.


def test_the_decay_study_shows_both_forms():
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(200, 4)))
    data = x, (x[:, 0] > 0).astype(int)
    tables = tasks.decay_study(
        lambda rngs: nnx.Linear(4, 2, rngs=rngs),
        data,
        data,
        rates=[0.01, 0.1],
        decays=[0, 0.1],
        steps=2000,
    )
    l2, decoupled = tables["L2"], tables["decoupled"]
    np.testing.assert_allclose(l2[0], decoupled[0], rtol=1e-5)
    # L2 has one optimum whatever the rate. Decoupled decay holds weights within rate / decay.
    assert l2[0.1][0.01] == pytest.approx(l2[0.1][0.1], abs=0.05)
    assert decoupled[0.1][0.01] > decoupled[0.1][0.1] + 0.2


def test_a_pipeline_does_not_import_what_only_the_others_need():
    program = "import sys; from methods_jax.tasks import fit_graphs; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "jraph" in loaded and not {"gymnax", "matplotlib", "sklearn"} & set(loaded)
