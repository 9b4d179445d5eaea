"""The commands. Each imports JAX only when it runs, so that `--help` is quick."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any, Literal

import methods_jax as mj

Model = Literal["transe", "distmult", "complex", "rotate", "rescal", "tucker", "interacte"]


def demo(out: Path = Path("runs/demo")) -> None:
    """Train all six methods on built-in data, beside trivial baselines.

    Args:
        out: The folder for demo.png.
    """
    for r in mj.tasks.demo(out):
        score = f"{r.metric} {r.value:.4g} ({r.baseline_name}: {r.baseline:.4g})"
        print(f"{r.method:<18} {r.data:<25} {score}", flush=True)
    print(f"Figure: {out / 'demo.png'}")


def rl(
    env: str,
    /,
    out: Path,
    agent: Literal["sarsa-lambda", "expected-sarsa", "q-learning"] = "sarsa-lambda",
    values: Literal["auto", "table", "tiles", "fourier", "network"] = "auto",
    trace: Literal["accumulating", "replacing", "clearing", "true_online"] = "accumulating",
    step_size: tuple[float, ...] = (),
    lam: tuple[float, ...] = (),
    epsilon: tuple[float, ...] = (),
    discount: tuple[float, ...] = (),
    steps: int = 50_000,
    episodes: int | None = None,
    seeds: int = 10,
    seed: int = 0,
) -> None:
    """Run or sweep an agent, and write its curves as CSV and PNG.

    Args:
        env: CliffWalking, WindyGridworld or a gymnax id.
        out: A new folder.
        step_size: One or more values. Every combination with the next three options is run.
        episodes: Run this many episodes in place of --steps.
        seeds: Runs for each combination.
    """
    make_agent = {
        "sarsa-lambda": mj.rl.sarsa_lambda,
        "expected-sarsa": mj.rl.expected_sarsa,
        "q-learning": partial(mj.rl.expected_sarsa, target_epsilon=0.0),
    }[agent]
    grid = {"step_size": step_size, "lam": lam, "epsilon": epsilon, "discount": discount}
    summary = mj.tasks.run_rl(
        env,
        out,
        make_agent=partial(make_agent, trace=trace),
        values=values,
        grid={name: points for name, points in grid.items() if points},
        seed=seed,
        num_seeds=seeds,
        num_steps=steps if episodes is None else None,
        num_episodes=episodes,
    )
    _print_csv(summary)


def kg_train(
    source: Path,
    /,
    out: Path,
    model: Model = "complex",
    dim: int | None = None,
    epochs: int = 50,
    batch_size: int = 512,
    learning_rate: float = 0.1,
    n3: float = 0.02,
    relation_weight: float = 0.0,
    negatives: int | Literal["auto", "all"] = "auto",
    seed: int = 0,
    sep: str | None = None,
    encoding: str | None = None,
) -> None:
    """Learn embeddings from triples, and print filtered MRR and Hits@k.

    Args:
        source: A folder with train, valid and test files, or one file to be split.
        out: A new folder, for the model and metrics.json.
        dim: Real numbers per entity.
        epochs: At most this many. Training stops once validation MRR no longer rises.
        n3: The weight of the N3 penalty.
        relation_weight: The weight of also predicting the relation.
        negatives: Entities to sample for each batch.
        sep: The separator, if it cannot be told from the file.
        encoding: The files' encoding, if not UTF-8.
    """
    metrics = mj.tasks.train_kg(
        source,
        out,
        model=model,
        dim=dim,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        n3=n3,
        relation_weight=relation_weight,
        negatives=None if negatives == "all" else negatives,
        seed=seed,
        sep=sep,
        encoding=encoding,
    )
    print(json.dumps(metrics, indent=1))


def reldiff_train(
    source: Path,
    /,
    out: Path,
    test: Path | None = None,
    extract: str | None = None,
    cache: str | None = None,
    target_recall: float | None = None,
    baselines: bool = False,
    features: Literal["reldiff", "directed", "relation", "concat"] = "reldiff",
    pooling: Literal["mean", "mlp", "attention"] = "mean",
    project: bool = False,
    fine_tune: bool = False,
    model: Model = "complex",
    epochs: int = 20,
    seed: int = 0,
    encoding: str | None = None,
) -> None:
    """Train a classifier on JSON Lines with id, text, triples and label.

    Args:
        source: The labelled documents.
        out: A new folder, for the model and metrics.json.
        test: Documents to score on. Without them, a fifth is held out.
        extract: A spaCy model that finds triples in the text.
        cache: A folder that keeps extracted triples between runs.
        target_recall: The share of positive documents to find, such as 0.9.
        baselines: Also score the paper's baselines.
        project: Project onto the span of the relation vectors.
        fine_tune: Train the embeddings together with the classifier.
        epochs: Of the embeddings.
        encoding: The files' encoding, if not UTF-8.
    """
    estimator = mj.tasks.RelDiffClassifier(
        features,
        pooling=pooling,
        project=project,
        fine_tune=fine_tune,
        extract=extract,
        cache=cache,
        model=model,
        epochs=epochs,
        target_recall=target_recall,
        seed=seed,
    )
    metrics = mj.tasks.train_reldiff(
        source, out, estimator, test=test, baselines=baselines, encoding=encoding
    )
    print(json.dumps(metrics, indent=1))


def reldiff_predict(
    folder: Path, source: Path, /, explain: bool = False, encoding: str | None = None
) -> None:
    """Print each document's score and prediction as CSV.

    Args:
        folder: The --out of `reldiff train`.
        source: JSON Lines with id, and text or triples.
        explain: Print each triple's contribution instead.
        encoding: The file's encoding, if not UTF-8.
    """
    _print_csv(mj.tasks.predict_reldiff(folder, source, explain=explain, encoding=encoding))


def _print_csv(table: Any) -> None:
    def as_text(cell: Any) -> Any:
        """A leading apostrophe stops a spreadsheet from reading text as a formula."""
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if risky else cell

    table.map(as_text).to_csv(sys.stdout, index=False, float_format="%.6g")
