"""Embeddings and RelDiff."""

import re
import resource
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from flax import nnx

import methods_jax as mj
from methods_jax import kg, tasks

VARIANTS = tasks.BASELINES | {
    "relation": {"use_text": False, "features": "relation"},
    "concatenation": {"use_text": False, "features": "concat"},
    "RelDiff": {"use_text": False},
    "RelDiff, projected": {"use_text": False, "project": True},
    "RelDiff, directed": {"use_text": False, "features": "directed"},
    "RelDiff, MLP pooling": {"use_text": False, "pooling": "mlp"},
    "RelDiff, attention pooling": {"use_text": False, "pooling": "attention"},
    "RelDiff, fine-tuned": {"use_text": False, "fine_tune": True},
}


def umls(data: Path) -> dict:
    """All seven models with their default settings."""
    splits = mj.data.read_splits(data / "umls")
    known, result = np.concatenate(list(splits.values())), {}
    for name in kg.MODELS:
        model = tasks.fit_embeddings(
            splits["train"], splits["valid"], known=known, model=name, epochs=30
        )
        result[name] = model.score(splits["test"], known)
    return result


def _webnlg(data: Path, name: str, variants: dict) -> dict:
    train, test = (mj.data.read_documents(data / name / f"{s}.jsonl.gz") for s in ("train", "test"))
    return tasks.compare(train, train.label, test=(test, test.label), variants=variants).to_dict(
        "index"
    )


def enron(data: Path, out: Path) -> dict:
    """Extracted triples, and a link from the sender to each recipient. Only totals are reported."""
    mails = mj.data.read_documents(data / "enron-sensitivity/emails.jsonl.gz")
    found = mj.data.extract_triples(mails.text, "en_core_web_sm", cache=out / "triples")
    links = [
        [(sender, "wrote to", address) for address in re.findall(r"[\w.'-]+@[\w.-]+", to)]
        for sender, to in zip(mails.sender, mails.to, strict=True)
    ]
    mails["triples"] = [own + more for own, more in zip(found, links, strict=True)]
    estimator = tasks.RelDiffClassifier(epochs=5)
    scores = tasks.compare(
        mails,
        mails.label,
        estimator=estimator,
        variants=tasks.BASELINES | {"RelDiff": {"use_text": False}},
    )
    return scores.to_dict("index") | {
        "extracted": sum(map(len, found)),
        "links": sum(map(len, links)),
    }


def webnlg(data: Path) -> dict:
    """RelDiff against every baseline, on both splits."""
    return {name: _webnlg(data, name, VARIANTS) for name in ("webnlg", "webnlg-constrained")}


def extraction(data: Path) -> dict:
    """spaCy's entity pairs against WebNLG's, ignoring direction, case and punctuation."""
    documents = mj.data.read_documents(data / "webnlg/dev.jsonl.gz")

    def pairs(lists) -> set:
        def plain(label: str) -> str:
            return "".join(filter(str.isalnum, label.lower().removeprefix("the ")))

        return {
            (i, frozenset((plain(s), plain(o))))
            for i, triples in enumerate(lists)
            for s, _, o in triples
        }

    found, true = (
        pairs(mj.data.extract_triples(documents.text, "en_core_web_sm")),
        pairs(documents.triples),
    )
    return {"precision": len(found & true) / len(found), "recall": len(found & true) / len(true)}


def large_graph() -> dict:
    """The cost of a sampled step by the number of entities, and of a million random triples."""
    rng, result = np.random.default_rng(0), {}
    for size in (10**4, 10**5, 10**6):
        model = kg.ComplEx(size, 100, rngs=nnx.Rngs(0))
        step, state = kg.make_step(model, jax.random.key(0), negatives=4096)
        batches = rng.integers([size, 200, size], size=(64, 512, 3), dtype=np.int32)
        run = jax.jit(lambda *args, step=step: jax.lax.scan(step, *args), donate_argnums=0)
        for _ in range(2):  # The first call compiles.
            start = time.perf_counter()
            state, _ = jax.block_until_ready(run(state, batches))
        result[f"step_ms_{size}"] = (time.perf_counter() - start) / 64 * 1e3
    del model, step, state, run
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.txt")
        np.savetxt(path, rng.integers([10**7, 100, 10**7], size=(500_000, 3)), "%d", "\t")
        big = tasks.fit_embeddings(
            mj.data.read_triples(path), epochs=1, batch_size=4096, negatives=512
        )
        result["trained_entities"] = len(big.vocabulary.entities)
        result["peak_gigabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        labels = big.vocabulary.entities.to_numpy()[rng.integers(900_000, size=(10**6, 3))]
        labels[:, 1] = rng.integers(100, size=10**6)
        np.savetxt(path, labels, "%s", "\t")
        start = time.perf_counter()
        ids = big.vocabulary.encode(mj.data.read_triples(path))
    result["read_seconds"] = time.perf_counter() - start
    encoder = kg.RelDiff(*big.model.vectors())
    nnx.jit(lambda encoder, ids: encoder(ids))(encoder, ids).block_until_ready()
    return result | {"read_and_compose_seconds": time.perf_counter() - start}
