import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from methods_jax import data, tasks
from methods_jax.tasks import _comparison, _reldiff

TRAIN, TEST = data.correspondence(500, 0), data.correspondence(300, 1)
QUICK = {"dim": 16, "epochs": 30, "steps": 100, "folds": 2}
SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(scope="module")
def fitted():
    return tasks.RelDiffClassifier(pooling="mlp", target_recall=0.9, **QUICK).fit(
        TRAIN, TRAIN.label
    )


def test_reldiff_beats_the_relation_alone_when_participants_matter():
    train = data.correspondence(1200)
    scores = tasks.compare(
        train,
        train.label,
        test=(TEST, TEST.label),
        estimator=tasks.RelDiffClassifier(use_text=False, **QUICK | {"dim": 64}),
        variants={
            "relation": {"features": "relation"},
            "reldiff": {},
            "tuned": {"fine_tune": True},
        },
    )
    assert scores.balanced_accuracy["relation"] < 0.6 < 0.75 < scores.balanced_accuracy[1:].min()
    assert scores.p["reldiff"] < 1e-3 and scores.p["relation"] == 1


def test_the_target_recall_holds_on_new_documents(fitted):
    assert fitted.predict(TEST)[TEST.label == 1].mean() == pytest.approx(0.9, abs=0.1)
    assert (
        np.argsort(fitted.predict_proba(TEST)[:, 1]) == np.argsort(fitted.decision_function(TEST))
    ).all()


def test_contributions_are_what_the_triples_add_to_the_score(fitted):
    without = fitted.decision_function(TEST[["text"]])
    assert len(set(without)) > 100  # A document without triples is judged by its text.
    added = fitted.explain(TEST).groupby("document").contribution.sum()
    np.testing.assert_allclose(without + added, fitted.decision_function(TEST), atol=1e-4)
    triples = [("legal_1", "met", "stranger"), ("legal_1", "met", "legal_2")]
    assert fitted.explain([{"triples": triples}]).known.tolist() == [False, True]


def test_it_works_in_a_pipeline_and_a_grid_search():
    names = np.array(["other", "legal", "long"])[
        np.where(TRAIN.text.str.len() > 70, 2, TRAIN.label)
    ]
    pipeline = Pipeline([("model", tasks.RelDiffClassifier(None, folds=2))])
    search = GridSearchCV(pipeline, {"model__C": [0.1, 1]}, cv=2).fit(TRAIN, names)
    assert search.best_score_ > 0.5 and set(search.predict(TEST)) == set(names)
    np.testing.assert_allclose(search.predict_proba(TEST).sum(1), 1)


def test_no_stage_sees_held_out_documents_or_their_copies(monkeypatch):
    doubled, checked = pd.concat([TRAIN[:80], TRAIN[:80].assign(text=TRAIN.text + " ")]), []
    fit, score = _reldiff.RelDiffClassifier._fit_parts, _reldiff.RelDiffClassifier._part_scores

    def spy_on_fit(self, table, classes):
        self.seen = set(table.text.str.strip())
        return fit(self, table, classes)

    def spy_on_score(self, table):
        checked.append(self.seen.isdisjoint(table.text.str.strip()))
        return score(self, table)

    monkeypatch.setattr(_reldiff.RelDiffClassifier, "_fit_parts", spy_on_fit)
    monkeypatch.setattr(_reldiff.RelDiffClassifier, "_part_scores", spy_on_score)
    tasks.compare(doubled, doubled.label, variants={"text": {"features": None}}, folds=4)
    assert checked == [True] * 16  # Three inner folds and the outer one, four times.


def test_mcnemar_is_the_exact_two_sided_test():
    first, second = np.repeat([[1, 0, 1], [0, 1, 1]], [2, 9, 50], axis=1).astype(bool)
    assert _comparison.mcnemar(first, second) == pytest.approx(2 * binom.cdf(2, 11, 0.5))


def test_a_saved_classifier_predicts_the_same_and_is_never_overwritten(fitted, tmp_path):
    tasks.save(fitted, tmp_path)
    np.testing.assert_array_equal(
        tasks.load(tmp_path).decision_function(TEST), fitted.decision_function(TEST)
    )
    with pytest.raises(FileExistsError):
        tasks.save(fitted, tmp_path)
    config = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(ValueError, match="damaged"):
        tasks.load(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps(config | {"format_version": 99}))
    with pytest.raises(ValueError, match="version 99.*Upgrade"):
        tasks.load(tmp_path)


def test_format_1_still_loads():
    expected = json.loads((SAVED / "expected.json").read_text())
    scores = tasks.load(SAVED / "reldiff-1").decision_function(expected["documents"])
    np.testing.assert_allclose(scores, expected["scores"], rtol=1e-4)
    best = tasks.load(SAVED / "embeddings-1").top_k("legal_1", "met", k=3)
    assert best.to_dict() == pytest.approx(expected["top_k"], rel=1e-4)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (TRAIN[:9], [0] * 9, "at least two classes"),
        (TRAIN[:9], [0] * 8 + [1], "class 1 has 1 distinct"),
        ([{"body": "x"}] * 2, [0, 1], "'text', 'triples' or both"),
        ([{"text": " "}] * 2, [0, 1], "nothing to learn"),
    ],
)
def test_bad_input_is_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        tasks.RelDiffClassifier().fit(X, y)
