"""The RelDiff paper's pipeline as a scikit-learn estimator."""

import itertools
import re
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from flax import nnx
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils.validation import check_is_fitted

from methods_jax import data, kg
from methods_jax._checks import check_count, check_range
from methods_jax.tasks._documents import fit_documents, predict_documents
from methods_jax.tasks._embeddings import Embeddings, fit_embeddings
from methods_jax.tasks._text import TextModel


class RelDiffClassifier(ClassifierMixin, BaseEstimator):
    """A TF-IDF SVM and a classifier of RelDiff vectors, stacked by logistic regression.

    `X` is a table, or a list of mappings, with `text`, `triples` or both. Every stage gives all
    classes the same weight. Of two classes, the later in sorted order is the positive one.

    Args:
        features, project, fine_tune: As for `kg.RelDiff`. `features=None` uses the text alone.
        pooling: As for `kg.DocumentClassifier`.
        extract: The name of a spaCy model. Its triples are added to each document's own, in
            fitting and in predicting alike, and kept in the folder `cache` if one is given.
        use_text: Whether to include the SVM.
        relation_tokens: Append a word for each triple's relation to the text, a baseline.
        embeddings: Ready `Embeddings`. By default they are learned from the training documents'
            triples, as `model` with `dim` numbers for `epochs` epochs.
        target_recall: Set the threshold so that this share of the positive documents was found
            when each was held out.
        folds: The cross-validation whose held-out scores train the stacker and set the threshold.
    """

    def __init__(
        self,
        features: Any = "reldiff",
        *,
        pooling: Any = "mean",
        project: bool = False,
        fine_tune: bool = False,
        extract: str | None = None,
        cache: str | None = None,
        use_text: bool = True,
        relation_tokens: bool = False,
        embeddings: Embeddings | None = None,
        model: str = "complex",
        dim: int = 64,
        epochs: int = 20,
        steps: int = 300,
        C: float = 1.0,
        target_recall: float | None = None,
        folds: int = 3,
        seed: int = 0,
    ) -> None:
        self.features, self.pooling, self.project = features, pooling, project
        self.fine_tune, self.use_text, self.relation_tokens = fine_tune, use_text, relation_tokens
        self.embeddings, self.model, self.dim, self.epochs = embeddings, model, dim, epochs
        self.steps, self.C, self.target_recall = steps, C, target_recall
        self.extract, self.cache, self.folds, self.seed = extract, cache, folds, seed

    def fit(self, X: Any, y: Any) -> Self:
        table = self.with_triples(X)
        self.classes_, classes = np.unique(np.asarray(y).tolist(), return_inverse=True)
        self._check(table, classes)
        self.embeddings_ = self._fit_embeddings(table)
        held_out = []
        for train, test in grouped_folds(table, classes, self.folds, self.seed):
            self._fit_parts(table.iloc[train], classes[train])
            held_out.append(pd.DataFrame(self._part_scores(table.iloc[test]), test))
        scores = pd.concat(held_out).sort_index().to_numpy()
        stacker = LogisticRegression(class_weight="balanced", max_iter=1000).fit(scores, classes)
        self.coef_, self.intercept_, self.threshold_ = stacker.coef_, stacker.intercept_, 0.0
        if self.target_recall is not None:
            positives = np.sort(stacker.decision_function(scores[classes == 1]))[::-1]
            self.threshold_ = float(
                positives[int(np.ceil(self.target_recall * len(positives))) - 1]
            )
        self._fit_parts(table, classes)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores to rank documents by: positive beyond the threshold, or one per class."""
        check_is_fitted(self, "coef_")
        scores = self._part_scores(self.with_triples(X)) @ self.coef_.T + self.intercept_
        return scores[:, 0] - self.threshold_ if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities as if all classes were equally common."""
        scores = self.decision_function(X) + self.threshold_
        return expit(np.outer(scores, [-1, 1])) if scores.ndim == 1 else softmax(scores, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[(scores >= 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def explain(self, X: Any) -> pd.DataFrame:
        """A row per triple, with its `contribution` to its document's score.

        That is the positive class's score, or among more classes the predicted one's. `document`
        is a position in `X`, and `known` says whether training saw all three labels.
        """
        check_is_fitted(self, "coef_")
        table = self.with_triples(X)
        rows = [(i, *triple) for i, triples in enumerate(table.triples) for triple in triples]
        result = pd.DataFrame(rows, columns=["document", "subject", "relation", "object"])
        if self.relations_ is None or not rows:
            return result.assign(known=False, contribution=0.0)
        documents = self._encode(table)
        own = _as_scores(np.asarray(self.relations_.contributions(documents)))
        shares = own @ self.coef_[:, -own.shape[1] :].T
        chosen = self.decision_function(table).reshape(len(table), -1).argmax(1)[documents.owner]
        known = (np.asarray(documents.triples) != kg.UNKNOWN).all(1)
        return result.assign(known=known, contribution=shares[np.arange(len(rows)), chosen])

    def with_triples(self, X: Any) -> pd.DataFrame:
        """The documents with their extracted triples added. Doing so again changes nothing."""
        table = as_table(X)
        if self.extract is None or (isinstance(X, pd.DataFrame) and "extracted" in X):
            return table.assign(extracted=True) if self.extract else table
        found = data.extract_triples(
            table.text, self.extract, cache=self.cache, progress=len(table) > 100
        )
        triples = [own + more for own, more in zip(table.triples, found, strict=True)]
        return table.assign(triples=pd.Series(triples, dtype=object), extracted=True)

    def _fit_embeddings(self, table: pd.DataFrame) -> Embeddings | None:
        triples = list(dict.fromkeys(itertools.chain.from_iterable(table.triples)))
        if self.features is None or not triples:
            return None
        options: Any = {"model": self.model, "dim": self.dim, "epochs": self.epochs}
        # A few sampled negatives suffice for features, which need not rank links well.
        return self.embeddings or fit_embeddings(
            triples, negatives=512, seed=self.seed, progress=False, **options
        )

    def build_relations(self, entities: Any, relations: Any) -> kg.DocumentClassifier:
        """An untrained relation classifier on these tables."""
        encoder = kg.RelDiff(
            entities,
            relations,
            features=self.features,
            project=self.project,
            trainable=self.fine_tune,
        )
        return kg.DocumentClassifier(
            encoder, len(self.classes_), pooling=self.pooling, rngs=nnx.Rngs(self.seed)
        )

    def _fit_parts(self, table: pd.DataFrame, classes: np.ndarray) -> None:
        self.text_ = (
            TextModel.fit(self._texts(table), classes, self.C, self.seed) if self.use_text else None
        )
        self.relations_: Any = None
        if self.embeddings_ is None:
            return
        self.vocabulary_ = self.embeddings_.vocabulary
        entities, relations = self.embeddings_.model.vectors()
        documents = self._encode(table)
        if self.embeddings is None:
            # Entities met only in held-out documents must be unknown, as they will be in new ones.
            seen = np.isin(np.arange(len(entities)), np.asarray(documents.triples)[:, ::2])
            entities *= seen[:, None]
        self.relations_ = self.build_relations(entities, relations)
        fit_documents(
            self.relations_, documents, classes, steps=self.steps, seed=self.seed, progress=False
        )

    def _part_scores(self, table: pd.DataFrame) -> np.ndarray:
        parts = [] if self.text_ is None else [self.text_.scores(self._texts(table))]
        if self.relations_ is not None:
            parts.append(_as_scores(predict_documents(self.relations_, self._encode(table))))
        return np.hstack(parts)

    def _encode(self, table: pd.DataFrame) -> kg.Documents:
        return self.vocabulary_.encode_documents(table.triples)

    def _texts(self, table: pd.DataFrame) -> list[str]:
        if not self.relation_tokens:
            return list(table.text)
        words = (
            [re.sub(r"\W", "_", f"relation_{t[1]}") for t in triples] for triples in table.triples
        )
        return [" ".join([text, *tokens]) for text, tokens in zip(table.text, words, strict=True)]

    def _check(self, table: pd.DataFrame, classes: np.ndarray) -> None:
        if classes.shape != (len(table),) or len(self.classes_) < 2:
            raise ValueError(
                f"y has shape {classes.shape} and the classes {self.classes_.tolist()} for "
                f"{len(table)} documents. Give one label each, from at least two classes."
            )
        has_text = self.use_text and any(text.strip() for text in self._texts(table))
        if not (has_text or (self.features is not None and any(table.triples))):
            raise ValueError(
                f"With use_text={self.use_text} and features={self.features!r}, these documents "
                "give nothing to learn from. Supply text or triples."
            )
        check_class_sizes(table, classes, self.classes_, self.folds)
        if self.target_recall is not None:
            check_range("target_recall", self.target_recall, 1e-6, 1)
            if len(self.classes_) != 2:
                raise ValueError(
                    f"target_recall needs two classes, and y has {len(self.classes_)}. Drop it."
                )


def as_table(X: Any) -> pd.DataFrame:
    """The `text` and `triples` of each document, with empty ones where they are missing."""
    rows = X.to_dict("records") if isinstance(X, pd.DataFrame) else list(X)
    rows = [{"text": row} if isinstance(row, str) else row for row in rows]
    for row in rows or [None]:
        if not isinstance(row, Mapping) or not {"text", "triples"} & set(row):
            raise ValueError(
                f"X holds {str(row)[:60]}. Pass documents with 'text', 'triples' or both."
            )

    def field(row: Mapping[str, Any], name: str, empty: Any) -> Any:
        value = row.get(name)
        return empty if pd.api.types.is_scalar(value) and pd.isna(value) else value

    texts = [field(row, "text", "") for row in rows]
    triples = [
        [t if isinstance(t, str) else tuple(t) for t in field(row, "triples", [])] for row in rows
    ]
    return pd.DataFrame({"text": texts, "triples": triples}, dtype=object)


def _groups(table: pd.DataFrame) -> np.ndarray:
    """Documents share a group if their texts are equal or, lacking text, their triples are."""
    keys = [
        " ".join(text.split()) or str(sorted(map(str, t)))
        for text, t in zip(table.text, table.triples, strict=True)
    ]
    return pd.factorize(np.array(keys, object))[0]


def check_class_sizes(
    table: pd.DataFrame, classes: np.ndarray, names: np.ndarray, folds: int
) -> None:
    check_count("folds", folds, 2)
    sizes = pd.Series(_groups(table)).groupby(classes).nunique()
    if sizes.min() < folds:
        raise ValueError(
            f"The class {names.tolist()[sizes.idxmin()]!r} has {sizes.min()} distinct documents to "
            f"learn from, and {folds} folds need {folds}. Add some, or merge it into another class."
        )


def grouped_folds(table: pd.DataFrame, classes: np.ndarray, folds: int, seed: int) -> Any:
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    return splitter.split(table, classes, _groups(table))


def _as_scores(logits: np.ndarray) -> np.ndarray:
    return logits[:, 1:] - logits[:, :1] if logits.shape[1] == 2 else logits
