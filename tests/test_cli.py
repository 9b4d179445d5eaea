import io
import json
import re

import pandas as pd
import pytest
import spacy

from methods_jax import data
from methods_jax.cli import main


def run(capsys, *args):
    main([str(arg) for arg in args])
    return capsys.readouterr().out


@pytest.mark.slow
def test_the_demo_beats_every_baseline(capsys, tmp_path):
    lines = run(capsys, "demo", "--out", tmp_path).splitlines()
    assert len(lines) == 7 and (tmp_path / "demo.png").stat().st_size > 10_000
    for line in lines[:6]:
        value, baseline = map(float, re.search(r"(\S+) \([a-z ]+: (\S+)\)$", line).groups())
        assert (baseline - value if "steps" in line else value - baseline) > 0.2, line


def test_rl_sweeps_and_writes_curves(capsys, tmp_path):
    options = "--agent expected-sarsa --step-size 0.1 0.9 --discount 1 --episodes 100 --seeds 50"
    summary = pd.read_csv(
        io.StringIO(run(capsys, "rl", "CliffWalking", "--out", tmp_path, *options.split()))
    )
    assert list(summary.mean_return) == pytest.approx([-134.1, -45.4], abs=5)
    assert len(pd.read_csv(tmp_path / "curves.csv")) == 2 * 50 * 100
    assert (tmp_path / "curves.png").exists()


def test_kg_train_holds_data_out_and_equal_seeds_agree(capsys, tmp_path):
    triples = data.correspondence(300).triples.explode()
    (tmp_path / "train.txt").write_text("\n".join(map("\t".join, triples)))
    first, second = (
        json.loads(
            run(capsys, "kg", "train", tmp_path, "--out", tmp_path / out, "--epochs", 5, "--dim", 8)
        )
        for out in "ab"
    )
    assert first == second and sum(first["triples"].values()) == triples.nunique()
    assert json.loads((tmp_path / "a/metrics.json").read_text())["test"]["mrr"] > 0.15


def test_reldiff_trains_and_predicts_from_raw_text(capsys, tmp_path):
    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    nlp.add_pipe("entity_ruler").add_patterns(
        [{"label": "NAME", "pattern": [{"TEXT": {"REGEX": "_"}}]}]
    )
    nlp.to_disk(tmp_path / "rules")
    documents = data.correspondence(300).drop(columns="triples")
    documents.to_json(tmp_path / "notes.jsonl", orient="records", lines=True)
    model, new = tmp_path / "model", tmp_path / "new.jsonl"
    metrics = run(
        capsys,
        "reldiff",
        "train",
        tmp_path / "notes.jsonl",
        "--out",
        model,
        "--extract",
        tmp_path / "rules",
    )
    assert json.loads(metrics)["test"]["balanced_accuracy"] > 0.7

    texts = {"=1+1": "legal_1 met legal_2.", "b": "sales_1 met sales_2.", "c": "new_1 met sales_2."}
    new.write_text("\n".join(json.dumps({"id": id, "text": text}) for id, text in texts.items()))
    table = pd.read_csv(io.StringIO(run(capsys, "reldiff", "predict", model, new)))
    assert list(table.columns) == ["id", "unknown_triples", "score", "prediction"]
    assert list(table.id) == ["'=1+1", "b", "c"] and list(table.unknown_triples) == [0, 0, 1]
    assert list(table.prediction[:2]) == [1, 0]
    assert "b,sales_1,near,sales_2,True," in run(
        capsys, "reldiff", "predict", model, new, "--explain"
    )


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("rl Pendulum-v1 --out new", "continuous"),
        ("rl CliffWalking --out .", "already holds files"),
        ("kg train missing.txt --out new", "missing.txt"),
        ("reldiff predict . notes.txt", "no model.json"),
        ("reldiff train notes.txt --out new", "notes.txt, line 1"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(tmp_path, monkeypatch, args, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SystemExit, match=message) as stop:
        main(args.split())
    assert "\n" not in stop.value.code and [p.name for p in tmp_path.iterdir()] == ["notes.txt"]
